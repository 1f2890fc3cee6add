import asyncio

from modelyard.base.limits import Quota
from modelyard.stores.limits.counters import MemoryCounters, Meter, MeterCount
from modelyard.stores.limits.saved_counters import SavedCounters
from modelyard.stores.valkey.counters import ValkeyCounters

FEW, MANY = Meter(Quota("few", 1, 0, 10), "ann"), Meter(Quota("many", 9, 100, 60), "ann")


async def test_a_limit_holds_for_a_burst_of_requests(shared):
    meters = [Meter(Quota("few", 50, 0, 3600), "ann"), Meter(Quota("many", 900, 10**6, 3600), "ann")]
    stores = [ValkeyCounters(shared()) for _ in range(3)] if shared else [MemoryCounters()] * 3
    counts = await asyncio.gather(*(each.take(meters, 5) for each in stores * 100))
    assert sum(not few.exhausts(meters[0].quota) for few, _ in counts) == 50
    await stores[0].correct([meters[0]], -9999)
    few, many = await stores[1].take(meters, 0)
    assert (few[:2], many[:2]) == ((50, 0), (50, 250))
    assert 3000 < many.seconds_left <= 3600


async def test_a_refused_request_counts_on_no_meter_and_a_window_ends():
    clock = [0]
    counters = MemoryCounters(lambda: clock[0])
    for _ in range(3):
        await counters.take([FEW, MANY], 5)
    clock[0] = 10
    assert await counters.take([FEW, MANY], 5) == [MeterCount(0, 0, 10), MeterCount(1, 5, 50)]


async def test_giving_tokens_back_earns_no_credit():
    counters = MemoryCounters(lambda: 0)
    await counters.correct([MANY], -50)
    assert await counters.take([MANY], 0) == [MeterCount(0, 0, 60)]


async def test_a_window_goes_on_after_a_restart_until_it_ends(tmp_path):
    async def restart_and_take(now):
        counters = SavedCounters(tmp_path / "limits.db", lambda: now)
        try:
            return await counters.take([MANY], 5)
        finally:
            await counters.close()

    counts = [await restart_and_take(now) for now in (1000, 1020, 0, 2000)]
    assert counts == [
        [MeterCount(0, 0, 60)],
        [MeterCount(1, 5, 40)],
        [MeterCount(2, 10, 60)],
        [MeterCount(0, 0, 60)],
    ]


async def test_a_refusal_holds_without_a_clean_stop(tmp_path, cleanup):
    daily = Meter(Quota("daily", 1, 0, 86400), "ann")
    first, second = (SavedCounters(tmp_path / "limits.db") for _ in range(2))
    for counters in (first, second):
        cleanup.push_async_callback(counters.close)
    for _ in range(2):
        await first.take([daily], 0)
    [count] = await second.take([daily], 0)
    assert count.exhausts(daily.quota)


async def test_limits_are_kept_in_memory_if_the_file_cannot_be_used(tmp_path, caplog):
    (tmp_path / "limits.db").write_text("Not a database, but long enough to be taken for one." * 9)
    counters = SavedCounters(tmp_path / "limits.db", lambda: 0)
    await counters.take([MANY], 5)
    assert await counters.take([MANY], 0) == [MeterCount(1, 5, 60)]
    await counters.close()
    assert "Restore it from a backup" in caplog.text
