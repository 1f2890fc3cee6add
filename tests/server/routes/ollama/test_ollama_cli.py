"""Ollama's own command, and the routes that change models."""

import asyncio
import json
import os
import subprocess
from datetime import UTC, datetime, timedelta

import ollama
import pytest

from tests.support.gateway import HELLO, document, eventually, provider_model
from tests.support.hub import hub_fixture  # noqa: F401
from tests.support.kubernetes import conda_programs
from tests.support.model_files import write_model

MODELFILE = '''FROM base
SYSTEM """[Pirate] Say "arr".
Always."""
PARAMETER temperature 0.25
PARAMETER num_ctx 1024
'''
PIRATE = {"role": "system", "content": '[Pirate] Say "arr".\nAlways.'}


@pytest.fixture(scope="session")
def program():
    return conda_programs("ollama", ("ollama ==0.24.0 cpu*",)) / "ollama"


@pytest.fixture
def cli(program, tmp_path):
    async def run(gateway, *words, fails=False):
        done = await asyncio.to_thread(
            subprocess.run,
            [program, *words],
            env={**os.environ, "OLLAMA_HOST": gateway.url, "HOME": str(tmp_path)},
            cwd=tmp_path,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            timeout=100,
        )
        assert bool(done.returncode) == fails, done.stderr
        return done.stdout + done.stderr

    return run


def last_chat(machine):
    return machine.requests("llama-server", "/v1/chat")[-1]["body"]


async def test_models_are_created_copied_run_and_removed(machine, cli, tmp_path):
    machine.add("base")
    gateway = await machine.serve("llama_sdcpp")
    (tmp_path / "Modelfile").write_text(MODELFILE)
    await cli(gateway, "create", "me/pirate:v1")
    await cli(gateway, "cp", "me/pirate:v1", "copy:latest")
    (tmp_path / "Modelfile").write_text(await cli(gateway, "show", "--modelfile", "copy"))
    await cli(gateway, "create", "copy")
    listed = (await cli(gateway, "list")).splitlines()[1:]
    assert [line.split()[0] for line in listed] == ["base", "copy", "me/pirate:v1"]

    assert "1 2" in await cli(gateway, "run", "--keepalive", "10m", "copy", "Hello")
    assert (last_chat(machine)["messages"], last_chat(machine)["temperature"]) == ([PIRATE, *HELLO], 0.25)
    running = await cli(gateway, "ps")
    assert "minutes from now" in running and "1024" in running
    own = [{"role": "system", "content": "Be brief"}, *HELLO]
    await gateway.chat("me/pirate:v1", messages=own)
    assert last_chat(machine)["messages"] == own
    await cli(gateway, "stop", "copy")
    assert machine.engines["llama-server"].running == []

    await cli(gateway, "rm", "copy", "base")
    assert (await gateway.chat("base")).status_code == 404
    assert (await gateway.chat("me/pirate:v1")).status_code == 200
    assert sorted(file.name for file in (tmp_path / "kcpps").iterdir()) == [
        "base.kcpps.removed",
        "me%2Fpirate%3Av1.kcpps",
    ]
    assert "not found" in await cli(gateway, "rm", "copy", fails=True)

    (tmp_path / "Modelfile").write_text(f"FROM {write_model(tmp_path / 'own.gguf')}")
    assert "modelyard add" in await cli(gateway, "create", "upload", fails=True)


async def test_a_pulled_model_has_the_name_that_was_asked_for(machine, cli, hub, tmp_path, ollama_client):
    weights = write_model(tmp_path / "m.gguf").read_bytes()
    hub.repositories["maker/Thing-GGUF"] = {"thing-Q4_K_M.gguf": weights}
    gateway = await machine.serve("llama_sdcpp")
    client, names = ollama_client(gateway), ["hf.co/maker/Thing-GGUF:Q4_K_M", "maker/Thing-GGUF"]
    steps = [step async for step in await client.pull(names[0], stream=True)]
    assert [(step.completed, step.total) for step in steps if step.digest][-1] == (len(weights), len(weights))
    assert steps[-1].status == "success"
    assert "success" in await cli(gateway, "pull", names[1])
    assert [model.model for model in (await client.list()).models] == names
    await cli(gateway, "rm", *names)
    assert [file.read_bytes() for file in (tmp_path / "hub-cache").rglob("*.gguf")] == [weights]
    assert "maker/Nothing" in await cli(gateway, "pull", "maker/Nothing", fails=True)


