import json

import pytest

from modelyard.protocols.errors import GatewayError
from tests.support.backend import fails
from tests.support.gateway import provider_model
from tests.support.routing import (
    decision,
    keywords,
    leaf,
    model,
    routes,
    routing_document,
    tool_round,
    turns,
)

HARD = decision("hard", leaf("keyword", "prove"), models="b", priority=1)
REST = decision("rest", models="ab")


@pytest.fixture
def gateway_on(serve, backend):
    def start(*decisions, **sections):
        sections.setdefault("models", [provider_model(name, backend) for name in "abc"])
        return serve(routing_document(*decisions, signals=keywords("prove", "other"), **sections))

    return start


async def answered_by(gateway, messages, **options):
    return (await gateway.chat("auto", messages=messages, **options)).headers["x-vsr-selected-model"]


async def test_a_routed_reply_says_how_it_was_routed(gateway_on, backend):
    gateway = await gateway_on(HARD | {"name": "härd\r\nx: y"})
    headers = (
        await gateway.chat("auto", messages=turns("prove it"), headers={"x-vsr-debug": "true"})
    ).headers
    ours = {
        name.removeprefix("x-vsr-"): value for name, value in headers.items() if name.startswith("x-vsr-")
    }
    assert float(ours.pop("routing-latency-ms")) > 0
    assert ours == {
        "injected-system-prompt": "false",
        "schema-version": "2",
        "config-version": "1",
        "response-path": "upstream",
        "selected-model": "b",
        "selected-recipe": "default",
        "selected-decision": "h%C3%A4rd%0D%0Ax: y",
        "selected-algorithm": "static",
        "selected-reasoning": "off",
        "matched-keywords": "prove",
        "context-token-count": "6",
    }
    assert backend.requests[0].json["model"] == "b"
    unmatched = (await gateway.chat("MoM")).headers
    assert (unmatched["x-vsr-selected-model"], "x-vsr-selected-decision" in unmatched) == ("a", False)


async def test_entrypoints_and_patterns_reach_their_recipe_from_any_api(gateway_on, backend):
    recipes = [{"name": name, "routing": {"decisions": [decision(name, models=name)]}} for name in "bc"]
    entrypoints = [
        {"model_names": ["team", "claude-*"], "recipe": "b"},
        {"model_names": ["claude-haiku-*"], "recipe": "c"},
    ]
    gateway = await gateway_on(HARD, top={"recipes": recipes, "entrypoints": entrypoints})
    for name, expected in {"team": "b", "claude-opus-9": "b", "claude-haiku-9": "c", "a": "a"}.items():
        response = await gateway.http.post(
            "/v1/messages", json={"model": name, "max_tokens": 9, "messages": turns("hi")}
        )
        assert (response.status_code, backend.requests[-1].json["model"]) == (200, expected)
    listed = [each["id"] for each in (await gateway.http.get("/v1/models")).json()["data"]]
    assert listed == ["a", "b", "c", "vllm-sr/auto", "auto", "MoM", "team"]
    missing = await gateway.chat("teem")
    assert (missing.status_code, missing.json()["error"]["code"]) == (404, "model_not_found")
    assert 'Did you mean \\"team\\"' in missing.text


async def test_auto_names_can_be_replaced_and_come_before_aliases():
    router = await routes(decision("d", models="b"), top={"global": {"router": {"auto_model_names": ["c"]}}})
    assert await router.ranked(model="c") == ["b"]
    with pytest.raises(GatewayError, match="not found"):
        await router.plan(model="auto")


async def test_no_match_and_no_default_is_no_route():
    with pytest.raises(GatewayError) as refusal:
        await (await routes(HARD, default=None, signals=keywords("prove"))).plan()
    assert (refusal.value.status, refusal.value.code) == (400, "no_route")
    assert (b"x-vsr-response-path", b"error") in refusal.value.headers


