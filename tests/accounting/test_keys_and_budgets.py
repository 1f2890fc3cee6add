import asyncio

import pytest

from modelyard.stores.access.keys import SqliteKeys, issue_key, revoke_key
from modelyard.stores.database import StoreError
from tests.gateway.graphs.models import call, deciding, graph
from tests.support.accounts import hang_up_at, look, new_key, priced, records
from tests.support.backend import chunk, stalls, streams
from tests.support.gateway import document, eventually, provider_model, running_gateway

ADMIN = {"authorization": "Bearer the-admin"}
WITH_ADMIN = {"admin_keys": ["the-admin"]}


async def statuses(gateway, key, *models, **fields):
    return [(await gateway.chat(model, headers=key, **fields)).status_code for model in models]


async def becomes(status, gateway, key):
    async with asyncio.timeout(20):
        while await statuses(gateway, key, "m") != [status]:
            await asyncio.sleep(0.05)


@pytest.fixture
async def another_process(cleanup):
    store = SqliteKeys()
    cleanup.push_async_callback(store.close)
    return store


async def test_a_key_takes_effect_while_serving_and_revoking_the_last_opens_nothing(
    serve, backend, another_process, home
):
    config = document(provider_model("m", backend))
    gateway = await serve(config)
    assert await statuses(gateway, None, "m") == [200]
    secret, _ = await issue_key(another_process, {"name": "ana"})
    await becomes(401, gateway, None)
    assert await statuses(gateway, {"x-api-key": secret}, "m") == [200]
    assert not any(secret.encode() in file.read_bytes() for file in home.glob("state/*.db*"))
    await revoke_key(another_process, "ana")
    await becomes(401, gateway, {"x-api-key": secret})
    await gateway.reload(config)
    for each in (gateway, await serve(config)):
        assert await statuses(each, None, "m") == [401]
        assert (await each.http.get("/router/v1/keys")).status_code == 401


async def test_a_store_that_cannot_be_read_closes_the_gateway(serve, backend, home):
    config = document(provider_model("m", backend))
    gateway = await serve(config)
    (home / "state").mkdir(parents=True, exist_ok=True)
    (home / "state/keys.db").write_text("not a database " * 100)
    await becomes(401, gateway, None)
    with pytest.raises(StoreError, match=r"keys\.db cannot be used"):
        await serve(config)


async def test_keys_are_made_listed_and_revoked_through_the_control_api(serve, backend):
    gateway = await serve(document(provider_model("m", backend)))
    made = await gateway.http.post("/router/v1/keys", json={"name": "root", "admin": True})
    admin = {"x-api-key": made.json()["key"]}
    made = await gateway.http.post("/router/v1/keys", json={"name": "ana", "budget": 2}, headers=admin)
    key = {"x-api-key": made.json()["key"]}
    for headers in (None, key):
        assert (await gateway.http.get("/router/v1/keys", headers=headers)).status_code == 401
    listed = await look(gateway, "keys", admin)
    assert [(each["name"], each["spent"]) for each in listed["data"]] == [("root", None), ("ana", 0)]
    assert key["x-api-key"] not in str(listed)
    assert (await gateway.http.delete("/router/v1/keys/ana", headers=admin)).status_code == 200
    assert await statuses(gateway, key, "m") == [401]
    await gateway.http.delete("/router/v1/keys/root", headers=admin)
    assert (await gateway.http.get("/router/v1/keys")).status_code == 401


@pytest.mark.parametrize(
    ("terms", "words"),
    [
        ({"name": "=1+1"}, "name is 1 to 64"),
        ({"name": "taken"}, "There is a key named"),
        ({"name": "a", "budgett": 1}, "unknown field `budgett`"),
        ({"name": "a", "budget": -1}, "budget"),
        ({"name": "a", "models": []}, "models"),
        ({"name": "a", "budget_currency": "$"}, "budget_currency"),
    ],
)
async def test_bad_terms_are_refused_with_their_cause(serve, terms, words):
    gateway = await serve({"auth": WITH_ADMIN})
    await new_key(gateway, "taken")
    response = await gateway.http.post("/router/v1/keys", json=terms, headers=ADMIN)
    assert (response.status_code, words in response.text) == (400, True)


async def test_a_keys_models_narrow_its_listeners(serve, backend):
    models = [provider_model(name, backend) for name in "abc"]
    gateway = await serve(document(*models, listeners=[{"port": 0, "models": ["a", "b"]}]))
    assert await statuses(gateway, await new_key(gateway, "ana", models=["b", "c"]), *"abc") == [
        403,
        200,
        403,
    ]


