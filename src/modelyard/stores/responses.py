"""Responses that are kept so that a later request can continue from them.

A response's input is its whole history, but only the piece that it added is stored, on top of the piece
before it. A piece is kept for as long as a response or another piece refers to it.
"""

import sqlite3
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, Protocol

from modelyard.stores.database import Database

LARGEST_TOTAL = 2**30

# Piece numbers are never reused, because a running request may still refer to a deleted piece.
_MIGRATIONS = (
    """
    CREATE TABLE pieces (number INTEGER PRIMARY KEY, base INTEGER, items BLOB NOT NULL);
    CREATE INDEX pieces_by_base ON pieces (base) WHERE base IS NOT NULL;
    CREATE TABLE responses (
        piece INTEGER PRIMARY KEY,
        owner TEXT NOT NULL,
        id TEXT NOT NULL,
        expires_at REAL NOT NULL,
        is_private INTEGER NOT NULL,
        response BLOB NOT NULL,
        UNIQUE (owner, id)
    );
    CREATE INDEX responses_by_expiry ON responses (expires_at);
    CREATE TABLE totals (responses INTEGER, bytes INTEGER, last_piece INTEGER);
    INSERT INTO totals VALUES (0, 0, 0);
    CREATE TRIGGER piece_added AFTER INSERT ON pieces BEGIN
        UPDATE totals SET bytes = bytes + length(new.items), last_piece = new.number;
    END;
    CREATE TRIGGER piece_removed AFTER DELETE ON pieces BEGIN
        UPDATE totals SET bytes = bytes - length(old.items);
    END;
    CREATE TRIGGER response_added AFTER INSERT ON responses BEGIN
        UPDATE totals SET responses = responses + 1, bytes = bytes + length(new.response);
    END;
    CREATE TRIGGER response_removed AFTER DELETE ON responses BEGIN
        UPDATE totals SET responses = responses - 1, bytes = bytes - length(old.response);
    END
    """,
    # Adds usage per owner. A piece is charged to the owner of the first response that used it.
    """
    CREATE INDEX responses_by_owner ON responses (owner);
    CREATE TABLE piece_owners (number INTEGER PRIMARY KEY, owner TEXT NOT NULL);
    CREATE TABLE holdings (owner TEXT PRIMARY KEY, responses INTEGER NOT NULL, bytes INTEGER NOT NULL);
    WITH RECURSIVE owned (number, owner) AS (
        SELECT piece, owner FROM responses
        UNION SELECT base, owner FROM pieces JOIN owned USING (number) WHERE base IS NOT NULL
    )
    INSERT OR IGNORE INTO piece_owners SELECT * FROM owned;
    INSERT INTO holdings SELECT owner, sum(responses), sum(bytes) FROM (
        SELECT owner, 1 AS responses, length(response) AS bytes FROM responses
        UNION ALL SELECT owner, 0, length(items) FROM pieces JOIN piece_owners USING (number)
    ) GROUP BY owner;
    CREATE TRIGGER response_charged AFTER INSERT ON responses BEGIN
        INSERT INTO piece_owners VALUES (new.piece, new.owner);
        INSERT OR IGNORE INTO holdings VALUES (new.owner, 0, 0);
        UPDATE holdings SET responses = responses + 1,
            bytes = bytes + length(new.response) + (SELECT length(items) FROM pieces WHERE number = new.piece)
        WHERE owner = new.owner;
    END;
    CREATE TRIGGER response_released AFTER DELETE ON responses BEGIN
        UPDATE holdings SET responses = responses - 1, bytes = bytes - length(old.response)
        WHERE owner = old.owner;
    END;
    CREATE TRIGGER piece_released AFTER DELETE ON pieces BEGIN
        UPDATE holdings SET bytes = bytes - length(old.items)
        WHERE owner = (SELECT owner FROM piece_owners WHERE number = old.number);
        DELETE FROM piece_owners WHERE number = old.number;
    END
    """,
)
_LIVE = "owner = ? AND id = ? AND expires_at > ?"
# SQLite concatenates the pieces, because fetching them row by row would wait for the GIL each time.
_GET = f"""
    SELECT response, is_private, piece, (
        WITH RECURSIVE chain (number) AS (
            SELECT piece UNION ALL SELECT base FROM pieces JOIN chain USING (number)
        )
        SELECT CAST(group_concat(items, '') AS BLOB)
        FROM (SELECT items FROM pieces WHERE number IN chain ORDER BY number)
    ) FROM responses WHERE {_LIVE}
"""
# Both parameters are the writing owner, who loses a tie but keeps the response that was just added.
_OLDEST_OF_LARGEST_HOLDER = """
    piece = (SELECT min(piece) FROM responses WHERE owner = (
        SELECT owner FROM holdings WHERE responses > (owner = ?) ORDER BY {} DESC, owner = ? DESC LIMIT 1
    ))
"""
_DROP_IF_UNUSED = """
    DELETE FROM pieces WHERE number = :piece
    AND NOT EXISTS (SELECT * FROM responses WHERE piece = :piece)
    AND NOT EXISTS (SELECT * FROM pieces WHERE base = :piece)
    RETURNING base
"""


