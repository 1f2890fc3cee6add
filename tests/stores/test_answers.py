import asyncio
import math

import numpy as np
import pytest

from modelyard.stores.answers import CachedAnswer, MemoryAnswers, QuestionVector
from modelyard.stores.valkey.answers import ValkeyAnswers


@pytest.fixture
def open_store(shared):
    return lambda *limits: ValkeyAnswers(shared(), *limits) if shared else MemoryAnswers(*limits)


async def kept(store):
    return b"".join([key for key in (b"a", b"b", b"c", b"d") if await store.get(key)])


def put(store, key, size=1, lifetime=math.inf, meaning=None):
    return store.put(key, CachedAnswer(key * size, b"", "m", [], 0, []), lifetime, meaning)


@pytest.mark.parametrize(("policy", "evicted"), [("fifo", b"a"), ("lru", b"b"), ("lfu", b"c")])
async def test_the_policy_picks_what_makes_room(open_store, policy, evicted):
    store = open_store(3, 10**6, policy)
    for key in (b"a", b"b", b"c"):
        await put(store, key)
    for key in (b"b", b"b", b"c", b"a", b"a"):
        await store.get(key)
    await put(store, b"d")
    assert [key for key in (b"a", b"b", b"c", b"d") if not await store.get(key)] == [evicted]


async def test_bytes_are_bounded_and_one_huge_answer_evicts_nothing(open_store):
    store = open_store(100, 25_000, "fifo")
    for key, size in ((b"a", 10_000), (b"b", 10_000), (b"c", 10_000), (b"d", 30_000)):
        await put(store, key, size)
    assert await kept(store) == b"bc"
    await put(store, b"c", lifetime=0.001)
    await asyncio.sleep(0.05)
    assert await kept(store) == b"b"


async def test_an_expired_answer_is_found_neither_way():
    clock = [0]
    store, meaning = (
        MemoryAnswers(9, 10**6, "fifo", lambda: clock[0]),
        QuestionVector(b"g", np.ones(1, np.float32)),
    )
    await put(store, b"a", lifetime=5, meaning=meaning)
    assert await store.nearest(meaning, 0.9)
    clock[0] = 5
    assert (await store.nearest(meaning, 0.9), await store.get(b"a"), store.size) == (None, None, 0)


async def test_the_nearest_of_many_is_found_in_its_own_group_after_evictions(open_store, shared):
    vectors = np.random.default_rng(0).normal(size=(600, 100)).astype(np.float32)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    writer = open_store(400, 10**8, "fifo")
    store = open_store(400, 10**8, "fifo") if shared else writer  # in Valkey, another replica reads
    for number, vector in enumerate(vectors):
        await put(writer, b"%d" % number, meaning=QuestionVector(b"g", vector))
        if number == 100:
            assert await store.nearest(QuestionVector(b"g", vector), 0.9)
    for number in range(0, 600, 25):
        found = await store.nearest(
            QuestionVector(b"g", vectors[number] * 0.96 + vectors[number - 1] * 0.28), 0.8
        )
        assert (found and found[0].body) == (b"%d" % number if number >= 200 else None)
    assert await store.nearest(QuestionVector(b"other", vectors[-1]), 0) is None
