"""Named keys, their teams, what they have spent, and who changed them. Only a key's digest is kept.

A change is worked out from the roster as it was read, and is committed with its audit entry only if the
roster is still at that revision. So the rules are written once, and hold in any store.
"""

import asyncio
import hashlib
import math
import secrets
import sqlite3
import time
from collections.abc import Callable, Iterable, Mapping
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, NamedTuple, Protocol, TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from modelyard.base.folders import state_folder
from modelyard.base.limits import Budget
from modelyard.base.problems import UserError, nearest
from modelyard.stores.access.audit import Actor, AuditEntry, AuditLog, differences, entry_for
from modelyard.stores.access.terms import KeyTerms, TeamTerms, amend, read_duration, read_terms
from modelyard.stores.database import Database, StoreError

T = TypeVar("T")

USUAL_OVERLAP = "24h"
_LONGEST_OVERLAP_DAYS = 366
_PERIOD_FORMATS = {"day": "%Y-%m-%d", "week": "%G-W%V", "month": "%Y-%m", "total": "total"}


class FormerSecret(Struct, frozen=True):
    digest: bytes
    hint: str
    ends_at: int


class StoredKey(Struct, frozen=True):
    digest: bytes  # SHA-256, which is enough for a key that is long and random
    hint: str  # the key's last characters, to recognise it in lists
    terms: KeyTerms
    created_at: int
    revoked_at: int | None = None
    former: tuple[FormerSecret, ...] = ()  # replaced by rotation
    first_digest: bytes | None = None  # set by the first rotation

    @property
    def identity(self) -> bytes:
        """Stays the same through rotations, so that the key keeps its stored responses and conversations."""
        return self.first_digest or self.digest

    def with_secret(self, digest: bytes, hint: str, end: int, now: int) -> "StoredKey":
        """No earlier secret works after `end`."""
        earlier = (*self.former, FormerSecret(self.digest, self.hint, end))
        former = tuple(
            replace(it, ends_at=min(it.ends_at, end)) for it in earlier if min(it.ends_at, end) > now
        )
        return replace(self, digest=digest, hint=hint, former=former, first_digest=self.identity)


class NotStored(UserError):
    def __init__(self, kind: str, name: str, known: Iterable[str]) -> None:
        near = nearest(name, known)
        remedy = f'Did you mean "{near}"?' if near else f"`modelyard {kind}s list` shows them."
        super().__init__(f'No stored {kind} named "{name[:100]}" is in force. {remedy}')


class Roster(NamedTuple):
    """Every key and team, at one revision."""

    revision: int
    keys: list[StoredKey]  # oldest first, the revoked ones too
    teams: dict[str, TeamTerms]

    @property
    def active(self) -> dict[str, StoredKey]:
        """The keys that are not revoked. One that has expired keeps its name, and can be extended."""
        return {key.terms.name: key for key in self.keys if key.revoked_at is None}

    def key(self, name: str) -> StoredKey:
        if name not in (active := self.active):
            raise NotStored("key", name, active)
        return active[name]

    def team(self, name: str) -> TeamTerms:
        if name not in self.teams:
            raise NotStored("team", name, self.teams)
        return self.teams[name]

    def members(self, team: str) -> list[KeyTerms]:
        return [key.terms for key in self.active.values() if key.terms.team == team]


class Change(NamedTuple):
    entry: AuditEntry
    key: StoredKey | None = None  # replaces the active key of its name, or is added
    team: TeamTerms | None = None  # likewise
    deleted_team: str | None = None


class Account(NamedTuple):
    """Spending is recorded by key name, so a replacement key inherits what the revoked one spent."""

    name: str
    currency: str
    period: str


