import asyncio

import pytest

from modelyard.protocols.errors import GatewayError
from modelyard.routing.explain import preview
from tests.support.backend import fails, says
from tests.support.gateway import provider_model
from tests.support.routing import decision, model, routes, routing_document

RATING = "vllm-sr/operator-rating@1.0.0"


def using(kind, **settings):
    return decision("d", models="abc", algorithm={"type": kind, **({kind: settings} if settings else {})})


def priced_and_rated(offered, **sections):
    """a is the best and dearest, b is nearly as good, and c is the worst and cheapest."""
    models = [
        model(name, pricing={"prompt_per_1m": price}) for name, price in zip("abc", (10, 2, 1), strict=True)
    ]
    scores = {"a": 0.9, "b": 0.88, "c": 0.3}
    records = [{"model": name, "benchmark": RATING, "metrics": {"score": it}} for name, it in scores.items()]
    return routes(offered, models=models, top={"evaluation": {"records": records}}, **sections)


async def test_static_keeps_the_order_unless_its_domain_scores_the_models():
    offered = decision("math", models="ab")
    assert await (await routes(offered)).ranked() == ["a", "b"]
    domain = {"name": "math", "model_scores": [{"model": "a", "score": 0.5}, {"model": "b", "score": 0.8}]}
    assert await (await routes(offered, signals={"domains": [domain]})).ranked() == ["b", "a"]


@pytest.mark.parametrize(
    ("settings", "order"),
    [
        ({}, "bac"),
        ({"weights": {"quality": 1}}, "abc"),
        ({"weights": {"cost": 1}}, "cba"),
        ({"weights": {"quality": 1}, "slo": {"max_cost_per_1m": 5}}, "bc"),
        ({"weights": {"cost": 1}, "quality": {"min_score": 50}}, "ba"),
        ({"slo": {"max_cost_per_1m": 0.1}}, "cba"),
        (
            {
                "quality": {"index": "vllm-sr/coding@1.0.0", "on_missing": "exclude"},
                "on_no_candidates": "first",
            },
            "abc",
        ),
        (
            {
                "objective": {
                    "strategy": "lexicographic",
                    "priorities": [{"factor": "quality", "tolerance": 0.03}, {"factor": "cost"}],
                }
            },
            "bac",
        ),
    ],
)
async def test_multi_factor(settings, order):
    assert "".join(await (await priced_and_rated(using("multi_factor", **settings))).ranked()) == order


async def test_multi_factor_may_refuse():
    router = await priced_and_rated(
        using("multi_factor", slo={"max_cost_per_1m": 0.1}, on_no_candidates="fail")
    )
    with pytest.raises(GatewayError, match='"c" costs more'):
        await router.plan()


async def test_multi_factor_holds_a_lone_model_to_its_limits_too():
    offered = using("multi_factor", slo={"max_inflight": 1}, on_no_candidates="fail")
    router = await routes(offered | {"modelRefs": [{"model": "a"}]})
    assert await router.ranked() == ["a"]
    router.models["a"].in_flight = 2
    with pytest.raises(GatewayError, match="over max_inflight"):
        await router.plan()


async def test_a_model_that_was_too_slow_is_tried_again_later():
    router = await routes(using("multi_factor", slo={"max_ttft_ms": 500}))
    router.models["a"].speed.note(9, 0, 0)
    assert await router.ranked() == ["b", "c"]
    router.models["a"].speed.noted_at -= 301
    assert await router.ranked() == ["a", "b", "c"]


async def test_multi_factor_follows_live_load():
    router = await routes(using("multi_factor", weights={"load": 1}, slo={"max_inflight": 5}))
    router.models["a"].in_flight, router.models["b"].in_flight = 6, 2
    assert await router.ranked() == ["c", "b"]


@pytest.mark.parametrize("metric", ["ttft", "tpot"])
async def test_multi_factor_counts_a_load_as_latency(metric):
    router = await routes(using("multi_factor", weights={"latency": 1}, latency_metric=metric))
    for wait, order in ((0, ["a", "b", "c"]), (30, ["b", "c", "a"])):
        router.make_local("a", wait=wait)
        for name, seconds in zip("abc", (0.1, 0.5, 0.9), strict=True):
            router.models[name].speed.note(seconds, seconds, 101)
        assert await router.ranked() == order


async def test_latency_aware_puts_unmeasured_models_last():
    router = await routes(using("latency_aware", ttft_percentile=90))
    assert await router.ranked() == ["a", "b", "c"]
    for name, times in {"b": [0.1] * 8 + [5] * 2, "c": [1] * 10}.items():
        router.models[name].speed.to_first_token.extend(times)
    assert await router.ranked() == ["c", "b", "a"]


async def test_automix_trades_quality_for_cost():
    assert await (await priced_and_rated(using("automix"))).ranked() == ["b", "a", "c"]
    assert await (await priced_and_rated(using("automix", cost_aware_routing=False))).ranked() == [
        "a",
        "b",
        "c",
    ]


