"""The official SDKs, over all nine pairs of client and backend."""

import anthropic
import openai
import pytest

from modelyard.delivery.backend import Endpoint
from modelyard.delivery.replies import keep_alive
from tests.support import sdks
from tests.support.backend import after, responds, sse, streams
from tests.support.dialects import (
    CALLS,
    PAIRS,
    PATHS,
    QUESTIONS,
    TEXT,
    THOUGHT,
    answers,
    event,
    native_reply,
    speaking,
)
from tests.support.gateway import document, events_of, eventually

QUESTION = [{"role": "user", "content": "Weather?"}]
ERRORS = (openai.APIError, anthropic.APIError)
ENDINGS = {
    "chat": ("tool_calls", "stop", "length"),
    "responses": ("completed", "completed", "incomplete"),
    "messages": ("tool_use", "end_turn", "max_tokens"),
}

pytestmark = pytest.mark.parametrize(("client", "spoken"), PAIRS)
either_way = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


@pytest.fixture
async def gateway(serve, backend, spoken):
    return await serve(document(speaking(spoken, backend)))


@either_way
async def test_a_tool_using_conversation(gateway, backend, client, spoken, stream):
    backend.script(
        answers(spoken), answers(spoken, text="Sunny.", calls=[]), answers(spoken, calls=[], is_cut=True)
    )
    first = await sdks.ask(client, gateway.url, QUESTION, stream=stream)
    assert first[:6] == (TEXT, THOUGHT, CALLS, ENDINGS[client][0], (1000, 900, 50), "m")

    history = QUESTION + first.history + sdks.tool_results(client, first, "20 degrees")
    second = await sdks.ask(client, gateway.url, history, stream=stream)
    assert (second.text, second.calls, second.ending) == ("Sunny.", [], ENDINGS[client][1])
    served = backend.requests[1]
    assert (served.path, served.json["model"]) == (PATHS[spoken], "served")
    assert served.raw.count(b"20 degrees") == served.raw.count(b'"call_b"') == 2
    if client != "chat":  # which has no field to carry it
        assert {"chat": THOUGHT, "responses": '"ENCRYPTED"', "messages": '"SIGNED"'}[
            spoken
        ] in served.raw.decode()

    assert (await sdks.ask(client, gateway.url, QUESTION, stream=stream)).ending == ENDINGS[client][2]


@either_way
async def test_a_backend_that_ignores_stream(gateway, backend, client, spoken, stream):
    whole, events = native_reply(spoken)
    backend.script(responds(whole) if stream else streams(*events))
    turn = await sdks.ask(client, gateway.url, QUESTION, stream=stream)
    assert turn[:6] == (TEXT, THOUGHT, CALLS, ENDINGS[client][0], (1000, 900, 50), "m")


@pytest.mark.parametrize("then", ["reset", "end_stream"])
async def test_a_broken_stream_never_ends_tidily(gateway, backend, client, spoken, then):
    backend.script(streams(*native_reply(spoken)[1][:12], then=then))
    if client == "responses":
        async with (
            sdks.openai_client(gateway.url) as sdk,
            sdk.responses.stream(model="m", input="?") as stream,
        ):
            events = [each async for each in stream]
        assert (events[-1].type, events[-1].response.error.code) == ("response.failed", "server_error")
        assert events[-1].sequence_number == events[-2].sequence_number + 1
    else:
        with pytest.raises(ERRORS, match="backend"):
            await sdks.ask(client, gateway.url, QUESTION, stream=True)


async def test_an_error_after_the_opening_event_is_a_failed_attempt(serve, backend, client, spoken):
    quota = {"type": "insufficient_quota", "code": "insufficient_quota", "message": "No quota."}
    error = {
        "chat": sse({"error": quota}),
        "responses": event("response.failed", response={"error": quota}),
        "messages": event("error", error=quota),
    }[spoken]
    backend.script(streams(native_reply(spoken)[1][0], error), answers(spoken))
    gateway = await serve(
        document(speaking(spoken, backend, reliability={"retry_count": 1, "retry_on": "5xx"}))
    )
    assert (await sdks.ask(client, gateway.url, QUESTION, stream=True)).text == TEXT


async def test_a_long_wait_is_filled_with_keep_alives_that_the_client_knows(
    gateway, backend, client, spoken, monkeypatch
):
    monkeypatch.setattr(Endpoint, "is_local", True)
    monkeypatch.setattr(keep_alive, "FIRST_ON_LAST_ATTEMPT", 0.0)
    backend.default = after(0.05, answers(spoken))
    reply = await gateway.http.post(PATHS[client], json={"model": "m", "stream": True, **QUESTIONS[client]})
    assert {"chat": ": keep-alive", "responses": "response.in_progress", "messages": "event: ping"}[
        client
    ] in reply.text
    for behaviour in (answers(spoken), responds(native_reply(spoken)[0])):
        backend.script(after(0.05, behaviour))
        assert (await sdks.ask(client, gateway.url, QUESTION, stream=True))[:3] == (TEXT, THOUGHT, CALLS)


@either_way
async def test_an_overflow_comes_in_the_clients_words(gateway, backend, client, spoken, stream):
    error = {
        "chat": {
            "type": "exceed_context_size_error",
            "message": "9000 is over",
            "n_prompt_tokens": 9000,
            "n_ctx": 8192,
        },
        "responses": {
            "message": "Its maximum context length is 8192 tokens. Your messages resulted in 9000 tokens."
        },
        "messages": {
            "type": "invalid_request_error",
            "message": "prompt is too long: 9000 tokens > 8192 maximum",
        },
    }[spoken]
    backend.script(responds({"error": error}, 400))
    reply = await gateway.http.post(PATHS[client], json={"model": "m", "stream": stream, **QUESTIONS[client]})
    if client == "responses" and stream:
        opening, *_, closing = events_of(reply)
        assert (opening["type"], closing["type"]) == ("response.created", "response.failed")
        told = closing["response"]["error"]
    else:
        assert reply.status_code == 400
        told = reply.json()["error"]
    if client == "messages":
        assert told == {
            "type": "invalid_request_error",
            "message": "prompt is too long: 9000 tokens > 8192 maximum",
        }
    else:
        assert (told["code"], told["message"]) == ("context_length_exceeded", error["message"])


async def test_a_backends_error_keeps_its_status_and_message(gateway, backend, client, spoken):
    backend.script(responds({"error": {"message": "Slow down."}}, 429))
    with pytest.raises((openai.RateLimitError, anthropic.RateLimitError), match="Slow down") as raised:
        await sdks.ask(client, gateway.url, QUESTION, stream=True)
    assert raised.value.response.json()["error"]["type"] == "rate_limit_error"


async def test_text_arrives_as_it_is_made_and_a_hang_up_reaches_the_backend(gateway, backend, client, spoken):
    events = native_reply(spoken, "", "Soon", [])[1]
    first_text = next(place for place, each in enumerate(events) if b"Soon" in each)
    backend.script(streams(*events[: first_text + 1], then="stall"))
    body = {"model": "m", "stream": True, **QUESTIONS[client]}
    async with gateway.http.stream("POST", PATHS[client], json=body) as reply:
        assert reply.headers["x-accel-buffering"] == "no"
        assert await anext((line async for line in reply.aiter_lines() if "Soon" in line), None)
    await eventually(backend.requests[0].hung_up.is_set)
