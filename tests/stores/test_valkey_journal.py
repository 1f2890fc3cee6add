"""The journal stays small however many changes there are, and knows when its server may have lost some."""

import asyncio
import contextlib
import sqlite3
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from modelyard.stores.access.audit import AuditEntry
from modelyard.stores.access.keys import Account, Change, StoredKey, edit_key, issue_key
from modelyard.stores.access.terms import KeyTerms, TeamTerms
from modelyard.stores.valkey import audit, journal, keys, spending
from modelyard.stores.valkey.journal import Journal, key_record
from modelyard.stores.valkey.keys import ValkeyKeys
from modelyard.stores.valkey.local_copy import LocalCopy

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="Valkey has no Windows build")

actions = st.sampled_from(["budget", "requests_per_minute", "rotate", "revoke", "team", "delete team"])


@given(st.lists(st.tuples(actions, st.sampled_from("ab"), st.integers(0, 5)), max_size=40))
def test_dropping_records_changes_no_roster(steps):
    whole = Journal()
    for now, (action, name, number) in enumerate(steps, 1):
        entry, digest = AuditEntry(now, "", "", action, name, {}), b"%d" % now
        if action == "team":
            change = Change(entry, team=TeamTerms(name, requests_per_minute=number))
        elif action == "delete team":
            change = Change(entry, deleted_team=name)
        elif (key := whole.roster.active.get(name)) is None:
            change = Change(entry, StoredKey(digest, "", KeyTerms(name), now))
        elif action == "rotate":
            change = Change(entry, key.with_secret(digest, "", now + number, now))
        elif action == "revoke":
            change = Change(entry, replace(key, revoked_at=now))
        else:
            change = Change(entry, replace(key, terms=replace(key.terms, **{action: number})))
        whole.extend(whole.records_of([change]))
    assert Journal(whole.records.values()).roster[1:] == whole.roster[1:]


async def test_many_edits_leave_few_records_and_every_audit_entry(connect, tmp_path, cleanup, monkeypatch):
    monkeypatch.setattr(journal, "_SPARE", 5)
    monkeypatch.setattr(keys, "_PAGE", 4)
    monkeypatch.setattr(audit, "_PAGE", 20)
    valkey, other = connect(), ValkeyKeys(connect())
    store = ValkeyKeys(connect(), LocalCopy(tmp_path / "copy.db", creates=True))
    cleanup.push_async_callback(store.close)
    await issue_key(store, {"name": "ana"})
    for budget in range(1, 51):
        await edit_key(store if budget % 3 else other, "ana", {"budget": budget})
    assert await valkey.call("LLEN", valkey.key("journal")) <= 2 * 10
    with contextlib.closing(sqlite3.connect(tmp_path / "copy.db")) as copy:
        assert copy.execute("SELECT count(*) FROM journal").fetchone()[0] <= 10
    await valkey.call("FLUSHALL")
    await store.roster()
    fresh = ValkeyKeys(connect())
    assert (await fresh.roster()).key("ana").terms.budget == 50
    assert len(await fresh.audit(None, 99)) == 51


@pytest.mark.parametrize(
    "loss", [None, "restart", "FLUSHALL", "DEL modelyard:v1:journal", "ACL SETUSER default -info"]
)
async def test_only_a_server_that_can_have_lost_nothing_is_trusted_at_once(connect, valkey, loss):
    await issue_key(ValkeyKeys(first := connect()), {"name": "ana"})
    await first.close()
    await valkey.ask("SAVE")
    await asyncio.sleep(0.05)
    if loss:
        await (valkey.restart() if loss == "restart" else valkey.ask(loss))
    await (starting := ValkeyKeys(connect())).roster()
    assert (starting.seconds_intact() > 0) == (loss is None)


def test_a_rotation_that_two_replicas_record_leaves_the_new_secret_without_an_end():
    old = StoredKey(b"old", "", KeyTerms("ana"), 1)
    new = old.with_secret(b"new", "", 100, 2)
    records = [key_record((1, 0), None, old), key_record((2, 0), old, new), key_record((3, 0), old, new)]
    assert Journal(records).roster.keys == [new]


async def test_one_change_among_many_keys_sends_the_server_one_key(connect):
    valkey, store = connect(), ValkeyKeys(connect())
    for number in range(100):
        await issue_key(store, {"name": f"key-{number}"})
    before = (await valkey.call("INFO", "stats"))["total_net_input_bytes"]
    await edit_key(store, "key-7", {"budget": 1})
    assert (await valkey.call("INFO", "stats"))["total_net_input_bytes"] - before < 3000


async def test_spending_of_a_past_day_is_not_kept(connect, monkeypatch):
    valkey, store = connect(), ValkeyKeys(connect())
    for day in ("monday", "tuesday"):
        monkeypatch.setattr(spending, "current_periods", {day}.copy)
        await store.spend({Account("ana", "USD", day): 1.0})
        await store.roster()
    await valkey.call("FLUSHALL")
    await store.roster()
    assert await valkey.call("KEYS", "*:spent:*") == [valkey.key("spent:ana:USD:tuesday").encode()]
    assert list(store._spending._known) == [Account("ana", "USD", "tuesday")]
