"""Model groups, as a client meets them."""

import asyncio
import time
from collections import Counter
from email.utils import formatdate

import pytest

from modelyard.delivery.timing import deadlines
from modelyard.routing.explain import preview
from tests.support.backend import after, fails, resets, responds, says
from tests.support.clients import every_client
from tests.support.gateway import HELLO, document, eventually, provider_model
from tests.support.local import Machine

GROUP = {"models": [{"model": "east", "weight": 3}, "west"], "fallbacks": ["claude"]}
VECTORS = {"data": [{"index": 0, "embedding": [1.0]}], "usage": {"prompt_tokens": 1, "total_tokens": 1}}


@pytest.fixture
def groups(serve, start_backend):
    async def start(written=None, private=(), sections=None, **behaviours):
        backends = {name: await start_backend(behaviours.get(name)) for name in ("east", "west", "claude")}
        models = [provider_model(name, it, private=name in private) for name, it in backends.items()]
        config = document(*models, model_groups=written or {"chat": GROUP}, **(sections or {}))
        return await serve(config), backends

    return start


def who(response):
    assert response.status_code == 200, response.text
    return response.headers["x-vsr-selected-model"]


async def answering(gateway, times, name="chat"):
    return Counter([who(await gateway.chat(name)) for _ in range(times)])


def breaker_of(gateway, name):
    return gateway.service.gateway.snapshot.models.aliases[name].breaker


async def test_it_spreads_by_weight_and_a_preview_takes_no_turn(groups):
    gateway, backends = await groups()
    answered = Counter()
    for _ in range(8):
        shown = await preview(gateway.service.gateway.snapshot.router, {"model": "chat", "text": "Hi"})
        answered[name := who(await gateway.chat("chat"))] += 1
        assert shown["selected_model"] == name
    assert answered == {"east": 6, "west": 2}
    assert {it["model"]: it["reason"] for it in shown["candidates"]} == {
        "east": "takes 75% by weight",
        "west": "takes 25% by weight",
        "claude": "is a fallback",
    }
    assert backends["east"].requests[0].json == {"model": "east", "messages": HELLO}


async def test_conversations_stay_where_they_began_and_are_spread_themselves(groups):
    gateway, _ = await groups({"chat": {"models": ["east", "west", "claude"]}})
    homes = []
    for topic in range(3):
        messages, models = [], set()
        for turn in range(3):
            messages.append({"role": "user", "content": f"Topic {topic}, turn {turn}"})
            models.add(who(await gateway.chat("chat", messages=messages)))
            messages.append({"role": "assistant", "content": "Hello there"})
        homes.append(models)
    assert homes == [{"east"}, {"west"}, {"claude"}]


@pytest.mark.parametrize("fault", [resets, *map(fails, (401, 402, 429, 500, 503, 529))])
async def test_a_model_that_failed_is_passed_over(groups, fault):
    gateway, backends = await groups(east=fault)
    assert (await answering(gateway, 6), len(backends["east"].requests)) == ({"west": 6}, 1)
    shown = await preview(gateway.service.gateway.snapshot.router, {"model": "chat", "text": "Hi"})
    assert shown["candidates"][-1]["reason"] == "is cooling down after a failure"


async def test_a_bad_request_is_not_passed_on_and_cools_nothing(groups):
    gateway, backends = await groups()
    backends["east"].script(fails(400))
    assert (await gateway.chat("chat")).status_code == 400
    assert who(await gateway.chat("chat")) == "east"


@pytest.mark.parametrize("header", ["seconds", "milliseconds", "date"])
async def test_retry_after_says_how_long(groups, header):
    asked = {
        "seconds": {"retry-after": 600},
        "milliseconds": {"retry-after-ms": 600_000},
        "date": {"retry-after": formatdate(time.time() + 600, usegmt=True)},
    }
    gateway, _ = await groups(east=fails(429, headers=asked[header]))
    await gateway.chat("chat")
    now, breaker = asyncio.get_running_loop().time(), breaker_of(gateway, "east")
    assert [breaker.state(now + seconds) for seconds in (500, 601)] == ["open", "half_open"]


async def test_a_model_comes_back_after_its_retry_after(groups):
    gateway, backends = await groups({"chat": GROUP | {"cooldown": "1h"}})
    backends["east"].script(fails(429, headers={"retry-after-ms": 50}))
    assert who(await gateway.chat("chat")) == "west"
    await asyncio.sleep(0.1)
    assert (await answering(gateway, 8))["east"] == 6


