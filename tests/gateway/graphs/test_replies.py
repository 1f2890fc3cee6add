import asyncio
import json

import pytest

from modelyard.delivery.replies import keep_alive
from modelyard.delivery.replies.sink import Collector
from modelyard.protocols.neutral.events import Usage
from tests.gateway.graphs.models import call, deciding, graph, looper, parallel
from tests.support import sdks
from tests.support.backend import chunk, completion, fails, responds, says, streams
from tests.support.dialects import CALLS, NAMES, TEXT, answers, speaking
from tests.support.gateway import HELLO, document, events_of
from tests.support.routing import TOOLS, chat_call, tool_round

THREE_CALLS = graph(parallel(call("a"), call("b")), call("c"))


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("dialect", NAMES)
async def test_the_sdks_get_the_answer_with_the_usage_of_every_call(models, dialect, stream):
    gateway = await models.serve(THREE_CALLS)
    turn = await sdks.ask(dialect, gateway.url, HELLO, stream=stream, model="auto")
    assert (turn.text, turn.usage, turn.model) == ("from c", (15, 0, 6), "auto")
    assert [bool(it.requests[0].json.get("stream")) for it in (models.a, models.c)] == [False, stream]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("spoken", NAMES)
async def test_tool_calls_come_back_from_any_backend_whole_or_streamed(serve, start_backend, spoken, stream):
    backend = await start_backend(answers(spoken))
    for steps in ([call("m")], [parallel(call("m"))]):
        routing = {"decisions": [deciding(graph(*steps), "m")]}
        gateway = await serve(document(speaking(spoken, backend), routing=routing))
        turn = await sdks.ask("messages", gateway.url, HELLO, stream=stream, model="auto")
        assert (turn.text, turn.calls, turn.ending) == (TEXT, CALLS, "tool_use")


@pytest.mark.parametrize("stream", [False, True])
async def test_ollama_clients_get_the_answer(models, stream):
    gateway = await models.serve(THREE_CALLS)
    reply = await gateway.http.post("/api/chat", json={"model": "auto", "messages": HELLO, "stream": stream})
    lines = [json.loads(line) for line in reply.text.splitlines()]
    assert "".join(each["message"]["content"] for each in lines) == "from c"
    assert (lines[-1]["prompt_eval_count"], lines[-1]["eval_count"]) == (15, 6)


async def test_kobold_and_text_completion_clients_get_the_answer(models):
    gateway = await models.serve(THREE_CALLS)
    body = {"model": "auto", "prompt": "Once"}
    assert (await gateway.http.post("/v1/completions", json=body)).json()["choices"][0]["text"] == "from c"
    assert (await gateway.http.post("/api/v1/generate", json=body)).json()["results"][0]["text"] == "from c"
    events = events_of(await gateway.http.post("/api/extra/generate/stream", json=body))
    assert "".join(each["token"] for each in events) == "from c"


async def test_the_trace_and_the_headers_give_each_models_share(models):
    prices = {
        name: {"pricing": {"prompt_per_1m": price}} for name, price in zip("abc", (1, 10, 100), strict=True)
    }
    gateway = await models.serve(THREE_CALLS, each=prices)
    asked, reply = chat_call(headers={b"x-vsr-debug": b"true"}), Collector()
    await gateway.service.gateway.pipeline.handle(asked, reply)
    costs = {name: (it.input_tokens, it.output_tokens, it.cost["USD"]) for name, it in asked.trace.shares}
    assert costs == {"a": (5, 2, 5e-6), "b": (5, 2, 5e-5), "c": (5, 2, 5e-4)}
    assert (asked.trace.usage, asked.trace.model) == (Usage(15, 6), "c")
    headers = dict(reply.headers)
    names = b"cost", b"response-path", b"selected-model", b"looper-iterations", b"selected-algorithm"
    assert [headers[b"x-vsr-" + each] for each in names] == [b"0.00055500", b"looper", b"c", b"3", b"graph"]


