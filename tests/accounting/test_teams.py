"""Teams, expiry, rotation, patterns, a key's own view, labels and the audit log, through the control API."""

import asyncio
import time

import pytest

from tests.support.accounts import look, priced
from tests.support.gateway import HELLO, document, running_gateway

ADMIN = {"authorization": "Bearer the-admin"}
AUTH = {"admin_keys": [{"key": "the-admin", "name": "root"}]}


@pytest.fixture
async def gateway(serve, backend):
    return await serve(
        document(*(priced(name, backend) for name in ("claude-a", "claude-b", "m")), auth=AUTH)
    )


async def change(gateway, method, path, status=(200, 201), **body):
    response = await gateway.http.request(method, f"/router/v1/{path}", json=body or None, headers=ADMIN)
    assert response.status_code in status, response.text
    return response.json()


async def key(gateway, name, **terms):
    return {"x-api-key": (await change(gateway, "POST", "keys", name=name, **terms))["key"]}


async def statuses(gateway, *keys, model="m"):
    return [(await gateway.chat(model, headers=each)).status_code for each in keys]


async def test_a_teams_keys_share_its_budget_until_it_is_raised(gateway):
    await change(gateway, "POST", "teams", name="ml", budget=0.015)
    ana, bo, namesake = (
        await key(gateway, "ana", team="ml"),
        await key(gateway, "bo", team="ml"),
        await key(gateway, "ml", budget=1),
    )
    assert await statuses(gateway, ana, bo, ana, namesake) == [200, 200, 429, 200]
    assert 'team "ml"' in (await gateway.chat("m", headers=bo)).json()["error"]["message"]
    team = await change(gateway, "PATCH", "teams/ml", budget=1)
    assert (team["spent"], team["keys"], await statuses(gateway, ana)) == (0.018, ["ana", "bo"], [200])


async def test_a_teams_keys_share_its_rate_limit_and_its_privacy(gateway):
    await change(gateway, "POST", "teams", name="ml", requests_per_minute=3)
    ana, bo = await key(gateway, "ana", team="ml", requests_per_minute=1), await key(gateway, "bo", team="ml")
    assert await statuses(gateway, ana, ana, bo, bo, bo) == [200, 429, 200, 200, 429]
    await change(gateway, "PATCH", "teams/ml", private_only=True)
    assert (await gateway.http.get("/v1/key", headers=bo)).json()["private_only"]


async def test_a_model_must_fit_the_patterns_of_both_key_and_team(gateway):
    await change(gateway, "POST", "teams", name="ml", models=["*-a", "m"])
    ana = await key(gateway, "ana", team="ml", models=["claude-*"])
    assert [await statuses(gateway, ana, model=it) for it in ("claude-a", "claude-b", "m")] == [
        [200],
        [403],
        [403],
    ]
    assert [it["id"] for it in (await gateway.http.get("/v1/models", headers=ana)).json()["data"]] == [
        "claude-a"
    ]
    await change(gateway, "PATCH", "keys/ana", models=None)
    assert await statuses(gateway, ana) == [200]


async def test_a_key_expires_while_serving_opens_nothing_and_can_be_extended(gateway, monkeypatch):
    ana, now = await key(gateway, "ana", expires="30d"), time.time
    assert await statuses(gateway, ana) == [200]
    monkeypatch.setattr(time, "time", lambda: now() + 31 * 86400)
    async with asyncio.timeout(20):
        while (refusal := await gateway.chat("m", headers=ana)).status_code != 401:
            await asyncio.sleep(0.05)
    assert ("expired at" in refusal.text, await statuses(gateway, None)) == (True, [401])
    assert (await look(gateway, "keys", ADMIN))["data"][0]["state"] == "expired"
    await change(gateway, "POST", "keys/ana/rotate", status=[400])
    await change(gateway, "PATCH", "keys/ana", expires="never")
    assert await statuses(gateway, ana) == [200]


async def test_both_secrets_are_one_key_until_the_overlap_ends(gateway, monkeypatch):
    old, now = await key(gateway, "ana", budget=1), time.time
    stored = await gateway.http.post("/v1/responses", json={"model": "m", "input": "Hi"}, headers=old)
    new = {"x-api-key": (await change(gateway, "POST", "keys/ana/rotate", overlap="1h"))["key"]}
    assert (await gateway.http.get(f"/v1/responses/{stored.json()['id']}", headers=new)).status_code == 200
    assert await statuses(gateway, old, new) == [200, 200]
    assert (await gateway.http.get("/v1/key", headers=old)).json()["spent"] == 0.027
    monkeypatch.setattr(time, "time", lambda: now() + 3601)
    async with asyncio.timeout(20):
        while await statuses(gateway, old, new) != [401, 200]:
            await asyncio.sleep(0.05)
    newest = {"x-api-key": (await change(gateway, "POST", "keys/ana/rotate"))["key"]}
    await change(gateway, "DELETE", "keys/ana")
    assert await statuses(gateway, new, newest) == [401, 401]


