import asyncio
import os
import signal

import pytest

from modelyard.delivery.ask import ask
from modelyard.protocols.call import ANONYMOUS
from modelyard.protocols.openai.chat.dialect import CHAT
from tests.support.gateway import HELLO, events_of, eventually, provider_model
from tests.support.local import answer_of, loaded, queued, streaming, yard_of
from tests.support.stand_ins import is_alive


async def test_a_stream_ends_whole_before_the_next_model_loads(machine, serve, tmp_path):
    machine.model("a", answer_gate=tmp_path / "gate")
    machine.model("b", out_of_memory=["a"])
    gateway = await serve(machine.document(limits={"max_swap_wait": "0"}))
    async with streaming(gateway, "a") as rest:
        other = asyncio.create_task(gateway.chat("b"))
        await queued(gateway, 1)
        status = (await gateway.http.get("/router/v1/runtimes")).json()
        assert [(each["model"], each["requests"]) for each in status["queue"]] == [("b", 1)]
        assert machine.llama.running == ["a"]
        (tmp_path / "gate").touch()
        assert (await rest).endswith("data: [DONE]\n\n")
    assert answer_of(await other) == "b 1 2"
    assert machine.llama.running == ["b"]


async def test_thirty_requests_at_a_cold_gateway_cost_three_loads(machine, serve, tmp_path):
    for name in "abc":
        machine.model(name, load_gate=tmp_path / "gate", out_of_memory=list(set("abc") - {name}))
    gateway = await serve(machine.document())
    replies = asyncio.gather(*(gateway.chat(name) for name in "abc" * 10))
    await queued(gateway, 30)
    (tmp_path / "gate").touch()
    assert [answer_of(reply)[0] for reply in await replies] == list("abc" * 10)
    assert len(machine.llama.starts) == 3


async def test_a_failed_load_says_why_and_the_next_request_tries_afresh(machine, serve):
    machine.model("a", fail_load="unknown architecture: toaster")
    gateway = await serve(machine.document())
    reply = await gateway.chat("a")
    assert (reply.status_code, reply.json()["error"]["code"]) == (503, "model_load_failed")
    assert "exited with code 1" in reply.text and "does not know this kind of model" in reply.text
    (machine.folder / "weights" / "a.gguf").write_text("{}")
    assert answer_of(await gateway.chat("a")) == "a 1 2"


async def test_a_missing_file_is_found_before_the_loaded_model_is_stopped(machine, serve):
    machine.model("a")
    machine.model("b", values={"model_param": "nowhere.gguf"})
    gateway = await serve(machine.document())
    await gateway.chat("a")
    reply = await gateway.chat("b")
    assert reply.status_code == 503 and "nowhere.gguf" in reply.text
    assert machine.llama.running == ["a"]


async def test_a_missing_engine_names_the_remedy(machine, serve, monkeypatch):
    monkeypatch.setenv("PATH", "")
    machine.model("a")
    reply = await (await serve({})).chat("a")
    assert reply.status_code == 503 and "modelyard engine install llama.cpp" in reply.text


async def test_a_load_that_never_ends_is_stopped(machine, serve, tmp_path):
    machine.model("a", load_gate=tmp_path / "never")
    gateway = await serve(machine.document(limits={"load_timeout": "300ms"}))
    reply = await gateway.chat("a")
    assert reply.status_code == 503 and "limits.load_timeout" in reply.text
    await eventually(lambda: not yard_of(gateway).supervisor.processes)
    assert machine.llama.running == []


@pytest.mark.parametrize("stream", [False, True])
async def test_a_crash_reaches_the_client_with_its_cause(machine, serve, stream):
    machine.model("a", crash_after=2)
    gateway = await serve(machine.document())
    reply = await gateway.chat("a", stream=stream)
    assert reply.status_code == (200 if stream else 503)
    message = (events_of(reply)[-1] if stream else reply.json())["error"]["message"]
    assert "exited with code 139" in message
    assert answer_of(await gateway.chat("a", max_tokens=1)) == "a"


async def test_an_engine_killed_while_idle_takes_its_child_along_and_is_started_again(machine, serve):
    machine.model("a", has_child=True)
    gateway = await serve(machine.document())
    await gateway.chat("a")
    [start] = machine.llama.starts
    os.kill(start["pid"], signal.SIGKILL)
    await eventually(lambda: not is_alive(start["child"]))
    assert answer_of(await gateway.chat("a")) == "a 1 2"


async def test_a_local_failure_falls_to_a_remote_replica(machine, serve, backend):
    machine.model("a", fail_load="broken")
    pooled = provider_model(
        "both", backend, provider_model_id="a", reliability={"retry_count": 1, "retry_on": "5xx"}
    )
    pooled["backend_refs"].insert(0, {"provider": "local"})
    gateway = await serve(machine.document(providers={"models": [pooled]}))
    assert [(await gateway.chat("both")).status_code for _ in range(2)] == [200, 200]
    assert machine.llama.starts