def account_of(name: str, budget: Budget) -> Account:
    return Account(name, budget.currency, _period_name(budget.period, int(time.time()) // 86400))


def current_periods() -> set[str]:
    return {_period_name(period, int(time.time()) // 86400) for period in _PERIOD_FORMATS}


@lru_cache(maxsize=16)
def _period_name(period: str, day: int) -> str:
    return datetime.fromtimestamp(day * 86400, UTC).strftime(_PERIOD_FORMATS[period])


class KeyStore(AuditLog, Protocol):
    """Shared by every process that serves the same keys. Raises StoreError if it cannot be reached."""

    async def revision(self) -> int:
        """A number that changes with the roster; 0 if there never was one. Polled twice a second."""

    async def roster(self) -> Roster: ...

    def remembered(self) -> Roster | None:
        """The roster as far as it is known while the store's server is away. None if there is no server."""

    def seconds_intact(self) -> float:
        """For how long the store is known to have lost nothing, as of the last reading."""

    async def commit(self, revision: int, *changes: Change) -> bool:
        """Atomic. Returns False, and stores nothing, if the roster is no longer at `revision`.

        Several changes at once may only add keys and teams.
        """

    async def note(self, entry: AuditEntry) -> None:
        """Adds an audit entry for a change that was made elsewhere."""

    async def spend(self, amounts: Mapping[Account, float]) -> dict[Account, float]:
        """Atomically adds the amounts, and returns each account's new total. An amount of 0 only reads."""

    async def claim(self, alert: str, seconds: float) -> bool:
        """True for one caller, and then for none until `seconds` have passed."""

    async def mark_sent(self, alert: str) -> None:
        """Nobody can claim it again."""

    async def close(self) -> None: ...


async def change_roster(store: KeyStore, work: Callable[[Roster], tuple[Change, T]]) -> T:
    """Runs `work` again if someone else commits first."""
    while True:
        roster = await store.roster()
        change, result = work(roster)
        if await store.commit(roster.revision, change):
            return result


async def issue_key(
    store: KeyStore, written: Mapping[str, Any], actor: Actor | None = None
) -> tuple[str, StoredKey]:
    """Creates and stores a key with the given terms. Returns its secret, which cannot be recovered later."""
    terms = read_terms(KeyTerms, written)
    secret, digest, hint = _new_secret(terms)
    key = StoredKey(digest, hint, terms, int(time.time()))

    def add(roster: Roster) -> tuple[Change, StoredKey]:
        if terms.name in roster.active:
            remedy = "Choose another name, or edit, rotate or revoke that key."
            raise UserError(f'There is a key named "{terms.name}". {remedy}')
        _check_team(roster, terms)
        return Change(
            entry_for(actor, "key.new", terms.name, differences(KeyTerms(terms.name), terms)), key
        ), key

    return secret, await change_roster(store, add)


async def edit_key(
    store: KeyStore, name: str, changes: Mapping[str, Any], actor: Actor | None = None
) -> StoredKey:
    def edit(roster: Roster) -> tuple[Change, StoredKey]:
        old = roster.key(name)
        key = replace(old, terms=amend(old.terms, changes))
        _check_team(roster, key.terms)
        return Change(entry_for(actor, "key.edit", name, differences(old.terms, key.terms)), key), key

    return await change_roster(store, edit)


async def rotate_key(
    store: KeyStore, name: str, overlap: str, expires: str | None = None, actor: Actor | None = None
) -> tuple[str, StoredKey]:
    """Gives a key a new secret. No earlier one works for longer than `overlap`, or than it would have."""
    seconds = read_duration(overlap)
    if seconds is None or seconds > _LONGEST_OVERLAP_DAYS * 86400:
        remedy = f"Write a duration such as 15m or 7d, up to {_LONGEST_OVERLAP_DAYS}d, or 0 for none."
        raise UserError(f'"{overlap[:100]}" is not an overlap. {remedy}')

    def rotate(roster: Roster) -> tuple[Change, tuple[str, StoredKey]]:
        old, now = roster.key(name), int(time.time())
        terms = amend(old.terms, {} if expires is None else {"expires": expires})
        if terms.expires_at is not None and terms.expires_at <= now:
            raise UserError(f'"{name}" has expired, so a new secret would not work. Give a new expiry too.')
        end = now + seconds if old.terms.expires_at is None else min(now + seconds, old.terms.expires_at)
        secret, digest, hint = _new_secret(terms)
        key = replace(old.with_secret(digest, hint, end, now), terms=terms)
        changes = {"hint": {"from": old.hint, "to": hint}, "overlap": {"from": None, "to": overlap}}
        entry = entry_for(actor, "key.rotate", name, changes | differences(old.terms, terms))
        return Change(entry, key), (secret, key)

    return await change_roster(store, rotate)


async def revoke_key(store: KeyStore, name: str, actor: Actor | None = None) -> None:
    """A revoked key stays in the store."""

    def revoke(roster: Roster) -> tuple[Change, None]:
        key = replace(roster.key(name), revoked_at=int(time.time()))
        return Change(entry_for(actor, "key.revoke", name, {}), key), None

    await change_roster(store, revoke)


def check_currencies(key: KeyTerms, team: TeamTerms) -> None:
    if key.budget is not None and team.budget is not None and key.budget_currency != team.budget_currency:
        raise UserError(
            f'The budget of the key "{key.name}" is in {key.budget_currency} and that of its team in '
            f"{team.budget_currency}, so it could use no priced model. Give both the same currency."
        )


def _check_team(roster: Roster, terms: KeyTerms) -> None:
    if terms.team is None:
        return
    if terms.team not in roster.teams:
        near = nearest(terms.team, roster.teams)
        remedy = f'Did you mean "{near}"?' if near else "Make it first, with `modelyard teams new`."
        raise UserError(f'There is no team "{terms.team[:100]}". {remedy}')
    check_currencies(terms, roster.teams[terms.team])


def _new_secret(terms: KeyTerms) -> tuple[str, bytes, str]:
    """With its digest and its hint."""
    secret = f"my-{'admin-' if terms.admin else ''}{secrets.token_hex(24)}"
    return secret, hashlib.sha256(secret.encode()).digest(), secret[-4:]


_MIGRATIONS = [
    """
    CREATE TABLE keys (
        digest BLOB PRIMARY KEY, hint TEXT NOT NULL, name TEXT NOT NULL, terms TEXT NOT NULL,
        created_at INTEGER NOT NULL, revoked_at INTEGER
    );
    CREATE UNIQUE INDEX in_force ON keys (name) WHERE revoked_at IS NULL;
    CREATE TABLE revision (number INTEGER NOT NULL);
    INSERT INTO revision VALUES (0);
    CREATE TABLE spending (
        name TEXT, currency TEXT, period TEXT, amount REAL NOT NULL, PRIMARY KEY (name, currency, period)
    ) WITHOUT ROWID
    """,
    """
    ALTER TABLE keys ADD COLUMN former TEXT NOT NULL DEFAULT '[]';
    ALTER TABLE keys ADD COLUMN first_digest BLOB;
    CREATE TABLE teams (name TEXT PRIMARY KEY, terms TEXT NOT NULL);
    CREATE TABLE audit (number INTEGER PRIMARY KEY, entry TEXT NOT NULL);
    CREATE TABLE alerts (alert TEXT PRIMARY KEY, claimed_until REAL) WITHOUT ROWID
    """,
]
_read_terms = msgspec.json.Decoder(KeyTerms).decode
_read_former = msgspec.json.Decoder(tuple[FormerSecret, ...]).decode


class SqliteKeys:
    """Keys in SQLite. The file is created by the first write."""

    def __init__(self) -> None:
        self._database = Database(state_folder() / "keys.db", _MIGRATIONS)
        self._is_there = False

    async def revision(self) -> int:
        return await self._database.read(_revision) if await self._exists() else 0

    async def roster(self) -> Roster:
        def read(connection: sqlite3.Connection) -> Roster:
            rows = connection.execute("SELECT * FROM keys ORDER BY rowid")
            try:
                keys = [
                    StoredKey(digest, hint, _read_terms(terms), created, revoked, _read_former(former), first)
                    for digest, hint, _, terms, created, revoked, former, first in rows
                ]
                teams = {
                    name: msgspec.json.decode(terms, type=TeamTerms)
                    for name, terms in connection.execute("SELECT * FROM teams")
                }
            except ValueError as error:
                raise sqlite3.DataError(f"the terms of a key or team are damaged ({error})") from error
            return Roster(_revision(connection), keys, teams)

        return await self._database.read(read) if await self._exists() else Roster(0, [], {})

    def is_outdated(self) -> bool:
        return self._database.is_outdated()

    def remembered(self) -> None:
        return None

    def seconds_intact(self) -> float:
        return math.inf

    async def commit(self, revision: int, *changes: Change) -> bool:
        def write(connection: sqlite3.Connection) -> bool:
            if _revision(connection) != revision:
                return False
            for entry, key, team, deleted_team in changes:
                if key:
                    _put_key(connection, key)
                if team:
                    connection.execute("INSERT OR REPLACE INTO teams VALUES (?, ?)", (team.name, _json(team)))
                connection.execute("DELETE FROM teams WHERE name = ?", (deleted_team,))
                _add_entry(connection, entry)
            connection.execute("UPDATE revision SET number = number + 1")
            return True

        return await self._database.write(write)

    async def note(self, entry: AuditEntry) -> None:
        await self._database.write(lambda connection: _add_entry(connection, entry))

    async def audit(self, before: int | None, limit: int) -> list[tuple[int, AuditEntry]]:
        def read(connection: sqlite3.Connection) -> list[tuple[int, AuditEntry]]:
            query = "SELECT * FROM audit WHERE number < ? ORDER BY number DESC LIMIT ?"
            rows = connection.execute(query, (before or 2**62, limit))
            return [(number, msgspec.json.decode(entry, type=AuditEntry)) for number, entry in rows]

        return await self._database.read(read) if await self._exists() else []

    async def spend(self, amounts: Mapping[Account, float]) -> dict[Account, float]:
        def settle(connection: sqlite3.Connection) -> dict[Account, float]:
            connection.executemany(
                "INSERT INTO spending VALUES (?, ?, ?, ?)"
                " ON CONFLICT DO UPDATE SET amount = amount + excluded.amount",
                ((*account, amount) for account, amount in amounts.items() if amount),
            )
            query = "SELECT total(amount) FROM spending WHERE name = ? AND currency = ? AND period = ?"
            return {account: connection.execute(query, account).fetchone()[0] for account in amounts}

        return await (self._database.write if any(amounts.values()) else self._database.read)(settle)

    async def spending(self) -> dict[Account, float]:
        """Of the present periods."""
        rows = await self._database.read(lambda it: it.execute("SELECT * FROM spending").fetchall())
        return {Account(*account): total for *account, total in rows if account[-1] in current_periods()}

    async def claim(self, alert: str, seconds: float) -> bool:
        statement = (
            "INSERT INTO alerts VALUES (:alert, :now + :seconds)"
            " ON CONFLICT DO UPDATE SET claimed_until = excluded.claimed_until WHERE claimed_until <= :now"
        )
        values = {"alert": alert, "now": time.time(), "seconds": seconds}
        return await self._database.write(lambda it: it.execute(statement, values).rowcount > 0)

    async def mark_sent(self, alert: str) -> None:
        statement = "INSERT OR REPLACE INTO alerts VALUES (?, NULL)"  # no time is later than NULL
        await self._database.write(lambda it: it.execute(statement, (alert,)).rowcount)

    async def close(self) -> None:
        await self._database.close()

    async def _exists(self) -> bool:
        path = self._database.path
        try:
            self._is_there = self._is_there or bool(await asyncio.to_thread(path.lstat))
        except (FileNotFoundError, NotADirectoryError):
            return False
        except OSError as error:
            raise StoreError(f"{path} cannot be used: {error.strerror}. Check its permissions.") from error
        return True


def _revision(connection: sqlite3.Connection) -> int:
    return int(connection.execute("SELECT * FROM revision").fetchone()[0])


def _put_key(connection: sqlite3.Connection, key: StoredKey) -> None:
    place = "(SELECT rowid FROM keys WHERE name = ? AND revoked_at IS NULL)"
    columns = "rowid, digest, hint, name, terms, created_at, revoked_at, former, first_digest"
    name = key.terms.name
    values = (key.digest, key.hint, name, _json(key.terms), key.created_at, key.revoked_at)
    connection.execute(
        f"INSERT OR REPLACE INTO keys ({columns}) VALUES ({place}, ?, ?, ?, ?, ?, ?, ?, ?)",
        (name, *values, _json(key.former), key.first_digest),
    )


def _add_entry(connection: sqlite3.Connection, entry: AuditEntry) -> None:
    connection.execute("INSERT INTO audit (entry) VALUES (?)", (_json(entry),))


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()
