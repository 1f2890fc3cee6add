import asyncio

import pytest

from modelyard.delivery.replies import keep_alive
from tests.support.backend import chunk, streams
from tests.support.dialects import NAMES, TEXT, answers, speaking
from tests.support.gateway import document, events_of, eventually, provider_model

GENERATE, STREAM = "/api/v1/generate", "/api/extra/generate/stream"
ABORT, CHECK = "/api/extra/abort", "/api/extra/generate/check"
SILLYTAVERN = {
    "prompt": "Once upon",
    "max_length": 50,
    "max_context_length": 2048,
    "use_story": False,
    "temperature": 0.7,
    "rep_pen": 1.1,
    "top_k": 100,
    "tfs": 1,
    "sampler_order": [6, 0, 1, 3, 4, 2, 5],
    "use_default_badwordsids": False,
    "grammar": "",
    "stop_sequence": ["\nYou:"],
}


def hosted(dialect, backend):
    provider = "anthropic" if dialect == "messages" else "openai"
    refs = [{"provider": provider, "endpoint": backend.endpoint, "api_key": "k"}]
    return document(speaking(dialect, backend, backend_refs=refs))


async def checked(gateway, text, **options):
    async with asyncio.timeout(20):
        while (await gateway.http.post(CHECK, **options)).json()["results"][0]["text"] != text:
            await asyncio.sleep(0.01)


@pytest.mark.parametrize("dialect", NAMES)
async def test_sillytavern_generates_on_every_protocol(serve, start_backend, dialect):
    backend = await start_backend(answers(dialect, calls=[]))
    gateway = await serve(hosted(dialect, backend))
    reply = await gateway.http.post(GENERATE, json=SILLYTAVERN)
    assert reply.headers["content-type"] == "application/json"
    assert reply.json() == {
        "results": [{"text": TEXT, "finish_reason": "stop", "prompt_tokens": 1000, "completion_tokens": 50}]
    }
    events = events_of(await gateway.http.post(STREAM, json=SILLYTAVERN))
    assert ("".join(event["token"] for event in events), events[-1]["finish_reason"]) == (TEXT, "stop")
    assert not backend.requests[0].json.keys() & {"repeat_penalty", "top_k", "tfs"}
    assert "dropped;repeat_penalty" in reply.headers["x-vsr-protocol-warnings"]
    counted = await gateway.http.post("/api/extra/tokencount", json={"prompt": "word " * 80})
    assert (counted.json(), len(backend.requests)) == ({"value": 100, "ids": []}, 2)


@pytest.mark.parametrize("dialect", NAMES)
async def test_stop_sequences_hold_where_the_provider_would_refuse_them(serve, start_backend, dialect):
    backend = await start_backend(answers(dialect, calls=[], text="Yes.\nYours.\nYou: and me", step=1))
    gateway = await serve(hosted(dialect, backend))
    stops = ["\n\n", "#1", "#2", "#3", "#4", "\nYou:"]
    events = events_of(await gateway.http.post(STREAM, json={"prompt": "Hi", "stop_sequence": stops}))
    assert "".join(event["token"] for event in events) == "Yes.\nYours."
    whole = await gateway.http.post("/completion", json={"prompt": "Hi", "stop": stops})
    assert (whole.json()["content"], whole.json()["stopping_word"]) == ("Yes.\nYours.", "\nYou:")
    sent = backend.requests[0].json
    taken = {"chat": stops[:4], "responses": None, "messages": stops[1:]}
    assert sent.get("stop", sent.get("stop_sequences")) == taken[dialect]


async def test_llama_server_continues_the_raw_prompt_with_the_same_samplers(machine):
    machine.add("a")
    gateway = await machine.serve("llama_sdcpp")
    reply = await gateway.http.post(GENERATE, json={**SILLYTAVERN, "memory": "Long ago. "})
    assert reply.json()["results"][0]["text"] == "a 1 2"
    body = machine.requests("llama-server", "/v1/completions")[0]["body"]
    wanted = {"prompt": "Long ago. Once upon", "max_tokens": 50, "repeat_penalty": 1.1, "stop": ["\nYou:"]}
    assert body.items() >= wanted.items()
    assert not body.keys() & {"sampler_order", "grammar", "ignore_eos"}


async def test_koboldcpp_gets_the_request_whole(machine):
    machine.add("a")
    gateway = await machine.serve("kobold")
    reply = await gateway.http.post(GENERATE, json={**SILLYTAVERN, "model": "koboldcpp/a"})
    assert reply.json() == {"results": [{"text": "a 1 2", "finish_reason": "stop"}]}
    events = events_of(await gateway.http.post(STREAM, json=SILLYTAVERN))
    assert [event["token"] for event in events] == ["a", " 1", " 2", ""]
    requests = machine.requests("koboldcpp")
    assert [each["path"] for each in requests] == [GENERATE, STREAM]
    assert all(each["body"].items() >= SILLYTAVERN.items() for each in requests)


async def test_connecting_starts_nothing_and_names_the_model_last_used(machine):
    machine.add("a", contextsize=1024)
    machine.add("b", contextsize=4096)
    gateway = await machine.serve("llama_sdcpp")

    async def get(path):
        return (await gateway.http.get(f"/api/{path}")).raise_for_status().json()

    assert (await get("v1/model"), await get("v1/info/version")) == (
        {"result": "inactive"},
        {"result": "1.2.5"},
    )
    version = await get("extra/version")
    assert (version["result"], version["llm"], version["txt2img"]) == ("KoboldCpp", True, False)
    refusal = await gateway.http.post(GENERATE, json=SILLYTAVERN)
    assert (refusal.status_code, "modelyard load" in refusal.json()["detail"]["msg"]) == (400, True)

    await gateway.chat("b")
    await gateway.http.post("/models/unload", json={"model": "b"})
    assert await get("v1/model") == {"result": "koboldcpp/b"}
    assert await get("extra/true_max_context_length") == {"value": 4096}
    assert (await get("extra/perf"), machine.starts) == ({"idle": 1, "queue": 0}, ["b"])
    assert (await gateway.http.post(GENERATE, json=SILLYTAVERN)).json()["results"][0]["text"] == "b 1 2"


