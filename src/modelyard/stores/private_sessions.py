"""Coding agents' sessions that a private decision has matched. It holds digests, never text or IDs."""

import sqlite3
import time

from modelyard.base.folders import state_folder
from modelyard.stores.database import Database

_KEPT_DAYS = 90  # after a session's last request; Claude Code keeps one for 30
_MIGRATIONS = (
    """CREATE TABLE sessions (digest BLOB PRIMARY KEY, decision TEXT NOT NULL, day INTEGER NOT NULL)
    WITHOUT ROWID; CREATE INDEX by_day ON sessions (day)""",
)


class PrivateSessions:
    """On disk, since a session may go on in another worker or after a restart. Methods raise StoreError."""

    def __init__(self) -> None:
        self._database = Database(state_folder() / "private-sessions.db", _MIGRATIONS)

    async def decision_of(self, digest: bytes) -> str | None:
        """The decision that made the session private, if one did."""
        query = "SELECT decision, day FROM sessions WHERE digest = ?"
        row = await self._database.read(lambda connection: connection.execute(query, (digest,)).fetchone())
        if row and row[1] < _today():
            await self.add(digest, row[0])
        return str(row[0]) if row else None

    async def add(self, digest: bytes, decision: str) -> None:
        def change(connection: sqlite3.Connection) -> None:
            connection.execute("DELETE FROM sessions WHERE day < ?", (_today() - _KEPT_DAYS,))
            connection.execute("REPLACE INTO sessions VALUES (?, ?, ?)", (digest, decision, _today()))

        await self._database.write(change)

    async def close(self) -> None:
        await self._database.close()


def _today() -> int:
    return int(time.time() // 86400)
