import asyncio
import errno
import json

import pytest

from tests.support.cluster import TOKEN, until
from tests.support.gateway import HELLO, events_of, eventually
from tests.support.local import answer_of
from tests.support.model_files import write_model
from tests.support.sounds import silence


async def test_a_master_lists_and_serves_every_machines_models(cluster):
    cluster.master.model("own")
    cluster.a.model("far", values={"contextsize": 4096})
    cluster.b.model("other", values={"backend_mode": "kobold"})
    master = await cluster.start()

    listed = {it["id"]: it for it in (await master.http.get("/v1/models")).json()["data"]}
    assert list(listed) == ["far", "other", "own"]
    assert listed["far"]["context_length"] == 4096
    for name in listed:
        assert answer_of(await master.chat(name)) == f"{name} 1 2"

    async def is_all_loaded():
        return all(it["loaded"] for it in await cluster.records())

    await until(is_all_loaded)
    records = {it["public_id"]: it for it in await cluster.records()}
    assert [(it["source"], it["node_id"], it["backend_mode"]) for it in records.values()] == [
        ("master", "master", "llama_sdcpp"),
        ("slave", "a", "llama_sdcpp"),
        ("slave", "b", "kobold"),
    ]
    assert all(len(it["model_hash"]) == len(it["config_hash"]) == 64 for it in records.values())
    assert records["far"]["capabilities"] == {"llm": True, "context": 4096}
    assert {it["name"] for it in (await master.http.get("/api/ps")).json()["models"]} == set(listed)


async def test_ollamas_lists_give_the_size_of_a_nodes_model(cluster, tmp_path):
    write_model(weights := tmp_path / "real.gguf")
    cluster.a.model("far", values={"model_param": str(weights)})
    master = await cluster.start()
    await master.http.post("/router/v1/load", json={"model": "far"})

    async def has_its_size():
        lists = [(await master.http.get(path)).json()["models"] for path in ("/api/ps", "/api/tags")]
        return [it["size"] for each in lists for it in each] == [weights.stat().st_size] * 2

    await until(has_its_size)


async def test_a_conflicting_model_is_renamed_both_ways_in_every_dialect(cluster):
    cluster.master.model("llm")
    cluster.a.model("llm", tokens=2)
    cluster.b.model("llm")
    master = await cluster.start()
    assert await cluster.public_ids() == {
        ("master", "llm"): "llm",
        ("a", "llm"): "llm-2",
        ("b", "llm"): "llm",
    }

    whole = await master.chat("llm-2")
    assert (answer_of(whole), whole.json()["model"]) == ("llm 1", "llm-2")
    *events, _ = events_of(await master.chat("llm-2", stream=True))
    assert {event["model"] for event in events} == {"llm-2"}
    body = {"model": "llm-2", "messages": HELLO, "max_tokens": 9}
    translated = (await master.http.post("/v1/messages", json=body)).json()
    assert (translated["model"], translated["content"][0]["text"]) == ("llm-2", "llm 1")
    assert {(it["path"], it["body"]["model"]) for it in cluster.a.llama.requests} == {
        ("/v1/chat/completions", "llm")
    }
    assert cluster.master.started == cluster.b.started == []


async def test_the_owner_applies_its_configs_edits_and_no_credential_reaches_the_engine(cluster):
    cluster.a.model("llm", values={"jinja_kwargs": {"enable_thinking": False}, "genlimit": 7})
    cluster.b.model("decoy")
    master = await cluster.start()
    headers = {"authorization": "Bearer clients-key", "x-vsr-node-model": "decoy", "x-trace": "kept"}
    assert answer_of(await master.chat("llm", headers=headers)) == "llm 1 2"
    (request,) = cluster.a.llama.requests
    assert request["body"]["chat_template_kwargs"] == {"enable_thinking": False}
    assert request["body"]["max_tokens"] == 7
    sent = json.dumps(request["headers"])
    assert "kept" in sent and "clients-key" not in sent and TOKEN not in sent


async def test_doubled_kwargs_are_refused_only_where_the_nodes_config_has_some(cluster):
    cluster.a.model("profile", values={"jinja_kwargs": {"enable_thinking": False}})
    cluster.a.model("plain")
    master = await cluster.start()
    for model, status in (("profile", 400), ("plain", 200)):
        body = json.dumps({"model": model, "messages": HELLO})[:-1] + ', "chat_template_kwargs": {}' * 2 + "}"
        assert (await master.http.post("/v1/chat/completions", content=body)).status_code == status


