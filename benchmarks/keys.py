"""What stored keys in Valkey cost a gateway as their number grows. Each has a budget and has spent some."""

import asyncio
import contextlib
import gc
import itertools
import logging
import os
import tempfile
import time
from pathlib import Path

import uvloop

from benchmarks.harness.processes import print_table
from modelyard.config.schema.services.valkey import ValkeyServer
from modelyard.stores.access.audit import entry_for
from modelyard.stores.access.keys import Change, SqliteKeys, StoredKey, account_of, edit_key
from modelyard.stores.access.terms import KeyTerms
from modelyard.stores.valkey.connection import Valkey
from tests.support.gateway import document, running_gateway
from tests.support.valkey import running_valkey

COUNTS, REPEATS = (100, 10_000), 50


@contextlib.asynccontextmanager
async def measured(table, name, admin, repeats=1):
    """Adds the CPU time of all threads, the event loop's longest run, and what Valkey received."""
    longest = 0.0

    async def watch():
        nonlocal longest
        while True:
            began = time.thread_time()
            await asyncio.sleep(0.005)
            longest = max(longest, time.thread_time() - began)

    async def received():
        return (await admin.call("INFO", "stats"))["total_net_input_bytes"]

    watcher, before, began = asyncio.create_task(watch()), await received(), time.process_time()
    yield
    seconds, size = time.process_time() - began, await received() - before
    watcher.cancel()
    table.append(
        [name, *(f"{it:,.1f}" for it in (seconds * 1e3 / repeats, longest * 1e3, size / 1e3 / repeats))]
    )


async def store_keys(count):
    store, terms = SqliteKeys(), [KeyTerms(f"key-{number}", budget=10) for number in range(count)]
    for revision, each in enumerate(terms):
        key = StoredKey(os.urandom(32), "hint", each, int(time.time()))
        await store.commit(revision, Change(entry_for(None, "key.new", each.name, {}), key))
    await store.spend({account_of(each.name, each.allowance): 1.0 for each in terms})
    await store.close()


async def rows(folder, count):
    os.environ["MODELYARD_HOME"], table, budgets = str(folder), [], itertools.count(11)
    await store_keys(count)
    async with running_valkey(folder) as valkey, contextlib.AsyncExitStack() as stack:
        admin = Valkey(ValkeyServer.from_url(valkey.url))
        stack.push_async_callback(admin.close)
        start = (folder / "config.yaml", document(**valkey.shared()))
        async with running_gateway(*start) as gateway:
            while await admin.call("LLEN", admin.key("audit")) <= count:
                await asyncio.sleep(0.1)
            for _ in range(count // 1000):  # the audit log is copied a part at a time
                await gateway.service.gateway.keyring.refresh()
        async with measured(table, "Start, before serving", admin):
            keyring = (await stack.enter_async_context(running_gateway(*start))).service.gateway.keyring
            await keyring.refresh()
        gc.freeze()  # as `serve` does
        gc.set_threshold(20_000)
        async with measured(table, "Look for changes, twice a second", admin, REPEATS):
            for _ in range(REPEATS):
                await keyring.refresh()
        async with measured(table, "Change a key, and apply that", admin, REPEATS):
            for _ in range(REPEATS):
                await edit_key(keyring.store, "key-7", {"budget": next(budgets)})
                await keyring.refresh()
        async with measured(table, "Refill an emptied server", admin):
            await admin.call("FLUSHALL")
            await keyring.refresh()
    return [[name, f"{count:,}", *figures] for name, *figures in table]


async def run():
    table = []
    for count in COUNTS:
        with tempfile.TemporaryDirectory() as folder:
            table += await rows(Path(folder), count)
    print_table(["Work", "Keys", "CPU ms", "Longest ms on the event loop", "kB sent to Valkey"], table)


if __name__ == "__main__":
    logging.disable()
    uvloop.run(run())
