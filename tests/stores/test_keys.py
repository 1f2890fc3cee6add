import asyncio
import json
import shutil
from hashlib import sha256
from pathlib import Path
from unittest.mock import patch

import pytest

from modelyard.base.problems import UserError
from modelyard.stores.access.audit import report_audit
from modelyard.stores.access.importing import import_roster
from modelyard.stores.access.key_report import describe_keys
from modelyard.stores.access.keys import (
    Account,
    NotStored,
    SqliteKeys,
    edit_key,
    issue_key,
    revoke_key,
    rotate_key,
)
from modelyard.stores.access.teams import add_team, delete_team, edit_team
from modelyard.stores.access.terms import KeyTerms
from modelyard.stores.valkey.keys import ValkeyKeys

RELEASED = Path(__file__).parent / "released"


@pytest.fixture
def stores(shared, cleanup):
    """The same keys, as two processes see them."""
    if shared:
        return ValkeyKeys(shared()), ValkeyKeys(shared())
    stores = SqliteKeys(), SqliteKeys()
    for store in stores:
        cleanup.push_async_callback(store.close)
    return stores


async def test_a_name_is_free_again_once_its_key_is_revoked(stores):
    one, other = stores
    _, first = await issue_key(one, {"name": "ana", "budget": 2})
    revision = await other.revision()
    with pytest.raises(UserError, match="There is a key"):
        await issue_key(other, {"name": "ana"})
    await revoke_key(other, "ana")
    with pytest.raises(NotStored):
        await revoke_key(one, "ana")
    assert await other.revision() != revision
    _, second = await issue_key(other, {"name": "ana"})
    old, new = (await one.roster()).keys
    assert (old.terms, bool(old.revoked_at), new) == (first.terms, True, second)


async def test_spending_adds_up_across_processes(stores):
    one, other = stores
    account = Account("ana", "USD", "total")
    await one.spend({account: 1.0})
    assert await other.spend({account: 2.0}) == {account: 3.0}
    assert await one.spend({account: 0.0}) == {account: 3.0}


async def test_edits_at_once_lose_neither_a_change_nor_its_entry(stores):
    one, other = stores
    await issue_key(one, {"name": "ana"})
    await asyncio.gather(
        edit_key(one, "ana", {"budget": 3}),
        edit_key(other, "ana", {"requests_per_minute": 7}),
        *(issue_key(store, {"name": f"k{n}"}) for n, store in enumerate(stores * 3)),
    )
    roster = await other.roster()
    assert (roster.keys[0].terms, len(roster.keys)) == (KeyTerms("ana", budget=3, requests_per_minute=7), 7)
    assert [number for number, _ in await one.audit(None, 100)] == [*range(9, 0, -1)]
    page = await report_audit(one, "ana", None, None, 2)
    rest = await report_audit(one, "ana", None, page["data"][-1]["id"], 2)
    assert (page["has_more"], [it["action"] for it in rest["data"]]) == (True, ["key.new"])
    assert await one.audit(1, 100) == []


async def test_a_rotation_never_lengthens_the_life_of_an_earlier_secret(stores):
    one, other = stores
    _, made = await issue_key(one, {"name": "ana"})
    _, first = await rotate_key(one, "ana", "1h")
    _, second = await rotate_key(other, "ana", "7d")
    assert (second.former[0], second.former[1].digest) == (first.former[0], first.digest)
    _, third = await rotate_key(one, "ana", "0")
    assert (third.former, third.identity, (await other.roster()).keys) == ((), made.digest, [third])


async def test_a_team_is_deleted_only_without_keys(stores):
    one, other = stores
    await add_team(one, {"name": "ml", "budget": 5})
    await issue_key(other, {"name": "ana", "team": "ml", "budget": 1})
    with pytest.raises(UserError, match="still has keys: ana"):
        await delete_team(one, "ml")
    with pytest.raises(UserError, match="same currency"):
        await edit_team(one, "ml", {"budget_currency": "EUR"})
    await edit_key(one, "ana", {"team": None})
    await delete_team(other, "ml")
    assert (await one.roster()).teams == {}


async def test_an_alert_is_claimed_once_until_the_claim_lapses_and_never_once_sent(stores):
    one, other = stores
    assert sorted(await asyncio.gather(one.claim("a", 60), other.claim("a", 60))) == [False, True]
    for alert in "bc":
        assert await one.claim(alert, 0.001)
    await one.mark_sent("c")
    await asyncio.sleep(0.01)
    assert [await other.claim(alert, 60) for alert in "bc"] == [True, False]


async def test_keys_that_the_first_release_stored_open_whole(stores, shared, home):
    store = stores[0]
    if shared:
        valkey = shared()
        for name, fields in json.loads((RELEASED / "keys-in-valkey.json").read_text()).items():
            for field, value in fields.items():
                await valkey.call("HSET", name, field, bytes.fromhex(value))
    else:
        (home / "state").mkdir(parents=True)
        shutil.copy(RELEASED / "keys.db", home / "state")
    secrets = json.loads((RELEASED / "key-secrets.json").read_text())["valkey" if shared else "sqlite"]
    gone, ana = (await store.roster()).keys
    assert [gone.digest, ana.digest] == [sha256(secrets[it].encode()).digest() for it in ("gone", "ana")]
    assert (bool(gone.revoked_at), ana.revoked_at) == (True, None)
    assert ana.terms == KeyTerms("ana", models=("m",), requests_per_minute=60, budget=2)
    account = Account("ana", "USD", "2027-01")
    assert await store.spend({account: 0}) == {account: pytest.approx(0.018)}
    await add_team(store, {"name": "ml"})
    await edit_key(store, "ana", {"team": "ml"})
    _, rotated = await rotate_key(store, "ana", "1h")
    assert (await stores[1].roster()).keys == [gone, rotated]


def to_import(count):
    terms = ({"name": f"k{number}", "team": "ml", "budget": 9} for number in range(count))
    keys = [{"sha256": f"{number:064x}", "terms": each, "spent": 2} for number, each in enumerate(terms)]
    return {"teams": [{"terms": {"name": "ml"}}], "keys": keys}


async def test_an_import_of_many_keys_is_one_commit(stores):
    one, other = stores
    with patch.object(one, "commit", wraps=one.commit) as commit:
        added = await import_roster(one, to_import(700))
    assert (commit.call_count, added["teams"]) == (1, ["ml"])
    assert {it["name"]: it["spent"] for it in await describe_keys(other)} == dict.fromkeys(added["keys"], 2)
    assert (len(added["keys"]), len(await other.audit(None, 1000))) == (700, 701)


async def test_a_key_that_is_made_during_an_import_keeps_its_name(stores):
    one, other = stores
    commit = one.commit

    async def commit_second(*arguments):
        if "k1" not in (await other.roster()).active:
            await issue_key(other, {"name": "k1", "requests_per_minute": 5})
        return await commit(*arguments)

    with patch.object(one, "commit", commit_second):
        added = await import_roster(one, to_import(2))
    assert added["keys"] == ["k0", "k1-000000000000"]
    assert (await other.roster()).key("k1").terms.requests_per_minute == 5
    assert [it["spent"] for it in await describe_keys(other) if it["name"] == "k0"] == [2]
