"""A request's record says why each model was or was not used."""

from tests.support.backend import fails
from tests.support.gateway import HELLO, document, provider_model, routed


async def candidates_of(gateway, response):
    record = await gateway.http.get(f"/router/v1/requests/{response.headers['x-request-id']}")
    return [(it["model"], it["kept"], it["reason"]) for it in record.json()["candidates"]]


async def test_a_model_that_failed_or_was_skipped_is_recorded_and_can_be_searched_for(
    serve, backend, start_backend
):
    models = [provider_model("down", await start_backend(fails(503))), provider_model("up", backend)]
    gateway = await serve(routed(models, fallback={"circuit_breaker": {"consecutive_failures": 1}}))
    failed, skipped, named = [await gateway.chat(name) for name in ("auto", "auto", "up")]
    assert await candidates_of(gateway, failed) == [("down", True, ""), ("up", True, "")]
    assert (await candidates_of(gateway, skipped))[0] == ("down", False, "is cooling down after a failure")
    assert await candidates_of(gateway, named) == []
    found = (await gateway.http.get("/router/v1/requests?model=down")).json()["data"]
    assert [it["id"] for it in found] == [it.headers["x-request-id"] for it in (skipped, failed)]


async def test_a_model_that_was_left_out_comes_first_only_if_it_was_listed_first(serve, backend):
    cards = [{"name": name, "context_window_size": 100} for name in ("small", "tiny")]
    gateway = await serve(
        routed([provider_model(it, backend) for it in ("small", "big", "tiny")], cards=cards)
    )
    response = await gateway.chat("auto", messages=[{"role": "user", "content": "word " * 1000}])
    candidates = await candidates_of(gateway, response)
    assert [it[:2] for it in candidates] == [("small", False), ("big", True), ("tiny", False)]
    assert candidates[0][2].startswith("holds 100 tokens")


async def test_a_model_at_its_limit_and_a_conversation_that_stays_are_recorded(serve, backend):
    models = (
        provider_model("own", backend, limits={"requests_per_minute": 1}),
        provider_model("spare", backend),
    )
    gateway = await serve(
        document(*models, model_groups={"chat": {"models": ["own"], "fallbacks": ["spare"]}})
    )
    await gateway.chat("own")
    name, is_kept, reason = (await candidates_of(gateway, await gateway.chat("chat")))[0]
    assert (name, is_kept, reason.startswith("is at its limit")) == ("own", False, True)

    await gateway.reload(routed(models))
    await gateway.chat("auto")
    later = [*HELLO, {"role": "assistant", "content": "Hi"}, {"role": "user", "content": "Go on"}]
    response = await gateway.chat("auto", messages=later)
    assert (await candidates_of(gateway, response))[0] == ("spare", True, "the conversation is on it")


async def test_a_selectors_error_stays_out_of_the_record_as_it_may_quote_the_prompt(
    serve, backend, start_backend
):
    algorithm = {"type": "prompt", "prompt": {"model": "judge", "instructions": "Choose."}}
    config = routed([provider_model(it, backend) for it in ("one", "two")], algorithm=algorithm)
    config["providers"]["models"].append(provider_model("judge", await start_backend(fails(400, "Hello"))))
    gateway = await serve(config)
    response = await gateway.chat("auto")
    assert (await candidates_of(gateway, response))[0][2] == "first in the list, as selection failed"
