"""Whatever Valkey forgets in whatever order: no revoked key works, and no other key or spending is lost.

The server is real. The model knows only who has heard of which change: a replica and the server tell each
other everything whenever they meet.
"""

import asyncio
import hashlib
import itertools
import os
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from modelyard.accounting.keyring import Keyring
from modelyard.base.problems import UserError
from modelyard.config.schema.services.valkey import ValkeyServer
from modelyard.stores.access.keys import Account, edit_key, issue_key, revoke_key, rotate_key
from modelyard.stores.access.teams import add_team, delete_team
from modelyard.stores.valkey.connection import Valkey
from modelyard.stores.valkey.keys import ValkeyKeys
from modelyard.stores.valkey.local_copy import LocalCopy

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="Valkey has no Windows build")

ACCOUNT = Account("ana", "USD", "total")
REPLICAS, COMMAND = (0, 1), 2  # a command runs on a machine that has no copy
DUMP = """
local saved = {}
for i, name in ipairs(redis.call('KEYS', '*')) do saved[i] = {name, redis.call('DUMP', name)} end
return saved
"""

replicas, anyone = st.sampled_from(REPLICAS), st.sampled_from([*REPLICAS, COMMAND, COMMAND])
names = st.sampled_from(["ana", "ana", "bob"])
actions = st.sampled_from(["new", "revoke", "rotate", "budget", "limit", "join", "new team", "delete team"])
events = st.one_of(
    st.tuples(st.just("change"), anyone, actions, names),
    st.tuples(st.just("change"), anyone, st.sampled_from(["new", "revoke", "rotate", "budget"]), names),
    st.tuples(st.sampled_from(["request", "spend", "restart", "lose_disk"]), replicas),
    st.tuples(st.just("roll_back"), st.integers(0, 9)),
    st.tuples(st.sampled_from(["snapshot", "wipe"])),
)


@dataclass(frozen=True)
class Happened:
    number: int
    action: str
    name: str = ""
    key: bytes = b""  # its identity
    digest: bytes = b""  # of a new secret


class World:
    def __init__(self, url, folder):
        self.server, self.folder = replace(ValkeyServer.from_url(url), timeout=30), folder
        self.admin, self.numbers = Valkey(self.server), itertools.count(1)
        self.heard = {who: set() for who in (*REPLICAS, COMMAND)}
        self.stored, self.snapshots, self.keyrings, self.files = set(), [], {}, {}

    def open(self, who):
        if who not in self.keyrings:
            file = self.files.setdefault(who, self.folder / f"{next(self.numbers)}.db")
            self.keyrings[who] = Keyring(
                ValkeyKeys(Valkey(self.server), LocalCopy(file, creates=who != COMMAND))
            )
        return self.keyrings[who]

    async def restart(self, who):
        if who in self.keyrings:
            await self.keyrings.pop(who).close()

    async def lose_disk(self, who):
        await self.restart(who)
        self.files.pop(who, None)
        self.heard[who] = set()

    async def snapshot(self):
        self.snapshots.append((await self.admin.run(DUMP, []), set(self.stored)))

    async def wipe(self):
        await self.admin.call("FLUSHALL")
        self.stored = set()

    async def roll_back(self, index):
        await self.wipe()
        saved, stored = self.snapshots[index % len(self.snapshots)]
        for name, value in saved:
            await self.admin.call("RESTORE", name, 0, value)
        self.stored = set(stored)

    async def spend(self, who):
        await self.request(who)
        await self.open(who).store.spend({ACCOUNT: 1.0})
        self.add(who, Happened(next(self.numbers), "spend"))

    async def change(self, who, action, name):
        keyring = await self.request(who)
        store, number = keyring.store, next(self.numbers)
        key, secret = (await store.roster()).active.get(name), ""
        try:
            if action == "new":
                secret, key = await issue_key(store, {"name": name})
            elif action == "rotate":
                secret, key = await rotate_key(store, name, "0")
            elif action == "revoke":
                await revoke_key(store, name)
            elif action == "new team":
                await add_team(store, {"name": "ml"})
            elif action == "delete team":
                await delete_team(store, "ml")
            else:
                terms = {"budget": {"budget": number}, "limit": {"requests_per_minute": number}}
                await edit_key(store, name, terms.get(action, {"team": "ml"}))
        except UserError:
            pass
        else:
            digest = hashlib.sha256(secret.encode()).digest()
            self.add(who, Happened(number, action, name, key.identity if key else b"", digest))
        if who == COMMAND:
            await self.lose_disk(who)

    def add(self, who, happened):
        self.heard[who].add(happened)
        self.stored.add(happened)

    async def request(self, who):
        keyring = self.open(who)
        await keyring.refresh()
        spent = (await keyring.store.spend({ACCOUNT: 0.0}))[ACCOUNT]
        self.stored |= self.heard[who]
        self.heard[who] |= self.stored
        heard = sorted(self.heard[who], key=lambda each: each.number)
        changes = [each for each in heard if each.action != "spend"]
        assert spent == len(heard) - len(changes)
        assert len(await keyring.store.audit(None, 1000)) == len(changes)
        keys = keyring.keys
        assert keys.had_clients == any(each.action == "new" for each in changes)
        working = {
            digest: (key.terms.budget, key.terms.requests_per_minute)
            for key in keys.in_force
            for digest in (key.digest, *(each.digest for each in key.former))
        }
        assert working == expected_secrets(changes)
        last = [each.action for each in changes if each.action.endswith("team")][-1:]
        has_members = any(key.terms.team for key in keys.in_force)
        assert ("ml" in keys.teams) == (has_members or last == ["new team"])
        return keyring


