"""Costs with no prices in the document. The figures are the providers' published ones."""

import asyncio
import io
import json
import wave

import pytest

from modelyard.config.load import load_config_text
from modelyard.stores.database import StoreError
from tests.gateway.graphs.models import call, deciding, graph
from tests.support.accounts import hang_up_at, look, new_key, priced, records
from tests.support.backend import after, chunk, completion, responds, sse, streams
from tests.support.gateway import HELLO, document

ADMIN = {"authorization": "Bearer the-admin"}
WITH_ADMIN = {"admin_keys": ["the-admin"]}
DONE = b"data: [DONE]\n\n"
REQUESTS = {
    "/v1/chat/completions": {"messages": HELLO},
    "/v1/messages": {"messages": HELLO, "max_tokens": 10},
    "/v1/responses": {"input": "Hello"},
}


def hosted(backend, provider, upstream, name="m", **fields):
    ref = {"provider": provider, "base_url": f"http://{backend.endpoint}/v1", "api_key": "k"}
    return {"name": name, "provider_model_id": upstream, "backend_refs": [ref], **fields}


def answering(whole, events):
    async def behave(served):
        await (streams(*events) if served.json.get("stream") else responds(whole))(served)

    return behave


def chat_reply(given, made, usage=(), **members):
    members["usage"] = {"prompt_tokens": given, "completion_tokens": made, **dict(usage)}
    last = sse({"choices": [], **members})
    return answering(completion("Hi") | members, [chunk({"content": "Hi"}, "stop"), last, DONE])


def messages_reply(given, made, **usage):
    usage |= {"input_tokens": given, "output_tokens": made}
    whole = {"type": "message", "content": [], "stop_reason": "end_turn", "usage": usage}
    events = [
        {"type": "message_start", "message": whole | {"usage": usage | {"output_tokens": 0}}},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": made}},
        {"type": "message_stop"},
    ]
    return answering(whole, [sse(each, each["type"]) for each in events])


def responses_reply(given, made, *items, **members):
    usage = {"input_tokens": given, "output_tokens": made}
    whole = {"id": "r", "status": "completed", "tools": [], "output": items, "usage": usage, **members}
    return answering(whole, [sse({"type": "response.completed", "response": whole}, "response.completed")])


async def cost_of(gateway, path, **request):
    response = await gateway.http.post(path, **request)
    assert response.status_code == 200, response.text
    (record,) = await records(gateway, 1)
    if "x-vsr-cost" in response.headers:
        assert float(response.headers["x-vsr-cost"]) == pytest.approx(record["cost"]["USD"], abs=1e-8)
    return record["cost"]["USD"]


SONNET = ("anthropic", "claude-sonnet-4-5-20250929")
FOR_AN_HOUR = {
    "cache_creation_input_tokens": 100_000,
    "cache_creation": {"ephemeral_1h_input_tokens": 100_000},
}
ADVICE = {"type": "advisor_message", "model": "claude-opus-4-7", "input_tokens": 0, "output_tokens": 1000}
MAIN_PRICES = {"pricing": {"prompt_per_1m": 3, "completion_per_1m": 15}}
RESPONSES = {"api_format": "responses"}
CASES = {
    "plain": (*SONNET, {}, messages_reply(1000, 100), 0.0045),
    "long context": (*SONNET, {}, messages_reply(300_000, 1000), 1.8225),
    "cache read": (*SONNET, MAIN_PRICES, messages_reply(0, 0, cache_read_input_tokens=100_000), 0.03),
    "reseller's cache": (
        *("anthropic-compatible", "claude-x", MAIN_PRICES),
        *(messages_reply(0, 0, cache_read_input_tokens=100_000), 0.03),
    ),
    "one field": (*SONNET, {"pricing": {"prompt_per_1m": 1}}, messages_reply(1000, 100), 0.0025),
    "hour's cache write": (*SONNET, {}, messages_reply(0, 0, **FOR_AN_HOUR), 0.6),
    "search": (*SONNET, {}, messages_reply(1000, 0, server_tool_use={"web_search_requests": 2}), 0.023),
    "advisor": (*SONNET, {}, messages_reply(1000, 0, iterations=[ADVICE]), 0.028),
    "flex": ("openai", "gpt-5", {}, chat_reply(100_000, 1000, service_tier="flex"), 0.0675),
    "priority": ("openai", "gpt-5", RESPONSES, responses_reply(100_000, 1000, service_tier="priority"), 0.27),
    "hosted tool": (
        "openai",
        "gpt-5",
        RESPONSES,
        responses_reply(0, 1000, {"type": "web_search_call"}),
        0.02,
    ),
    "OpenRouter's own": ("openrouter", "openai/gpt-4o", {}, chat_reply(9, 9, {"cost": 0.42}), 0.42),
    "xAI's own": ("openai-compatible", "x", {}, chat_reply(9, 9, {"cost_in_usd_ticks": 10**9}), 0.1),
}


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("path", REQUESTS)
@pytest.mark.parametrize("case", CASES)
async def test_a_reply_costs_the_same_however_it_is_asked_for(serve, backend, case, path, stream):
    provider, upstream, fields, reply, expected = CASES[case]
    backend.script(reply)
    gateway = await serve(document(hosted(backend, provider, upstream, **fields)))
    body = {"model": "m", "stream": stream, **REQUESTS[path]}
    assert await cost_of(gateway, path, json=body) == pytest.approx(expected)