@pytest.mark.parametrize(
    "body",
    [
        {"model": "../outside"},
        {"model": "a/../../outside"},
        {"model": "hosted"},
        {"from": "hosted"},
        {"template": "{{ .Prompt }}"},
        {"adapters": {"lora.gguf": "sha256:0"}},
        {"parameters": {"temperature": "warm"}},
    ],
)
async def test_a_bad_create_writes_nothing(machine, backend, tmp_path, body):
    machine.add("a")
    gateway = await machine.serve("llama_sdcpp", **document(provider_model("hosted", backend)))
    reply = await gateway.http.post("/api/create", json={"model": "b", "from": "a", **body})
    assert (reply.status_code, [file.name for file in tmp_path.rglob("*.kcpps")]) == (400, ["a.kcpps"])


async def test_parameters_cannot_name_files_and_a_replaced_config_is_kept(machine, tmp_path):
    machine.add("a")
    file = tmp_path / "kcpps" / "a.kcpps"
    before, gateway = file.read_text(), await machine.serve("llama_sdcpp")
    parameters = {"jinjatemplate": str(tmp_path / "notes.txt"), "top_k": 5}
    reply = await gateway.http.post("/api/create", json={"model": "a", "from": "a", "parameters": parameters})
    assert "ignored the parameter jinjatemplate" in reply.text
    changes = {"gendefaults": {"top_k": 5}, "router_derived_from": "a"}
    assert json.loads(file.read_text()) == json.loads(before) | changes
    assert file.with_name("a.kcpps.removed").read_text() == before


@pytest.mark.parametrize(
    ("sections", "headers"),
    [
        ({"auth": {"inference_keys": ["key"]}, "security": {"profile": "trusted_lan"}}, {"x-api-key": "key"}),
        ({}, {"origin": "http://localhost:3000"}),
    ],
)
async def test_a_caller_who_may_only_infer_changes_nothing(machine, hub, ollama_client, sections, headers):
    machine.add("a")
    client = ollama_client(await machine.serve("llama_sdcpp", **sections), headers=headers)
    assert (await client.pull("a")).status == "success"
    for change in (
        client.delete("a"),
        client.copy("a", "b"),
        client.create("b", from_="a"),
        client.pull("x/y"),
    ):
        with pytest.raises(ollama.ResponseError) as refusal:
            await change
        assert refusal.value.status_code in (401, 403)
    assert ([model.model for model in (await client.list()).models], hub.requests) == (["a"], [])


async def test_keep_alive_decides_when_a_model_is_unloaded(machine, ollama_client):
    machine.add("a")
    machine.add("e", "embeddingsmodel")
    client = ollama_client(await machine.serve("llama_sdcpp"))
    for keep_alive, left in (("1h30m", timedelta(minutes=90)), (600, timedelta(minutes=10))):
        await client.chat("a", HELLO, keep_alive=keep_alive)
        (running,) = (await client.ps()).models
        assert left - timedelta(minutes=2) < running.expires_at - datetime.now(UTC) <= left
    await client.generate("a", keep_alive=-1)
    assert (await client.ps()).models[0].expires_at.year > datetime.now(UTC).year + 20
    assert (await client.chat("a", HELLO, keep_alive=0)).message.content == "a 1 2"
    await eventually(lambda: not machine.engines["llama-server"].running)
    assert (await client.embed("e", "Hi", keep_alive="0s")).embeddings
    await eventually(lambda: not machine.engines["llama-server"].running)
    with pytest.raises(ollama.ResponseError, match="keep_alive must be"):
        await client.chat("a", HELLO, keep_alive="soon")


async def test_an_inference_key_cannot_set_keep_alive(machine, ollama_client):
    machine.add("a")
    gateway = await machine.serve("llama_sdcpp", auth={"inference_keys": ["key"]})
    client = ollama_client(gateway, headers={"x-api-key": "key"})
    await client.chat("a", HELLO, keep_alive=0)
    assert [model.model for model in (await client.ps()).models] == ["a"]


async def test_a_copy_that_shares_a_process_unloads_when_that_does(machine, ollama_client):
    machine.add("a")
    client = ollama_client(await machine.serve("llama_sdcpp"))
    await client.copy("a", "b")
    await client.chat("a", HELLO, keep_alive="10m")
    soon = datetime.now(UTC) + timedelta(minutes=11)
    assert {it.model: it.expires_at < soon for it in (await client.ps()).models} == {"a": True, "b": True}
