"""This machine's copy of the journal, the audit log and the spending in one Valkey server.

A gateway creates the file. A command uses it only if it is there, so one that is run through a tunnel cannot
carry one server's keys to the next. A replica may have no writable folder, so a failure is only logged.
"""

import asyncio
import logging
import os
import sqlite3
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import TypeVar

import msgspec

from modelyard.stores.access.keys import Account
from modelyard.stores.database import Database, StoreError
from modelyard.stores.valkey.journal import Record, Stamp

log = logging.getLogger(__name__)

T = TypeVar("T")
Share = tuple[Account, str]  # the part of an account that one process spent

_MIGRATIONS = [
    """
    CREATE TABLE journal (
        number INTEGER PRIMARY KEY AUTOINCREMENT, stamp TEXT UNIQUE NOT NULL, record BLOB NOT NULL
    );
    CREATE TABLE audit (number INTEGER PRIMARY KEY, id BLOB UNIQUE NOT NULL, item BLOB NOT NULL);
    CREATE TABLE audit_read (length INTEGER NOT NULL, last BLOB NOT NULL);
    INSERT INTO audit_read VALUES (0, x'');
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

    async def save_records(self, records: Collection[Record], dropped: Collection[Stamp]) -> bool:
        """False if it is worth trying again."""

        def write(connection: sqlite3.Connection) -> bool:
            rows = ((str(record.stamp), msgspec.msgpack.encode(record)) for record in records)
            connection.executemany("INSERT OR IGNORE INTO journal (stamp, record) VALUES (?, ?)", rows)
            connection.executemany("DELETE FROM journal WHERE stamp = ?", ((str(it),) for it in dropped))
            return True

        return not (records or dropped) or await self._save(write)

    async def audit_progress(self) -> tuple[int, int, bytes] | None:
        """How many items it has; how far the server's list has been copied; and the item at that place."""
        query = "SELECT (SELECT ifnull(max(number), 0) FROM audit), length, last FROM audit_read"
        return await self._use(lambda it: it.execute(query).fetchone(), writes=False)

    async def audit_items(self, after: int, limit: int) -> list[tuple[int, bytes, bytes]]:
        """Each with its number and its ID."""
        query = "SELECT * FROM audit WHERE number > ? ORDER BY number LIMIT ?"
        return await self._use(lambda it: it.execute(query, (after, limit)).fetchall(), writes=False) or []

    async def save_audit(self, items: Mapping[bytes, bytes], length: int, last: bytes) -> None:
        def write(connection: sqlite3.Connection) -> bool:
            connection.executemany("INSERT OR IGNORE INTO audit (id, item) VALUES (?, ?)", items.items())
            return bool(connection.execute("UPDATE audit_read SET length = ?, last = ?", (length, last)))

        await self._save(write)

    async def shares(self, periods: Collection[str]) -> dict[Share, float]:
        """Forgets those of other periods."""

        def read(connection: sqlite3.Connection) -> dict[Share, float]:
            places = ", ".join("?" * len(periods))
            connection.execute(f"DELETE FROM shares WHERE period NOT IN ({places})", tuple(periods))
            rows = connection.execute("SELECT * FROM shares")
            return {(Account(*account), process): amount for *account, process, amount in rows}

        return await self._use(read, writes=True) or {}

    async def save_shares(self, shares: Mapping[Share, float]) -> bool:
        """False if it is worth trying again."""
        statement = (
            "INSERT INTO shares VALUES (?, ?, ?, ?, ?)"
            " ON CONFLICT DO UPDATE SET amount = max(amount, excluded.amount)"
        )
        rows = ((*account, process, amount) for (account, process), amount in shares.items())
        return not shares or await self._save(lambda it: bool(it.executemany(statement, rows)))

    async def close(self) -> None:
        if database := self._database:
            self._database = None
            await database.close()

    async def _save(self, write: Callable[[sqlite3.Connection], bool]) -> bool:
        return bool(await self._use(write, writes=True)) or not self._is_wanted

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