def a_minute_of_audio():
    with wave.open(file := io.BytesIO(), "wb") as writer:
        writer.setparams((1, 1, 8000, 0, "NONE", ""))
        writer.writeframes(bytes(60 * 8000))
    return {"data": {"model": "m"}, "files": {"file": ("a.wav", file.getvalue())}}


PICTURE = {"data": [], "usage": {"input_tokens": 100, "output_tokens": 4160}}
DRAW = ("/v1/images/generations", {"json": {"model": "m", "prompt": "A cat", "n": 2}})
DRAW_STREAMED = (DRAW[0], {"json": {"model": "m", "prompt": "A cat", "stream": True}})
SPEAK = ("/v1/audio/speech", {"json": {"model": "m", "input": "x" * 1000}})
LISTEN = ("/v1/audio/transcriptions", a_minute_of_audio())
EMBED = ("/v1/embeddings", {"json": {"model": "m", "input": "x"}})
RERANK = ("/v1/rerank", {"json": {"model": "m", "query": "q", "documents": ["d"] * 150}})
SOUND = responds(b"RIFF", headers={"content-type": "audio/wav"})
OPERATIONS = {
    "image": ("gpt-image-1", None, DRAW, responds(PICTURE), 0.1669),
    "streamed image": ("gpt-image-1", None, DRAW_STREAMED, streams(sse({}), sse(PICTURE)), 0.1669),
    "own image tokens": ("x", {"completion_per_1m": 40}, DRAW, responds(PICTURE), 0.1664),
    "by the image": ("x", {"per_image": 0.04}, DRAW, responds({"data": []}), 0.08),
    "speech": ("tts-1", None, SPEAK, SOUND, 0.015),
    "speech by tokens": ("gpt-4o-mini-tts", None, SPEAK, SOUND, 0.01695),
    "transcript": ("whisper-1", None, LISTEN, responds({"text": "Hi"}), 0.006),
    "stated length": ("whisper-1", None, LISTEN, responds({"text": "", "usage": {"seconds": 120}}), 0.012),
    "embeddings": (
        "text-embedding-3-small",
        None,
        EMBED,
        responds({"usage": {"prompt_tokens": 10**6}}),
        0.02,
    ),
    "rerank tokens": ("x", {"prompt_per_1m": 2}, RERANK, responds({"usage": {"total_tokens": 10**6}}), 2),
    "rerank searches": ("x", {"per_rerank": 0.002}, RERANK, responds({"results": []}), 0.004),
}


@pytest.mark.parametrize("case", OPERATIONS)
async def test_every_kind_of_request_is_counted(serve, backend, case):
    upstream, pricing, (path, request), reply, expected = OPERATIONS[case]
    backend.script(reply)
    gateway = await serve(document(hosted(backend, "openai", upstream, pricing=pricing)))
    assert await cost_of(gateway, path, **request) == pytest.approx(expected)


async def test_counting_tokens_is_free(serve, backend):
    backend.script(responds({"input_tokens": 9}), messages_reply(1000, 100))
    gateway = await serve(document(hosted(backend, *SONNET), auth=WITH_ADMIN))
    key = await new_key(gateway, "ana", budget=1)
    for path in ("/v1/messages/count_tokens", "/v1/messages"):
        await gateway.http.post(path, json={"model": "m", **REQUESTS["/v1/messages"]}, headers=key)
    assert (await look(gateway, "keys", ADMIN))["data"][0]["spent"] == pytest.approx(0.0045)