async def test_images_are_chosen_by_their_public_id_in_each_selector(cluster):
    cluster.a.model("art", key="sdmodel")
    cluster.b.model("art", key="sdmodel", tokens=9)
    master = await cluster.start()
    listed = (await master.http.get("/sdapi/v1/sd-models")).json()
    assert [it["title"] for it in listed] == ["art-2-art", "art-art"]
    assert {(it["filename"], it["config"]) for it in listed} == {("art.gguf", "art.kcpps")}

    name = "art-2-art"
    for selector in (
        {"json": {"sd_model_checkpoint": name}},
        {"json": {"override_settings": {"sd_model_checkpoint": name}}},
        {"json": {}, "params": {"model": name}},
        {"json": {}, "headers": {"x-tensors-model": name}},
    ):
        response = await master.http.post("/sdapi/v1/txt2img", **selector)
        assert response.status_code == 200, response.text
    requests = cluster.b.engines["sdcpp"].requests
    assert len(requests) == 4 and name not in json.dumps(requests)
    assert cluster.a.engines["sdcpp"].starts == []


async def test_an_image_job_runs_on_a_node(cluster):
    cluster.a.model("art", key="sdmodel")
    master = await cluster.start()
    job = await master.http.post("/sdcpp/v1/img_gen", json={"model": "art-art", "prompt": "a cat"})
    assert job.status_code == 202, job.text
    assert (await master.http.get("/sdcpp/v1/capabilities")).json()["model"] == {"name": "art"}

    async def is_completed():
        return (await master.http.get(f"/sdcpp/v1/jobs/{job.json()['id']}")).json()["status"] == "completed"

    await until(is_completed)


async def test_transcription_with_no_model_finds_a_node_that_can(cluster):
    cluster.b.model("ears", key="whispermodel")
    master = await cluster.start()
    response = await master.http.post(
        "/v1/audio/transcriptions", files={"file": silence()}, data={"model": "whisper-1"}
    )
    assert response.status_code == 200, response.text
    assert response.json()["text"]
    assert len(cluster.b.engines["whispercpp"].requests) == 1


async def test_tokenizing_and_properties_reach_a_node_and_asking_loads_nothing(cluster):
    cluster.a.model("llm")
    master = await cluster.start()
    assert (await master.http.get("/props", params={"model": "llm"})).json()["model_alias"] == "llm"
    assert cluster.a.started == []
    assert (await master.http.post("/api/generate", json={"model": "llm"})).json()["done_reason"] == "load"
    assert cluster.a.llama.running == ["llm"]
    assert (await master.http.post("/api/extra/tokencount", json={"prompt": "a b"})).json()["ids"]
    await master.http.get("/props", params={"model": "llm"})
    assert [it["path"] for it in cluster.a.llama.requests] == ["/tokenize", "/props"]
    assert (await master.http.post("/models/unload", json={"model": "llm"})).is_success
    assert cluster.a.llama.running == []
    assert (await master.http.post("/models/load", json={"model": "llm"})).is_success
    assert cluster.a.llama.running == ["llm"]


async def test_loading_and_unloading_reach_the_whole_cluster(cluster):
    for member in (cluster.master, cluster.a, cluster.b):
        member.model("llm")
    cluster.a.model("only")
    master = await cluster.start()

    def running():
        return [member.llama.running for member in (cluster.master, cluster.a, cluster.b)]

    async def order(verb, status=200, **body):
        response = await master.http.post(f"/router/v1/{verb}", json=body)
        assert response.status_code == status, response.text

    await order("load", model="only")
    await order("load", model="llm", node_id="b")
    await order("load", model="llm")
    assert running() == [[], ["only"], ["llm"]]
    await order("unload", model="llm")
    assert running() == [[], ["only"], []]
    await order("load", 404, model="only", node_id="b")
    await order("load", 404, model="nothing")
    await order("unload", 404, node_id="nobody")
    await order("unload", target="image")
    await order("unload", target="none")
    assert running() == [[], ["only"], []]
    await order("unload")
    assert running() == [[], [], []]


