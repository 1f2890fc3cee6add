import asyncio
import logging
import sys

import pytest

from modelyard.accounting import budget_alerts
from modelyard.accounting.budget_alerts import BudgetAlerts
from modelyard.stores.access.keys import edit_key
from modelyard.stores.access.teams import add_team
from tests.support.accounts import new_key, priced
from tests.support.backend import fails
from tests.support.gateway import document, eventually, running_gateway
from tests.support.valkey import running_valkey


@pytest.fixture
async def hook(start_backend, monkeypatch):
    monkeypatch.setattr(budget_alerts, "_LOOK_SECONDS", 0.02)
    return await start_backend(lambda served: served.respond({}))


def setting(hook):
    return {"budget_webhook": {"url": f"http://{hook.endpoint}/secret-path", "headers": {"x-token": "t"}}}


def alerts(hook):
    return [(it.json["key"], it.json["team"], it.json["percent"]) for it in hook.requests]


async def look_afresh(gateway):
    """As a replica that has just started would."""
    service = gateway.service
    await BudgetAlerts(
        service.gateway.keyring, lambda: service.config.document.global_.services.budget_webhook
    ).look()


@pytest.mark.parametrize(
    "has_valkey",
    [False, pytest.param(True, marks=pytest.mark.skipif(sys.platform == "win32", reason="No Windows build"))],
)
async def test_each_threshold_is_announced_once_by_one_of_several_gateways(
    hook, backend, cleanup, tmp_path, has_valkey
):
    sections = {"global": {"services": setting(hook)}}
    if has_valkey:
        sections = (await cleanup.enter_async_context(running_valkey(tmp_path))).shared(**setting(hook))
    config = document(priced("m", backend), **sections)
    one, other = [
        await cleanup.enter_async_context(running_gateway(tmp_path / f"{n}.yaml", config)) for n in "ab"
    ]
    await add_team(one.service.gateway.keyring.store, {"name": "ml", "budget": 0.018})
    key = await new_key(one, "ana", team="ml", budget=0.011)
    await other.service.gateway.keyring.refresh()
    await one.chat("m", headers=key)
    await eventually(lambda: hook.requests)
    await look_afresh(other)
    assert (alerts(hook), hook.requests[0].json["spent"]) == ([("ana", "ml", 80)], 0.009)
    await other.chat("m", headers=key)
    await eventually(lambda: len(hook.requests) >= 4)
    await asyncio.gather(look_afresh(one), look_afresh(other))
    assert sorted(alerts(hook)[1:], key=str) == [("ana", "ml", 100), (None, "ml", 100), (None, "ml", 80)]
    await edit_key(one.service.gateway.keyring.store, "ana", {"budget": 0.02})
    await eventually(lambda: alerts(hook)[4:] == [("ana", "ml", 80)])


async def test_a_refused_alert_is_sent_again_and_the_url_stays_secret(
    hook, serve, backend, monkeypatch, caplog
):
    caplog.set_level(logging.INFO, "modelyard")
    monkeypatch.setattr(budget_alerts, "_CLAIM_SECONDS", 2)
    hook.script(fails(500))
    gateway = await serve(document(priced("m", backend), **{"global": {"services": setting(hook)}}))
    exported = await gateway.http.get("/router/v1/config/export")
    await gateway.chat("m", headers=await new_key(gateway, "ana", budget=0.011))
    await eventually(lambda: len(hook.requests) == 2)
    await asyncio.sleep(2.1)  # longer than a claim
    await look_afresh(gateway)
    assert (len(hook.requests), hook.requests[1].headers["x-token"]) == (2, "t")
    assert (hook.requests[0].json == hook.requests[1].json, "answered 500" in caplog.text) == (True, True)
    assert ("budget_webhook" in exported.text, "secret-path" in exported.text + caplog.text) == (True, False)
