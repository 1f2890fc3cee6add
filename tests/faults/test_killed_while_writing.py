"""After SIGKILL the gateway starts again, with all that it had confirmed and nothing half-written."""

import asyncio
import contextlib
import itertools
import os
import sqlite3
import threading
import time

import httpx

from modelyard.base.files import write_atomically
from modelyard.server.access.owner_token import keep_token
from tests.support.gateway import document, eventually, provider_model
from tests.support.model_files import write_model
from tests.support.stand_ins import is_alive

KILL_AT_A_RENAME = """
import itertools, os, sys
renames = itertools.count(1)
def hook(event, arguments):
    is_edit = event == "os.rename" and any(word in str(arguments[1]) for word in ("config.yaml", "/state/"))
    is_audit = is_edit and any(word in str(arguments[1]) for word in ("served-settings", "keys.db"))
    if is_edit and not is_audit and next(renames) == int(os.environ["KILL_AT"]):
        os.kill(os.getpid(), 9)
sys.addaudithook(hook)
"""


async def test_at_each_step_of_a_config_edit(launch, backend, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(KILL_AT_A_RENAME)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    added = provider_model("added", backend)
    added["backend_refs"][0]["api_key"] = "key-of-added"
    config = f"# Mine.\nversion: v0.3\nproviders:\n  models:\n    - {provider_model('m', backend)}\n"
    keep_token()  # or saving it would be the first rename
    for step in itertools.count(1):
        monkeypatch.setenv("KILL_AT", str(step))
        gateway = await launch(config if step == 1 else None)
        assert (tmp_path / "config.yaml").read_text() == config
        assert (await gateway.http.get("/router/v1/config/versions")).status_code == 200
        with contextlib.suppress(httpx.TransportError):
            response = await gateway.http.post("/router/v1/config/apply", json={"put": [{"model": added}]})
            break
    assert (step > 3, response.status_code) == (True, 200)
    await gateway.kill()
    assert (await (await launch()).chat("added")).status_code == 200
    assert backend.requests[-1].headers["authorization"] == "Bearer key-of-added"


def test_what_a_killed_write_left_is_removed_but_a_running_one_is_not(tmp_path):
    old, running, mine = (
        tmp_path / name for name in (".a.0123abcd.partial", ".b.0123abcd.partial", ".c.partial")
    )
    for file in (old, running, mine):
        file.touch()
    for file in (old, mine):
        os.utime(file, (time.time() - 7200,) * 2)
    write_atomically(tmp_path / "a", b"")
    assert set(tmp_path.iterdir()) == {running, mine, tmp_path / "a"}


async def test_while_keys_chains_of_responses_and_usage_are_stored(launch, backend, home):
    config = document(provider_model("m", backend), auth={"admin_keys": ["key-of-admin"]})
    gateway, numbers, keys, responses = await launch(config, "key-of-admin"), itertools.count(), [], {}

    async def write():
        body, turns = {"model": "m"}, []
        with contextlib.suppress(httpx.TransportError):
            while True:
                made = await gateway.http.post("/router/v1/keys", json={"name": f"k{next(numbers)}"})
                keys.append(made.json()["key"])
                body["input"] = f"{next(numbers)} {'x' * 20_000}"
                stored = (await gateway.http.post("/v1/responses", json=body)).json()
                turns = responses[stored["id"]] = [*turns, body["input"], "Hello there"]
                body["previous_response_id"] = stored["id"]
                if len(turns) == 8:
                    body, turns = {"model": "m"}, []

    writers = asyncio.gather(*(write() for _ in range(8)))
    await eventually(lambda: len(responses) > 40 and (home / "state" / "usage.db").exists(), 100)
    await gateway.kill()
    await writers

    gateway = await launch(key="key-of-admin")
    for key in keys:
        assert (await gateway.http.get("/v1/models", headers={"x-api-key": key})).status_code == 200
    for each, turns in responses.items():
        assert (await gateway.http.get(f"/v1/responses/{each}")).json()["status"] == "completed"
        body = {"model": "m", "input": "Go on", "previous_response_id": each}
        assert (await gateway.http.post("/v1/responses", json=body)).status_code == 200
        assert [it["content"] for it in backend.requests[-1].json["messages"]] == [*turns, "Go on"]
    assert (await gateway.http.get("/router/v1/usage")).status_code == 200
    logs = list(home.glob("state/*-wal"))
    assert len(logs) == 3
    for log in logs:
        with contextlib.closing(sqlite3.connect(str(log).removesuffix("-wal"))) as connection:
            assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


async def test_during_a_download(launch, hub, tmp_path, cleanup):
    weights = write_model(tmp_path / "thing.gguf", tensors={"token_embd.weight": 3 << 20}).read_bytes()
    hub.repositories["maker/Thing-GGUF"] = {"thing-Q4_K_M.gguf": weights}
    hub.faults.append(lambda data: data[: len(data) // 2])
    hub.stall = threading.Event()
    cleanup.callback(hub.stall.set)
    order = {"reference": "maker/Thing-GGUF", "name": "thing", "install_engine": False}

    async def pull_until(condition):
        await gateway.http.post("/router/v1/pulls", json=order)
        async with asyncio.timeout(100):
            while not condition(pull := (await gateway.http.get("/router/v1/pulls")).json()["data"][0]):
                assert pull["state"] == "running", pull
                await asyncio.sleep(0.05)

    gateway = await launch({})
    await pull_until(lambda pull: pull["done"] > 0)
    children = gateway.process.children(recursive=True)
    await gateway.kill()
    await eventually(lambda: not any(is_alive(child.pid) for child in children), 8)
    assert not [*tmp_path.glob("kcpps/*"), *tmp_path.glob("hub-cache/**/*.gguf")]

    gateway = await launch()
    await pull_until(lambda pull: pull["state"] == "done")
    assert [file.read_bytes() == weights for file in tmp_path.glob("hub-cache/**/*.gguf")] == [True]
    assert hub.downloads[-1][1] > 0
    assert (await gateway.http.get("/v1/models/thing")).status_code == 200
