import contextlib
import json
from unittest.mock import AsyncMock

import pytest

from tests.support.cluster import Cluster
from tests.support.gateway import eventually
from tests.support.local import Machine, yard_of
from tests.support.plugins import ask, plugin
from tests.support.routing import decision


def cached(model="local"):
    return {"decisions": [decision("all", None, [model], plugins=[plugin("response_cache")])]}


async def is_hit(gateway):
    response = await ask(gateway)
    assert response.status_code == 200, response.text
    return "x-vsr-cache-hit" in response.headers


async def misses_then_hits(gateway):
    return [await is_hit(gateway), await is_hit(gateway)] == [False, True]


def replace_weights(machine):
    file = machine.folder / "weights" / "local.gguf"
    file.write_bytes(file.read_bytes() + b" ")


def declared(machine, *arguments):
    weights = machine.folder / "weights" / "local.gguf"
    command = [
        str(machine.llama.path),
        "--host",
        "127.0.0.1",
        "--port",
        "${PORT}",
        "--model",
        str(weights),
        *arguments,
    ]
    return {"declared": {"own": {"command": [each.replace("$", "$$") for each in command]}}}


@pytest.fixture
def before_the_reload(monkeypatch):
    """Prolongs the moment in which an engine still answers from weights that were replaced."""
    monkeypatch.setattr("modelyard.local.yard.Yard.retire_outdated", AsyncMock())


@pytest.mark.usefixtures("before_the_reload")
@pytest.mark.parametrize("name", ["local", "alias", "own"])
async def test_replaced_weights_are_a_miss_and_so_is_the_engine_that_loads_them(serve, tmp_path, name):
    machine = Machine(tmp_path)
    machine.model("local")
    alias = {"name": "alias", "provider_model_id": "local", "backend_refs": [{"provider": "local"}]}
    sections = {"models": declared(machine), "providers": {"models": [alias]}}
    gateway = await serve(machine.document(routing=cached(name), **sections))
    assert await misses_then_hits(gateway)
    await yard_of(gateway).unload()
    assert await is_hit(gateway)
    await yard_of(gateway).load("own" if name == "own" else "local")
    replace_weights(machine)
    assert await misses_then_hits(gateway)
    await yard_of(gateway).unload()
    assert await misses_then_hits(gateway)


@pytest.mark.parametrize("values", [{"contextsize": 2048}, {"jinja_kwargs": {"tone": "dry"}}])
async def test_an_edited_config_is_a_miss(serve, tmp_path, values):
    machine = Machine(tmp_path)
    file = machine.model("local")
    gateway = await serve(machine.document(routing=cached()))
    assert await misses_then_hits(gateway)
    file.write_text(json.dumps(json.loads(file.read_text()) | values))
    await yard_of(gateway).refresh()
    assert await misses_then_hits(gateway)


async def test_a_changed_command_is_a_miss(serve, tmp_path):
    machine = Machine(tmp_path)
    machine.model("local")
    gateway = await serve(machine.document(routing=cached("own"), models=declared(machine)))
    assert await misses_then_hits(gateway)
    await gateway.reload(machine.document(routing=cached("own"), models=declared(machine, "--threads", "1")))
    assert await misses_then_hits(gateway)


@pytest.mark.usefixtures("before_the_reload")
async def test_weights_replaced_on_a_node_are_a_miss(tmp_path):
    async with contextlib.AsyncExitStack() as stack:
        cluster = Cluster(tmp_path, stack)
        cluster.a.model("local")
        master = await cluster.start(routing=cached())
        assert await misses_then_hits(master)
        [node] = [each for each in master.gateway.service.gateway.cluster.nodes if each.id == "a"]
        before = node.records["local"].revision
        replace_weights(cluster.a)
        await eventually(lambda: node.records["local"].revision != before)
        assert await misses_then_hits(master)