async def test_a_lora_goes_to_its_base_model_under_its_own_name():
    offered = decision("d", models=[{"model": "b", "lora_name": "legal"}])
    router = await routes(offered, modelCards=[{"name": name, "loras": [{"name": "legal"}]} for name in "cb"])
    for name in ("auto", "legal"):
        (candidate,) = (await router.plan(model=name)).candidates
        assert (candidate.model.name, candidate.lora) == ("b", "legal")


async def test_a_pattern_alias_passes_the_name_on_unless_it_has_its_own():
    router = await routes(models=["a", "gpt-*", model("o*", provider_model_id="fixed")])
    assert [(await router.plan(model=name)).candidates[0].lora for name in ("gpt-9", "o9")] == ["gpt-9", None]


async def test_a_decision_that_answers_by_itself_has_no_candidates():
    plugin = {"type": "fast_response", "configuration": {"message": "No."}}
    plan = await (await routes(decision("block", models=(), plugins=[plugin]))).plan()
    assert (plan.decision.settings.name, list(plan.candidates)) == ("block", [])


async def test_an_action_sends_to_its_destination():
    offered = decision("d", models="ab", action={"type": "route", "destination": "c"})
    assert await (await routes(offered)).ranked() == ["c"]


async def test_the_plan_has_the_decisions_reliability_and_the_merged_fallback():
    offered = REST | {"reliability": {"retry_count": 2}, "fallback": {"max_attempts": 2}}
    top = {"global": {"router": {"fallback": {"enabled": True, "max_attempts": 5, "total_timeout": "50s"}}}}
    plan = await (await routes(offered, fallback={"total_timeout": "40s"}, top=top)).plan()
    reliability, fallback = plan.decision.settings.reliability, plan.decision.fallback
    assert (reliability.retry_count, fallback.max_attempts, fallback.total_timeout) == (2, 2, 40)


async def test_fallback_never_reaches_a_model_that_the_window_excluded(gateway_on, backend):
    offered = decision("d", models="abc", fallback={"enabled": True})
    gateway = await gateway_on(offered, modelCards=[{"name": "b", "context_window_size": 10}])
    backend.script(fails(503))
    assert await answered_by(gateway, turns("word " * 100)) == "c"
    assert [each.json["model"] for each in backend.requests] == ["a", "c"]


async def test_a_conversation_keeps_its_model_while_the_decision_offers_it(gateway_on):
    gateway = await gateway_on(HARD, REST, decision("other", leaf("keyword", "other"), models="c"))
    said = ["Please prove the theorem"]
    assert await answered_by(gateway, turns(*said)) == "b"
    said += ["Done.", "What is the capital of Peru?"]
    assert await answered_by(gateway, turns(*said)) == "b"
    await gateway.reload(json.loads(gateway.service.options.config_file.read_text()) | {"version": "v0.3"})
    assert await answered_by(gateway, [*turns(*said), *tool_round()]) == "b"
    assert await answered_by(gateway, turns(said[2])) == "a"
    assert await answered_by(gateway, turns("Somebody else's question here", *said[1:])) == "a"
    assert await answered_by(gateway, turns(*said, "Lima.", "Now for some other matter entirely")) == "c"


@pytest.mark.parametrize(("enabled", "expected"), [(True, "b"), (False, "a")])
async def test_a_conversation_may_name_itself(gateway_on, enabled, expected):
    gateway = await gateway_on(HARD, REST, top={"global": {"router": {"learning": {"enabled": enabled}}}})
    await answered_by(gateway, turns("prove"), headers={"x-conversation-id": "1"})
    assert await answered_by(gateway, turns("Hello"), headers={"x-conversation-id": "1"}) == expected
    assert await answered_by(gateway, turns("Hello"), headers={"x-conversation-id": "2"}) == "a"


async def test_a_conversation_does_not_stay_on_a_model_that_failed(gateway_on, backend):
    gateway = await gateway_on(HARD, REST)
    backend.script(fails(500))
    assert (
        await gateway.chat("auto", messages=turns("prove"), headers={"x-session-id": "1"})
    ).status_code == 500
    assert await answered_by(gateway, turns("Hello"), headers={"x-session-id": "1"}) == "a"