async def test_a_recipe_sends_each_lane_to_its_own_node(cluster):
    cluster.a.model("llm")
    cluster.b.model("llm", tokens=2)
    cluster.a.model("img", key="sdmodel")
    recipe = {
        "id": "studio",
        "public_id": "studio",
        "public_image_id": "studio-img",
        "text": {"kind": "text", "node_id": "b", "model_id": "llm"},
        "image": {"kind": "image", "node_id": "a", "model_id": "img", "node_url": "http://127.0.0.1:1"},
    }
    file = cluster.master.folder / "store" / "split-recipes.json"
    file.parent.mkdir()
    file.write_text(json.dumps({"recipes": [recipe]}), encoding="utf-8-sig")
    master = await cluster.start()

    assert (await master.http.post("/router/v1/load", json={"model": "studio"})).is_success
    assert (cluster.b.llama.running, cluster.a.engines["sdcpp"].running) == (["llm"], ["img"])
    reply = await master.chat("studio")
    assert (answer_of(reply), reply.json()["model"]) == ("llm 1", "studio")
    assert (await master.http.post("/sdapi/v1/txt2img", json={"model": "studio-img"})).is_success
    assert (
        await master.http.post("/v1/embeddings", json={"model": "studio", "input": "a"})
    ).status_code == 400
    assert "studio-img" in (await master.http.get("/sdapi/v1/sd-models")).text

    file.write_text("{")

    async def is_reported():
        return "split-recipes.json" in ((await cluster.nodes())["master"]["problem"] or "")

    await until(is_reported)
    assert answer_of(await master.chat("studio")) == "llm 1"


async def requests_on(cluster, node_id):
    """As the master reports them, after a heartbeat."""
    for node in cluster.master.gateway.service.gateway.cluster.nodes:
        await node.check()
    return (await cluster.nodes())[node_id]["requests"]


@pytest.mark.parametrize("gate", ["load_gate", "answer_gate"])
async def test_a_request_counts_once_on_its_node_until_its_client_hangs_up(cluster, tmp_path, gate):
    cluster.a.model("llm", **{gate: tmp_path / "never"})
    master = await cluster.start()
    asking = asyncio.create_task(master.chat("llm", stream=True))
    await eventually(lambda: cluster.a.llama.requests if gate == "answer_gate" else cluster.a.started)
    assert await requests_on(cluster, "a") == 1

    async def is_idle():
        return await requests_on(cluster, "a") == 0

    asking.cancel()
    await until(is_idle)


async def test_the_request_that_loaded_a_model_adds_no_load_to_the_wait_for_another(cluster, tmp_path):
    cluster.a.model("llm", answer_gate=tmp_path / "never")
    cluster.a.model("other")
    master = await cluster.start()
    asking = asyncio.create_task(master.chat("llm", stream=True))
    await eventually(lambda: cluster.a.llama.requests)
    (backend,) = master.gateway.service.gateway.cluster.registry.backends("other")
    await backend.host.check()
    home = cluster.a.gateway.service.gateway.cluster.home
    assert backend.expected_wait() == dict(zip(home.records, home.activity().waits, strict=True))["other"]
    asking.cancel()


async def test_a_config_added_to_a_node_appears_and_one_removed_goes(cluster):
    master = await cluster.start()

    async def answers_with(status):
        return (await master.chat("new")).status_code == status

    file = cluster.b.model("new")
    await until(lambda: answers_with(200))
    file.unlink()
    await until(lambda: answers_with(404))


async def test_a_drive_that_fails_under_one_model_leaves_the_others_offered(cluster, monkeypatch):
    def identity_of(yard, entry):
        if entry.id == "lost":
            raise OSError(errno.ESTALE, "Stale file handle")
        return "c", entry.id

    monkeypatch.setattr("modelyard.cluster.home.identity_of", identity_of)
    for name in ("lost", "sound"):
        cluster.a.model(name)
    await cluster.start()
    assert await cluster.public_ids() == {("a", "sound"): "sound"}


async def test_a_bad_file_on_the_master_does_not_hide_a_nodes_model(cluster):
    cluster.master.model("llm").write_text("{")
    cluster.a.model("llm")
    master = await cluster.start()
    assert (await master.http.post("/router/v1/load", json={"model": "llm"})).is_success
    assert answer_of(await master.chat("llm")) == "llm 1 2"