class Prefix(NamedTuple):
    """The leading part of an input that the store already holds."""

    piece: int  # the number of its last piece
    length: int


class StoredResponse(NamedTuple):
    response: bytes  # the response object
    input: bytes  # a JSON array of the whole history, so earlier responses may be deleted
    is_private: bool = False  # it was made under `private_only`, and so is whatever continues it
    prefix: Prefix | None = None  # set on reads: all of `input` except its closing bracket

    @classmethod
    def from_pieces(cls, response: bytes, is_private: bool, piece: int, joined: bytes) -> "StoredResponse":
        return cls(response, joined + b"]", bool(is_private), Prefix(piece, len(joined)))

    def piece_after(self, prefix: Prefix | None) -> bytes:
        return self.input[prefix.length if prefix else 0 : -1]


class ResponseStore(Protocol):
    """Stored responses, each visible only to its `owner` (an API key). Methods raise StoreError."""

    async def put(
        self, owner: str, response_id: str, stored: StoredResponse, *, lifetime: float, most: int
    ) -> None:
        """When the store is full, evicts the oldest responses of the owner who holds the most."""

    async def get(self, owner: str, response_id: str) -> StoredResponse | None: ...

    async def delete(self, owner: str, response_id: str) -> bool: ...

    async def sweep(self) -> None:
        """Erase what has expired or was deleted."""

    async def close(self) -> None: ...


class SqliteResponses:
    """Stored responses in a SQLite file, which the processes of one machine can share."""

    def __init__(
        self, path: Path, largest_total: int = LARGEST_TOTAL, now: Callable[[], float] = time.time
    ) -> None:
        self._database = Database(path, _MIGRATIONS, page_size=8192)  # suits both a turn and a whole history
        self._largest_total = largest_total
        self._now = now

    async def put(
        self, owner: str, response_id: str, stored: StoredResponse, *, lifetime: float, most: int
    ) -> None:
        now = self._now()

        def put(connection: sqlite3.Connection) -> None:
            prefix, exists = stored.prefix, "SELECT 1 FROM pieces WHERE number = ?"
            if prefix and not connection.execute(exists, (prefix.piece,)).fetchone():
                prefix = None  # it was deleted while the request ran
            piece = connection.execute(
                "INSERT INTO pieces VALUES ((SELECT last_piece + 1 FROM totals), ?, ?)",
                (prefix and prefix.piece, stored.piece_after(prefix)),
            ).lastrowid
            _forget(connection, "(owner = ? AND id = ?) OR expires_at <= ?", owner, response_id, now)
            row = (piece, owner, response_id, now + lifetime, stored.is_private, stored.response)
            connection.execute("INSERT INTO responses VALUES (?, ?, ?, ?, ?, ?)", row)
            while measure := self._exceeded(connection, most):
                if not _forget(connection, _OLDEST_OF_LARGEST_HOLDER.format(measure), owner, owner):
                    break

        await self._database.write(put)

    async def get(self, owner: str, response_id: str) -> StoredResponse | None:
        key = (owner, response_id, self._now())
        row = await self._database.read(lambda connection: connection.execute(_GET, key).fetchone())
        return StoredResponse.from_pieces(*row) if row else None

    async def delete(self, owner: str, response_id: str) -> bool:
        key = (owner, response_id, self._now())
        return await self._database.write(lambda connection: _forget(connection, _LIVE, *key))

    async def sweep(self) -> None:
        if self._database.path.exists():
            now = self._now()
            await self._database.write(lambda connection: _forget(connection, "expires_at <= ?", now))
            await self._database.scrub()

    async def close(self) -> None:
        await self._database.close()

    def _exceeded(self, connection: sqlite3.Connection, most: int) -> str | None:
        """The column of `holdings` whose total is over its bound."""
        responses, size = connection.execute("SELECT responses, bytes FROM totals").fetchone()
        return "responses" if responses > most else "bytes" if size > self._largest_total else None


def _forget(connection: sqlite3.Connection, which: str, *values: object) -> bool:
    """Deletes responses, and the pieces that only they needed. False if there were none."""
    loosened = connection.execute(f"DELETE FROM responses WHERE {which} RETURNING piece", values).fetchall()
    was_there = bool(loosened)
    while loosened:
        if (piece := loosened.pop()[0]) is not None:
            loosened += connection.execute(_DROP_IF_UNUSED, {"piece": piece})
    return was_there