async def test_limits_and_privacy_are_each_keys_own(serve, backend):
    hosted = {
        "name": "hosted",
        "backend_refs": [{"provider": "openai", "base_url": f"http://{backend.endpoint}"}],
    }
    gateway = await serve(document(provider_model("m", backend), hosted))
    slow = await new_key(gateway, "slow", requests_per_minute=2)
    brief = await new_key(gateway, "brief", tokens_per_minute=7)
    private = await new_key(gateway, "private", private_only=True)
    assert await statuses(gateway, slow, *"mmm") == [200, 200, 429]
    assert await statuses(gateway, brief, *"mm", stream=True) == [200, 429]
    assert await statuses(gateway, private, "hosted") == [403]


@pytest.mark.parametrize("stream", [False, True])
async def test_a_budget_ends_and_stays_ended_after_a_restart(serve, backend, tmp_path, stream):
    config = document(priced("m", backend), auth=WITH_ADMIN)
    async with running_gateway(tmp_path / "first.yaml", config) as gateway:
        key = await new_key(gateway, "ana", budget=0.02)
        assert await statuses(gateway, key, *"mmmm", stream=stream) == [200, 200, 200, 429]
    gateway = await serve(config)
    refusal = await gateway.chat("m", headers=key)
    assert (refusal.json()["error"]["code"], refusal.headers["x-should-retry"]) == (
        "insufficient_quota",
        "false",
    )
    assert (await look(gateway, "keys", ADMIN))["data"][0]["spent"] == pytest.approx(0.027)
    (row,) = (await look(gateway, "usage", ADMIN, by="key"))["data"]
    assert (row["key"], row["requests"], row["errors"], row["cost"]) == ("ana", 5, 2, {"USD": 0.027})


async def test_two_processes_share_a_budget(serve, backend):
    first, second = [await serve(document(priced("m", backend))) for _ in range(2)]
    key = await new_key(first, "ana", budget=0.005)
    await second.service.gateway.keyring.refresh()
    assert await statuses(first, key, "m") == [200]
    await first.service.gateway.budgets.settle()
    assert await statuses(second, key, "m") == [429]


async def test_hanging_up_spends_the_budget(serve, backend):
    backend.script(streams(chunk({"content": "word"}) * 99 + chunk({"content": "last"}), then="stall"))
    gateway = await serve(document(priced("m", backend), auth=WITH_ADMIN))
    key = await new_key(gateway, "ana", budget=0.1)
    await hang_up_at("last", gateway, "m", key)
    await records(gateway, 1, ADMIN)
    assert (await gateway.chat("m", headers=key)).json()["error"]["code"] == "insufficient_quota"


async def test_many_requests_at_once_cannot_slip_under_a_budget(serve, backend, monkeypatch):
    monkeypatch.setattr("modelyard.accounting.budgets.PATIENCE_SECONDS", 0)
    backend.script(stalls)
    gateway = await serve(document(priced("m", backend), auth=WITH_ADMIN))
    key = await new_key(gateway, "ana", budget=1, tokens_per_minute=5000)
    running = asyncio.create_task(gateway.chat("m", headers=key))
    await eventually(lambda: backend.requests)
    # Being told to wait must not use up the key's tokens.
    assert await statuses(gateway, key, "m", messages=[{"role": "user", "content": "word " * 9000}]) == [429]
    running.cancel()
    await records(gateway, 2, ADMIN)
    assert await statuses(gateway, key, "m") == [200]


@pytest.mark.parametrize("model", ["m", "auto"])
async def test_a_budget_cannot_be_dodged_in_another_currency(serve, backend, model):
    routing = {"decisions": [deciding(graph(call("m")), ["free"])]}
    gateway = await serve(
        document(priced("m", backend, "EUR"), provider_model("free", backend), routing=routing)
    )
    response = await gateway.chat(model, headers=await new_key(gateway, "ana", budget=1))
    assert (response.status_code, "priced in EUR" in response.text, backend.requests) == (403, True, [])


async def test_a_request_refused_for_its_currency_gives_back_the_tokens_it_held(serve, backend):
    gateway = await serve(document(priced("m", backend, "EUR"), provider_model("free", backend)))
    key = await new_key(gateway, "ana", budget=1, tokens_per_minute=100)
    long = [{"role": "user", "content": "word " * 500}]
    assert await statuses(gateway, key, "m", "m", "free", messages=long) == [403, 403, 200]


async def test_a_settlement_that_is_cancelled_charges_once(serve, backend):
    gateway = await serve(document(priced("m", backend), auth=WITH_ADMIN))
    await gateway.chat("m", headers=await new_key(gateway, "ana", budget=1))
    settling = asyncio.create_task(gateway.service.gateway.budgets.settle())
    await asyncio.sleep(0)
    settling.cancel()
    assert (await look(gateway, "keys", ADMIN))["data"][0]["spent"] == pytest.approx(0.009)
