import asyncio
import os
import signal

import openai
import pytest

from modelyard.local.library.listing import list_models
from tests.support.cluster import Cluster
from tests.support.gateway import HELLO, eventually, provider_model, routed
from tests.support.local import answer_of, loaded, queued, streaming, yard_of
from tests.support.model_files import write_model
from tests.support.stand_ins import write_kcpps


async def get(gateway, path):
    return (await gateway.http.get(f"/router/v1/{path}")).json()


async def failures(gateway):
    return {each["model"]: each["message"] for each in (await get(gateway, "runtimes"))["failures"]}


@pytest.mark.parametrize("order", [None, {"model": "stuck"}, {"target": "text"}])
async def test_an_unload_cancels_a_load_and_the_sdk_does_not_start_it_again(machine, serve, tmp_path, order):
    machine.model("stuck", load_gate=tmp_path / "never")
    gateway = await serve(machine.document())
    async with openai.AsyncOpenAI(base_url=f"{gateway.url}/v1", api_key="none") as client:
        asking = asyncio.create_task(client.chat.completions.create(model="stuck", messages=HELLO))
        loading = asyncio.create_task(gateway.http.post("/router/v1/load", json={"model": "stuck"}))
        await queued(gateway, 2)
        await eventually(lambda: machine.llama.running)
        assert (await gateway.http.post("/router/v1/unload", json=order)).status_code == 200
        with pytest.raises(openai.InternalServerError, match='load of "stuck" was cancelled'):
            await asking
    assert (await loading).json()["error"]["code"] == "load_cancelled"
    assert (len(machine.llama.starts), machine.llama.running, await failures(gateway)) == (1, [], {})


async def test_a_cancelled_load_is_not_retried_but_falls_back(machine, serve, backend, tmp_path):
    machine.model("stuck", load_gate=tmp_path / "never")
    local = {"name": "mine", "provider_model_id": "stuck", "backend_refs": [{"provider": "local"}]}
    local["reliability"] = {"retry_count": 2, "retry_on": "5xx"}
    gateway = await serve(machine.document(**routed([local, provider_model("far", backend)])))
    asking = asyncio.create_task(gateway.chat("auto"))
    await eventually(lambda: machine.llama.running)
    await gateway.http.post("/router/v1/unload")
    assert ((await asking).status_code, len(backend.requests), len(machine.llama.starts)) == (200, 1, 1)
    assert (await get(gateway, "backends?failing=true"))["data"] == []


async def test_a_queued_model_is_cancelled_and_the_one_in_its_way_goes_on(machine, serve, tmp_path):
    machine.model("busy", answer_gate=tmp_path / "gate")
    machine.model("next")
    gateway = await serve(machine.document())
    async with streaming(gateway, "busy"):
        asking = asyncio.create_task(gateway.chat("next"))
        await queued(gateway, 1)
        await gateway.http.post("/router/v1/unload", json={"model": "next"})
        assert (await asking).json()["error"]["code"] == "load_cancelled"
        assert await loaded(gateway) == ["busy"]


async def test_a_master_cancels_a_load_on_its_node(tmp_path, cleanup):
    cluster = Cluster(tmp_path, cleanup)
    cluster.b.model("stuck", load_gate=tmp_path / "never")
    master = await cluster.start()
    loading = asyncio.create_task(master.http.post("/router/v1/load", json={"model": "stuck"}))
    asking = asyncio.create_task(master.chat("stuck"))
    await queued(cluster.b.gateway, 2)
    await master.http.post("/router/v1/unload", json={"model": "stuck"})
    for reply in (await loading, await asking):
        assert reply.json()["error"]["code"] == "load_cancelled"
    assert reply.headers["x-should-retry"] == "false"
    assert not yard_of(cluster.b.gateway).supervisor.processes


async def test_a_failure_lasts_until_the_model_loads_or_is_edited(machine, serve, tmp_path):
    machine.model("good")
    machine.model("gone")
    weights = tmp_path / "weights" / "gone.gguf"
    weights.unlink()
    cut = write_model(tmp_path / "cut.gguf", tensors={"token_embd.weight": 4096})
    os.truncate(cut, cut.stat().st_size - 100)
    write_kcpps(tmp_path / "kcpps", "cut", model_param=cut)
    gateway = await serve(machine.document())
    for name in ("good", "gone", "cut"):
        await gateway.chat(name)
    causes = await failures(gateway)
    assert causes["cut"] == f"{cut} is incomplete or damaged. Download it again."
    assert causes["gone"].endswith("Correct the path in gone.kcpps.")
    assert await loaded(gateway) == ["good"]
    assert (await get(gateway, "logs?model=cut"))["lines"] == [f"[modelyard] error: {causes['cut']}"]
    assert (await get(gateway, "models"))["data"][0]["failure"]["message"] == causes["cut"]
    await eventually(lambda: list_models(gateway.service.config)[0].problem == f"failed: {causes['cut']}")

    weights.write_text("{}")
    answer_of(await gateway.chat("gone"))
    machine.model("cut")
    await yard_of(gateway).refresh()
    assert await failures(gateway) == {}
    await eventually(lambda: not list_models(gateway.service.config)[0].problem)


async def test_a_killed_engine_is_reported_until_it_is_unloaded(machine, serve):
    machine.model("a")
    gateway = await serve(machine.document())
    await gateway.chat("a")
    os.kill(machine.llama.starts[0]["pid"], signal.SIGKILL)
    await eventually(lambda: yard_of(gateway).supervisor.failures)
    assert "SIGKILL (exit code -9). If nobody killed it, memory ran out" in (await failures(gateway))["a"]
    await gateway.http.post("/router/v1/unload", json={"model": "a"})
    assert await failures(gateway) == {}