async def test_an_older_answer_does_not_end_a_cool_down(groups):
    gateway, backends = await groups({"chat": {"models": ["east"], "fallbacks": ["west"]}})
    go_on = asyncio.Event()

    async def slow(served):
        await go_on.wait()
        await says("Late")(served)

    backends["east"].script(slow, fails(500))
    older = asyncio.create_task(gateway.chat("chat"))
    await eventually(lambda: backends["east"].requests)
    assert who(await gateway.chat("chat")) == "west"
    go_on.set()
    assert [who(await older), who(await gateway.chat("chat"))] == ["east", "west"]


async def test_when_all_have_asked_for_a_pause_the_client_is_told_the_shortest(groups):
    pauses = {"east": 900, "west": 300, "claude": 600}
    gateway, backends = await groups(**{n: fails(429, headers={"retry-after": s}) for n, s in pauses.items()})
    await gateway.chat("chat")
    response = await gateway.chat("chat")
    assert (response.status_code, [len(it.requests) for it in backends.values()]) == (429, [1, 1, 1])
    assert 200 < int(response.headers["retry-after"]) <= 300


async def test_a_model_that_is_cooling_down_is_still_the_last_resort(groups):
    gateway, backends = await groups(east=fails(500), west=fails(500))
    backends["claude"].script(fails(500))
    assert [(await gateway.chat("chat")).status_code for _ in range(2)] == [500, 200]


@every_client
@pytest.mark.parametrize("stream", [False, True])
async def test_fallbacks_may_be_groups_that_fall_back_on_each_other(groups, client, stream):
    written = {
        "chat": {"models": ["east"], "fallbacks": ["spare"]},
        "spare": {"models": ["west"], "fallbacks": ["chat", "claude"]},
    }
    gateway, backends = await groups(written, east=fails(500), west=fails(401), claude=says("Rescued"))
    assert "Rescued" in (await client.ask(gateway, "chat", stream=stream)).text
    assert [len(it.requests) for it in backends.values()] == [1, 1, 1]


async def test_no_default_or_global_timeout_cuts_a_model_that_thinks(groups, monkeypatch):
    monkeypatch.setattr(deadlines, "DEFAULT_TIMEOUT", 0.05)
    hasty = {"global": {"router": {"fallback": {"per_attempt_timeout": "50ms"}}}}
    gateway, _ = await groups(sections=hasty, east=after(0.3, says("At last")))
    assert who(await gateway.chat("chat")) == "east"


@pytest.mark.parametrize(
    ("path", "sent", "reply"),
    [
        ("/v1/embeddings", {"json": {"model": "chat", "input": "Hi"}}, VECTORS),
        ("/api/embed", {"json": {"model": "chat", "input": "Hi"}}, VECTORS),
        ("/v1/rerank", {"json": {"model": "chat", "query": "q", "documents": ["d"]}}, {"results": []}),
        ("/v1/images/generations", {"json": {"model": "chat", "prompt": "A cat"}}, {"data": []}),
        ("/v1/audio/speech", {"json": {"model": "chat", "input": "Hi", "voice": "alloy"}}, b"sound"),
        ("/v1/audio/transcriptions", {"data": {"model": "chat"}, "files": {"file": b"RIFF"}}, {"text": "Hi"}),
    ],
)
async def test_every_task_fails_over(groups, path, sent, reply):
    gateway, backends = await groups(east=fails(503), west=responds(reply))
    assert who(await gateway.http.post(path, **sent)) == "west"
    assert b"west" in backends["west"].requests[0].raw


async def test_a_written_entrypoint_serves_embeddings_by_its_weights(groups):
    refs = [{"model": "east", "weight": 1}, {"model": "west", "weight": 2}, {"model": "claude", "weight": 0}]
    sections = {
        "entrypoints": [{"model_names": ["vectors", "embed-*"], "recipe": "r"}],
        "recipes": [{"name": "r", "routing": {"decisions": [{"name": "d", "modelRefs": refs}]}}],
    }
    gateway, _ = await groups(sections=sections, east=responds(VECTORS), west=responds(VECTORS))
    bodies = [{"model": name, "input": "Hi"} for name in ("vectors", "embed-x", "vectors")]
    answers = [who(await gateway.http.post("/v1/embeddings", json=body)) for body in bodies]
    assert answers == ["west", "east", "west"]


