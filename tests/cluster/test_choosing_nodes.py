import asyncio
import time

import pytest

from modelyard.local.records import identity_of
from tests.support.cluster import until
from tests.support.gateway import provider_model, routed
from tests.support.local import answer_of


@pytest.mark.parametrize("clients", [1, 6])
@pytest.mark.parametrize("pair", [("a", "b"), ("master", "b")])
async def test_two_models_on_two_machines_settle_to_one_each(cluster, pair, clients):
    machines = [getattr(cluster, name) for name in pair]
    for machine in machines:
        machine.model("x")
        machine.model("y")
    master = await cluster.start()

    async def alternate(offset):
        for turn in range(8):
            name = "xy"[(turn + offset) % 2]
            assert answer_of(await master.chat(name)) == f"{name} 1 2"

    await asyncio.gather(*map(alternate, range(clients)))
    assert sorted(machine.started for machine in machines) == [["x"], ["y"]]


@pytest.mark.parametrize("names", ["xy", "xxyy", "xyxyxy"])
async def test_a_load_counts_while_the_master_still_checks_the_models_files(cluster, monkeypatch, names):
    for machine in (cluster.master, cluster.b):
        machine.model("x")
        machine.model("y")
    master = await cluster.start()

    def on_a_slow_disk(*arguments):
        time.sleep(0.2)
        return identity_of(*arguments)

    monkeypatch.setattr("modelyard.cluster.home.identity_of", on_a_slow_disk)
    assert all(reply.is_success for reply in await asyncio.gather(*map(master.chat, names)))
    assert sorted([master.started, cluster.b.started]) == [["x"], ["y"]]


async def test_a_model_that_was_used_once_gives_way_to_two_that_alternate(cluster):
    for node in (cluster.a, cluster.b):
        node.model("x")
        node.model("y")
    cluster.b.model("once")
    master = await cluster.start()
    await master.chat("once")

    async def has_settled():
        for name in "xy":
            assert answer_of(await master.chat(name)) == f"{name} 1 2"
        return {cluster.a.started[-1], cluster.b.started[-1]} == {"x", "y"}

    await until(has_settled)


async def test_a_node_that_has_the_model_loaded_beats_an_idle_master(cluster):
    cluster.master.model("llm")
    cluster.b.model("llm")
    master = await cluster.start()
    await cluster.b.chat("llm")

    async def is_known():
        return (await cluster.nodes())["b"]["loaded"] == ["llm"]

    await until(is_known)
    await asyncio.gather(*(master.chat("llm") for _ in range(5)))
    chats = [each for each in cluster.b.llama.requests if each["path"] == "/v1/chat/completions"]
    assert (len(chats), master.started) == (6, [])


async def test_a_load_that_fails_on_one_node_is_retried_on_the_other(cluster):
    for node in (cluster.a, cluster.b):
        node.model("llm")
    master = await cluster.start()
    cluster.a.llama.path.unlink()
    assert answer_of(await master.chat("llm", stream=False)) == "llm 1 2"
    assert cluster.b.started == ["llm"]


async def test_the_only_nodes_own_words_reach_the_client(cluster):
    cluster.a.model("llm", fail_load="tensor 7 is corrupt")
    response = await (await cluster.start()).chat("llm")
    assert response.status_code == 503
    assert "exited with code 1" in response.text and "tensor 7" not in response.text
    assert cluster.a.started == ["llm"]


@pytest.mark.parametrize("name", ["llm", "alias"])
async def test_requests_move_to_another_node_when_theirs_stops(cluster, name):
    for node in (cluster.a, cluster.b):
        node.model("llm", token_seconds=0.05)
    alias = {"name": "alias", "provider_model_id": "llm", "backend_refs": [{"provider": "local"}]}
    master = await cluster.start(providers={"models": [alias]})
    await master.chat(name)
    first, other = (cluster.a, cluster.b) if cluster.a.started else (cluster.b, cluster.a)
    asking = [asyncio.create_task(master.chat(name)) for _ in range(12)]
    await asyncio.sleep(0.05)
    await first.stop()
    assert {answer_of(reply) for reply in await asyncio.gather(*asking)} == {"llm 1 2"}
    assert (await master.chat(name)).json()["model"] == name
    assert other.started == ["llm"]


