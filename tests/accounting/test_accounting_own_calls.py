import pytest

from tests.gateway.graphs.models import deciding
from tests.support.accounts import look, new_key, priced, records
from tests.support.backend import fails, stalls
from tests.support.gateway import document, provider_model

ADMIN = {"authorization": "Bearer the-admin"}


def judged(judge, worker, **prompt):
    """Only the judge costs anything."""
    models = [priced("judge", judge), provider_model("a", worker), provider_model("b", worker)]
    decision = deciding({"type": "prompt", "prompt": {"model": "judge", **prompt}}, "ab")
    return document(*models, routing={"decisions": [decision]}, auth={"admin_keys": ["the-admin"]})


async def test_the_key_that_caused_a_judges_call_pays_for_it(serve, backend, start_backend):
    gateway = await serve(judged(await start_backend(), backend))
    key = await new_key(gateway, "ana", budget=0.02)
    assert [(await gateway.chat("auto", headers=key)).status_code for _ in range(4)] == [200, 200, 429, 429]
    first = (await records(gateway, 1, ADMIN))[0]
    assert (first["path"], first["key"], first["model"]) == ("router:chat", "ana", "judge")
    assert (await look(gateway, "keys", ADMIN))["data"][0]["spent"] == pytest.approx(0.027)
    (row,) = (await look(gateway, "usage", ADMIN, model="judge"))["data"]
    assert (row["requests"], row["input_tokens"], row["cost"]) == (3, 15, {"USD": 0.027})


@pytest.mark.parametrize(("behaviour", "seconds", "status"), [(fails(500), 30, 500), (stalls, 1, 499)])
async def test_a_call_that_fails_or_is_given_up_on_is_recorded(
    serve, backend, start_backend, behaviour, seconds, status
):
    gateway = await serve(judged(await start_backend(behaviour), backend, timeout_seconds=seconds))
    await gateway.chat("auto", headers=ADMIN)
    own, clients = await records(gateway, 2, ADMIN)
    assert (own["model"], own["status"], clients["model"], clients["status"]) == ("judge", status, "a", 200)


async def test_two_gateways_in_one_process_keep_their_own_accounts(serve, backend):
    first = await serve(judged(backend, backend))
    second = await serve(judged(backend, backend))
    await first.chat("auto", headers=ADMIN)
    assert "router:chat" in (await first.http.get("/metrics", headers=ADMIN)).text
    assert "router:chat" not in (await second.http.get("/metrics", headers=ADMIN)).text


async def test_a_judge_with_no_known_price_is_not_asked_for_a_key_with_a_budget(
    serve, backend, start_backend
):
    config = judged(judge := await start_backend(), backend)
    refs = [{"provider": "openai", "endpoint": judge.endpoint, "api_key": "k"}]
    config["providers"]["models"][0] = {"name": "judge", "backend_refs": refs}
    gateway = await serve(config)
    await gateway.chat("auto", headers=await new_key(gateway, "ana", budget=1))
    own = (await records(gateway, 2, ADMIN))[0]
    assert (own["path"], own["status"], judge.requests) == ("router:chat", 403, [])
    await gateway.chat("auto", headers=ADMIN)
    assert len(judge.requests) == 1
