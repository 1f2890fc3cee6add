import asyncio
import json
import threading

import pytest

from modelyard.local.assets.index import HashIndex
from tests.support.gateway import eventually
from tests.support.local import answer_of, loaded, yard_of
from tests.support.model_files import write_embedding_model, write_model
from tests.support.portable import REPOSITORY, by_hash, exported, put, sha256
from tests.support.stand_ins import write_kcpps

WEIGHTS = b"{}" + b" " * 300_000  # a stand-in's model, which behaves as usual
ASSETS = "/router/v1/site/model-assets"


async def record_of(gateway, name):
    listing = (await gateway.http.get("/router/v1/models")).json()["data"]
    return next(record for record in listing if record["local_id"] == name)


@pytest.mark.parametrize("family", ["llama_sdcpp", "kobold"])
async def test_a_portable_file_dropped_into_the_folder_answers(serve, machine, hub, family):
    gateway = await serve(machine.document())
    file = write_kcpps(machine.folder / "kcpps", "it", backend_mode=family, **by_hash(WEIGHTS, hub=hub))
    saved = file.read_bytes()
    await eventually(lambda: "it" in yard_of(gateway).catalog.entries)
    before = await record_of(gateway, "it")
    assert (before["asset_state"], before["unresolved_fields"]) == ("unresolved", ["model_param"])
    assert hub.requests == []
    answers = await asyncio.gather(*(gateway.chat("it") for _ in range(3)))
    assert all(answer_of(each).startswith("m ") for each in answers)
    after = await record_of(gateway, "it")
    assert (after["asset_state"], after["model_hash"]) == ("ready", before["model_hash"])
    assert (len(hub.downloads), file.read_bytes(), after["options"]) == (1, saved, json.loads(saved))


async def test_an_exported_vllm_folder_is_put_together_again(serve, machine):
    folder = put(machine.folder / "roots" / "llm" / "config.json", b"{}").parent
    put(folder / "sub" / "weights.safetensors", b"weights")
    original = write_kcpps(machine.folder, "it", vllm={"snapshot": {"path": folder}})
    write_kcpps(machine.folder / "kcpps", "it", **exported(original))
    folder.rename(folder.with_name("moved"))
    gateway = await serve(machine.document(models={"file_roots": ["roots"]}))
    assert (await gateway.chat("it")).status_code == 200
    given = machine.folder / machine.engines["vllm"].starts[0]["arguments"][1]
    assert (given / "sub" / "weights.safetensors").read_bytes() == b"weights"


async def test_only_the_lane_that_is_asked_for_is_fetched(serve, machine, hub):
    image = by_hash(WEIGHTS, "paint.gguf", "sdmodel", hub)
    write_kcpps(machine.folder / "kcpps", "it", **image, **by_hash(b"nowhere"))
    gateway = await serve(machine.document())
    response = await gateway.http.post("/sdapi/v1/txt2img", json={"model": "it-paint", "prompt": "a cat"})
    assert response.status_code == 200, response.text


async def test_a_download_shows_its_progress_and_disturbs_no_other_model(serve, machine, hub):
    machine.model("a")
    machine.model("b")
    write_kcpps(machine.folder / "kcpps", "it", router_unload_policy="all", **by_hash(WEIGHTS, hub=hub))
    hub.faults, hub.stall = [lambda rest: rest[:200_000]], threading.Event()
    gateway = await serve(machine.document())
    answer_of(await gateway.chat("a"))
    waiting = asyncio.create_task(gateway.chat("it"))
    await eventually(lambda: any(each.done == 200_000 for each in yard_of(gateway).assets.transfers()))
    (transfer,) = (await gateway.http.get("/router/v1/runtimes")).json()["transfers"]
    assert (transfer["model"], transfer["step"], transfer["total"]) == ("it", "Downloading m.gguf", 300_002)
    assert (await loaded(gateway), (await record_of(gateway, "it"))["state"]) == (["a"], "loading")
    assert answer_of(await gateway.chat("b")).startswith("b ")
    hub.stall.set()
    assert answer_of(await waiting).startswith("m ")


async def test_an_unload_cancels_a_download_and_the_next_request_takes_it_up(serve, machine, hub):
    write_kcpps(machine.folder / "kcpps", "it", **by_hash(WEIGHTS, hub=hub))
    hub.faults, hub.stall = [lambda rest: rest[:10]], threading.Event()
    gateway = await serve(machine.document())
    waiting = asyncio.create_task(gateway.chat("it"))
    await eventually(lambda: hub.downloads)
    await gateway.http.post("/router/v1/unload", json={"model": "it"})
    assert (await waiting).json()["error"]["code"] == "load_cancelled"
    assert (await record_of(gateway, "it"))["state"] == "unloaded"
    hub.stall.set()
    assert answer_of(await gateway.chat("it")).startswith("m ")


async def test_a_download_outlives_the_load_timeout(serve, machine, hub):
    write_kcpps(machine.folder / "kcpps", "it", **by_hash(WEIGHTS, hub=hub))
    hub.faults, hub.stall = [lambda rest: rest[:10]], threading.Event()
    gateway = await serve(machine.document(limits={"load_timeout": "0.05s"}))
    assert "still on their way" in (await gateway.chat("it")).text
    hub.stall.set()
    await eventually(lambda: not yard_of(gateway).assets.transfers())
    assert (await record_of(gateway, "it"))["asset_state"] == "ready"