async def test_a_node_that_is_down_stays_listed_and_rejoins(cluster):
    cluster.a.model("llm")
    master = await cluster.start()
    await cluster.a.stop()
    await cluster.until_up("b")
    assert [(it["public_id"], it["available"]) for it in await cluster.records()] == [("llm", False)]
    assert (await master.http.get("/v1/models")).json()["data"] == []
    refused = await master.chat("llm")
    assert refused.status_code == 503 and cluster.a.url in refused.text
    await cluster.a.start()
    await cluster.until_up("a", "b")
    assert answer_of(await master.chat("llm")) == "llm 1 2"


async def test_ids_are_the_same_after_a_restart_without_their_first_holder(cluster):
    cluster.a.model("llm")
    cluster.b.model("llm", tokens=2)
    master = await cluster.start()
    await master.stop()
    await cluster.a.stop()
    await master.start()
    await cluster.until_up("b")
    assert await cluster.public_ids() == {("a", "llm"): "llm", ("b", "llm"): "llm-2"}


async def test_a_decision_falls_back_from_a_nodes_model_to_a_provider(cluster, backend):
    cluster.a.model("llm")
    sections = routed([{"name": "llm"}, provider_model("cloud", backend)], cards=[{"name": "llm"}])
    del sections["providers"]["models"][0]
    master = await cluster.start(**sections)
    assert (await master.chat("auto")).headers["x-vsr-selected-model"] == "llm"
    await cluster.a.stop()
    assert (await master.chat("auto")).headers["x-vsr-selected-model"] == "cloud"


async def test_a_pool_of_nodes_and_a_provider_survives_a_reload(cluster, backend):
    cluster.a.model("llm")
    pool = provider_model("pool", backend, provider_model_id="llm")
    pool["backend_refs"].append({"provider": "local"})
    master = await cluster.start(providers={"models": [pool]})
    assert await master.gateway.reload(
        master.config(providers={"models": [pool]}, cluster={"sync_interval": "9s"})
    )
    for _ in range(4):
        assert (await master.chat("pool")).is_success
    assert len(cluster.a.llama.requests) == len(backend.requests) == 2


async def test_a_decisions_lora_reaches_the_engine_on_a_node(cluster):
    cluster.a.model("llm")
    alias = {"name": "llm", "backend_refs": [{"provider": "local"}]}
    sections = routed([alias], cards=[{"name": "llm", "loras": [{"name": "poet"}]}])
    sections["routing"]["decisions"][0]["modelRefs"] = [{"model": "llm", "lora_name": "poet"}]
    master = await cluster.start(**sections)
    assert (await master.chat("auto")).is_success
    assert cluster.a.llama.requests[0]["body"]["model"] == "poet"


async def test_the_image_model_that_was_chosen_draws_wherever_it_is(cluster):
    cluster.master.model("own", key="sdmodel")
    cluster.a.model("art", key="sdmodel")
    master = await cluster.start()

    async def draw():
        assert (await master.http.post("/sdapi/v1/txt2img", json={})).status_code == 200
        return [len(each.engines["sdcpp"].requests) for each in (master, cluster.a)]

    for name, drawn in (("own-own", [1, 0]), ("art-art", [1, 1]), ("own-own", [2, 1])):
        assert (await master.http.post("/sdapi/v1/options", json={"sd_model_checkpoint": name})).is_success
        assert (await master.http.get("/sdapi/v1/options")).json()["sd_model_checkpoint"] == name
        assert await draw() == drawn
    assert (await master.http.post("/router/v1/load", json={"model": "art-art"})).is_success
    assert await draw() == [2, 2]
