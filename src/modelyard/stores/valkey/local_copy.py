"""This machine's copy of the journal and the spending in one Valkey server.

A gateway creates the file. A command uses it only if it is there, so one that is run through a tunnel cannot
carry one server's keys to the next. A replica may have no writable folder, so a failure is only logged.
"""

import asyncio
import logging
import os
import sqlite3
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path
from typing import TypeVar

import msgspec

from modelyard.stores.access.keys import Account
from modelyard.stores.database import Database, StoreError
from modelyard.stores.valkey.journal import Record

log = logging.getLogger(__name__)

T = TypeVar("T")
Share = tuple[Account, str]  # the part of an account that one process spent

_MIGRATIONS = [
    """
    CREATE TABLE journal (number INTEGER PRIMARY KEY, stamp TEXT UNIQUE NOT NULL, record BLOB NOT NULL);
    CREATE TABLE shares (
        name TEXT, currency TEXT, period TEXT, process TEXT, amount REAL NOT NULL,
        PRIMARY KEY (name, currency, period, process)
    ) WITHOUT ROWID
    """
]


class LocalCopy:
    def __init__(self, file: Path | None, *, creates: bool = False) -> None:
        self._database = Database(file, _MIGRATIONS) if file else None
        self._is_wanted = creates
        self._read_up_to = 0
        self._has_failed = False
        self.damage: StoreError | None = None  # if the file is there, and could not be read

    async def new_records(self) -> list[Record]:
        """Those that any process has saved since the last call."""

        def read(connection: sqlite3.Connection) -> list[tuple[int, Record]]:
            query = "SELECT number, record FROM journal WHERE number > ? ORDER BY number"
            rows = connection.execute(query, (self._read_up_to,))
            try:
                return [(number, msgspec.msgpack.decode(record, type=Record)) for number, record in rows]
            except ValueError as error:
                raise sqlite3.DataError(f"a record is damaged ({error})") from error

        rows = await self._use(read, writes=False) or []
        self._read_up_to = rows[-1][0] if rows else self._read_up_to
        return [record for _, record in rows]

    async def save_records(self, records: Collection[Record]) -> bool:
        rows = ((str(record.stamp), msgspec.msgpack.encode(record)) for record in tuple(records))
        return not records or await self._save(
            "INSERT OR IGNORE INTO journal (stamp, record) VALUES (?, ?)", rows
        )

    async def shares(self, periods: Collection[str]) -> dict[Share, float]:
        """Forgets those of other periods."""

        def read(connection: sqlite3.Connection) -> dict[Share, float]:
            places = ", ".join("?" * len(periods))
            connection.execute(f"DELETE FROM shares WHERE period NOT IN ({places})", tuple(periods))
            rows = connection.execute("SELECT * FROM shares")
            return {(Account(*account), process): amount for *account, process, amount in rows}

        return await self._use(read, writes=True) or {}

    async def save_shares(self, shares: Mapping[Share, float]) -> bool:
        return not shares or await self._save(
            "INSERT INTO shares VALUES (?, ?, ?, ?, ?)"
            " ON CONFLICT DO UPDATE SET amount = max(amount, excluded.amount)",
            [(*account, process, amount) for (account, process), amount in shares.items()],
        )

    async def close(self) -> None:
        if database := self._database:
            self._database = None
            await database.close()

    async def _save(self, statement: str, rows: Iterable[tuple[object, ...]]) -> bool:
        """False if it is worth trying again."""
        is_saved = await self._use(lambda it: bool(it.executemany(statement, rows)), writes=True)
        return bool(is_saved) or not self._is_wanted

    async def _use(self, work: Callable[[sqlite3.Connection], T], *, writes: bool) -> T | None:
        if (database := self._database) is None:
            return None
        self._is_wanted = self._is_wanted or await asyncio.to_thread(os.path.exists, database.path)
        if not writes:
            self.damage = None
        try:
            return await (database.write if writes else database.read)(work) if self._is_wanted else None
        except StoreError as error:
            if not writes and await asyncio.to_thread(os.path.exists, database.path):
                self.damage = error
            if not self._has_failed:
                log.warning("The copy of Valkey's keys is kept in memory only. %s", error)
            self._has_failed = True
            return None
