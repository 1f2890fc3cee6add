import asyncio
import json

import pytest

from tests.gateway.graphs.models import call, deciding, graph
from tests.support import dialects
from tests.support.accounts import hang_up_at, look, priced, records
from tests.support.backend import USAGE, chunk, completion, fails, responds, sse, stalls, streams
from tests.support.gateway import HELLO, document, events_of, eventually, provider_model, routed
from tests.support.plugins import CLIENTS, ask, plugin, with_plugins

WORDS = chunk({"content": "word"}) * 99 + chunk({"content": "last"})


def facts(record, *names):
    return tuple(record[name] for name in names)


async def test_a_fallback_is_recorded_with_its_attempts_tokens_and_cost(serve, start_backend):
    broken, sound = await start_backend(fails(503, "out of order")), await start_backend()
    gateway = await serve(routed([provider_model("a", broken), priced("b", sound)]))
    request_id = (await gateway.chat("auto")).headers["x-request-id"]
    record = await look(gateway, f"requests/{request_id}")
    assert facts(record, "status", "requested_model", "model", "decision") == (200, "auto", "b", "all")
    assert facts(record, "input_tokens", "output_tokens", "cost") == (5, 2, {"USD": 0.009})
    assert facts(record["failed_attempts"][0], "model", "status", "reason") == ("a", 503, "out of order")
    assert 0 <= record["first_token_ms"] <= record["duration_ms"]


async def test_no_prompt_is_kept_even_if_an_error_quotes_it(serve, backend, home):
    backend.script(fails(400, "cannot read: my secret"), fails(500, "cannot read: my secret"))
    gateway = await serve(document(provider_model("m", backend)))
    for _ in range(3):
        await gateway.chat("m", messages=[{"role": "user", "content": "my secret"}])
    assert [each["status"] for each in await records(gateway, 3)][:1] == [400]
    assert not any(b"secret" in file.read_bytes() for file in home.glob("state/usage.db*"))


async def test_refusals_count_as_errors_and_looking_counts_as_nothing(serve, backend):
    gateway = await serve(document(dialects.speaking("messages", backend)))
    await gateway.chat("nonsense")
    await gateway.http.post("/v1/chat/completions", content=b"{")
    await gateway.http.get("/v1/models")
    await gateway.http.get("/nowhere")
    backend.script(responds({"input_tokens": 9}))
    counted = await gateway.http.post("/v1/messages/count_tokens", json={"model": "m", "messages": HELLO})
    assert counted.json() == {"input_tokens": 9}
    (row,) = (await look(gateway, "usage"))["data"]
    assert facts(row, "model", "requests", "errors", "input_tokens") == ("", 2, 2, 0)


async def test_currencies_are_never_added_up(serve, backend):
    gateway = await serve(document(priced("a", backend), priced("b", backend, "EUR")))
    for name in "aab":
        await gateway.chat(name)
    both = {"USD": 0.018, "EUR": 0.009}
    (by_day,) = (await look(gateway, "usage", by="day"))["data"]
    series = (await look(gateway, "usage/series", step="day", points=2))["data"]
    assert (by_day["requests"], by_day["cost"], series[0]["requests"], series[1]["cost"]) == (
        3,
        both,
        0,
        both,
    )


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("client", CLIENTS)
async def test_every_client_is_accounted_by_the_backends_count(serve, backend, client, stream):
    gateway = await serve(document(priced("m", backend)))
    assert (await ask(gateway, client, model="m", stream=stream)).status_code == 200
    (record,) = await records(gateway, 1)
    assert facts(record, "status", "input_tokens", "output_tokens", "is_estimated") == (200, 5, 2, False)


@pytest.mark.parametrize("options", [None, {"include_usage": False}, {"include_usage": True}])
async def test_a_client_sees_the_usage_event_only_if_it_asked(serve, backend, options):
    gateway = await serve(document(provider_model("m", backend)))
    *events, done = events_of(await gateway.chat("m", stream=True, stream_options=options))
    asked = bool(options and options["include_usage"])
    assert ([each["usage"] for each in events if not each["choices"]], done) == ([USAGE] * asked, "[DONE]")
    assert (await records(gateway, 1))[0]["output_tokens"] == 2


async def test_a_provider_that_may_refuse_stream_options_is_estimated(serve, backend):
    model = {"name": "m", "backend_refs": [{"provider": "openai-compatible", "endpoint": backend.endpoint}]}
    backend.script(streams(WORDS, chunk({}, "stop"), sse("[DONE]")))
    gateway = await serve(document(model))
    await gateway.chat("m", stream=True)
    (record,) = await records(gateway, 1)
    assert "stream_options" not in backend.requests[0].json
    assert facts(record, "status", "is_estimated", "output_tokens") == (200, True, 101)


async def test_a_hang_up_is_estimated_and_is_no_error(serve, backend):
    backend.script(streams(WORDS, then="stall"), stalls)
    gateway = await serve(document(priced("m", backend)))
    await hang_up_at("last", gateway, "m")
    waiting = asyncio.create_task(gateway.chat("m"))
    await eventually(lambda: len(backend.requests) == 2)
    waiting.cancel()
    found = [facts(each, "status", "input_tokens", "output_tokens") for each in await records(gateway, 2)]
    assert found == [(499, 5, 100), (499, 5, 0)]
    total = (await look(gateway, "usage"))["total"]
    assert facts(total, "errors", "hang_ups", "estimated", "cost") == (0, 2, 2, {"USD": 0.21})


async def test_closing_at_the_last_event_is_no_hang_up(serve, backend):
    ending = chunk({}, "stop") + sse({"choices": [], "usage": USAGE}) + sse("[DONE]")
    backend.script(streams(WORDS, ending, then="stall"))
    gateway = await serve(document(provider_model("m", backend)))
    await hang_up_at("[DONE]", gateway, "m")
    assert facts((await records(gateway, 1))[0], "status", "output_tokens", "is_estimated") == (200, 2, False)


