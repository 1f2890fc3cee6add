"""Usage in SQLite: sums by key, model and time, and the latest requests. Several processes may write.

Every sum is stored at several granularities: with and without its key and its model, and for time spans from
one minute to 64 days. A query reads the coarsest rows that can answer it, so it reads few of them.
"""

import json
import sqlite3
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import partial
from itertools import islice
from operator import add, attrgetter
from typing import Any, Literal

import msgspec

from modelyard.base.folders import state_folder
from modelyard.stores.database import Database
from modelyard.telemetry.record import RequestRecord, Totals

MINUTE, HOUR, DAY = 60, 3600, 86400
RECENT_REQUESTS = 1000

_LONG_SPANS = (64 * DAY, 8 * DAY, DAY)
_SECONDS_KEPT = {MINUTE: 2 * DAY, HOUR: 90 * DAY}
_BY_KEY, _BY_MODEL = 1, 2
_COUNTS = [each.name for each in fields(Totals) if each.name != "cost"]
_counts_of = attrgetter(*_COUNTS)
_read_records = msgspec.msgpack.Decoder(list[RequestRecord]).decode

_MIGRATIONS = [
    """
    CREATE TABLE totals (
        span INTEGER, grain INTEGER, at INTEGER, key TEXT, model TEXT, currency TEXT,
        requests INTEGER, errors INTEGER, hang_ups INTEGER, cache_hits INTEGER, estimated INTEGER,
        input_tokens INTEGER, output_tokens INTEGER, cached_tokens INTEGER, timed INTEGER,
        first_token_ms INTEGER, generating_ms INTEGER, generated_tokens INTEGER, cost REAL,
        PRIMARY KEY (span, grain, at, key, model, currency)
    ) WITHOUT ROWID;
    CREATE TABLE recent (counted INTEGER PRIMARY KEY, records BLOB NOT NULL)
    """
]
_ADD = (
    f"INSERT INTO totals VALUES ({', '.join('?' * (7 + len(_COUNTS)))}) ON CONFLICT DO UPDATE SET "
    + ", ".join(f"{name} = {name} + excluded.{name}" for name in (*_COUNTS, "cost"))
)
_SUMS = ", ".join(f"sum({name}) AS {name}" for name in _COUNTS)

Dimension = Literal["day", "key", "model"]
Sums = tuple[float, str, str, Totals]  # when, the key, the model


@dataclass(frozen=True)
class UsageQuery:
    """Covers `since` up to, but not including, `until`. Both are span boundaries, and None means now."""

    since: int
    until: int | None = None
    key: str | None = None
    model: str | None = None


@dataclass(frozen=True)
class Row:
    labels: Mapping[str, Any]  # whichever of `at`, `key` and `model` the query groups by
    totals: Totals


class UsageStore:
    def __init__(self) -> None:
        self._database = Database(state_folder() / "usage.db", _MIGRATIONS)

    async def add(self, sums: Iterable[Sums], latest: Sequence[RequestRecord]) -> None:
        def write(connection: sqlite3.Connection) -> None:
            connection.executemany(_ADD, _rows(sums))
            if latest:
                (before,) = connection.execute("SELECT coalesce(max(counted), 0) FROM recent").fetchone()
                counted = before + len(latest)
                connection.execute(
                    "INSERT INTO recent VALUES (?, ?)", (counted, msgspec.msgpack.encode(latest))
                )
                connection.execute("DELETE FROM recent WHERE counted <= ?", (counted - RECENT_REQUESTS,))

        await self._database.write(write)

    async def recent(self) -> list[RequestRecord]:
        """The latest requests, newest first. Order between processes is accurate to half a second."""

        def read(connection: sqlite3.Connection) -> list[RequestRecord]:
            batches = connection.execute("SELECT records FROM recent ORDER BY counted DESC")
            records = (record for (batch,) in batches for record in reversed(_read_records(batch)))
            return list(islice(records, RECENT_REQUESTS))

        return await self._database.read(read)

    async def series(self, query: UsageQuery, span: int) -> list[Row]:
        """One row per MINUTE, HOUR or DAY, oldest first. Spans with no request have no row."""
        ranges = [(span, query.since, query.until)]
        return await self._database.read(lambda it: _select(it, query, ranges, ["at"], "at", -1))

    async def summary(self, query: UsageQuery, by: Collection[Dimension], limit: int) -> list[Row]:
        """Totals grouped by `by`: the latest day first, then the most requests first."""
        names = [name for name in ("key", "model") if name in by]
        order = ", ".join(["requests DESC", *names])

        def in_all(connection: sqlite3.Connection) -> list[Row]:
            ranges = list(_cover(query.since, query.until))
            return _select(connection, query, ranges, names, order, limit)

        def day_by_day(connection: sqlite3.Connection) -> list[Row]:
            rows: list[Row] = []
            for each in reversed(_select(connection, UsageQuery(0), days, ["at"], "at", -1)):
                if len(rows) != limit:
                    day = [(DAY, each.labels["at"], each.labels["at"] + DAY)]
                    rows += _select(connection, query, day, ["at", *names], order, limit - len(rows))
            return rows

        days = [(DAY, query.since, query.until)]
        return await self._database.read(day_by_day if "day" in by else in_all)

    async def prune(self, now: float, keep_days: int, most_bytes: float) -> None:
        """Deletes expired rows, then the oldest days until the data fits in `most_bytes`.

        Age is measured from the last day of use before today, so a clock that jumps ahead deletes nothing.
        """
        latest = "SELECT max(at) FROM totals WHERE span = ? AND grain = 0 AND at <= ?"
        (used,) = await self._database.read(lambda it: it.execute(latest, (DAY, now - DAY)).fetchone())
        believed = now if used is None else min(now, used + 2 * DAY)

        def delete(connection: sqlite3.Connection, span: int, ended_by: float) -> None:
            connection.execute(
                "DELETE FROM totals WHERE span = ? AND grain IN (0, 1, 2, 3) AND at <= ?",
                (span, ended_by - span),
            )

        def prune(days: int, connection: sqlite3.Connection) -> bool:
            for span in (*_SECONDS_KEPT, *_LONG_SPANS):
                delete(connection, span, believed - min(_SECONDS_KEPT.get(span, days * DAY), days * DAY))
            pages, free, size = (
                connection.execute(f"PRAGMA {name}").fetchone()[0]
                for name in ("page_count", "freelist_count", "page_size")
            )
            return bool((pages - free) * size <= most_bytes)

        days = keep_days
        while not await self._database.write(partial(prune, days)) and days:
            days = days * 9 // 10

    async def close(self) -> None:
        await self._database.close()