async def test_a_pattern_is_priced_by_the_model_that_is_named(serve, backend):
    backend.script(*[chat_reply(10**6, 0)] * 2)
    gateway = await serve(document(hosted(backend, "openai", None, name="gpt-*")))
    key = await new_key(gateway, "ana", budget=100)
    replies = [await gateway.chat(name, headers=key) for name in ("gpt-4o", "gpt-4o-mini", "gpt-nothing")]
    assert [it.headers.get("x-vsr-cost") for it in replies] == ["2.50000000", "0.15000000", None]
    assert (replies[2].status_code, '\\"gpt-nothing\\" has no known price' in replies[2].text) == (403, True)


@pytest.mark.parametrize(
    ("provider", "pricing", "status"),
    [
        ("openai", None, 403),
        ("openai", {"prompt_per_1m": 0, "completion_per_1m": 0}, 200),
        ("openai", {"prompt_per_1m": 3}, 403),
        ("openai", {"completion_per_1m": 3}, 403),
        ("openai", {"prompt_per_1m": 3, "completion_per_1m": 0}, 200),
        ("openai", {"per_request": 0.01}, 200),
        ("vllm", {"prompt_per_1m": 3}, 200),
        ("vllm", None, 200),
        ("openai-compatible", None, 200),
    ],
)
async def test_a_budget_needs_the_price_of_a_hosted_model(serve, backend, provider, pricing, status):
    gateway = await serve(document(hosted(backend, provider, "unheard-of", pricing=pricing)))
    response = await gateway.chat("m", headers=await new_key(gateway, "ana", budget=1))
    assert (response.status_code, "`pricing: {prompt_per_1m" in response.text) == (status, status == 403)
    assert (await gateway.chat("m", headers=await new_key(gateway, "ben"))).status_code == 200


@pytest.mark.parametrize(("upstream", "warnings"), [("unheard-of", 1), ("gpt-4o", 0), ("our-embedder", 0)])
def test_half_a_price_is_reported_unless_the_table_has_the_rest(backend, upstream, warnings):
    text = json.dumps(document(hosted(backend, "openai", upstream, pricing={"prompt_per_1m": 3})))
    problems = load_config_text(text, None).warnings
    assert sum("has no completion_per_1m" in each.message for each in problems) == warnings


async def test_a_group_skips_the_models_that_a_budget_cannot_count(serve, backend):
    backend.script(chat_reply(10**6, 0), responds({}, 503), chat_reply(1, 1))
    models = hosted(backend, "openai", "unheard-of", "unpriced"), hosted(backend, "openai", "gpt-4o")
    groups = {"mixed": {"models": ["unpriced"], "fallbacks": ["m"]}, "none": {"models": ["unpriced"]}}
    gateway = await serve(document(*models, model_groups=groups))
    ana = await new_key(gateway, "ana", budget=100)
    answered = await gateway.chat("mixed", headers=ana)
    assert (answered.headers["x-vsr-selected-model"], answered.headers["x-vsr-cost"]) == ("m", "2.50000000")
    assert (await gateway.chat("mixed", headers=ana)).status_code == 503
    refused = await gateway.chat("none", headers=ana)
    assert (refused.status_code, "has no known price" in refused.text) == (403, True)
    await gateway.chat("mixed", headers=await new_key(gateway, "ben"))
    assert [each.json["model"] for each in backend.requests] == ["gpt-4o", "gpt-4o", "unheard-of"]


@pytest.mark.parametrize("path", REQUESTS)
async def test_an_estimate_counts_the_text(serve, backend, path):
    sentence = chunk({"content": "word" * 22})
    backend.script(streams(*[sentence] * 100, chunk({}, "stop"), DONE))
    gateway = await serve(document(hosted(backend, "openai-compatible", "x")))
    await gateway.http.post(path, json={"model": "m", "stream": True, **REQUESTS[path]})
    (record,) = await records(gateway, 1)
    assert (record["output_tokens"], record["is_estimated"]) == (pytest.approx(2200, rel=0.15), True)


async def test_usage_is_awaited_for_a_client_that_leaves_at_the_finish(serve, backend):
    usage = sse({"choices": [], "usage": {"prompt_tokens": 7, "completion_tokens": 2200}})
    backend.script(streams(chunk({"content": "Hi"}), chunk({}, "stop"), usage + DONE, gap=0.1))
    gateway = await serve(document(hosted(backend, "openai", "gpt-4o")))
    await hang_up_at('"stop"', gateway, "m")
    (record,) = await records(gateway, 1)
    assert (record["output_tokens"], record["is_estimated"]) == (2200, False)


