import asyncio

import pytest

from modelyard.stores.limits.counters import Meter
from tests.gateway.graphs.models import call, graph, parallel
from tests.support.backend import chunk, fails, says, stalls, streams
from tests.support.dialects import answers
from tests.support.gateway import HELLO, document, eventually, provider_model
from tests.support.plugins import CLIENTS, as_key, ask, plugin, with_plugins

TRUSTING = [{"port": 8080, "identity": {"trust_headers": True, "trusted_peers": ["127.0.0.0/8"]}}]


def limited(backend, *plugins, sections=None, **rule):
    limits = {"providers": [{"type": "local-limiter", "rules": [{"name": "r", "unit": "hour", **rule}]}]}
    return with_plugins(
        backend, *plugins, **{"global": {"services": {"ratelimit": limits}}, **(sections or {})}
    )


async def statuses(*requests):
    return [(await each).status_code for each in requests]


@pytest.mark.parametrize("client", CLIENTS)
async def test_requests_over_the_limit_are_told_when_to_return(serve, backend, client):
    gateway = await serve(limited(backend, requests_per_unit=2))
    responses = [await ask(gateway, client) for _ in range(3)]
    seen = [(each.status_code, each.headers["x-ratelimit-remaining"]) for each in responses]
    assert (seen, len(backend.requests)) == ([(200, "1"), (200, "0"), (429, "0")], 2)
    assert 3000 < int(responses[2].headers["retry-after"]) <= 3600


@pytest.mark.parametrize("client", CLIENTS)
@pytest.mark.parametrize("stream", [False, True])
async def test_tokens_are_counted_as_the_backend_counts_them(serve, start_backend, client, stream):
    gateway = await serve(limited(await start_backend(answers("chat")), tokens_per_unit=2100))
    assert await statuses(*(ask(gateway, client, stream=stream) for _ in range(3))) == [200, 200, 429]


async def test_requests_in_flight_hold_their_tokens(serve, start_backend):
    backend = await start_backend(stalls)
    gateway = await serve(limited(backend, tokens_per_unit=500))
    waiting = asyncio.ensure_future(ask(gateway, text="word " * 1000))
    await eventually(lambda: backend.requests)
    assert await statuses(ask(gateway)) == [429]
    waiting.cancel()


async def test_hanging_up_does_not_make_an_answer_free(serve, backend):
    backend.script(streams(chunk({"content": "word"}) * 200 + chunk({"content": "end"}), then="stall"))
    gateway = await serve(limited(backend, tokens_per_unit=100))
    body = {"model": "m", "messages": HELLO, "stream": True}
    async with gateway.http.stream("POST", "/v1/chat/completions", json=body) as response:
        async for line in response.aiter_lines():
            if "end" in line:
                break
    await eventually(backend.requests[0].hung_up.is_set)
    assert await statuses(ask(gateway)) == [429]


async def test_failures_and_cached_answers_cost_no_tokens(serve, backend):
    backend.script(fails(400))
    gateway = await serve(limited(backend, plugin("response_cache", mode="exact"), tokens_per_unit=50))
    assert await statuses(*(ask(gateway, text="word " * 100) for _ in range(12))) == [400] + [200] * 11


async def test_each_key_has_its_own_count_which_a_reload_keeps(serve, backend):
    config = limited(
        backend, requests_per_unit=1, sections={"auth": {"inference_keys": ["key-of-a", "key-of-b"]}}
    )
    gateway = await serve(config)
    await ask(gateway, headers=as_key("a"))
    await gateway.reload(config)
    assert await statuses(ask(gateway, headers=as_key("a")), ask(gateway, headers=as_key("b"))) == [429, 200]


@pytest.mark.parametrize(("sections", "expected"), [({"listeners": TRUSTING}, 200), (None, 429)])
async def test_only_a_trusted_peer_can_name_another_user(serve, backend, sections, expected):
    gateway = await serve(limited(backend, requests_per_unit=1, sections=sections))
    asked = (ask(gateway, headers={"x-authz-user-id": user}) for user in ("ann", "bob", "ann"))
    assert await statuses(*asked) == [200, expected, 429]


