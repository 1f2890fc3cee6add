import asyncio

import pytest
from typer.testing import CliRunner

from modelyard.base.problems import UserError
from modelyard.cli.main import app
from modelyard.server.access.owner_token import token_file
from tests.support.local import Machine


@pytest.fixture
def machine(tmp_path):
    machine = Machine(tmp_path)
    machine.model("a", values={"router_idle_unload_seconds": 600})
    machine.model("broken", fail_load="bad \x1b[2J magic")
    return machine


async def modelyard(*arguments, **environment):
    result = await asyncio.to_thread(CliRunner().invoke, app, list(map(str, arguments)), env=environment)
    return str(result.exception) if isinstance(result.exception, UserError) else result.output


async def test_load_ps_logs_and_unload(machine, serve):
    at = {"MODELYARD_URL": (await serve(machine.document())).url}
    assert await modelyard("load", "a", **at) == "a is loaded.\n"
    row = (await modelyard("ps", **at)).splitlines()[1].split()
    assert (row[:4], row[-2:]) == (["a", "llama.cpp", "ready", "0"], ["in", "10m"])
    await modelyard("unload", "a", **at)
    assert await modelyard("ps", **at) == "No model is loaded.\n"
    failure = await modelyard("load", "broken", **at)
    assert "exited with code 1" in failure and "bad  [2J magic" in failure
    assert (await modelyard("logs", "broken", **at)).splitlines() == [
        *("loading broken", "bad  [2J magic"),
        "[modelyard] error: llama.cpp exited with code 1.",
    ]
    assert "broken failed: llama.cpp exited with code 1." in await modelyard("ps", **at)


async def test_the_admin_key_comes_from_the_environment_or_the_document(machine, serve, tmp_path):
    gateway = await serve(machine.document(auth={"admin_keys": ["sesame"]}))
    ps = ("ps", "--url", gateway.url)
    token_file().unlink()  # as for another user
    assert "MODELYARD_ADMIN_KEY" in await modelyard(*ps)
    assert await modelyard(*ps, MODELYARD_ADMIN_KEY="sesame") == "No model is loaded.\n"
    assert await modelyard(*ps, "--config", tmp_path / "config.yaml") == "No model is loaded.\n"


async def test_the_owner_needs_no_lan_key(machine, serve):
    gateway = await serve(machine.document(), lan=True)
    assert await modelyard("ps", "--url", gateway.url) == "No model is loaded.\n"


async def test_no_gateway_names_the_remedy(unused_tcp_port):
    assert "modelyard serve" in await modelyard("ps", "--url", f"127.0.0.1:{unused_tcp_port}")