async def test_transfers_beyond_the_limit_wait_their_turn(serve, machine, hub):
    projector = by_hash(WEIGHTS + b" ", "p.gguf", "mmproj", hub)
    write_kcpps(machine.folder / "kcpps", "it", **by_hash(WEIGHTS, hub=hub), **projector)
    hub.faults, hub.stall = [lambda rest: rest[:10]], threading.Event()
    gateway = await serve(machine.document(models={"concurrent_asset_transfers": 1}))
    waiting = asyncio.create_task(gateway.chat("it"))
    transfers = yard_of(gateway).assets.transfers
    await eventually(lambda: hub.downloads and any(each.step.startswith("Waiting") for each in transfers()))
    assert len(hub.downloads) == 1
    hub.stall.set()
    assert answer_of(await waiting).startswith("m ")


async def test_a_reranker_that_has_just_arrived_gives_no_embeddings(serve, machine, hub):
    reranker = write_embedding_model(machine.folder / "r.gguf", {"cls.weight": 64}).read_bytes()
    write_kcpps(machine.folder / "kcpps", "it", **by_hash(reranker, key="embeddingsmodel", hub=hub))
    gateway = await serve(machine.document())
    response = await gateway.http.post("/v1/embeddings", json={"model": "it", "input": "a"})
    assert (response.status_code, len(hub.downloads), machine.llama.starts) == (400, 1, [])


async def test_a_failure_is_told_evicts_nothing_and_is_not_final(serve, machine):
    machine.model("a")
    write_kcpps(machine.folder / "kcpps", "it", **by_hash(WEIGHTS))
    gateway = await serve(machine.document())
    answer_of(await gateway.chat("a"))
    refused = await gateway.http.post("/router/v1/load", json={"model": "it", "target": "all"})
    record = await record_of(gateway, "it")
    assert (refused.status_code, record["asset_state"], await loaded(gateway)) == (503, "failed", ["a"])
    assert sha256(WEIGHTS) in record["asset_failure"]
    assert record["asset_failure"] in refused.json()["error"]["message"]
    put(machine.folder / "kcpps" / "m.gguf", WEIGHTS)
    assert answer_of(await gateway.chat("it")).startswith("m ")


async def test_the_card_fills_in_unasked_and_nothing_else_is_read(serve, machine):
    model = write_model(machine.folder / "roots" / "m.gguf")
    write_kcpps(machine.folder / "kcpps", "it", **by_hash(model.read_bytes()))
    machine.model("plain")
    gateway = await serve(machine.document(models={"file_roots": ["roots", "weights"]}))
    await eventually(lambda: yard_of(gateway).catalog.entries["it"].card.context_window == 131072)
    assert "model_hash" not in await record_of(gateway, "plain")
    assert HashIndex().known(machine.folder / "weights" / "plain.gguf") is None


async def test_a_cluster_member_hashes_in_the_background(serve, machine):
    machine.model("plain")
    gateway = await serve(
        machine.document(cluster={"role": "master", "token": "a-long-enough-cluster-token"})
    )
    await eventually(lambda: yard_of(gateway).assets.index.find(sha256(b"{}")))
    assert len((await record_of(gateway, "plain"))["model_hash"]) == 64


async def test_export_and_resolve_over_the_api(serve, machine):
    machine.model("plain", values={"password": "hunter2"})
    machine.model("broken", values={"mmproj": "gone.gguf"})
    gateway = await serve(machine.document())
    export = await gateway.http.post(f"{ASSETS}/export", json={"id": "plain"})
    wanted = by_hash(b"{}", "plain.gguf") | {"asset_sizes": {sha256(b"{}"): 2}}
    assert (export.json(), export.headers["x-left-out"]) == (wanted, "password")
    assert export.headers["content-disposition"].startswith('attachment; filename="plain.kcpps"')
    refused = await gateway.http.post(f"{ASSETS}/export", json={"id": "broken"})
    assert (refused.status_code, refused.json()["error"]["code"]) == (400, "model_asset_export_failed")
    write_kcpps(machine.folder / "kcpps", "copy", **export.json(), **by_hash(b"nowhere", key="mmproj"))
    results = (await gateway.http.post(f"{ASSETS}/resolve", json={"filename": "copy.kcpps"})).json()[
        "results"
    ]
    assert [(each["field"], each["resolved"], each.get("source")) for each in results] == [
        ("model_param", True, "local"),
        ("mmproj", False, None),
    ]


async def test_a_hub_address_is_downloaded_once_with_every_shard(serve, machine, hub):
    hub.repositories[REPOSITORY] = {f"m-0000{n}-of-00002.gguf": WEIGHTS + b" " * n for n in (1, 2)}
    url = f"https://huggingface.co/{REPOSITORY}/resolve/main/m-00001-of-00002.gguf?download=true"
    write_kcpps(machine.folder / "kcpps", "it", model=[url])
    gateway = await serve(machine.document())
    answer_of(await gateway.chat("it"))
    await yard_of(gateway).unload()
    hub.requests.clear()
    answer_of(await gateway.chat("it"))
    assert (len(hub.downloads), hub.requests) == (2, [])


@pytest.mark.engine
async def test_llama_server_answers_from_a_hash_and_from_an_address(
    llama_server, chat_gguf, serve, hub, tmp_path
):
    write_kcpps(tmp_path / "kcpps", "hashed", contextsize=512, **by_hash(chat_gguf.read_bytes(), hub=hub))
    url = f"https://huggingface.co/{REPOSITORY}-0/blob/main/q/m.gguf"
    write_kcpps(tmp_path / "kcpps", "addressed", contextsize=512, model_param=url)
    binary = {"binary_path": str(llama_server)}
    gateway = await serve({"backend": {"mode": "llama_sdcpp"}, "llama": binary})
    for name in ("hashed", "addressed"):
        assert answer_of(await gateway.chat(name, max_tokens=3))