async def test_a_rule_matches_a_group_and_the_model_that_was_chosen(serve, backend):
    match = {"group": "free", "model": "m"}
    gateway = await serve(
        limited(backend, requests_per_unit=1, match=match, sections={"listeners": TRUSTING})
    )
    free, paid = {"x-authz-user-groups": "staff, free"}, {"x-authz-user-groups": "paid"}
    asked = (
        gateway.chat("auto", headers=free),
        gateway.chat("m", headers=free),
        gateway.chat("m", headers=paid),
    )
    assert await statuses(*asked) == [200, 429, 200]


async def test_each_call_of_a_graph_counts_against_its_own_model(serve, backend):
    rules = [
        {"name": name, "unit": "hour", "tokens_per_unit": 10_000, "match": {"model": name}}
        for name in ("a", "b", "auto")
    ]
    steps = [{"type": "call", "model": name} for name in "aab"]
    algorithm = {"type": "graph", "graph": {"steps": steps}}
    decision = {"name": "main", "modelRefs": [{"model": "a"}, {"model": "b"}], "algorithm": algorithm}
    sections = {"routing": {"decisions": [decision]}}
    sections["global"] = {"services": {"ratelimit": {"providers": [{"rules": rules}]}}}
    gateway = await serve(document(*(provider_model(name, backend) for name in "ab"), **sections))
    assert (await gateway.chat("auto")).status_code == 200
    limiter = gateway.service.gateway.snapshot.limiter
    counts = await limiter.counters.take([Meter(quota, "key ") for _, quota in limiter.rules], 0)
    assert [count.tokens for count in counts] == [14, 7, 21]


def limiting(model, backend, decision, **rule):
    """Models a and b behind one decision."""
    rule = {"name": "own", "unit": "hour", "match": {"model": model}, **rule}
    sections = {"global": {"services": {"ratelimit": {"providers": [{"rules": [rule]}]}}}}
    decision = {"name": "main", "modelRefs": [{"model": "a"}, {"model": "b"}], **decision}
    models = (provider_model(name, backend) for name in "ab")
    return document(*models, routing={"decisions": [decision]}, **sections)


ONE_CALL = pytest.mark.parametrize("rule", [{"requests_per_unit": 1}, {"tokens_per_unit": 7}])
FALLING_BACK = {"fallback": {"enabled": True}}


@ONE_CALL
@pytest.mark.parametrize("refs", ["a", "ab"])
async def test_a_limit_holds_for_any_model_of_a_graph(serve, backend, rule, refs):
    decision = {"modelRefs": [{"model": each} for each in refs], "algorithm": graph(call("a"), call("b"))}
    gateway = await serve(limiting("b", backend, decision, **rule))
    assert await statuses(*(gateway.chat(name) for name in ("auto", "auto", "b", "a"))) == [
        200,
        429,
        429,
        200,
    ]


async def test_a_graph_is_one_request_to_each_model_that_it_calls(serve, backend):
    decision = {"algorithm": graph(parallel(call("b"), call("b"), call("b")))}
    gateway = await serve(limiting("b", backend, decision, requests_per_unit=2))
    assert await statuses(*(gateway.chat("auto") for _ in range(3))) == [200, 200, 429]
    unused = await serve(limiting("a", backend, decision, name="other", requests_per_unit=1))
    assert await statuses(*(unused.chat(name) for name in ("auto", "a", "auto"))) == [200, 200, 200]


@ONE_CALL
@pytest.mark.parametrize("decision", [FALLING_BACK, FALLING_BACK | {"algorithm": graph(call("a"))}])
async def test_a_limit_holds_for_a_model_that_fallback_reaches(serve, backend, rule, decision):
    backend.script(fails(503), says("from b"), fails(503))
    gateway = await serve(limiting("b", backend, decision, **rule))
    assert await statuses(*(gateway.chat(name) for name in ("auto", "auto", "b"))) == [200, 503, 429]
    assert len(backend.requests) == 3


async def test_a_model_that_failed_is_not_charged_its_stand_ins_tokens(serve, backend):
    backend.script(fails(503))
    gateway = await serve(limiting("a", backend, FALLING_BACK, tokens_per_unit=7))
    assert await statuses(*(gateway.chat(name) for name in ("auto", "a", "a"))) == [200, 200, 429]