@pytest.mark.parametrize("kind", ["router_dc", "hybrid"])
async def test_descriptions_draw_the_requests_that_are_like_them(kind):
    described = [
        {"name": "b", "description": "Writes and debugs Python source code"},
        {"name": "c", "description": "Cooking recipes, baking and meal plans"},
    ]
    router = await routes(using(kind), modelCards=described)
    assert (await router.ranked("How long should I bake a lasagne?"))[0] == "c"
    assert (await router.ranked("Why does my Python function raise KeyError?"))[0] == "b"


async def test_warm_first_answers_from_what_is_loaded_and_starts_the_preferred_model():
    router = await routes(using("warm_first"))
    engine = router.make_local("a")
    router.make_local("b", "loading")
    assert (await preview(router.router, {"text": "hi"}))["recommended_models"] == ["c", "b", "a"]
    assert not engine.was_warmed
    assert await router.ranked() == ["c", "b", "a"]
    assert engine.was_warmed
    engine.state = "loaded"
    assert await router.ranked() == ["a", "c", "b"]


async def test_warm_first_lets_a_local_model_answer_before_a_load_that_may_evict_it():
    router = await routes(using("warm_first"))
    engine, warmed_during = router.make_local("a"), []
    router.make_local("b", "loaded")
    plan = await router.plan()

    async def deliver(sink):
        await asyncio.sleep(0)
        warmed_during.append(engine.was_warmed)

    await plan.stages[0](None, plan, None, deliver)
    assert (warmed_during, engine.was_warmed) == ([False], True)


@pytest.mark.parametrize("was_answered", [True, False])
async def test_warm_first_starts_the_load_though_the_client_leaves_at_the_closing_event(was_answered):
    router = await routes(using("warm_first"))
    engine = router.make_local("a")
    router.make_local("b", "loaded")
    plan = await router.plan()
    call = plan.evaluation.view.call

    async def deliver(sink):
        call.trace.was_answered = was_answered
        raise asyncio.CancelledError

    with pytest.raises(asyncio.CancelledError):
        await plan.stages[0](call, plan, None, deliver)
    assert engine.was_warmed is was_answered


@pytest.mark.parametrize(
    "offered", [using("warm_first"), using("multi_factor", slo={"max_inflight": 1}, on_no_candidates="fail")]
)
async def test_ordering_a_conversations_fallback_neither_starts_a_model_nor_refuses(offered):
    router, headers = await routes(offered | {"fallback": {"enabled": True}}), {b"x-session-id": b"1"}
    (await router.plan(headers=headers)).evaluation.view.call.trace.model = "c"
    engine = router.make_local("a")
    for each in router.models.values():
        each.in_flight = 2
    assert await router.ranked(headers=headers) == ["c", "a", "b"]
    assert not engine.was_warmed


async def test_warm_first_can_leave_the_preferred_model_alone():
    router = await routes(using("warm_first", load_preferred=False))
    engine = router.make_local("a")
    assert await router.ranked() == ["b", "c", "a"]
    assert not engine.was_warmed


@pytest.mark.parametrize(
    ("verdict", "on_error", "expected"),
    [
        (says("<think>qwen?</think>I pick Qwen-32b."), "fallback", "qwen-32b"),
        (says("Not miniqwen or qwen3, but **qwen-32b**"), "fallback", "qwen-32b"),
        (says("no idea"), "fallback", "qwen"),
        (fails(500), "fallback", "qwen"),
        (fails(500), "fail", None),
    ],
)
async def test_prompt_asks_a_model_but_a_preview_does_not(serve, start_backend, verdict, on_error, expected):
    judge, worker = await start_backend(verdict), await start_backend()
    algorithm = {"type": "prompt", "prompt": {"model": "judge"}, "on_error": on_error}
    models = [
        provider_model("judge", judge),
        provider_model("qwen", worker),
        provider_model("qwen-32b", worker),
    ]
    offered = decision("d", models=["qwen", "qwen-32b"], algorithm=algorithm)
    gateway = await serve(routing_document(offered, models=models, default=None))
    seen = await gateway.http.post("/router/v1/route/preview", json={"text": "hi"})
    assert (seen.json()["selection_status"], judge.requests) == ("execution_required", [])
    response = await gateway.chat("auto")
    assert response.headers.get("x-vsr-selected-model") == expected
    assert response.status_code == (200 if expected else 503)


@pytest.mark.parametrize(
    ("is_local", "written", "expected"),
    [(False, {}, "a"), (True, {}, "b"), (True, {"timeout_seconds": 0.01}, "a")],
)
async def test_only_a_written_timeout_cuts_a_local_judge_short(monkeypatch, is_local, written, expected):
    async def names_b_late(*question):
        await asyncio.sleep(0.1 if expected == "b" else 60)
        return {"choices": [{"message": {"content": "It is b."}}]}

    monkeypatch.setattr("tests.support.routing.ask", names_b_late)
    router = await routes(using("prompt", model="judge", **written), models=[*"abc", "judge"])
    if is_local:
        router.make_local("judge")
    settings = router.router.first_recipe().decisions[0].settings.algorithm.prompt
    vars(settings)["timeout_seconds"] = 0.01  # shortens the default without its being written
    assert (await router.ranked())[0] == expected
