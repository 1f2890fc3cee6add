"""`keys import`. The replies have the fields of LiteLLM's own response classes."""

import json
from hashlib import sha256

import pytest

from modelyard.config.importing.litellm.key_export import read_export
from modelyard.config.importing.litellm.keys import RosterConversion
from tests.cli.test_operator_commands import modelyard
from tests.support.accounts import priced
from tests.support.gateway import document

LATER, EARLIER = "2999-01-01T00:00:00+00:00", "2020-01-01T00:00:00"
MODELS = {"data": [{"model_name": "m", "model_info": {"access_groups": ["general"]}}]}


def key(secret="sk-ana-1234", **fields):
    return {"token": sha256(secret.encode()).hexdigest(), "key_name": f"sk-...{secret[-4:]}", **fields}


def page(*keys, total=None):
    return {"keys": keys, "total_count": total or len(keys), "current_page": 1, "total_pages": 1}


@pytest.fixture
def saved(tmp_path):
    def save(*replies, encoding="utf-8"):
        (file := tmp_path / "litellm.json").write_text("".join(map(json.dumps, replies)), encoding)
        return file

    return save


async def listed(kind="keys", **at):
    return json.loads((await modelyard(kind, "list", "--json", **at)).stdout)


@pytest.mark.parametrize("is_remote", [False, True])
async def test_clients_keep_their_keys_limits_and_spending(serve, backend, saved, is_remote):
    models = priced("m", backend), priced("other", backend)
    gateway = await serve(document(*models, auth={"admin_keys": ["the-admin"]}))
    at = {"MODELYARD_URL": gateway.url, "MODELYARD_ADMIN_KEY": "the-admin"} if is_remote else {}
    monthly = {"budget_duration": "30d", "budget_reset_at": LATER}
    team = {"team_id": "7f1", "team_alias": "Data Science", "models": ["general"], "keys": []}
    ana = key(key_alias="Ana (prod)", team_id="7f1", max_budget=5, spend=4.999, **monthly)
    file = saved([team | monthly | {"max_budget": 50, "spend": 20}], MODELS, page(ana), page())
    assert (await modelyard("keys", "import", file, **at)).stdout == "Teams: 1 imported.\nKeys: 1 imported.\n"
    running, headers = gateway.service.gateway, {"authorization": "Bearer sk-ana-1234"}
    await running.keyring.refresh()
    replies = [await gateway.chat(name, headers=headers) for name in ("other", "m", "m")]
    assert [each.status_code for each in replies] == [403, 200, 429]
    await running.budgets.settle()
    assert "Keys: 0 imported, and 1 already here" in (await modelyard("keys", "import", file, **at)).stdout
    found = [(it["name"], it["spent"]) for it in await listed(**at) + await listed("teams", **at)]
    assert found == [("Ana-prod", pytest.approx(5.008)), ("Data-Science", pytest.approx(20.009))]


@pytest.mark.parametrize("change", ["revoke ana", "rotate ana --overlap 0"])
async def test_a_secret_that_was_ended_here_does_not_come_back(saved, change):
    file = saved(page(key(key_alias="ana")))
    await modelyard("keys", "import", file)
    await modelyard("keys", *change.split())
    assert "Keys: 0 imported" in (await modelyard("keys", "import", file)).stdout


async def test_keys_and_teams_with_one_alias_stay_apart(saved):
    teams = [{"team_id": each, "team_alias": "ml"} for each in "ab"]
    keys = [key(f"sk-{each}", key_alias="ci", team_id=each) for each in "ab"]
    await modelyard("keys", "import", saved(teams, page(*keys), encoding="utf-16"))
    stored = await listed()
    assert len({it["name"] for it in stored}) == len({it["team"] for it in stored}) == 2