@pytest.mark.parametrize("path", REQUESTS)
async def test_usage_in_the_choice_is_read(serve, backend, path):
    last = {"delta": {}, "finish_reason": "stop", "usage": {"prompt_tokens": 7, "completion_tokens": 2200}}
    backend.script(streams(chunk({"content": "Hi"}), sse({"choices": [last]}), DONE))
    gateway = await serve(document(hosted(backend, "moonshot", "kimi-k3")))
    await gateway.http.post(path, json={"model": "m", "stream": True, **REQUESTS[path]})
    assert (await records(gateway, 1))[0]["output_tokens"] == 2200


@pytest.mark.parametrize("model", ["m", "auto"])
@pytest.mark.parametrize(("made", "limit", "served"), [(32_000, 32_000, 4), (5, 5, 60), (5, None, 60)])
async def test_a_budget_is_passed_by_one_request_at_most(serve, backend, model, made, limit, served):
    backend.script(*[after(0.01, chat_reply(5, made))] * 60)
    routing = {"decisions": [deciding(graph(call("m")), ["m"])]}
    gateway = await serve(document(hosted(backend, "openai", "gpt-4o"), routing=routing))
    key = await new_key(gateway, "ana", budget=1)
    replies = await asyncio.gather(*(gateway.chat(model, headers=key, max_tokens=limit) for _ in range(60)))
    assert sorted(it.status_code for it in replies) == [200] * served + [429] * (60 - served)


async def test_a_budget_holds_while_spending_cannot_be_stored(serve, backend, monkeypatch):
    gateway = await serve(document(priced("m", backend), auth=WITH_ADMIN))
    key, store = await new_key(gateway, "ana", budget=0.02), gateway.service.gateway.keyring.store
    spend = store.spend

    async def on_a_full_disk(amounts):
        if any(amounts.values()):
            raise StoreError("The disk is full.")
        return await spend(amounts)

    with monkeypatch.context() as patch:
        patch.setattr(store, "spend", on_a_full_disk)
        patch.setattr("modelyard.accounting.budgets._FRESH_SECONDS", 0)
        assert [(await gateway.chat("m", headers=key)).status_code for _ in range(4)] == [200, 200, 200, 429]
    assert (await look(gateway, "keys", ADMIN))["data"][0]["spent"] == pytest.approx(0.027)


@pytest.mark.parametrize("name", ["m", "auto", "group"])
async def test_a_looked_up_window_refuses_no_request(serve, backend, name):
    backend.script(messages_reply(300_000, 1000))
    routing = {"decisions": [{"name": "all", "modelRefs": [{"model": "m"}]}]}
    groups = {"group": {"models": ["m"]}}
    gateway = await serve(document(hosted(backend, *SONNET), routing=routing, model_groups=groups))
    long = [{"role": "user", "content": "word" * 300_000}]
    assert (await gateway.chat(name, messages=long)).status_code == 200
    assert (await gateway.http.get("/v1/models/m")).json()["context_window"] == 200_000


@pytest.mark.parametrize(("words", "chosen"), [(10, "m"), (300_000, "roomy")])
async def test_a_model_whose_looked_up_window_is_too_small_is_tried_last(serve, backend, words, chosen):
    backend.script(messages_reply(words, 10))
    listed = hosted(backend, *SONNET)
    roomy = listed | {"name": "roomy", "provider_model_id": "unlisted"}
    groups = {"group": {"models": ["m"], "fallbacks": ["roomy"]}}
    gateway = await serve(document(listed, roomy, model_groups=groups))
    response = await gateway.chat("group", messages=[{"role": "user", "content": "word" * words}])
    assert response.headers["x-vsr-selected-model"] == chosen


async def test_a_providers_fallback_is_priced_as_the_model_that_answered(serve, backend):
    served = {"type": "fallback_message", "model": "claude-opus-4-7"}
    backend.script(messages_reply(1000, 1000, iterations=[{"type": "message"}, served]))
    gateway = await serve(document(hosted(backend, *SONNET)))
    assert (await gateway.chat("m")).headers["x-vsr-cost"] == "0.03000000"


async def test_a_stream_that_was_not_asked_for_keeps_its_stated_cost(serve, backend):
    usage = sse({"choices": [], "usage": {"prompt_tokens": 9, "completion_tokens": 9, "cost": 0.42}})
    backend.script(streams(chunk({"content": "Hi"}, "stop"), usage, DONE))
    gateway = await serve(document(hosted(backend, "openrouter", "openai/gpt-4o")))
    assert (await gateway.chat("m")).headers["x-vsr-cost"] == "0.42000000"