async def test_a_stream_that_breaks_is_an_error_with_its_tokens(serve, backend):
    backend.script(streams(WORDS, then="reset"))
    gateway = await serve(document(provider_model("m", backend)))
    await gateway.chat("m", stream=True)
    (record,) = await records(gateway, 1)
    assert (record["status"] >= 500, record["output_tokens"]) == (True, 100)


async def test_a_cache_hit_is_a_request_without_tokens(serve, backend):
    gateway = await serve(with_plugins(backend, plugin("response_cache", mode="exact")))
    await ask(gateway)
    await ask(gateway)
    (row,) = (await look(gateway, "usage"))["data"]
    assert facts(row, "model", "requests", "cache_hits", "input_tokens") == ("m", 2, 1, 5)


def two_calls(first, second):
    steps = [{"type": "call", "model": name} for name in "ab"]
    algorithm = {"type": "graph", "graph": {"steps": steps}}
    decision = {"name": "both", "modelRefs": [{"model": "a"}, {"model": "b"}], "algorithm": algorithm}
    return document(priced("a", first), priced("b", second, "EUR"), routing={"decisions": [decision]})


async def test_a_graph_is_one_request_and_each_model_has_its_share(serve, backend):
    gateway = await serve(two_calls(backend, backend))
    assert (await gateway.chat("auto")).status_code == 200
    assert facts((await records(gateway, 1))[0], "input_tokens", "cost") == (10, {"USD": 0.009, "EUR": 0.009})
    rows = [
        facts(row, "model", "requests", "input_tokens", "cost")
        for row in (await look(gateway, "usage"))["data"]
    ]
    assert rows == [("b", 1, 5, {"EUR": 0.009}), ("a", 0, 5, {"USD": 0.009})]


async def test_hanging_up_on_a_graph_is_estimated_too(serve, backend, start_backend):
    gateway = await serve(two_calls(backend, await start_backend(streams(WORDS, then="stall"))))
    await hang_up_at("last", gateway, "auto")
    (record,) = await records(gateway, 1)
    assert (record["status"], record["shares"][1]["output_tokens"] >= 100) == (499, True)


@pytest.mark.parametrize("count", ["many", -5, 10**30, None, [1]])
async def test_a_backends_nonsense_count_spoils_nothing(serve, backend, count):
    usage = {"prompt_tokens": count, "completion_tokens": 2}
    backend.script(responds(completion("Hi") | {"usage": usage}), responds({"data": [], "usage": usage}))
    gateway = await serve(document(priced("m", backend)))
    await gateway.chat("m")
    await gateway.http.post("/v1/embeddings", json={"model": "m", "input": "Hi"})
    assert facts((await look(gateway, "usage"))["total"], "requests", "input_tokens") == (2, 0)


async def test_usage_that_cannot_be_saved_stops_no_request_and_is_saved_later(serve, backend, home):
    (home / "state/usage.db").mkdir(parents=True)
    gateway = await serve(document(provider_model("m", backend)))
    assert (await gateway.chat("m")).status_code == 200
    await gateway.service.gateway.recorder.save()
    (home / "state/usage.db").rmdir()
    assert (await look(gateway, "usage"))["total"]["requests"] == 1


async def test_usage_can_be_switched_off(serve, backend):
    gateway = await serve(document(provider_model("m", backend), logging={"usage": {"enabled": False}}))
    await gateway.chat("m")
    assert ((await look(gateway, "usage"))["data"], (await look(gateway, "requests"))["data"]) == ([], [])


@pytest.mark.engine
async def test_llama_server_is_counted_and_its_client_keeps_the_timings(
    serve, tmp_path, llama_server, chat_gguf
):
    (tmp_path / "kcpps").mkdir()
    config = {"model_param": str(chat_gguf), "threads": 1, "contextsize": 512}
    (tmp_path / "kcpps/a.kcpps").write_text(json.dumps(config))
    gateway = await serve({"backend": {"mode": "llama_sdcpp"}, "llama": {"binary_path": str(llama_server)}})
    *events, _ = events_of(await gateway.chat("a", stream=True, max_tokens=5))
    assert all(each["choices"] and not each.get("usage") for each in events)
    (record,) = await records(gateway, 1)
    assert facts(record, "output_tokens", "is_estimated") == (events[-1]["timings"]["predicted_n"], False)
    assert record["wait_ms"] > 0


async def test_a_translated_stream_asks_for_usage_unless_the_provider_refuses_that(serve, backend):
    names = ("vllm", "mistral")
    models = [{"name": it, "backend_refs": [{"provider": it, "endpoint": backend.endpoint}]} for it in names]
    gateway = await serve(document(*models))
    for name in names:
        body = {"model": name, "messages": HELLO, "max_tokens": 9, "stream": True}
        assert (await gateway.http.post("/v1/messages", json=body)).status_code == 200
    assert ["stream_options" in each.json for each in backend.requests] == [True, False]


async def test_a_graph_is_estimated_if_any_of_its_calls_is(serve, backend):
    steps = graph(call("a"), call("a"))
    gateway = await serve(
        document(provider_model("a", backend), routing={"decisions": [deciding(steps, "a")]})
    )
    backend.script(responds({key: it for key, it in completion("hi").items() if key != "usage"}))
    for _ in range(2):
        await gateway.chat("auto")
    guessed, exact = await records(gateway, 2)
    assert (guessed["is_estimated"], exact["is_estimated"]) == (True, False)
    assert guessed["input_tokens"] == sum(each["input_tokens"] for each in guessed["shares"]) > 5
