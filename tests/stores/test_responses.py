import asyncio
import json
import random
import shutil
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest

from modelyard.stores.responses import SqliteResponses, StoredResponse
from modelyard.stores.valkey.responses import ValkeyResponses

LARGEST = 20_000
RELEASED = Path(__file__).parent / "released"  # as version 0.1.0 wrote them
NEEDS_VALKEY = pytest.mark.skipif(sys.platform == "win32", reason="Valkey has no Windows build")


@pytest.fixture
async def store(shared, tmp_path, cleanup):
    """With `pieces`, which counts those that it holds."""
    if shared is None:
        store = SqliteResponses(tmp_path / "responses.sqlite", LARGEST)

        async def pieces():
            with closing(sqlite3.connect(tmp_path / "responses.sqlite")) as connection:
                return connection.execute("SELECT count(*) FROM pieces").fetchone()[0]
    else:
        valkey = shared()
        store = ValkeyResponses(valkey, LARGEST)

        async def pieces():
            return len(await valkey.call("KEYS", "*:piece:*"))

    store.pieces = pieces
    cleanup.push_async_callback(store.close)
    return store


def put(store, name, text="", *, after=None, most=1000, lifetime=600, owner="me"):
    start = after.input[:-1] + b"," if after else b"["
    stored = StoredResponse(b"r", start + b'"%b"]' % text.encode(), prefix=after and after.prefix)
    return store.put(owner, name, stored, lifetime=lifetime, most=most)


async def kept(store, names, owner="me"):
    return "".join([name for name in names if await store.get(owner, name)])


async def history(store, name):
    return json.loads((await store.get("me", name)).input)


async def test_a_response_expires(tmp_path, cleanup):
    clock = [0.0]
    store = SqliteResponses(tmp_path / "responses.sqlite", now=lambda: clock[0])
    cleanup.push_async_callback(store.close)
    await put(store, "a", "first")
    clock[0] = 599
    await put(store, "b", "second", after=await store.get("me", "a"))
    assert await kept(store, "ab") == "ab"
    clock[0] = 600
    assert await kept(store, "ab") == "b"
    assert not await store.delete("me", "a")
    await put(store, "c")
    assert await history(store, "b") == ["first", "second"]


@NEEDS_VALKEY
@pytest.mark.parametrize("shared", ["valkey"], indirect=True)
async def test_pieces_expire_with_the_last_response_that_needs_them(store):
    async def seconds_left():
        keys = await store._valkey.call("KEYS", "*:piece:*")
        return sorted([round(await store._valkey.call("TTL", key), -3) for key in keys])

    await put(store, "a", lifetime=1000)
    await put(store, "b", after=await store.get("me", "a"), lifetime=9000)
    await put(store, "c", after=await store.get("me", "b"), lifetime=2000)
    assert await seconds_left() == [2000, 9000, 9000]


async def test_the_oldest_make_room_by_count(store):
    for name in "abcd":
        await put(store, name, most=3)
    assert await kept(store, "abcd") == "bcd"


async def test_the_oldest_make_room_by_size(store):
    for name in "abcd":
        await put(store, name, "x" * 8000)
    assert await kept(store, "abcd") == "cd"


@pytest.mark.parametrize(("size", "most"), [(0, 4), (4500, 1000)])
async def test_whoever_holds_most_makes_room(store, size, most):
    for name in "ab":
        await put(store, name, "x" * size, most=most, owner="quiet")
    for name in "cdefgh":
        await put(store, name, "x" * size, most=most)
    assert (await kept(store, "ab", "quiet"), await kept(store, "cdefgh")) == ("ab", "gh")


async def test_a_newcomer_takes_room_from_whoever_holds_most(store):
    await put(store, "a", most=4, owner="quiet")
    for name in "bcd":
        await put(store, name, most=4)
    await put(store, "e", most=4, owner="new")
    assert [await kept(store, "abcde", owner) for owner in ("quiet", "me", "new")] == ["a", "cd", "e"]


async def test_history_counts_against_its_owner_after_its_response_has_gone(store):
    await put(store, "a", "x" * 3000, owner="quiet")
    await put(store, "b", "x" * 12_000)
    await put(store, "c", after=await store.get("me", "b"))
    await store.delete("me", "b")
    await put(store, "d", "x" * 6000, owner="new")
    assert [await kept(store, "acd", owner) for owner in ("quiet", "me", "new")] == ["a", "", "d"]


async def test_responses_of_the_first_format_are_kept_whole_and_evicted_in_their_turn(store, tmp_path):
    if isinstance(store, SqliteResponses):
        shutil.copy(RELEASED / "responses.sqlite", tmp_path)
    else:
        for line in (RELEASED / "responses-in-valkey.jsonl").read_text().splitlines():
            await store._valkey.call(*(word.encode("latin-1") for word in json.loads(line)))
    old = await store.get("ann", "b")
    assert (json.loads(old.input), old.is_private) == (["first", "second"], True)
    await put(store, "c", "third", after=old, owner="ann")
    assert (await kept(store, "abc", "ann"), await kept(store, "xyz", "bob")) == ("bc", "xyz")
    await put(store, "d", most=4)
    assert (await kept(store, "z", "bob"), await kept(store, "d")) == ("z", "d")
    assert json.loads((await store.get("ann", "c")).input) == ["first", "second", "third"]
    await put(store, "e", most=1)
    assert (await kept(store, "de"), await store.pieces()) == ("e", 1)


async def test_a_conversation_takes_the_room_of_its_turns_once(store):
    previous = None
    for turn in range(100):
        await put(store, str(turn), "é" * 50, after=previous)
        previous = await store.get("me", str(turn))
    assert [await history(store, name) for name in ("0", "99")] == [["é" * 50], ["é" * 50] * 100]


async def test_any_tree_of_turns_keeps_its_histories_and_leaves_nothing_behind(store):
    """Turns also continue from responses that were deleted, evicted or replaced while they ran."""
    chance, expected, read = random.Random(0), {}, [None]
    for turn in range(300):
        name, after = chance.choice("abcdefghij"), chance.choice([None, *read[-8:]])
        if chance.random() < 0.3:
            assert await store.delete("me", name) == bool(expected.pop(name, None))
            continue
        await put(store, name, str(turn), after=after, most=4)
        expected.pop(name, None)
        expected[name] = [*(json.loads(after.input) if after else ()), str(turn)]
        expected = dict(list(expected.items())[-4:])
        assert {each: await history(store, each) for each in await kept(store, "abcdefghij")} == expected
        read.append(await store.get("me", name))
    for name in expected:
        await store.delete("me", name)
    assert await store.pieces() == 0


async def test_a_turn_may_add_nothing(store):
    await put(store, "a", "first")
    await store.put("me", "b", await store.get("me", "a"), lifetime=600, most=1)
    assert await history(store, "b") == ["first"]
    assert await store.delete("me", "b")
    assert await store.pieces() == 0


async def test_a_sweep_removes_what_only_expired_responses_need(store):
    await put(store, "a", "first", lifetime=600)
    first = await store.get("me", "a")
    await put(store, "b", "second", after=first, lifetime=600)
    await store.put("me", "a", first, lifetime=0.001, most=10)
    await store.delete("me", "b")
    async with asyncio.timeout(20):
        while await store.pieces():
            await store.sweep()
            await asyncio.sleep(0.05)