def _rows(sums: Iterable[Sums]) -> Iterator[tuple[Any, ...]]:
    merged: dict[tuple[int, int, str, str, str], Sequence[float]] = {}
    for at, key, model, totals in sums:
        counts: Sequence[float] = _counts_of(totals)
        for currency, cost in totals.cost.items() or [("", 0.0)]:
            values = (*counts, cost)
            for grain in range(4):
                labels = key if grain & _BY_KEY else "", model if grain & _BY_MODEL else ""
                place = (grain, int(at - at % MINUTE), *labels, currency)
                merged[place] = list(map(add, merged[place], values)) if place in merged else values
            counts = [0] * len(counts)  # count the requests once, under the first currency
    for (grain, at, *rest), numbers in merged.items():
        for span in _LONG_SPANS if grain & _BY_KEY else (*_LONG_SPANS, HOUR, MINUTE):
            yield span, grain, at - at % span, *rest, *numbers


_Range = tuple[int, int, int | None]  # span length, since, until


def _cover(since: int, until: int | None, spans: Sequence[int] = _LONG_SPANS) -> Iterator[_Range]:
    """Covers the time range with as few stored spans as possible."""
    span, *shorter = spans
    first, last = since + -since % span, until and until - until % span
    if not shorter:
        yield span, since, until
    elif last is not None and first >= last:
        yield from _cover(since, until, shorter)
    else:
        yield span, first, last
        yield from _cover(since, first, shorter)
        if last is not None:
            yield from _cover(last, until, shorter)


def _select(
    connection: sqlite3.Connection,
    query: UsageQuery,
    ranges: Sequence[_Range],
    names: Sequence[str],
    order: str,
    limit: int,
) -> list[Row]:
    wanted = {name: value for name in ("key", "model") if (value := getattr(query, name)) is not None}
    grain = _BY_KEY * ("key" in (*names, *wanted)) + _BY_MODEL * ("model" in (*names, *wanted))
    filters = "".join(f" AND {name} = :{name}" for name in wanted)
    rows = " UNION ALL ".join(
        f"SELECT * FROM totals WHERE span = {span} AND grain = {grain} AND at >= {since:d}"
        f"{'' if until is None else f' AND at < {until:d}'}{filters}"
        for span, since, until in ranges
    )
    labels = "".join(f"{name}, " for name in names)
    found = connection.execute(
        f"SELECT {labels}{_SUMS}, json_group_object(currency, cost) FROM"
        f" (SELECT {labels}currency, {_SUMS}, sum(cost) AS cost FROM ({rows}) GROUP BY {labels}currency)"
        f" GROUP BY {', '.join(names) or 'NULL'} ORDER BY {order} LIMIT {limit:d}",
        wanted,
    )
    return [_read_row(names, *row) for row in found]


def _read_row(names: Sequence[str], *values: Any) -> Row:
    totals = Totals(*values[len(names) : -1])
    totals.cost = {currency: amount for currency, amount in json.loads(values[-1]).items() if currency}
    return Row(dict(zip(names, values, strict=False)), totals)
