import asyncio
import logging
import os
import shutil
import time

import pytest

from modelyard.local import catalog, yard
from tests.support.gateway import eventually, running_gateway
from tests.support.local import answer_of, loaded, streaming, yard_of
from tests.support.stand_ins import fake_model, write_kcpps


def names(gateway, task="text"):
    return [model.name for model in yard_of(gateway).listed(task)]


async def test_a_folder_that_appears_later_is_served(machine, serve):
    gateway = await serve(machine.document())
    file = machine.model("Qwen2.5 7B")
    await eventually(lambda: names(gateway) == ["Qwen2.5 7B"])
    assert answer_of(await gateway.chat("Qwen2.5 7B")).startswith("Qwen2.5 7B")
    file.unlink()
    await eventually(lambda: not machine.llama.running)
    assert (await gateway.chat("Qwen2.5 7B")).status_code == 404


async def test_a_bad_file_is_reported_once_while_the_rest_serve(machine, serve, caplog):
    machine.model("bad").write_text('{\n"usecpu": True}')
    shutil.copy(machine.model("a"), os.fsencode(machine.folder) + b"/kcpps/caf\xe9.kcpps")
    gateway = await serve(machine.document())
    machine.model("b")
    await yard_of(gateway).refresh()
    assert [each["id"] for each in (await gateway.http.get("/v1/models")).json()["data"]] == ["a", "b"]
    assert [caplog.text.count(words) for words in ("bad.kcpps:2", "is not UTF-8")] == [1, 1]
    reply = await gateway.chat("bad")
    assert reply.status_code == 503 and "bad.kcpps:2" in reply.text


async def test_a_file_that_misleads_the_search_for_its_model_spoils_only_itself(machine, serve, caplog):
    os.mkfifo(machine.folder / "pipe.gguf")
    write_kcpps(machine.folder / "kcpps", "pipe", model_param=machine.folder / "pipe.gguf")
    write_kcpps(machine.folder / "kcpps", "url", model_param="https://host.invalid/m.gguf", downloaddir=True)
    machine.model("a")
    gateway = await serve(machine.document())
    assert answer_of(await gateway.chat("a")).startswith("a ")
    assert "url.kcpps:3" in caplog.text


async def test_headers_are_read_a_few_at_a_time(machine, serve, monkeypatch):
    read = []

    def slow_header(config, task):
        read.append(config.id)
        time.sleep(0.11)

    monkeypatch.setattr(catalog, "model_header", slow_header)
    monkeypatch.setattr(yard, "_SECONDS_FOR_HEADERS", 0.1)
    monkeypatch.setattr(yard.Yard, "_watch", lambda self: asyncio.sleep(0))
    for name in "abcd":
        machine.model(name)
    local = yard_of(await serve(machine.document()))
    while local.catalog.awaits_headers:
        before = len(read)
        await local.refresh()
        assert len(read) <= before + 1
    assert read == list("abcd")


@pytest.mark.parametrize("edited", ["the pooled config", "the engine's arguments"])
async def test_an_edited_model_is_never_in_memory_twice(machine, serve, tmp_path, edited):
    values = {"router_run_separate": edited == "the pooled config"}
    machine.model("a", values=values, answer_gate=tmp_path / "gate")
    gateway = await serve(machine.document())
    async with streaming(gateway, "a"):
        if edited == "the pooled config":
            machine.model("a", values={**values, "threads": 2})
            await yard_of(gateway).refresh()
        else:
            llama = {"binary_path": str(machine.llama.path), "extra_args": ["--threads", "2"]}
            assert await gateway.reload(machine.document(llama=llama))
        later = asyncio.create_task(gateway.chat("a"))
        supervisor = yard_of(gateway).supervisor
        await eventually(lambda: len(supervisor.warnings) == 2)  # the new load has been checked
        assert len(supervisor.processes) == 1
        (tmp_path / "gate").touch()
        answer_of(await later)
    assert (len(machine.llama.starts), machine.llama.running) == (2, ["a"])


async def test_an_edit_restarts_only_its_own_model_and_cuts_nothing(machine, serve, tmp_path):
    machine.model("a", answer_gate=tmp_path / "gate")
    machine.model("b", values={"router_run_separate": True})
    gateway = await serve(machine.document())
    await gateway.chat("b")
    async with streaming(gateway, "a") as rest:
        machine.model("a", values={"contextsize": 512})
        await yard_of(gateway).refresh()
        assert await gateway.reload(machine.document(limits={"max_swap_wait": "5s"}))
        (tmp_path / "gate").touch()
        assert (await rest).endswith("data: [DONE]\n\n")
    await gateway.chat("a")
    assert [start["model"] for start in machine.llama.starts] == ["b", "a", "a"]
    assert "512" in machine.llama.starts[-1]["arguments"]
    assert machine.llama.running == ["b", "a"]


