"""What only the Valkey stores do. The other files here run on both kinds of store."""

import asyncio
import sys

import numpy as np
import pytest

from modelyard.base.limits import Quota
from modelyard.stores.access.keys import Account
from modelyard.stores.answers import QuestionVector
from modelyard.stores.database import StoreError, StoreUnreachable
from modelyard.stores.limits.counters import Meter
from modelyard.stores.valkey.answers import ValkeyAnswers
from modelyard.stores.valkey.counters import ValkeyCounters
from modelyard.stores.valkey.keys import ValkeyKeys
from tests.stores.test_answers import kept, put

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="Valkey has no Windows build")

FEW = Meter(Quota("few", 50, 0, 3600), "ann")


async def test_many_groups_do_not_fill_the_server(connect, valkey):
    store = ValkeyAnswers(connect(), 5, 10**6, "fifo")
    for number in range(40):
        await put(store, b"%d" % number, meaning=QuestionVector(b"%d" % number, np.ones(1, np.float32)))
    assert int((await valkey.ask("DBSIZE"))[1:]) <= 2 * 5 + 4


async def test_spending_whose_reply_was_lost_counts_once(connect, valkey):
    account = Account("ana", "USD", "total")
    one, other = ValkeyKeys(connect(timeout=1)), ValkeyKeys(connect())
    await other.spend({account: 1.0})
    await one.spend({account: 2.0})
    valkey.freeze()
    with pytest.raises(StoreUnreachable):
        await one.spend({account: 4.0})
    valkey.thaw()
    async with asyncio.timeout(20):
        while await other.spend({account: 0.0}) != {account: 7.0}:
            await asyncio.sleep(0.02)
        while isinstance((await asyncio.gather(one.revision(), return_exceptions=True))[0], StoreUnreachable):
            await asyncio.sleep(0.02)
    assert await one.spend({account: 4.0 + 8.0}) == {account: 15.0}


async def test_a_full_server_still_answers_reads(connect, valkey):
    store = ValkeyAnswers(connect(), 9, 10**6, "fifo")
    await put(store, b"a")
    await valkey.ask("CONFIG SET maxmemory 1")
    with pytest.raises(StoreError, match="maxmemory"):
        await ValkeyCounters(store._valkey).take([FEW], 1)
    assert await kept(store) == b"a"
