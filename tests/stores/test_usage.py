import asyncio
import random
import shutil
from collections import Counter
from pathlib import Path

import pytest

from modelyard.stores.usage import DAY, HOUR, MINUTE, RECENT_REQUESTS, Sums, UsageQuery, UsageStore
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
    await store.add([Sums(day * DAY + 5, key, model, Totals(requests=1)) for day, key, model in facts], [])
    for _ in range(150):
        since = TODAY - chance.randrange(320)
        until, key = chance.choice([None, since + chance.randint(1, 200)]), chance.choice([None, "", "a"])
        by = [name for name in ("day", "key", "model") if chance.random() < 0.5]
        expected = Counter(
            tuple({"day": day * DAY, "key": its_key, "model": model}[name] for name in by)
            for day, its_key, model in facts
            if since <= day < (until or TODAY + 1) and key in (None, its_key)
        )
        rows = await store.summary(
            UsageQuery(since * DAY, until and until * DAY, {} if key is None else {"key": key}), by, 10_000
        )
        assert {tuple(row.labels.values()): row.totals.requests for row in rows} == expected


async def test_several_writers_lose_nothing_and_only_the_latest_requests_stay(open_store):
    async def write(store, first):
        for start in range(first, 3000, 200):
            numbers = range(start, start + 100)
            batch = [
                RequestRecord(str(n), n, "POST", "/", 200, "", None, "m", None, None, False, 0)
                for n in numbers
            ]
            await store.add([Sums(TODAY * DAY, "", "m", Totals(requests=100))], batch)

    await asyncio.gather(write(open_store(), 0), write(store := open_store(), 100))
    assert (await store.summary(UsageQuery(0), (), 1))[0].totals.requests == 3000
    times = [record.at for record in await store.recent()]
    assert (len(set(times)), times[0] in (2899, 2999)) == (RECENT_REQUESTS, True)


async def test_old_rows_go_by_age_and_then_by_size(open_store):
    store = open_store()
    days = range(TODAY - 499, TODAY + 1)
    await store.add(
        [Sums(day * DAY, f"key {n}", "m", Totals(requests=1)) for day in days for n in range(20)], []
    )

    async def days_kept(span):
        return [row.labels["at"] // DAY for row in await store.series(UsageQuery(0), span)]

    await store.prune(TODAY * DAY + HOUR, 400, 2**30)
    assert [len(await days_kept(span)) for span in (MINUTE, HOUR, DAY)] == [2, 90, 401]
    await store.prune(TODAY * DAY + HOUR, 400, 300_000)
    kept = await days_kept(DAY)
    assert (10 < len(kept) < 200, kept[-1]) == (True, TODAY)


def used(day=TODAY, key="a", requests=1, **labels):
    return Sums(day * DAY, key, "m", Totals(requests=requests), **labels)


async def requests_by(store, *by, **only):
    rows = await store.summary(UsageQuery(0, only=only), by, 10_000)
    return {tuple(row.labels.values()): row.totals.requests for row in rows}


async def test_any_grouping_and_filter_agrees_with_a_plain_sum(open_store):
    store, chance = open_store(), random.Random(2)
    names = ["team", "key", "tag", "decision", "model"]
    facts = [{name: chance.choice("xyz") for name in names} for _ in range(500)]
    plain = [
        Sums(TODAY * DAY, it["key"], it["model"], Totals(requests=1), it["team"], it["decision"])
        for it in facts
    ]
    tagged = [each._replace(label_kind="tag", label=it["tag"]) for each, it in zip(plain, facts, strict=True)]
    await store.add(plain + tagged, [])
    for _ in range(150):
        by = [name for name in names if chance.random() < 0.3]
        only = {name: "x" for name in names if chance.random() < 0.2}
        expected = Counter(tuple(it[name] for name in by) for it in facts if only.items() <= it.items())
        assert await requests_by(store, *by, **only) == expected


async def test_a_key_adds_only_so_many_names_a_day_whichever_process_writes(open_store):
    def users(numbers, **place):
        return [used(label_kind="end_user", label=f"u{n}", **place) for n in numbers]

    await open_store().add(users(range(2)), [], most_labels=3)
    await (store := open_store()).add(users(range(10)) + users([9], key="b"), [], most_labels=3)
    assert await requests_by(store, "end_user") == {
        ("u0",): 2,
        ("u1",): 2,
        ("u2",): 1,
        ("(other)",): 7,
        ("u9",): 1,
    }


async def test_labels_go_before_any_other_history_when_the_file_is_full(open_store):
    store, days = open_store(), range(TODAY - 99, TODAY + 1)
    tags = [used(day, label_kind="tag", label=f"{day}-{n}") for day in days for n in range(50)]
    await store.add([*map(used, days), *tags], [])
    await store.prune(TODAY * DAY + HOUR, 400, 300_000)
    assert (len(await requests_by(store, "day")), len(await requests_by(store, "tag")) < 2500) == (100, True)


async def test_usage_that_the_first_release_stored_opens_whole(open_store, home):
    (home / "state").mkdir(parents=True)
    shutil.copy(Path(__file__).parent / "released/usage.db", home / "state")
    store = open_store()
    for by in [(), ("key",), ("model",), ("team",), ("decision", "model"), ("day", "key", "model")]:
        (row,) = await store.summary(UsageQuery(0), by, 10)
        assert (row.totals.requests, row.totals.input_tokens, row.totals.cost) == (2, 10, {"USD": 0.018})
    assert await requests_by(store, "team", "key", "model") == {("", "ana", "m"): 2}
    assert sum(row.totals.requests for row in await store.series(UsageQuery(0), MINUTE)) == 2
    assert [(record.key, record.tags) for record in await store.recent()] == [("ana", ())] * 2
