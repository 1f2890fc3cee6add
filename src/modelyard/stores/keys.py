"""Named keys and what they have spent. Only a key's digest is kept."""

import asyncio
import hashlib
import re
import secrets
import sqlite3
import time
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Annotated, Literal, NamedTuple, Protocol

import msgspec
from msgspec import Meta, Struct

from modelyard.base.folders import state_folder
from modelyard.base.limits import Budget
from modelyard.base.problems import UserError
from modelyard.stores.database import Database, StoreError

_NAME = re.compile(r"\w[\w.@+-]{0,63}")
_PERIOD_FORMATS = {"day": "%Y-%m-%d", "week": "%G-W%V", "month": "%Y-%m", "total": "total"}
_Count = Annotated[int, Meta(ge=0, le=10**12)]


class KeyTerms(Struct, frozen=True, forbid_unknown_fields=True):
    """What a key may do. A limit of 0 is none."""

    name: str
    admin: bool = False
    models: Annotated[tuple[str, ...], Meta(min_length=1)] | None = None
    private_only: bool = False
    requests_per_minute: _Count = 0
    tokens_per_minute: _Count = 0
    budget: Annotated[float, Meta(ge=0, le=1e12)] | None = None
    budget_currency: Annotated[str, Meta(pattern=r"^[A-Z]{3}\Z")] = "USD"
    budget_period: Literal["day", "week", "month", "total"] = "month"

    @property
    def allowance(self) -> Budget | None:
        return None if self.budget is None else Budget(self.budget, self.budget_currency, self.budget_period)


class StoredKey(Struct, frozen=True):
    digest: bytes  # SHA-256, which is enough for a key that is long and random
    hint: str  # the key's last characters, to recognise it in lists
    terms: KeyTerms
    created_at: int
    revoked_at: int | None = None


class Account(NamedTuple):
    """Spending is recorded by key name, so a replacement key inherits what the revoked one spent."""

    name: str
    currency: str
    period: str


def account_of(name: str, budget: Budget) -> Account:
    return Account(name, budget.currency, datetime.now(UTC).strftime(_PERIOD_FORMATS[budget.period]))


class KeyStore(Protocol):
    """Shared by every process that serves the same keys. Raises StoreError if it cannot be reached."""

    async def add(self, key: StoredKey) -> bool:
        """Returns False, and stores nothing, if an active key has that name."""

    async def revoke(self, name: str) -> bool:
        """Returns False if no active key has that name. A revoked key stays in the store."""

    async def revision(self) -> int:
        """A number that changes when a key is added or revoked; 0 if none ever was. Polled twice a second."""

    async def keys(self) -> list[StoredKey]:
        """Oldest first, the revoked ones too."""

    async def spend(self, amounts: Mapping[Account, float]) -> dict[Account, float]:
        """Atomically adds the amounts, and returns each account's new total. An amount of 0 only reads."""

    async def close(self) -> None: ...


async def issue_key(store: KeyStore, written: object) -> tuple[str, StoredKey]:
    """Creates and stores a key with the given terms. Returns its secret, which cannot be recovered later."""
    try:
        terms = msgspec.convert(written, KeyTerms)
    except msgspec.ValidationError as error:
        raise UserError(f"The key cannot be made: {error}.") from None
    if not _NAME.fullmatch(terms.name):
        raise UserError(
            "A key's name is 1 to 64 letters, digits and . _ @ + -, and starts with a letter or digit."
        )
    secret = f"my-{'admin-' if terms.admin else ''}{secrets.token_hex(24)}"
    key = StoredKey(hashlib.sha256(secret.encode()).digest(), secret[-4:], terms, int(time.time()))
    if not await store.add(key):
        raise UserError(
            f'There is a key named "{terms.name}". Choose another name, or revoke that key first.'
        )
    return secret, key


async def describe_keys(store: KeyStore) -> list[dict[str, object]]:
    """The keys as the CLI and dashboard list them. `spent` covers the budget's current period."""
    keys = await store.keys()
    accounts = {key: account_of(key.terms.name, it) for key in keys if (it := key.terms.allowance)}
    spent = await store.spend(dict.fromkeys(accounts.values(), 0.0)) if accounts else {}
    return [describe_key(key, spent[accounts[key]] if key in accounts else None) for key in keys]


def describe_key(key: StoredKey, spent: float | None = None) -> dict[str, object]:
    facts = {"hint": key.hint, "created_at": key.created_at, "revoked_at": key.revoked_at, "spent": spent}
    return msgspec.structs.asdict(key.terms) | facts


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
    """
]


class SqliteKeys:
    """Keys in SQLite. The file is created when the first key is added."""

    def __init__(self) -> None:
        self._database = Database(state_folder() / "keys.db", _MIGRATIONS)
        self._is_there = False

    async def add(self, key: StoredKey) -> bool:
        terms = msgspec.json.encode(key.terms).decode()
        values = (key.digest, key.hint, key.terms.name, terms, key.created_at)
        return await self._change("INSERT OR IGNORE INTO keys VALUES (?, ?, ?, ?, ?, NULL)", values)

    async def revoke(self, name: str) -> bool:
        statement = "UPDATE keys SET revoked_at = ? WHERE name = ? AND revoked_at IS NULL"
        return await self._exists() and await self._change(statement, (int(time.time()), name))

    async def revision(self) -> int:
        if not await self._exists():
            return 0
        return int(await self._database.read(lambda it: it.execute("SELECT * FROM revision").fetchone()[0]))

    async def keys(self) -> list[StoredKey]:
        def read(connection: sqlite3.Connection) -> list[StoredKey]:
            rows = connection.execute("SELECT * FROM keys ORDER BY rowid")
            try:
                return [
                    StoredKey(digest, hint, msgspec.json.decode(terms, type=KeyTerms), created, revoked)
                    for digest, hint, _, terms, created, revoked in rows
                ]
            except ValueError as error:
                raise sqlite3.DataError(f"a key's terms are damaged ({error})") from error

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

    async def close(self) -> None:
        await self._database.close()

    async def _change(self, statement: str, values: tuple[object, ...]) -> bool:
        def change(connection: sqlite3.Connection) -> bool:
            if has_changed := connection.execute(statement, values).rowcount > 0:
                connection.execute("UPDATE revision SET number = number + 1")
            return has_changed

        return await self._database.write(change)

    async def _exists(self) -> bool:
        path = self._database.path
        try:
            self._is_there = self._is_there or bool(await asyncio.to_thread(path.lstat))
        except (FileNotFoundError, NotADirectoryError):
            return False
        except OSError as error:
            raise StoreError(f"{path} cannot be used: {error.strerror}. Check its permissions.") from error
        return True
