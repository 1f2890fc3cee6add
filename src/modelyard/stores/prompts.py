"""Prompts that the operator chose to keep, in SQLite. Each is stored once, and expires."""

import hashlib
import sqlite3
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from modelyard.base.folders import state_folder
from modelyard.stores.database import Database

_MIGRATIONS = [
    """
    CREATE TABLE prompts (
        digest BLOB PRIMARY KEY, asked_at REAL NOT NULL, expires_at REAL NOT NULL,
        is_private INTEGER NOT NULL, decision TEXT NOT NULL, text TEXT NOT NULL, system TEXT NOT NULL
    );
    CREATE INDEX prompts_by_age ON prompts (asked_at);
    CREATE INDEX prompts_by_expiry ON prompts (expires_at)
    """
]
# A prompt that was private once stays so.
_ADD = """
    INSERT INTO prompts VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET
        asked_at = excluded.asked_at, expires_at = excluded.expires_at, decision = excluded.decision,
        system = excluded.system, is_private = max(is_private, excluded.is_private)
"""
_DROP_OLDEST = """
    DELETE FROM prompts WHERE rowid IN (SELECT rowid FROM prompts ORDER BY asked_at DESC LIMIT -1 OFFSET ?)
"""


class KeptPrompt(NamedTuple):
    is_private: bool
    decision: str
    text: str
    system: str


class PromptStore:
    """Only `add` creates the file."""

    def __init__(self, now: Callable[[], float] = time.time) -> None:
        # Backups leave this folder out, or a prompt would outlive its expiry in them.
        self._database = Database(state_folder() / "prompts" / "prompts.db", _MIGRATIONS)
        self._now = now

    async def add(self, prompts: Sequence[KeptPrompt], lifetime: float, most: int) -> None:
        now = self._now()

        def write(connection: sqlite3.Connection) -> None:
            rows = ((hashlib.sha256(it.text.encode()).digest(), now, now + lifetime, *it) for it in prompts)
            connection.executemany(_ADD, rows)
            connection.execute(_DROP_OLDEST, (most,))

        await self._database.write(write)

    async def newest_first(self) -> list[KeptPrompt]:
        await self.expire()
        if not self._database.path.exists():
            return []
        query = "SELECT is_private, decision, text, system FROM prompts ORDER BY asked_at DESC, rowid DESC"
        rows = await self._database.read(lambda it: it.execute(query).fetchall())
        return [KeptPrompt(bool(is_private), *rest) for is_private, *rest in rows]

    async def expire(self, lifetime: float = float("inf")) -> None:
        """Erases what has expired, or is older than `lifetime`, which may since have been shortened."""
        if not self._database.path.exists():
            return
        statement, now = "DELETE FROM prompts WHERE expires_at <= ? OR asked_at <= ?", self._now()
        if await self._database.write(lambda it: it.execute(statement, (now, now - lifetime)).rowcount):
            await self._database.scrub()

    async def close(self) -> None:
        await self._database.close()
