"""Usage in SQLite: sums over time, and the latest requests. Several processes may write.

Every sum is stored at several grains, each with only some of its dimensions, and for time spans from one
minute to 64 days. A query reads the coarsest rows that can answer it, so it reads few of them.

End users and tags are a client's own text. Their sums are further rows, which no other total is made of. A
key may add only so many names a day, and these rows are the first to go when the file is full.
"""

import json
import sqlite3
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import partial
from itertools import islice
from operator import add, attrgetter
from typing import Any, Literal, NamedTuple, get_args

import msgspec

from modelyard.base.folders import state_folder
from modelyard.base.problems import UserError
from modelyard.stores.database import Database
from modelyard.telemetry.record import RequestRecord, Totals

MINUTE, HOUR, DAY = 60, 3600, 86400
RECENT_REQUESTS = 1000
OTHER_LABELS = "(other)"

Dimension = Literal["day", "team", "key", "end_user", "tag", "decision", "model"]
DIMENSIONS: tuple[Dimension, ...] = get_args(Dimension)

_LONG_SPANS = (64 * DAY, 8 * DAY, DAY)
_SECONDS_KEPT = {MINUTE: 2 * DAY, HOUR: 90 * DAY}
# The dimensions of each grain, coarsest first. Its number is stored, so never reuse one.
_GRAINS = {
    0: (),
    2: ("model",),
    4: ("team", "decision"),
    1: ("key", "team"),
    5: ("model", "team", "decision"),
    3: ("key", "model", "team", "decision"),
    6: ("end_user",),
    7: ("key", "model", "team", "decision", "end_user"),
    8: ("tag",),
    9: ("key", "model", "team", "decision", "tag"),
}
_SERIES_GRAINS = (0, 2)
_GRAINS_OF_LABEL = {"": (0, 1, 2, 3, 4, 5), "end_user": (6, 7), "tag": (8, 9)}
_LABEL_GRAINS = (*_GRAINS_OF_LABEL["end_user"], *_GRAINS_OF_LABEL["tag"])
_AMOUNTS = ("cost", "saved")  # by currency
_COUNTS = [each.name for each in fields(Totals) if each.name not in _AMOUNTS]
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
    """,
    """
    ALTER TABLE totals RENAME TO old;
    CREATE TABLE totals (
        span INTEGER, grain INTEGER, at INTEGER, key TEXT, model TEXT, team TEXT, decision TEXT, label TEXT,
        currency TEXT, requests INTEGER, errors INTEGER, hang_ups INTEGER, cache_hits INTEGER,
        estimated INTEGER, input_tokens INTEGER, output_tokens INTEGER, cached_tokens INTEGER, timed INTEGER,
        first_token_ms INTEGER, generating_ms INTEGER, generated_tokens INTEGER, cost REAL, saved REAL,
        PRIMARY KEY (span, grain, at, key, model, team, decision, label, currency)
    ) WITHOUT ROWID;
    INSERT INTO totals
        SELECT span, new_grain, at, key, model, '', '', '', currency, requests, errors, hang_ups, cache_hits,
            estimated, input_tokens, output_tokens, cached_tokens, timed, first_token_ms, generating_ms,
            generated_tokens, cost, 0
        FROM old CROSS JOIN (
            SELECT column1 AS old_grain, column2 AS new_grain
            FROM (VALUES (0, 0), (1, 1), (2, 2), (3, 3), (0, 4), (2, 5))
        )
        WHERE grain = old_grain AND (new_grain = grain OR span >= 86400);
    DROP TABLE old;
    CREATE TABLE labels (
        at INTEGER, key TEXT, kind TEXT, label TEXT, PRIMARY KEY (at, key, kind, label)
    ) WITHOUT ROWID
    """,
]
_ADD = (
    f"INSERT INTO totals VALUES ({', '.join('?' * (11 + len(_COUNTS)))}) ON CONFLICT DO UPDATE SET "
    + ", ".join(f"{name} = {name} + excluded.{name}" for name in (*_COUNTS, *_AMOUNTS))
)
_SUMS = ", ".join(f"sum({name}) AS {name}" for name in _COUNTS)


class Sums(NamedTuple):
    """With a label, it is a part of sums that are also added without one."""

    at: float
    key: str
    model: str
    totals: Totals
    team: str = ""
    decision: str = ""
    label_kind: str = ""  # end_user or tag
    label: str = ""


@dataclass(frozen=True)
class UsageQuery:
    """Covers `since` up to, but not including, `until`. Both are span boundaries, and None means now."""

    since: int
    until: int | None = None
    only: Mapping[Dimension, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Row:
    labels: Mapping[str, Any]  # what the query groups by, with `at` for a time
    totals: Totals


class UsageStore:
    def __init__(self) -> None:
        self._database = Database(state_folder() / "usage.db", _MIGRATIONS)

    async def add(
        self, sums: Iterable[Sums], latest: Sequence[RequestRecord], most_labels: int = 1000
    ) -> None:
        """Past `most_labels` end users or tags of one key in a day, new ones count as `OTHER_LABELS`."""

        def write(connection: sqlite3.Connection) -> None:
            connection.executemany(_ADD, _rows(_capped(connection, sums, most_labels)))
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
        names = [name for name in DIMENSIONS[1:] if name in by]
        _grain_for([*names, *query.only])  # refuses also when there are no rows
        order = ", ".join(["requests DESC", *map(_column, names)])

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
        """Deletes expired rows, then the oldest days until the data fits: of labels first, then of all.

        Age is measured from the last day of use before today, so a clock that jumps ahead deletes nothing.
        """
        latest = "SELECT max(at) FROM totals WHERE span = ? AND grain = 0 AND at <= ?"
        (used,) = await self._database.read(lambda it: it.execute(latest, (DAY, now - DAY)).fetchone())
        believed = now if used is None else min(now, used + 2 * DAY)

        def prune(grains: Collection[int], days: int, connection: sqlite3.Connection) -> bool:
            for span in (*_SECONDS_KEPT, *_LONG_SPANS):
                ended_by = believed - min(_SECONDS_KEPT.get(span, days * DAY), days * DAY)
                connection.execute(
                    f"DELETE FROM totals WHERE span = ? AND grain IN {tuple(grains)} AND at <= ?",
                    (span, ended_by - span),
                )
            connection.execute("DELETE FROM labels WHERE at < ?", (believed - 2 * DAY,))
            pages, free, size = (
                connection.execute(f"PRAGMA {name}").fetchone()[0]
                for name in ("page_count", "freelist_count", "page_size")
            )
            return bool((pages - free) * size <= most_bytes)

        def drop_labels(connection: sqlite3.Connection) -> None:
            """The spans that have not ended yet, which age alone never takes."""
            connection.execute(f"DELETE FROM totals WHERE span IN {_LONG_SPANS} AND grain IN {_LABEL_GRAINS}")
            connection.execute("DELETE FROM labels")

        async def shorten(grains: Collection[int]) -> bool:
            days = keep_days
            while not (fits := await self._database.write(partial(prune, grains, days))) and days:
                days = days * 9 // 10
            return fits

        if not (
            await self._database.write(partial(prune, _GRAINS, keep_days)) or await shorten(_LABEL_GRAINS)
        ):
            await self._database.write(drop_labels)
            await shorten(_GRAINS)

    async def close(self) -> None:
        await self._database.close()


def _capped(connection: sqlite3.Connection, sums: Iterable[Sums], most: int) -> Iterator[Sums]:
    """The names are counted in the file, so the limit holds across processes and restarts."""
    of_key, counts = "FROM labels WHERE at = ? AND key = ? AND kind = ?", {}
    for each in sums:
        place = (int(each.at - each.at % DAY), each.key, each.label_kind)
        if (
            each.label
            and not connection.execute(f"SELECT 1 {of_key} AND label = ?", (*place, each.label)).fetchone()
        ):
            if place not in counts:
                (counts[place],) = connection.execute(f"SELECT count(*) {of_key}", place).fetchone()
            if counts[place] >= most:
                yield each._replace(label=OTHER_LABELS)
                continue
            counts[place] += 1
            connection.execute("INSERT INTO labels VALUES (?, ?, ?, ?)", (*place, each.label))
        yield each


def _rows(sums: Iterable[Sums]) -> list[tuple[Any, ...]]:
    merged: dict[tuple[int, int, *tuple[str, ...]], Sequence[float]] = {}
    for at, key, model, totals, team, decision, label_kind, label in sums:
        counts: Sequence[float] = _counts_of(totals)
        minute = int(at - at % MINUTE)
        for currency in totals.cost | totals.saved or [""]:
            values = (*counts, totals.cost.get(currency, 0.0), totals.saved.get(currency, 0.0))
            for grain in _GRAINS_OF_LABEL[label_kind]:
                kept = _GRAINS[grain]
                place = (
                    grain,
                    minute,
                    key if "key" in kept else "",
                    model if "model" in kept else "",
                    team if "team" in kept else "",
                    decision if "decision" in kept else "",
                    label,
                    currency,
                )
                merged[place] = list(map(add, merged[place], values)) if place in merged else values
            counts = [0] * len(counts)  # count the requests once, under the first currency
    return [
        (span, grain, at - at % span, *rest, *numbers)
        for (grain, at, *rest), numbers in merged.items()
        for span in ((*_LONG_SPANS, HOUR, MINUTE) if grain in _SERIES_GRAINS else _LONG_SPANS)
    ]


def _grain_for(names: Collection[str]) -> int:
    for grain, kept in _GRAINS.items():
        if set(names) <= {"at", *kept}:
            return grain
    raise UserError("Usage is kept by end user and by tag, but not by both at once. Leave one of them out.")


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
    grain = _grain_for([*names, *query.only])
    wanted = {_column(name): value.encode(errors="replace").decode() for name, value in query.only.items()}
    filters = "".join(f" AND {name} = :{name}" for name in wanted)
    rows = " UNION ALL ".join(
        f"SELECT * FROM totals WHERE span = {span} AND grain = {grain} AND at >= {since:d}"
        f"{'' if until is None else f' AND at < {until:d}'}{filters}"
        for span, since, until in ranges
    )
    columns = list(map(_column, names))
    labels = "".join(f"{name}, " for name in columns)
    found = connection.execute(
        f"SELECT {labels}{_SUMS}, json_group_object(currency, json_array(cost, saved)) FROM"
        f" (SELECT {labels}currency, {_SUMS}, sum(cost) AS cost, sum(saved) AS saved"
        f" FROM ({rows}) GROUP BY {labels}currency)"
        f" GROUP BY {', '.join(columns) or 'NULL'} ORDER BY {order} LIMIT {limit:d}",
        wanted,
    )
    return [_read_row(names, *row) for row in found]


def _column(name: str) -> str:
    return "label" if name in _GRAINS_OF_LABEL else name


def _read_row(names: Sequence[str], *values: Any) -> Row:
    totals = Totals(*values[len(names) : -1])
    amounts = json.loads(values[-1]).items()
    totals.cost = {currency: cost for currency, (cost, _) in amounts if currency}
    totals.saved = {currency: saved for currency, (_, saved) in amounts if saved}
    return Row(dict(zip(names, values, strict=False)), totals)