@pytest.mark.parametrize(("then", "expected"), [(says("x"), '"content":"from "'), (fails(500), '"error"')])
async def test_a_streaming_client_is_kept_alive_while_earlier_steps_run(models, monkeypatch, then, expected):
    monkeypatch.setattr(keep_alive, "FIRST_ON_LAST_ATTEMPT", 0.01)
    heard = asyncio.Event()

    async def waits(served):
        await heard.wait()
        await then(served)

    models.a.script(waits)
    gateway, text = await models.serve(THREE_CALLS), ""
    body = {"model": "auto", "messages": HELLO, "stream": True}
    async with gateway.http.stream("POST", "/v1/chat/completions", json=body) as response:
        async for piece in response.aiter_text():
            text += piece
            if ": keep-alive" in text:
                heard.set()
    assert expected in text and text.count('"role"') == 1


async def test_the_last_step_reaches_the_client_before_it_ends(models):
    models.c.script(streams(chunk({"content": "early"}), then="stall"))
    gateway = await models.serve(THREE_CALLS)
    body = {"model": "auto", "messages": HELLO, "stream": True}
    async with gateway.http.stream("POST", "/v1/chat/completions", json=body) as response:
        assert "early" in await anext(line async for line in response.aiter_lines() if "content" in line)
    await asyncio.wait_for(models.c.requests[0].hung_up.wait(), 20)


async def test_a_last_step_falls_back_unseen_and_ends_in_an_error_once_it_has_spoken(models):
    models.a.script(streams(chunk({"role": "assistant"})), streams(chunk({"content": "half"})))
    gateway = await models.serve(graph(call("a")), fallback={"enabled": True})
    assert (await sdks.ask("messages", gateway.url, HELLO, stream=True, model="auto")).text == "from b"
    assert events_of(await gateway.chat("auto", stream=True))[-1]["error"]["code"] == "incomplete_response"


@pytest.mark.parametrize("stream", [False, True])
async def test_ratings_gives_one_choice_for_each_model_that_answered(models, stream):
    models.b.default = fails(500)
    gateway = await models.serve(looper("ratings"))
    async with sdks.openai_client(gateway.url) as client:
        if stream:
            options = {"stream_options": {"include_usage": True}}
            async with client.chat.completions.stream(model="auto", messages=HELLO, **options) as events:
                reply = await events.get_final_completion()
        else:
            reply = await client.chat.completions.create(model="auto", messages=HELLO)
    assert [(each.index, each.message.content) for each in reply.choices] == [(0, "from a"), (1, "from c")]
    assert reply.usage.total_tokens == 14
    turn = await sdks.ask("messages", gateway.url, HELLO, stream=stream, model="auto")
    assert turn.text == "## a\n\nfrom a\n\n## c\n\nfrom c"
    assert "tools" not in models.a.requests[-1].json


async def test_under_fallback_earlier_steps_stream_and_give_way_if_they_break(models):
    models.a.script(says("slow", "ly"), streams(chunk({"content": "half"})))
    algorithm = graph(call("a"), {"type": "aggregate"})
    gateway = await models.serve(algorithm, fallback={"enabled": True})
    turn = await sdks.ask("chat", gateway.url, HELLO, stream=True, model="auto")
    assert (turn.text, turn.usage, models.a.requests[0].json["stream"]) == ("slowly", (5, 0, 2), True)
    assert (await sdks.ask("chat", gateway.url, HELLO, stream=True, model="auto")).text == "from b"


async def test_no_keep_alive_follows_a_request_that_cannot_be_read(models, monkeypatch):
    calling = completion(None)
    calling["choices"][0]["message"] = tool_round()[0]
    models.b.script(responds(calling))
    roles = [{"name": name, "models": [name]} for name in "ab"]
    gateway = await models.serve(looper("workflows", roles=roles))
    await gateway.chat(
        "auto", tools=TOOLS
    )  # a workflow now waits, so each request is searched for its result
    timers = []
    monkeypatch.setattr(
        keep_alive.KeepAlives, "_schedule", remembering(keep_alive.KeepAlives._schedule, timers)
    )
    assert (await gateway.chat("auto", stream=True, messages=[{"role": 7}])).status_code == 400
    assert [timer.cancelled() for timer in timers] == [True]


def remembering(schedule, timers):
    def remember(self, delay):
        schedule(self, delay)
        timers.append(self._timer)

    return remember