def expected_secrets(changes):
    """The newest secret of each name's newest key, unless that name was revoked since. With its terms."""
    expected = {}
    for made in {each.name: each for each in changes if each.action == "new"}.values():
        later = [each for each in changes if each.number > made.number and each.name == made.name]
        if not any(each.action == "revoke" for each in later):
            last = {each.action: each for each in later if each.key == made.key}
            budget, limit = (last[it].number if it in last else None for it in ("budget", "limit"))
            expected[last.get("rotate", made).digest] = (budget, limit or 0)
    return expected


async def play(url, sequence):
    with tempfile.TemporaryDirectory() as folder:
        world = World(url, Path(folder))
        try:
            await world.wipe()
            await world.change(0, "new", "ana")
            await world.change(0, "new team", "ana")
            await world.snapshot()
            for name, *arguments in sequence:
                await getattr(world, name)(*arguments)
            for who in (*REPLICAS, *REPLICAS, COMMAND):
                await world.request(who)
        finally:
            for who in list(world.keyrings):
                await world.restart(who)
            await world.admin.close()


@settings(
    max_examples=int(os.environ.get("MODELYARD_TEST_EXAMPLES", 25)),
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
@given(st.lists(events, min_size=6, max_size=30))
@example([("change", 0, "rotate", "ana"), ("roll_back", 0), ("change", COMMAND, "budget", "ana")])
@example([("change", 0, "join", "ana"), ("roll_back", 0), ("change", COMMAND, "delete team", "ana")])
@example([("change", 0, "budget", "ana"), ("roll_back", 0), ("change", COMMAND, "limit", "ana")])
@example([("change", 0, "budget", "ana"), ("roll_back", 0), ("change", 1, "budget", "ana")])
@example([("wipe",), ("change", COMMAND, "new", "ana")])
@example([("spend", 0), ("request", 1), ("lose_disk", 0), ("roll_back", 0), ("request", 1), ("request", 0)])
@example([("spend", 0), ("restart", 0), ("wipe",), ("request", 0), ("request", 1)])
def test_what_a_replica_has_heard_of_holds(valkey, monkeypatch, sequence):
    monkeypatch.setattr("modelyard.stores.valkey.journal._GROWTH", 1)  # every needless record is dropped
    monkeypatch.setattr("modelyard.stores.valkey.journal._SPARE", 0)
    asyncio.run(play(valkey.url, sequence))