async def test_an_algorithm_ranks_the_groups_own_models_only(groups):
    written = {"models": ["east", "west"], "fallbacks": ["claude"], "algorithm": "latency_aware"}
    gateway, _ = await groups({"chat": written})
    snapshot = gateway.service.gateway.snapshot
    for name, seconds in (("east", 3), ("west", 2), ("claude", 1)):
        snapshot.models.aliases[name].speed.note(seconds, 0, 1)
    shown = await preview(snapshot.router, {"model": "chat", "text": "Hi"})
    assert shown["recommended_models"] == ["west", "east", "claude"]


async def test_a_group_is_no_way_round_a_private_decision(groups):
    rule = {"operator": "AND", "conditions": [{"type": "keyword", "name": "secret"}]}
    routing = {
        "signals": {"keywords": [{"name": "secret", "keywords": ["salary"]}]},
        "decisions": [{"name": "p", "private_only": True, "rules": rule, "modelRefs": [{"model": "west"}]}],
    }
    written = {"chat": GROUP, "hosted": {"models": ["east", "claude"]}}
    gateway, backends = await groups(written, private=["west"], sections={"routing": routing})
    secret = [{"role": "user", "content": "My salary"}]
    assert who(await gateway.chat("chat", messages=secret)) == "west"
    assert (await gateway.chat("hosted", messages=secret)).status_code == 403
    assert backends["east"].requests == backends["claude"].requests == []


async def test_groups_are_listed_for_the_tasks_that_they_serve(serve, tmp_path):
    machine = Machine(tmp_path)
    machine.model("small")
    machine.model("painter", key="sdmodel")
    written = {"chat": {"models": ["small"]}, "draw": {"models": ["painter"]}}
    gateway = await serve(machine.document(model_groups=written))
    assert [it["id"] for it in (await gateway.http.get("/v1/models")).json()["data"]] == ["small", "chat"]
    assert "chat" in (await gateway.http.get("/api/tags")).text
    assert "draw" in [it["title"] for it in (await gateway.http.get("/sdapi/v1/sd-models")).json()]
    assert who(await gateway.chat("chat")) == "small"


async def test_a_pattern_sends_the_rest_of_the_name_and_each_match_cools_down_alone(serve, backend):
    group = {"models": ["openai/big"], "fallbacks": ["openai/org/small"]}
    model = provider_model("openai/*", backend, provider_model_id="*", pricing={"prompt_per_1m": 1e6})
    gateway = await serve(document(model, model_groups={"chat": group}))
    backend.script(fails(429, headers={"retry-after": 600}))
    for name in ("chat", "chat", "openai/other"):
        assert (await gateway.chat(name)).status_code == 200
    assert [it.json["model"] for it in backend.requests] == ["big", "org/small", "org/small", "other"]
    rows = (await gateway.http.get("/router/v1/usage?by=model")).json()["data"]
    assert {it["model"]: it["cost"] for it in rows} == {
        "openai/org/small": {"USD": 10},
        "openai/other": {"USD": 5},
    }


@pytest.mark.parametrize("name", ["chat", "east"])
async def test_a_group_can_be_the_default_model(serve, start_backend, name):
    backends = {"east": await start_backend(fails(500)), "west": await start_backend()}
    models = [provider_model(*each) for each in {**backends, "claude": await start_backend()}.items()]
    words = [{"name": word, "operator": "OR", "keywords": [word]} for word in ("poem", "any")]
    decisions = [
        {"name": word, "tier": 2, "rules": {"type": "keyword", "name": word}, "modelRefs": refs}
        for word, refs in [("poem", [{"model": "claude"}]), ("any", [])]
    ]
    config = document(
        *models,
        model_groups={name: {"models": ["east"], "fallbacks": ["west"]}},
        routing={"signals": {"keywords": words}, "decisions": decisions},
    )
    config["providers"]["defaults"] = {"model": name}
    gateway = await serve(config)
    for text, model in [("Hello", "west"), ("Hello again", "west"), ("any", "west"), ("poem", "claude")]:
        assert who(await gateway.chat("auto", messages=[{"role": "user", "content": text}])) == model
    assert len(backends["east"].requests) == 1  # it has cooled down since
