"""A shared home, a drive that goes, a full disk, a locked database and a clock that jumps."""

import asyncio
import contextlib
import sqlite3
import time

import psutil
import pytest

from modelyard.stores import database
from tests.support.gateway import document, eventually, provider_model
from tests.support.local import Machine, answer_of, yard_of

ADMIN = {"x-api-key": "key-of-admin"}
AUTH = {"admin_keys": ["key-of-admin"]}
YEARS = 5 * 365 * 86400


async def requests_counted(gateway):
    response = await gateway.http.get("/router/v1/usage", headers=ADMIN)
    return response.json()["total"]["requests"]


def add_model(gateway, name, backend):
    model = provider_model(name, backend)
    model["backend_refs"][0]["api_key"] = f"key-of-{name}"
    return gateway.http.post("/router/v1/config/apply", json={"put": [{"model": model}]})


async def test_two_gateways_share_a_home(launch, backend, tmp_path):
    machine = Machine(tmp_path)
    machine.model("a")
    config = document(provider_model("m", backend), auth=AUTH, **machine.document())
    both = first, second = await asyncio.gather(launch(config, "key-of-admin"), launch(None, "key-of-admin"))

    made = await asyncio.gather(*(it.http.post("/router/v1/keys", json={"name": "k"}) for it in both))
    assert sorted(each.status_code for each in made) == [201, 400]
    answers = await asyncio.gather(*(it.chat(model) for it in both for model in ["a", *"m" * 20]))
    assert {each.status_code for each in answers} == {200}

    added = []
    for turn in range(8):
        names = [f"n{turn}", f"o{turn}"]
        edits = await asyncio.gather(*(add_model(*each, backend) for each in zip(both, names, strict=True)))
        assert {each.status_code for each in edits} in ({200}, {200, 409})
        added += [name for name, edit in zip(names, edits, strict=True) if edit.is_success]

    await first.stop()
    assert answer_of(await second.chat("a")) == "a 1 2"
    assert (len(machine.llama.starts), await requests_counted(second)) == (2, 43)
    assert (await add_model(second, "last", backend)).status_code == 200
    for name in added:
        assert (await second.chat(name)).status_code == 200
        assert backend.requests[-1].headers["authorization"] == f"Bearer key-of-{name}"


@pytest.mark.parametrize(("folder", "status"), [("weights", 503), ("kcpps", 404)])
async def test_a_drive_goes_and_comes_back(serve, tmp_path, caplog, folder, status):
    machine = Machine(tmp_path)
    for name in "ab":
        machine.model(name)
    gateway = await serve(machine.document())
    assert answer_of(await gateway.chat("a")) == "a 1 2"

    (tmp_path / folder).rename(tmp_path / "away")
    await yard_of(gateway).refresh()
    refused = await gateway.chat("b")
    assert refused.status_code == status
    if folder == "weights":
        assert "b.gguf" in refused.text
        assert machine.llama.running == ["a"]  # it could not be loaded again
    for path in ("/v1/models", "/router/v1/models", "/router/v1/runtimes", "/api/tags", "/metrics"):
        assert (await gateway.http.get(path)).status_code == 200

    (tmp_path / "away").rename(tmp_path / folder)
    await yard_of(gateway).refresh()
    assert answer_of(await gateway.chat("b")) == "b 1 2"
    assert not [record for record in caplog.records if record.exc_info]


@pytest.mark.skipif(not hasattr(psutil.Process, "rlimit"), reason="limits another process's file size")
async def test_a_full_disk_stops_only_what_must_be_stored(launch, backend, tmp_path, home):
    gateway = await launch(document(provider_model("m", backend), auth=AUTH), "key-of-admin")
    saved, usual = (tmp_path / "config.yaml").read_bytes(), gateway.process.rlimit(psutil.RLIMIT_FSIZE)
    gateway.process.rlimit(psutil.RLIMIT_FSIZE, (10, usual[1]))

    assert (await gateway.chat()).status_code == 200
    await gateway.server.has_said("Usage cannot be saved")
    assert (await gateway.http.post("/v1/responses", json={"model": "m", "input": "Hi"})).status_code == 200
    refused = await gateway.http.post("/router/v1/keys", json={"name": "k"})
    assert (refused.status_code, "space" in refused.text) == (503, True)
    assert not (home / "state" / "keys.db").exists()  # or no keyless client would be let in again
    assert "is as it was" in (await add_model(gateway, "n", backend)).text
    assert (tmp_path / "config.yaml").read_bytes() == saved
    # The gateway keeps trying to create its databases, so one of those may be in the making for a moment.
    await eventually(lambda: not list(tmp_path.rglob("*.partial")))

    gateway.process.rlimit(psutil.RLIMIT_FSIZE, usual)
    assert await requests_counted(gateway) == 2
    assert (await gateway.http.post("/router/v1/keys", json={"name": "k"})).status_code == 201


async def test_locked_databases_are_waited_for_once_and_lose_nothing(serve, backend, home, monkeypatch):
    monkeypatch.setattr(database, "_BUSY_SECONDS", 1)
    gateway = await serve(document(provider_model("m", backend), auth=AUTH))

    def respond():
        return gateway.http.post("/v1/responses", json={"model": "m", "input": "Hi"}, headers=ADMIN)

    def make_key(name):
        return gateway.http.post("/router/v1/keys", json={"name": name}, headers=ADMIN)

    key = (await make_key("first")).json()["key"]
    await respond()
    assert await requests_counted(gateway) == 1
    with contextlib.ExitStack() as locks:
        for log in home.glob("state/*-wal"):
            connection = sqlite3.connect(str(log).removesuffix("-wal"))
            locks.enter_context(contextlib.closing(connection)).execute("BEGIN EXCLUSIVE")
        async with asyncio.timeout(50):  # a wait for each would take twice this
            answers = await asyncio.gather(*(respond() for _ in range(100)))
        assert {each.status_code for each in answers} == {200}
        assert (await gateway.chat("m", headers={"x-api-key": key})).status_code == 200
        refused = await make_key("second")
        assert (refused.status_code, "locked" in refused.text) == (503, True)
    assert (await make_key("second")).status_code == 201
    assert await requests_counted(gateway) == 102


@pytest.mark.parametrize("jump", [YEARS, -YEARS])
async def test_a_clock_that_jumps_unloads_nothing_and_loses_no_usage(serve, tmp_path, monkeypatch, jump):
    machine = Machine(tmp_path)
    machine.model("a", values={"router_idle_unload_seconds": 600})
    gateway, true_time = await serve(machine.document()), time.time
    monkeypatch.setattr("modelyard.accounting.recorder._PRUNE_SECONDS", 0)
    await gateway.chat("a")
    assert await requests_counted(gateway) == 1
    with monkeypatch.context() as wrong:
        wrong.setattr(time, "time", lambda: true_time() + jump)
        assert answer_of(await gateway.chat("a")) == "a 1 2"
        await gateway.service.gateway.recorder.save()
    await gateway.chat("a")
    assert len(machine.llama.starts) == 1
    assert await requests_counted(gateway) == (3 if jump > 0 else 2)  # of the last 30 days and later
    durations = [record.duration_ms for record in await gateway.service.gateway.recorder.usage.recent()]
    assert all(0 <= each < 300_000 for each in durations)
