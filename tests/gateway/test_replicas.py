"""Gateways that share nothing but a real Valkey."""

import asyncio
import itertools
import sys

import pytest

from modelyard.base.problems import UserError
from modelyard.stores.access.keys import revoke_key
from tests.support.accounts import new_key, priced
from tests.support.gateway import document, running_gateway
from tests.support.plugins import ask, plugin, with_plugins
from tests.support.valkey import PASSWORD, running_valkey

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="Valkey has no Windows build")

EXACT = plugin("response_cache", mode="exact")


@pytest.fixture
async def valkey(cleanup, tmp_path):
    return await cleanup.enter_async_context(running_valkey(tmp_path))


@pytest.fixture
def replica(cleanup, tmp_path, monkeypatch, valkey):
    numbers = itertools.count()

    def start(config):
        folder = tmp_path / f"replica-{next(numbers)}"
        folder.mkdir()
        monkeypatch.setenv("MODELYARD_HOME", str(folder))
        return cleanup.enter_async_context(running_gateway(folder / "config.yaml", config))

    return start


def limit(requests, **settings):
    return {
        "providers": [{"rules": [{"name": "r", "unit": "hour", "requests_per_unit": requests}]}],
        **settings,
    }


async def becomes(wanted, request, read=lambda response: response.status_code):
    async with asyncio.timeout(30):
        while read(await request()) != wanted:
            await asyncio.sleep(0.05)


def is_hit(response):
    assert response.status_code == 200, response.text
    return "x-vsr-cache-hit" in response.headers


async def test_one_setting_shares_answers_and_responses(replica, valkey, backend):
    config = with_plugins(backend, plugin("response_cache", mode="semantic"), **valkey.shared())
    one, other = await replica(config), await replica(config)
    first = await ask(one, "responses", "What is the capital of France?")
    for text in ("What is the capital of France?", "What's the capital of France"):
        assert is_hit(await ask(other, "responses", text))
    await ask(other, "responses", "And then?", previous_response_id=first.json()["id"])
    assert b"France" in backend.requests[1].raw
    path = f"/v1/responses/{first.json()['id']}"
    assert [(await other.http.delete(path)).status_code, (await one.http.get(path)).status_code] == [200, 404]


@pytest.mark.parametrize("kind", ["redis", "valkey"])
async def test_a_store_may_name_its_own_server(replica, valkey, backend, kind):
    connection = {"host": "127.0.0.1", "port": valkey.port, "database": 1, "password": PASSWORD}
    cache = {"connection": connection, "index": {"name": "idx", "prefix": "doc:"}}
    stored = {"address": f"127.0.0.1:{valkey.port}", "password": PASSWORD, "key_prefix": "r:", "pool_size": 9}
    sections = {
        "stores": {"response_cache": {"backend_type": kind, kind: cache}},
        "services": {"response_api": {"store_backend": "redis", "redis": stored}},
    }
    config = with_plugins(backend, EXACT, **{"global": sections})
    one, other = await replica(config), await replica(config)
    assert not one.service.config.warnings
    response_id = (await ask(one, "responses")).json()["id"]
    await becomes(True, lambda: ask(other, "responses"), is_hit)
    assert (await other.http.get(f"/v1/responses/{response_id}")).status_code == 200
    assert await valkey.ask("EXISTS r:v1:response:sizes doc:v1:answer:sizes") == b":1"  # database 0


async def test_a_limit_holds_across_replicas(replica, valkey, backend):
    config = with_plugins(backend, **valkey.shared(ratelimit=limit(10)))
    replicas = [await replica(config) for _ in range(3)]
    responses = await asyncio.gather(*map(ask, replicas * 10))
    assert sorted(each.status_code for each in responses) == [200] * 10 + [429] * 20


async def test_keys_and_budgets_hold_across_replicas(replica, valkey, backend):
    config = document(priced("m", backend), **valkey.shared())
    one, other = await replica(config), await replica(config)
    key = await new_key(one, "ana", budget=0.005)
    await becomes(401, lambda: other.chat("m"))
    assert (await one.chat("m", headers=key)).status_code == 200
    await one.service.gateway.budgets.settle()
    assert (await other.chat("m", headers=key)).json()["error"]["code"] == "insufficient_quota"
    await revoke_key(one.service.gateway.keyring.store, "ana")
    await becomes(401, lambda: other.chat("m", headers=key))