@pytest.mark.parametrize("path", [GENERATE, STREAM])
async def test_abort_stops_only_the_callers_generation_and_keeps_its_text(serve, start_backend, path):
    backend = await start_backend(streams(chunk({"content": "So far"}), then="stall"))
    gateway = await serve(
        document(provider_model("m", backend), auth={"inference_keys": ["ann-key", "bob-key"]})
    )
    ann, bob = {"x-api-key": "ann-key"}, {"x-api-key": "bob-key"}
    generating = asyncio.create_task(gateway.http.post(path, json=SILLYTAVERN, headers=ann))
    await checked(gateway, "So far", headers=ann)

    await checked(gateway, "", headers=bob)
    for stranger in ({"headers": bob}, {"headers": ann, "json": {"genkey": "KCPP1"}}):
        assert (await gateway.http.post(ABORT, **stranger)).json()["success"] == "false"
    await checked(gateway, "So far", headers=ann)

    assert (await gateway.http.post(ABORT, headers=ann)).json() == {"success": "true", "done": "true"}
    reply = await generating
    last = events_of(reply)[-1] if path == STREAM else reply.json()["results"][0]
    assert (last["finish_reason"], "So far" in reply.text) == ("stop", True)
    await backend.requests[0].hung_up.wait()


async def test_an_abort_that_could_mean_two_generations_stops_neither(serve, start_backend):
    backend = await start_backend(streams(chunk({"content": "So far"}), then="stall"))
    gateway = await serve(document(provider_model("m", backend)))
    async with (
        gateway.http.stream("POST", STREAM, json=SILLYTAVERN),
        gateway.http.stream("POST", STREAM, json=SILLYTAVERN),
    ):
        assert (await gateway.http.post(ABORT)).json()["success"] == "false"


async def test_abort_reaches_koboldcpp_past_the_queue(machine, tmp_path):
    machine.add("a", behaviour={"answer_gate": tmp_path / "never"})
    machine.add("b")
    gateway = await machine.serve("kobold")
    generating = asyncio.create_task(gateway.http.post(GENERATE, json={**SILLYTAVERN, "model": "a"}))
    await eventually(lambda: machine.requests("koboldcpp", GENERATE))
    waiting = asyncio.create_task(gateway.chat("b"))
    await eventually(lambda: gateway.service.gateway.yard.supervisor.scheduler.queued)

    assert (await gateway.http.post(ABORT)).json()["success"] == "true"
    assert ((await generating).status_code, (await waiting).status_code) == (200, 200)
    (asked,), (aborted,) = (machine.requests("koboldcpp", path) for path in (GENERATE, ABORT))
    assert aborted["body"]["genkey"] == asked["body"]["genkey"]


async def test_koboldcpp_is_told_when_its_client_hangs_up(machine, tmp_path):
    machine.add("a", behaviour={"answer_gate": tmp_path / "never"})
    gateway = await machine.serve("kobold")
    async with gateway.http.stream("POST", STREAM, json={**SILLYTAVERN, "genkey": "KCPP1"}):
        pass
    await eventually(lambda: machine.requests("koboldcpp", ABORT))
    assert machine.requests("koboldcpp", ABORT)[0]["body"]["genkey"] == "KCPP1"


async def test_abort_takes_a_generation_out_of_the_queue(machine, tmp_path):
    machine.add("a", behaviour={"load_gate": tmp_path / "never"})
    gateway = await machine.serve("llama_sdcpp")
    generating = asyncio.create_task(gateway.http.post(STREAM, json=SILLYTAVERN))
    await eventually(lambda: machine.starts)
    await gateway.http.post(ABORT)
    assert events_of(await generating) == [{"token": "", "finish_reason": "stop"}]


@pytest.mark.parametrize("mode", ["kobold", "llama_sdcpp"])
async def test_keep_alives_stay_out_of_a_whole_reply(machine, monkeypatch, mode):
    monkeypatch.setattr(keep_alive, "FIRST_ON_LAST_ATTEMPT", 0)
    machine.add("a")
    gateway = await machine.serve(mode)
    assert (await gateway.http.post(GENERATE, json=SILLYTAVERN)).json()["results"][0]["text"] == "a 1 2"


@pytest.mark.parametrize("mode", ["kobold", "llama_sdcpp"])
async def test_a_crash_is_an_error_and_never_a_short_answer(machine, mode):
    machine.add("a", behaviour={"crash_after": 2})
    gateway = await machine.serve(mode)
    whole = await gateway.http.post(GENERATE, json=SILLYTAVERN)
    assert (whole.is_server_error, whole.json()["detail"]["type"]) == (True, "service_unavailable")
    last = events_of(await gateway.http.post(STREAM, json=SILLYTAVERN))[-1]
    assert (last["finish_reason"], bool(last["error"]["message"])) == ("error", True)


@pytest.mark.parametrize("content", ["", "{}", '{"prompt": 1}', '{"prompt": "a", "max_length": "many"}'])
async def test_bad_input_is_a_400(serve, backend, content):
    gateway = await serve(document(provider_model("m", backend)))
    reply = await gateway.http.post(GENERATE, content=content)
    assert (reply.status_code, reply.json()["detail"]["type"], backend.requests) == (400, "bad_input", [])