async def test_a_slip_while_editing_keeps_the_model(machine, serve):
    file = machine.model("a")
    gateway = await serve(machine.document())
    await gateway.chat("a")
    file.write_text("{")
    await yard_of(gateway).refresh()
    assert answer_of(await gateway.chat("a")) == "a 1 2"
    assert len(machine.llama.starts) == 1
    assert "a.kcpps:1" in (await yard_of(gateway).status()).problems[0]


async def test_koboldcpp_beside_the_configs_becomes_the_default_family(machine, serve, caplog):
    caplog.set_level(logging.INFO)
    machine.model("a")
    shutil.copy(machine.engines["kobold"].path, machine.folder / "kcpps")
    gateway = await serve({})
    assert "Local models run on kobold" in caplog.text
    assert answer_of(await gateway.chat("a")) == "a 1 2"


async def test_image_ids_are_advertised_unless_koboldcpp_must_load_a_text_model_for_them(machine, serve):
    image = {"sdmodel": fake_model(machine.folder / "juggernautXL.safetensors")}
    write_kcpps(machine.folder / "kcpps", "alone", **image, backend_mode="kobold")
    machine.model("split", values=image)
    machine.model("both", values={**image, "backend_mode": "kobold"})
    gateway = await serve(machine.document())
    assert names(gateway) == ["both", "split"]
    assert names(gateway, "image") == ["alone-juggernautXL", "split-juggernautXL"]
    await gateway.chat("both")
    assert "both-juggernautXL" in names(gateway, "image")


async def test_a_split_config_loads_only_the_lane_that_is_asked_for(machine, serve):
    machine.model("a", values={"sdmodel": fake_model(machine.folder / "sd.safetensors")})
    gateway = await serve(machine.document())
    reply = await gateway.http.post("/v1/images/generations", json={"model": "a-sd", "prompt": "a cat"})
    assert reply.status_code == 200, reply.text
    assert (machine.engines["sdcpp"].running, machine.llama.running) == (["sd"], [])


async def test_vllm_answers_to_its_served_names(machine, serve):
    (machine.folder / "smol").mkdir()
    block = {"snapshot": {"path": str(machine.folder / "smol")}, "served_names": ["gpt-4"]}
    write_kcpps(machine.folder / "kcpps", "v", backend_mode="vllm", vllm=block)
    gateway = await serve(machine.document())
    assert names(gateway) == ["gpt-4", "v"]
    assert [(await gateway.chat(name)).json()["model"] for name in ("gpt-4", "v")] == ["gpt-4", "v"]
    assert len(machine.engines["vllm"].starts) == 1


async def test_a_model_without_the_task_says_so(machine, serve):
    machine.model("e", "embeddingsmodel")
    reply = await (await serve(machine.document())).chat("e")
    assert (reply.status_code, reply.json()["error"]["code"]) == (400, "unsupported_capability")
    assert not machine.llama.starts


async def test_a_call_with_no_model_gets_the_last_used_even_after_a_restart(machine, tmp_path):
    for name in "ab":
        machine.model(name, "embeddingsmodel")
    for is_first_run in (True, False):
        async with running_gateway(tmp_path / "config.yaml", machine.document()) as gateway:
            if is_first_run:
                assert (await gateway.http.post("/v1/embeddings", json={"input": "x"})).status_code == 400
                await gateway.http.post("/v1/embeddings", json={"input": "x", "model": "b"})
            assert (await gateway.http.post("/v1/embeddings", json={"input": "x"})).status_code == 200
            assert machine.llama.running == ["b"]
        assert machine.llama.running == []


async def test_only_voice_and_music_ignore_an_unknown_name(machine, serve):
    machine.model("a")
    machine.model("voice", "ttsmodel", {"backend_mode": "kobold"})
    gateway = await serve(machine.document())
    assert (await gateway.chat("gpt-4")).status_code == 404
    assert (await gateway.chat(None)).status_code == 400
    speech = await gateway.http.post("/v1/audio/speech", json={"model": "tts-1", "input": "Hi", "voice": "x"})
    assert speech.status_code == 200, speech.text


async def test_the_startup_model_loads_unasked_and_a_wrong_name_is_reported(machine, serve, caplog):
    machine.model("a")
    gateway = await serve(machine.document(models={"startup_model": "a", "pinned": ["aa"]}))
    await eventually(lambda: yard_of(gateway).find("a", "text").state == "loaded")
    assert await loaded(gateway) == ["a"]
    assert 'models.pinned: there is no model "aa"' in caplog.text


async def test_a_written_card_lies_over_what_the_file_says(machine, serve):
    machine.model("a", values={"contextsize": 4096, "mmproj": "eyes.gguf"})
    gateway = await serve(machine.document(routing={"modelCards": [{"name": "a", "description": "Small"}]}))
    card = yard_of(gateway).find("a", "text").card
    assert (card.description, card.context_window, "image_input" in card.capabilities) == (
        "Small",
        4096,
        True,
    )