@pytest.mark.parametrize(
    "fields",
    [
        {"blocked": True},
        {"expires": EARLIER},
        {"team_id": "blocked"},
        {"team_id": "missing"},
        {"rpm_limit": 0},
        {"allowed_ips": ["10.0.0.1"]},
        {"allowed_routes": ["info_routes"]},
        {"access_group_ids": ["g"]},
    ],
)
def test_a_key_is_left_out_rather_than_freed_of_a_restriction(saved, fields):
    teams = [{"team_id": "blocked", "blocked": True}]
    converted = RosterConversion(read_export([saved(teams, page(key(key_alias="ana", **fields)))]))
    assert (converted.keys, ["ana"] in converted.notes.values()) == ([], True)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"max_budget": 90}, (90, "total", 3)),
        ({"max_budget": 0}, (0, "total", 3)),
        ({"max_budget": 90, "budget_duration": "1mo"}, (90, "month", 3)),
        ({"max_budget": 90, "budget_duration": "24h"}, (90, "day", 3)),
        ({"max_budget": 90, "budget_duration": "1w", "budget_reset_at": EARLIER}, (90, "week", 0)),
        ({"max_budget": 90, "budget_duration": "90d"}, (30, "month", 0)),
        ({"max_budget": 1, "budget_duration": "hourly"}, (24, "day", 0)),
        ({"litellm_budget_table": {"max_budget": 9, "budget_duration": "7d"}}, (9, "week", 3)),
    ],
)
def test_a_budget_keeps_its_rate(saved, fields, expected):
    [converted] = RosterConversion(read_export([saved(page(key(spend=3, **fields)))])).keys
    assert (converted["terms"]["budget"], converted["terms"]["budget_period"], converted["spent"]) == expected


def deployed(name, model, its_id, **info):
    return {"model_name": name, "litellm_params": {"model": model}, "model_info": {"id": its_id, **info}}


@pytest.mark.parametrize(
    ("written", "allowed"),
    [
        ("gpt-4o", ["gpt-4o", "its-alias"]),
        ("general", ["gpt-4o", "its-alias"]),
        ("openai/*", ["openai/*", "gpt-4o", "its-alias"]),
        ("same-model", ["same-model"]),
        ("groq/one", ["groq/one"]),
        ("groq/*", ["groq/*"]),
    ],
)
def test_a_key_may_use_the_names_that_it_could_before(saved, written, allowed):
    models = [
        deployed("gpt-4o", "openai/gpt-4o", "a", access_groups=["general"]),
        deployed("its-alias", "openai/gpt-4o", "a"),
        deployed("same-model", "openai/gpt-4o", "b"),
        deployed("groq/one", "groq/one", "of-a-pattern"),
        deployed("groq/two", "groq/two", "of-a-pattern"),
    ]
    [converted] = RosterConversion(read_export([saved({"data": models}, page(key(models=[written])))])).keys
    assert converted["terms"]["models"] == allowed


def test_a_teams_own_aliases_are_reported(saved):
    team = {"team_id": "ml", "litellm_model_table": {"model_aliases": {"fast": "gpt-4o"}}}
    [(message, names)] = RosterConversion(read_export([saved([team])])).notes.items()
    assert ("model aliases" in message, names) == (True, ["ml"])


def test_limits_that_are_not_enforced_are_named(saved):
    ana = key(key_alias="ana", max_parallel_requests=2, user={"max_budget": 5})
    notes = RosterConversion(read_export([saved(page(ana))])).notes
    assert [(message[:12], names) for message, names in notes.items()] == [("NOT ENFORCED", ["ana"])] * 2


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        (page(key(), total=101), "Save every page"),
        (page(key()["token"]), "return_full_object"),
        (page({"token": "sk-a-secret"}), "token"),
        ({"error": {"message": "Received sk-a-secret"}}, "master key"),
        (page(key(), key("sk-2", models=[" "])), "cannot be blank"),
    ],
)
async def test_an_incomplete_export_stores_nothing(saved, reply, words):
    message = str((await modelyard("keys", "import", saved(reply))).exception)
    assert (words in message, "sk-a-secret" in message, await listed()) == (True, False, [])
