import asyncio
import math
import sys
from dataclasses import replace

import numpy as np
import pytest

from modelyard.base.limits import Quota
from modelyard.config.schema.services.valkey import ValkeyServer
from modelyard.stores.answers import CachedAnswer, Meaning
from modelyard.stores.counters import Meter
from modelyard.stores.database import StoreAway, StoreError
from modelyard.stores.keys import Account, issue_key
from modelyard.stores.valkey.answers import ValkeyAnswers
from modelyard.stores.valkey.connection import Valkey
from modelyard.stores.valkey.counters import ValkeyCounters
from modelyard.stores.valkey.keys import ValkeyKeys
from tests.support.valkey import running_valkey

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="Valkey has no Windows build")

FEW, MANY = Meter(Quota("few", 50, 0, 3600), "ann"), Meter(Quota("many", 900, 10**6, 3600), "ann")


@pytest.fixture
async def valkey(cleanup, tmp_path):
    return await cleanup.enter_async_context(running_valkey(tmp_path))


@pytest.fixture
def connect(valkey, cleanup):
    def connect(timeout=20):
        connection = Valkey(replace(ValkeyServer.from_url(valkey.url), timeout=timeout))
        cleanup.push_async_callback(connection.close)
        return connection

    return connect


def put(store, key, size=1, lifetime=math.inf, meaning=None):
    return store.put(key, CachedAnswer(key * size, b"", "m", [], 0, []), lifetime, meaning)


async def kept(store):
    return b"".join([key for key in (b"a", b"b", b"c", b"d") if await store.get(key)])


async def test_a_limit_holds_for_a_burst_from_several_processes(connect):
    stores = [ValkeyCounters(connect()) for _ in range(3)]
    counts = await asyncio.gather(*(each.take([FEW, MANY], 5) for each in stores * 100))
    assert sum(not few.exhausts(FEW.quota) for few, _ in counts) == 50
    await stores[0].correct([FEW], -9999)
    few, many = await stores[1].take([FEW, MANY], 0)
    assert (few[:2], many[:2]) == ((50, 0), (50, 250))
    assert 3000 < many.seconds_left <= 3600


@pytest.mark.parametrize(("policy", "left"), [("fifo", b"bcd"), ("lru", b"acd"), ("lfu", b"abd")])
async def test_the_policy_picks_what_makes_room(connect, policy, left):
    store = ValkeyAnswers(connect(), 3, 10**6, policy)
    for key in (b"a", b"b", b"c"):
        await put(store, key)
    for key in (b"b", b"b", b"c", b"a", b"a"):
        await store.get(key)
    await put(store, b"d")
    assert await kept(store) == left


async def test_bytes_are_bounded_and_answers_expire(connect):
    store = ValkeyAnswers(connect(), 100, 25_000, "fifo")
    for key, size in ((b"a", 10_000), (b"b", 10_000), (b"c", 10_000), (b"d", 30_000)):
        await put(store, key, size)
    assert await kept(store) == b"bc"
    await put(store, b"c", lifetime=0.001)
    await asyncio.sleep(0.01)
    assert await kept(store) == b"b"


async def test_another_replica_finds_the_nearest_in_its_own_group_after_evictions(connect):
    vectors = np.random.default_rng(0).normal(size=(600, 100)).astype(np.float32)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    writer, reader = (ValkeyAnswers(connect(), 400, 10**8, "fifo") for _ in range(2))
    for number, vector in enumerate(vectors):
        await put(writer, b"%d" % number, meaning=Meaning(b"g", vector))
        if number == 100:
            assert await reader.nearest(Meaning(b"g", vector), 0.9)
    for number in range(0, 600, 25):
        found = await reader.nearest(Meaning(b"g", vectors[number] * 0.96 + vectors[number - 1] * 0.28), 0.8)
        assert (found and found[0].body) == (b"%d" % number if number >= 200 else None)
    assert await reader.nearest(Meaning(b"other", vectors[-1]), 0) is None


async def test_many_groups_do_not_fill_the_server(connect, valkey):
    store = ValkeyAnswers(connect(), 5, 10**6, "fifo")
    for number in range(40):
        await put(store, b"%d" % number, meaning=Meaning(b"%d" % number, np.ones(1, np.float32)))
    assert int((await valkey.ask("DBSIZE"))[1:]) <= 2 * 5 + 4


async def test_a_name_is_free_again_once_its_key_is_revoked(connect):
    one, other = ValkeyKeys(connect()), ValkeyKeys(connect())
    _, first = await issue_key(one, {"name": "ana", "budget": 2})
    revision = await other.revision()
    assert not await other.add(first)
    assert [await other.revoke("ana"), await one.revoke("ana")] == [True, False]
    assert await other.revision() != revision
    _, second = await issue_key(other, {"name": "ana"})
    old, new = await one.keys()
    assert (old.terms, bool(old.revoked_at), new) == (first.terms, True, second)


async def test_spending_whose_reply_was_lost_counts_once(connect, valkey):
    account = Account("ana", "USD", "total")
    one, other = ValkeyKeys(connect(timeout=1)), ValkeyKeys(connect())
    await other.spend({account: 1.0})
    await one.spend({account: 2.0})
    valkey.freeze()
    with pytest.raises(StoreAway):
        await one.spend({account: 4.0})
    valkey.thaw()
    async with asyncio.timeout(20):
        while await other.spend({account: 0.0}) != {account: 7.0}:
            await asyncio.sleep(0.02)
        while isinstance((await asyncio.gather(one.revision(), return_exceptions=True))[0], StoreAway):
            await asyncio.sleep(0.02)
    assert await one.spend({account: 4.0 + 8.0}) == {account: 15.0}


async def test_a_full_server_still_answers_reads(connect, valkey):
    store = ValkeyAnswers(connect(), 9, 10**6, "fifo")
    await put(store, b"a")
    await valkey.ask("CONFIG SET maxmemory 1")
    with pytest.raises(StoreError, match="maxmemory"):
        await ValkeyCounters(store._valkey).take([FEW], 1)
    assert await kept(store) == b"a"