@pytest.mark.parametrize("mishap", ["stop", "freeze"])
async def test_an_outage_skips_the_cache_and_changes_nobodys_access(replica, valkey, backend, mishap, caplog):
    gateway = await replica(with_plugins(backend, EXACT, **valkey.shared(timeout=1)))
    key = await new_key(gateway, "ana")
    await valkey.ask("SAVE")
    getattr(valkey, mishap)()
    assert [is_hit(await ask(gateway, headers=key)) for _ in range(5)] == [False] * 5
    assert (await ask(gateway)).status_code == 401
    assert (await gateway.http.get("/v1/responses/resp_1", headers=key)).status_code == 503
    valkey.thaw() if mishap == "freeze" else await valkey.start()
    await becomes(True, lambda: ask(gateway, headers=key), is_hit)
    assert "cannot be used" in caplog.text
    assert PASSWORD not in caplog.text


@pytest.mark.parametrize(("fail_open", "status"), [(True, 200), (False, 503)])
async def test_limits_follow_fail_open_and_return(replica, valkey, backend, fail_open, status):
    config = with_plugins(backend, **valkey.shared(ratelimit=limit(1, fail_open=fail_open)))
    gateway = await replica(config)
    valkey.stop()
    await asyncio.sleep(0.6)  # a look at the keys fails too, which must not lock the keyless out
    assert [(await ask(gateway)).status_code for _ in range(3)] == [status] * 3
    await valkey.start()
    await becomes(429, lambda: ask(gateway))


@pytest.mark.parametrize(("fail_open", "status"), [(True, 200), (False, 503)])
async def test_budgets_follow_fail_open(replica, valkey, backend, fail_open, status):
    gateway = await replica(
        document(priced("m", backend), **valkey.shared(ratelimit={"fail_open": fail_open}))
    )
    key = await new_key(gateway, "ana", budget=0.005)
    valkey.stop()
    statuses = [(await gateway.chat("m", headers=key)).status_code for _ in range(2)]
    assert statuses == [status, 429 if fail_open else 503]


async def test_keys_on_this_machine_move_to_an_empty_valkey_once(serve, valkey, backend, tmp_path):
    alone, config = document(priced("m", backend)), document(priced("m", backend), **valkey.shared())
    async with running_gateway(tmp_path / "config.yaml", alone) as gateway:
        store = gateway.service.gateway.keyring.store
        spent, kept, ended = [await new_key(gateway, name, budget=0.005) for name in ("al", "bo", "cy")]
        await revoke_key(store, "cy")
        assert (await gateway.chat("m", headers=spent)).status_code == 200
    for _ in range(2):
        async with running_gateway(tmp_path / "config.yaml", config) as gateway:
            replies = [await gateway.chat("m", headers=key) for key in (spent, ended, None)]
            assert [each.status_code for each in replies] == [429, 401, 401]
            assert (await gateway.http.get("/v1/models", headers=kept)).status_code == 200
            audit = await gateway.service.gateway.keyring.store.audit(None, 9)
            assert [it.action for _, it in audit if "key" in it.action] == [
                "keys.move",
                "key.revoke",
                *["key.new"] * 3,
            ]
    config = with_plugins(backend, **valkey.shared())
    config["global"]["stores"]["valkey"]["key_prefix"] = "afresh:"
    with pytest.raises(UserError, match="keys new NAME --config FILE"):
        await serve(config)
    command = ("-m", "modelyard", "keys", "new", "ana", "--config", tmp_path / "config.yaml")
    process = await asyncio.create_subprocess_exec(sys.executable, *command, stdout=asyncio.subprocess.PIPE)
    secret = (await process.communicate())[0].strip().decode()
    gateway = await serve(config)
    assert [(await ask(gateway, headers=it)).status_code for it in ({"x-api-key": secret}, None)] == [
        200,
        401,
    ]


@pytest.mark.parametrize("url", ["valkey://:not-the-pass@127.0.0.1:{}", "http://:not-the-pass@127.0.0.1:{}"])
async def test_a_wrong_address_stops_the_start_and_is_not_quoted(replica, valkey, backend, url):
    with pytest.raises(UserError, match="Valkey") as refusal:
        await replica(
            with_plugins(backend, **{"global": {"stores": {"valkey": {"url": url.format(valkey.port)}}}})
        )
    assert "not-the-pass" not in str(refusal.value)


async def test_the_password_stays_in_and_the_server_stays_put(replica, valkey, backend, caplog):
    gateway = await replica(with_plugins(backend, **valkey.shared()))
    shown = await gateway.http.get("/router/v1/config/export")
    assert ("valkey" in shown.text, PASSWORD in shown.text + repr(gateway.service.config)) == (True, False)
    assert not await gateway.reload(with_plugins(backend))
    assert "Restart for that" in caplog.text