@pytest.mark.parametrize(
    ("method", "path", "body", "words"),
    [
        ("PATCH", "keys/ana", {"admin": True}, "cannot be changed"),
        ("PATCH", "keys/ana", {"budgte": None}, "budgte"),
        ("PATCH", "keys/ana", {"team": "nil"}, "no team"),
        ("PATCH", "keys/ana", {"expires": "30"}, "not an expiry"),
        ("PATCH", "keys/ana", {"expires": "2001-01-01"}, "in the future"),
        ("PATCH", "keys/anna", {"budget": 1}, "Did you mean"),
        ("POST", "keys/ana/rotate", {"overlap": "soon"}, "not an overlap"),
        ("POST", "teams", {"name": "a:b"}, "A team's name"),
    ],
)
async def test_a_slip_is_explained_and_changes_nothing(gateway, method, path, body, words):
    await key(gateway, "ana")
    assert words in (await change(gateway, method, path, status=(400, 404), **body))["error"]["message"]
    assert len((await look(gateway, "audit", ADMIN))["data"]) == 1


async def test_a_key_sees_its_own_spending_and_its_teams_and_nobody_elses(gateway):
    await change(gateway, "POST", "teams", name="ml", budget=5)
    ana, bo = await key(gateway, "ana", team="ml", budget=1), await key(gateway, "bo-the-other", team="ml")
    await statuses(gateway, ana, bo, bo)
    response = await gateway.http.get("/v1/key", headers=ana)
    own = response.json()
    assert (own["spent"], own["remaining"], own["team"]["spent"]) == (0.009, 0.991, 0.027)
    assert (own["usage"]["total"]["requests"], own["resets_at"] > time.time()) == (1, True)
    assert "bo-the-other" not in response.text
    for path, headers in (("/v1/key", None), ("/router/v1/teams", ana), ("/router/v1/audit", ana)):
        assert (await gateway.http.get(path, headers=headers)).status_code == 401


async def test_usage_is_told_apart_by_team_end_user_and_tag(gateway):
    await change(gateway, "POST", "teams", name="ml")
    ana, bo = await key(gateway, "ana", team="ml"), await key(gateway, "bo")
    await gateway.chat("m", headers=ana | {"x-vsr-tags": "prod, search,prod"}, user="eve")
    await gateway.chat("m", headers=bo, metadata={"tags": "prod"}, user={"not": "text"})
    for user_id in (
        "eve",
        "user_1_account_2_session_3",
        '{"device_id":"d","account_uuid":"","session_id":"s"}',
    ):
        body = {"model": "m", "max_tokens": 9, "messages": HELLO, "metadata": {"user_id": user_id}}
        await gateway.http.post("/v1/messages", json=body, headers=ana)

    async def requests_by(name, **only):
        report = await look(gateway, "usage", ADMIN, by=name, **only)
        return {row[name]: row["requests"] for row in report["data"]}, report["total"]["requests"]

    assert await requests_by("team") == ({"ml": 4, "": 1}, 5)
    assert await requests_by("end_user") == ({"eve": 2, "user_1_account_2": 1, "d": 1}, 5)
    assert await requests_by("tag") == ({"prod": 2, "search": 1}, 5)
    assert await requests_by("key", tag="prod", team="ml") == ({"ana": 1}, 1)
    assert len((await look(gateway, "requests", ADMIN, tag="search"))["data"]) == 1


async def test_the_audit_log_names_who_changed_what_outlasts_a_restart_and_holds_no_secret(backend, tmp_path):
    file, config = tmp_path / "config.yaml", document(priced("m", backend), priced("n", backend), auth=AUTH)
    async with running_gateway(file, config) as gateway:
        secret = (await key(gateway, "ana"))["x-api-key"]
        await change(gateway, "PATCH", "keys/ana", budget=3)
        await change(gateway, "POST", "config/apply", remove=["n"])
        assert await gateway.service.reload()  # changes nothing
    config = document(priced("m", backend), auth=AUTH | {"inference_keys": ["sk-typed-by-hand"]})
    async with running_gateway(file, config) as gateway:
        assert await gateway.service.reload()
        entries = (await look(gateway, "audit", ADMIN))["data"]
    assert [(it["by"], it["action"]) for it in entries] == [
        ("", "config.edit"),
        ("root", "config.edit"),
        ("root", "key.edit"),
        ("root", "key.new"),
    ]
    assert entries[0]["changes"] == {"auth.inference_keys[0].key": "added"}
    assert entries[1]["changes"]["providers.models[n].name"] == "removed"
    assert entries[2]["changes"] == {"budget": {"from": None, "to": 3}}
    assert not any(each in str(entries) for each in (secret, "sk-typed-by-hand"))
