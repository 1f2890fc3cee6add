import asyncio
import random
from collections import Counter

import pytest

from modelyard.stores.usage import DAY, HOUR, MINUTE, RECENT_REQUESTS, UsageQuery, UsageStore
from modelyard.telemetry.record import RequestRecord, Totals

TODAY = 20_000


@pytest.fixture
def open_store(cleanup):
    def open_one():
        cleanup.push_async_callback((store := UsageStore()).close)
        return store

    return open_one


async def test_roll_ups_agree_with_a_plain_sum_over_any_days(open_store):
    store, chance = open_store(), random.Random(1)
    facts = [
        (TODAY - chance.randrange(300), chance.choice(["", "a", "b"]), chance.choice("xy"))
        for _ in range(2000)
    ]
    await store.add([(day * DAY + 5, key, model, Totals(requests=1)) for day, key, model in facts], [])
    for _ in range(150):
        since = TODAY - chance.randrange(320)
        until, key = chance.choice([None, since + chance.randint(1, 200)]), chance.choice([None, "", "a"])
        by = [name for name in ("day", "key", "model") if chance.random() < 0.5]
        expected = Counter(
            tuple({"day": day * DAY, "key": its_key, "model": model}[name] for name in by)
            for day, its_key, model in facts
            if since <= day < (until or TODAY + 1) and key in (None, its_key)
        )
        rows = await store.summary(UsageQuery(since * DAY, until and until * DAY, key), by, 10_000)
        assert {tuple(row.labels.values()): row.totals.requests for row in rows} == expected


async def test_several_writers_lose_nothing_and_only_the_latest_requests_stay(open_store):
    async def write(store, first):
        for start in range(first, 3000, 200):
            numbers = range(start, start + 100)
            batch = [
                RequestRecord(str(n), n, "POST", "/", 200, "", None, "m", None, None, False, 0)
                for n in numbers
            ]
            await store.add([(TODAY * DAY, "", "m", Totals(requests=100))], batch)

    await asyncio.gather(write(open_store(), 0), write(store := open_store(), 100))
    assert (await store.summary(UsageQuery(0), (), 1))[0].totals.requests == 3000
    times = [record.at for record in await store.recent()]
    assert (len(set(times)), times[0] in (2899, 2999)) == (RECENT_REQUESTS, True)


async def test_old_rows_go_by_age_and_then_by_size(open_store):
    store = open_store()
    days = range(TODAY - 499, TODAY + 1)
    await store.add([(day * DAY, f"key {n}", "m", Totals(requests=1)) for day in days for n in range(20)], [])

    async def days_kept(span):
        return [row.labels["at"] // DAY for row in await store.series(UsageQuery(0), span)]

    await store.prune(TODAY * DAY + HOUR, 400, 2**30)
    assert [len(await days_kept(span)) for span in (MINUTE, HOUR, DAY)] == [2, 90, 401]
    await store.prune(TODAY * DAY + HOUR, 400, 300_000)
    kept = await days_kept(DAY)
    assert (10 < len(kept) < 200, kept[-1]) == (True, TODAY)