async def test_a_full_queue_refuses_at_once_and_a_hang_up_frees_a_place(machine, serve, tmp_path):
    machine.model("a", load_gate=tmp_path / "gate")
    gateway = await serve(machine.document(limits={"max_queued_requests": 2}))
    first, second = (asyncio.create_task(gateway.chat("a")) for _ in range(2))
    await queued(gateway, 2)
    refused = await gateway.chat("a")
    assert (refused.status_code, refused.json()["error"]["code"]) == (503, "queue_full")
    assert int(refused.headers["retry-after"]) >= 1
    first.cancel()
    await queued(gateway, 1)
    (tmp_path / "gate").touch()
    assert answer_of(await second) == "a 1 2"
    assert len([each for each in machine.llama.requests if "chat" in each["path"]]) == 1


async def test_profiles_share_a_process_and_differ_in_their_kwargs(machine, serve):
    weights = {"model_param": str(machine.folder / "weights" / "on.gguf")}
    machine.model("on", values={"jinja_kwargs": {"think": True}})
    machine.model("off", values={**weights, "jinja_kwargs": '{"think": false}'})
    machine.model("more", values={**weights, "jinja_kwargs": {"think": False, "mood": 1}})
    gateway = await serve(machine.document())
    assert [(await gateway.chat(name)).json()["model"] for name in ("on", "off")] == ["on", "off"]
    sent = [each["body"]["chat_template_kwargs"] for each in machine.llama.requests if "chat" in each["path"]]
    assert (sent, len(machine.llama.starts)) == ([{"think": True}, {"think": False}], 1)
    await gateway.chat("more")
    assert len(machine.llama.starts) == 2


async def test_idle_models_are_unloaded_unless_pinned_or_exempt(machine, serve):
    for name, values in {"a": {}, "pinned": {}, "exempt": {"router_idle_unload_seconds": 0}}.items():
        machine.model(name, values={**values, "router_run_separate": True})
    gateway = await serve(machine.document(models={"idle_unload": "100ms", "pinned": ["pinned"]}))
    for name in ("pinned", "exempt", "a"):
        await gateway.chat(name)
    await eventually(lambda: "a" not in machine.llama.running)
    assert await loaded(gateway) == ["exempt", "pinned"]


async def test_a_budget_goes_by_stated_sizes(machine, serve):
    for name in "abc":
        machine.model(name)
    models = {"memory_budget": "10GB", "overrides": {name: {"memory": "4GB"} for name in "abc"}}
    gateway = await serve(machine.document(models=models))
    for name in "abac":
        await gateway.chat(name)
    assert await loaded(gateway) == ["a", "c"]


@pytest.mark.parametrize("budget", ["1GB", "auto"])
async def test_a_model_over_a_stated_budget_is_refused_and_evicts_nothing(machine, serve, budget):
    for name in "ab":
        machine.model(name)
    models = {"memory_budget": budget, "overrides": {"b": {"memory": "6000GB"}}}
    gateway = await serve(machine.document(models=models))
    await gateway.chat("a")
    replies = (
        await gateway.chat("b"),
        await gateway.http.post("/router/v1/load", json={"model": "b", "target": "all"}),
    )
    for reply in replies:
        assert reply.status_code == (200 if budget == "auto" else 503)
        assert budget == "auto" or "about 6000.0 GB, and models.memory_budget is 1.0 GB" in reply.text
    assert await loaded(gateway) == ["b" if budget == "auto" else "a"]


async def test_a_budget_learns_what_engines_really_use(machine, serve):
    for name in "ab":
        machine.model(name)  # a few bytes on disk, but megabytes as a process
    gateway = await serve(machine.document(models={"memory_budget": "1MB"}))
    for name in "aba":
        await gateway.chat(name)
    assert await loaded(gateway) == ["a"]


async def test_a_load_that_runs_out_of_memory_evicts_and_succeeds(machine, serve):
    machine.model("a", values={"router_run_separate": True})
    machine.model("b", out_of_memory=["a"])
    gateway = await serve(machine.document())
    await gateway.chat("a")
    assert answer_of(await gateway.chat("b")) == "b 1 2"
    assert [start["model"] for start in machine.llama.starts] == ["a", "b", "b"]


async def test_a_draining_engine_can_still_be_reached_without_queueing(machine, serve, tmp_path):
    machine.model("a", answer_gate=tmp_path / "gate")
    machine.model("b")
    gateway = await serve(machine.document(limits={"max_swap_wait": "0"}))
    yard, question = yard_of(gateway), {"messages": HELLO, "max_tokens": 1}
    assert yard.running("text") is None
    async with streaming(gateway, "a", max_tokens=8):  # with no cap, it would claim the whole context
        assert yard.find("b", "text").expected_wait() > yard.find("a", "text").expected_wait() == 0
        other = asyncio.create_task(gateway.chat("b"))
        await eventually(lambda: any(each.is_wanted_out for each in yard.supervisor.processes))
        assert yard.running("text", "b") is None
        reply = await ask(yard.running("text"), CHAT, question, ANONYMOUS)
        assert reply["choices"][0]["message"]["content"] == "a"
        (tmp_path / "gate").touch()
    assert answer_of(await other) == "b 1 2"
