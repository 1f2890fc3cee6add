import asyncio

import pytest

from tests.support.gateway import eventually
from tests.support.local import Machine, loaded, queued, streaming, yard_of
from tests.support.stand_ins import fake_model


@pytest.fixture
def machine(tmp_path):
    machine = Machine(tmp_path)
    separate = {"embeddingsmodel": fake_model(tmp_path / "e.gguf"), "run_embed_separate": True}
    machine.model("chat", values={**separate, "contextsize": 4096, "password": "hunter2"})
    machine.model("picture", "sdmodel")
    machine.model("pooled", values={"router_run_separate": True})
    return machine


@pytest.fixture
async def gateway(machine, serve):
    return await serve(machine.document())


async def order(gateway, action, **body):
    reply = await gateway.http.post(f"/router/v1/{action}", json=body or None)
    assert reply.json() == {"ok": True}
    return await loaded(gateway)


async def test_load_and_unload_by_target_and_by_model(gateway):
    assert await order(gateway, "unload") == []
    assert await order(gateway, "load", model="chat") == ["chat", "chat"]
    assert await order(gateway, "unload", target=[]) == ["chat", "chat"]
    assert await order(gateway, "unload", target="Embeddings") == []
    await order(gateway, "load", model="picture-picture")
    assert await order(gateway, "load", model="pooled") == ["picture", "pooled"]
    assert await order(gateway, "unload", targets=["text", "music"]) == ["picture"]
    assert await order(gateway, "load", model="pooled", target="image") == ["pooled"]
    assert await order(gateway, "unload", model="chat") == ["pooled"]
    assert await order(gateway, "unload") == []


@pytest.mark.parametrize(
    ("action", "body", "status", "words"),
    [
        ("load", {"model": "chatt"}, 404, 'Did you mean "chat"'),
        ("load", {}, 400, "model"),
        ("unload", {"target": "pictures"}, 400, "'image'"),
        ("unload", {"taget": "image"}, 400, "taget"),
    ],
)
async def test_a_bad_order_names_its_fault(gateway, action, body, status, words):
    reply = await gateway.http.post(f"/router/v1/{action}", json=body)
    assert reply.status_code == status and words in reply.json()["error"]["message"]


async def test_a_load_goes_on_when_its_caller_leaves(machine, gateway, tmp_path):
    machine.model("slow", load_gate=tmp_path / "gate")
    asking = asyncio.create_task(order(gateway, "load", model="slow"))
    await queued(gateway, 1)
    asking.cancel()
    (tmp_path / "gate").touch()
    await eventually(lambda: yard_of(gateway).find("slow", "text").state == "loaded")


async def test_an_unload_waits_for_a_running_stream(machine, gateway, tmp_path):
    machine.model("slow", answer_gate=tmp_path / "gate")
    await yard_of(gateway).refresh()
    async with streaming(gateway, "slow") as rest:
        unloading = asyncio.create_task(order(gateway, "unload"))
        await eventually(lambda: all(each.is_retired for each in yard_of(gateway).supervisor.processes))
        (tmp_path / "gate").touch()
        assert (await rest).endswith("data: [DONE]\n\n")
    assert await unloading == machine.llama.running == []


async def test_records_describe_each_model_and_hide_its_secrets(gateway):
    await gateway.chat("chat")
    reply = await gateway.http.get("/router/v1/models")
    chat, picture, _ = reply.json()["data"]
    assert (chat["loaded"], chat["embeddings_loaded"], chat["backend_mode"]) == (True, False, "llama_sdcpp")
    assert chat["capabilities"] == {"llm": True, "context": 4096, "embeddings": {"embeddings": "e.gguf"}}
    assert (picture["image_id"], picture["has_llm"], picture["loaded"]) == ("picture-picture", False, False)
    assert "hunter2" not in reply.text
