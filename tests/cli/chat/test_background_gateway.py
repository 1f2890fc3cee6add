"""`run` gets whatever is missing, and `stop` ends the gateway that it started."""

import asyncio
import json
import os
import platform

import psutil
import pytest

from modelyard.cli.connect.client import GatewayClient
from tests.support.commands import modelyard
from tests.support.gateway import document, provider_model, write_config
from tests.support.hub import running_hub
from tests.support.releases import Mirror, tar_of


async def test_commands_share_one_gateway_until_it_is_stopped(free_address, backend, home):
    (home / "state").mkdir(parents=True)
    write_config(home / "state" / "config.yaml", document(provider_model("hosted", backend)))
    both = await asyncio.gather(modelyard("run", "hosted", "Hi"), modelyard("run", "hosted", "Hi"))
    assert [each.returncode for each in both] == [0, 0], both
    assert sum("Started a gateway" in each.stderr for each in both) == 1
    assert "Did you mean" in (await modelyard("run", "hosted?", "Hi")).stderr
    write_config(home / "state" / "config.yaml", document(provider_model("just-added", backend)))
    assert (await modelyard("run", "just-added", "Hi")).stderr == ""
    assert "Stopped" in (await modelyard("stop")).stdout
    assert not GatewayClient(free_address).is_ready()
    assert "No gateway is running" in (await modelyard("stop")).stdout


async def test_a_gateway_that_cannot_start_says_why(free_address, home):
    (home / "state").mkdir(parents=True)
    (home / "state" / "config.yaml").write_text("auth: {admin_kees: []}")
    ended = await modelyard("run", "m", "Hi")
    assert ended.returncode == 1 and "admin_kees" in ended.stderr


async def test_stop_leaves_other_processes_alone(serve, home):
    gateway = await serve(document())
    stale = {"version": 1, "pid": os.getpid(), "arguments": ["serve"]}
    (home / "state" / "background").mkdir()
    (home / "state" / "background" / f"{gateway.url.rpartition(':')[2]}.json").write_text(json.dumps(stale))
    ended = await modelyard("stop", "--url", gateway.url)
    assert ended.returncode == 1 and "was not started by" in ended.stderr


@pytest.mark.engine
@pytest.mark.parametrize("is_pulled", [False, True])
async def test_a_missing_model_and_engine_are_fetched(
    free_address, tmp_path, home, monkeypatch, chat_gguf, llama_server, is_pulled
):
    (tmp_path / "published").mkdir()
    (tmp_path / "published" / "small-Q8_0.gguf").symlink_to(chat_gguf)
    (tmp_path / "kcpps").mkdir()
    cpu = "x64" if platform.machine() == "x86_64" else "arm64"
    archive = tar_of({"llama-server": f'#!/bin/sh\nexec "{llama_server}" "$@"'})
    with running_hub() as hub, Mirror() as mirror:
        hub.publish("maker/small", tmp_path / "published")
        mirror.publish_llama("b1", {f"llama-b1-bin-ubuntu-{cpu}.tar.gz": archive})
        places = {"HF_ENDPOINT": hub.url, "HF_HOME": tmp_path / "hub", "MODELYARD_ENGINE_MIRROR": mirror.url}
        for name, value in (places | {"PATH": ""}).items():  # with no PATH there is no engine or compiler
            monkeypatch.setenv(name, str(value))
        if is_pulled:
            await modelyard("pull", "maker/small")
        line = ("run", "small" if is_pulled else "maker/small", "Say yes, in one word.")
        ended = await modelyard(*line)
    assert ended.returncode == 0 and ended.stdout.strip() and "llama.cpp:" not in ended.stdout, ended.stderr
    again = await modelyard(*line)
    assert (again.returncode, again.stderr) == (0, "")

    record = json.loads((home / "state" / "background" / f"{free_address.port}.json").read_text())
    engines = [it for it in psutil.Process(record["pid"]).children(True) if "llama" in it.name()]
    await modelyard("stop")
    assert engines and not any(it.is_running() for it in engines)
