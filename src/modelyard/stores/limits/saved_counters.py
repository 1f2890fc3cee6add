"""Rate-limit counters that survive a restart: kept in memory, and saved to SQLite twice a second."""

import asyncio
import contextlib
import logging
import os
import sqlite3
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from modelyard.stores.database import Database, StoreError
from modelyard.stores.limits.counters import MemoryCounters, Meter, MeterCount, Window

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_SAVES = 0.5
_SHORTEST_SAVED_WINDOW = 60

# Gateways that share the file each have their own window, and so their own row.
_MIGRATIONS = (
    """
    CREATE TABLE windows (
        meter TEXT, ends_at REAL, requests INTEGER NOT NULL, tokens INTEGER NOT NULL,
        PRIMARY KEY (ends_at, meter)
    ) WITHOUT ROWID
    """,
)


class SavedCounters(MemoryCounters):
    """If the file is unusable, the error is logged and counting continues in memory."""

    def __init__(self, path: Path, now: Callable[[], float] = time.time) -> None:
        super().__init__(now)
        self._database = Database(path, _MIGRATIONS)
        self._earlier: dict[str, Window] = {}  # saved by the previous run, by digest
        self._has_read = False
        self._unsaved: set[Meter] = set()
        self._using_file = asyncio.Lock()
        self._saver: asyncio.Task[None] | None = None
        self._failure = ""

    async def take(self, meters: Sequence[Meter], tokens: int) -> list[MeterCount]:
        if not self._has_read:
            await self._read()
        counts = await super().take(meters, tokens)
        if not any(count.exhausts(meter.quota) for meter, count in zip(meters, counts, strict=True)):
            self._note(meters)
        elif not (self._unsaved.isdisjoint(meters) or self._failure):
            await self._save()  # so that the refusal survives a crash
        return counts

    async def correct(self, meters: Sequence[Meter], tokens: int) -> None:
        await super().correct(meters, tokens)
        self._note(meters)

    async def close(self) -> None:
        if self._saver is not None:
            self._saver.cancel()
            await asyncio.wait([self._saver])
        await self._save()
        await self._database.close()

    def _open_window(self, meter: Meter, now: float) -> Window:
        window = self._earlier.pop(meter.digest, None) if self._earlier else None
        if window is None or window.ends_at <= now:
            return super()._open_window(meter, now)
        window.ends_at = min(window.ends_at, now + meter.quota.seconds)  # the clock may have been set back
        return window

    def _note(self, meters: Sequence[Meter]) -> None:
        self._unsaved.update(meter for meter in meters if meter.quota.seconds >= _SHORTEST_SAVED_WINDOW)
        if self._unsaved and (self._saver is None or self._saver.done()):
            self._saver = asyncio.create_task(self._keep_saving())

    async def _keep_saving(self) -> None:
        while self._unsaved:
            await asyncio.sleep(_SECONDS_BETWEEN_SAVES)
            await self._save()

    async def _read(self) -> None:
        async with self._using_file:
            if not self._has_read and await asyncio.to_thread(os.path.exists, self._database.path):
                query = "SELECT * FROM windows WHERE ends_at > ? ORDER BY requests, tokens"
                with self._reporting():
                    rows = await self._database.read(lambda it: it.execute(query, (self._now(),)).fetchall())
                    self._earlier = {digest: Window(*counts) for digest, *counts in rows}
            self._has_read = True

    async def _save(self) -> None:
        def write(connection: sqlite3.Connection) -> None:
            connection.execute("DELETE FROM windows WHERE ends_at <= ?", (self._now(),))
            connection.executemany("INSERT OR REPLACE INTO windows VALUES (?, ?, ?, ?)", rows)

        async with self._using_file:
            due, self._unsaved = self._unsaved, set()
            windows = ((meter, self._windows.get(meter.key)) for meter in due)
            rows = [(meter.digest, it.ends_at, it.requests, it.tokens) for meter, it in windows if it]
            if rows:
                with self._reporting():
                    await self._database.write(write)
                if self._failure:
                    self._unsaved |= due

    @contextlib.contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except StoreError as error:
            if str(error) != self._failure:
                log.warning("Rate limits are counted in memory alone for now. %s", error)
            self._failure = str(error)
        else:
            self._failure = ""
