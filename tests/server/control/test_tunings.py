import asyncio

import pytest

from modelyard.local.tuning import tuner
from modelyard.local.tuning.search import Speeds, TuningResult
from tests.support.gateway import eventually
from tests.support.local import Machine, answer_of, loaded
from tests.support.model_files import write_model
from tests.support.stand_ins import write_kcpps

TUNINGS = "/router/v1/tunings"


@pytest.fixture
def machine(tmp_path):
    machine = Machine(tmp_path)
    write_kcpps(tmp_path / "kcpps", "m", model_param=write_model(tmp_path / "m.gguf"), contextsize=256)
    machine.model("other")
    return machine


@pytest.fixture
def endless_trials(monkeypatch):
    monkeypatch.setattr(tuner.Workload, "time_on", lambda *_: asyncio.Event().wait())


async def ended(gateway):
    await eventually(lambda: not gateway.service.control.tunings.running)
    return (await gateway.http.get(TUNINGS)).json()["data"][-1]


async def test_what_is_kept_is_reported_and_used_by_the_next_load(machine, serve, monkeypatch):
    async def search(start, options, measure, seconds, report):
        report(f"{seconds} seconds")
        return TuningResult(start, {"flash attention": "off"}, Speeds(1, 1, 1, {}), Speeds(2, 3, 4, {}), ())

    monkeypatch.setattr(tuner, "search", search)
    gateway = await serve(machine.document())
    await gateway.chat("m")
    assert (await gateway.http.post(TUNINGS, json={"model": "m", "seconds": 9})).status_code == 202
    job = await ended(gateway)
    assert (job["steps"], job["changes"]) == (["Unloading m", "9 seconds"], ["flash attention off"])
    assert job["speeds"][1] == {"work": "Writing fresh text", "before": 1, "after": 3}
    await gateway.chat("m")
    assert ["--flash-attn off" in " ".join(it["arguments"]) for it in machine.llama.starts] == [False, True]


async def test_one_runs_at_a_time_and_cancelling_ends_its_engine(machine, serve, endless_trials):
    gateway = await serve(machine.document())
    await gateway.chat("other")
    job = (await gateway.http.post(TUNINGS, json={"model": "m"})).json()
    await eventually(lambda: machine.llama.running == ["m"])
    assert (await gateway.http.post(TUNINGS, json={"model": "m"})).status_code == 409
    assert (await gateway.http.delete(f"{TUNINGS}/{job['id']}")).status_code == 204
    assert (machine.llama.running, (await gateway.http.get(TUNINGS)).json()["data"]) == ([], [])


async def test_it_gives_way_to_a_request(machine, serve, endless_trials):
    machine.model("other", out_of_memory=["m"])
    gateway = await serve(machine.document())
    await gateway.http.post(TUNINGS, json={"model": "m"})
    await eventually(lambda: machine.llama.running)
    for reply in await asyncio.gather(gateway.chat("other"), gateway.chat("other")):
        answer_of(reply)
    assert "tuning stopped" in (await ended(gateway))["error"]
    assert await loaded(gateway) == machine.llama.running == ["other"]


async def test_it_is_refused_for_a_stranger_and_for_what_cannot_be_tuned(machine, serve):
    gateway = await serve(machine.document())
    for path in (TUNINGS, "/router/v1/engines/llama.cpp/install"):
        assert (await gateway.http.post(path, json={"model": "m"}, auth=None)).status_code == 401
    assert "not a readable GGUF" in (await gateway.http.post(TUNINGS, json={"model": "other"})).text
    assert (await gateway.http.post(TUNINGS, json={"model": "none"})).status_code == 404
