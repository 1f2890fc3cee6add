"""Usage as the control API and the command line show it. Days are UTC."""

import time
from collections.abc import Collection, Mapping
from datetime import UTC, date, datetime, timedelta
from typing import Any

from modelyard.base.problems import UserError
from modelyard.stores.usage import DAY, HOUR, MINUTE, Dimension, UsageQuery, UsageStore
from modelyard.telemetry.record import Totals

SHOWN = ("requests", "errors", "hang_ups", "cache_hits", "estimated")
SHOWN_TOKENS = ("input_tokens", "output_tokens", "cached_tokens")
USUAL_DAYS = 30
_EPOCH = date(1970, 1, 1)


def describe_totals(totals: Totals) -> dict[str, Any]:
    rate = totals.generated_tokens * 1000 / totals.generating_ms if totals.generating_ms else None
    return {
        **{name: getattr(totals, name) for name in (*SHOWN, *SHOWN_TOKENS)},
        "first_token_ms": round(totals.first_token_ms / totals.timed, 1) if totals.timed else None,
        "tokens_per_second": rate and round(rate, 1),
        "cost": {currency: round(amount, 10) for currency, amount in totals.cost.items()},
        "dearest_cost": {
            currency: round(amount + totals.saved.get(currency, 0.0), 10)
            for currency, amount in totals.cost.items()
        },
    }


async def report_usage(
    store: UsageStore,
    by: Collection[Dimension],
    since: date | None,
    until: date | None,
    only: Mapping[Dimension, str | None],
    limit: int,
) -> dict[str, Any]:
    """`since` and `until` are both included. `total` counts each request once.

    So it also covers the rows that are over the limit, and requests with no end user or tag to be listed by.
    """
    today = datetime.now(UTC).date()
    until = min(until or today, today)
    since = since or max(until, _EPOCH) - timedelta(USUAL_DAYS - 1)
    if since > until:
        raise UserError(f"There are no days from {since} to {until}. Give an earlier start.")
    end = None if until == today else ((until - _EPOCH).days + 1) * DAY
    query = UsageQuery((since - _EPOCH).days * DAY, end, _given(only))
    rows, whole = await store.summary(query, by, limit + 1), await store.summary(query, (), 1)
    return {
        "since": since.isoformat(),
        "until": until.isoformat(),
        "data": [_labels(row.labels) | describe_totals(row.totals) for row in rows[:limit]],
        "has_more": len(rows) > limit,
        "total": describe_totals(whole[0].totals if whole else Totals()),
    }


async def report_series(store: UsageStore, step: str, points: int, model: str | None) -> dict[str, Any]:
    """Totals per step, oldest first, including steps with no requests. The last step is incomplete."""
    span = {"minute": MINUTE, "hour": HOUR, "day": DAY}[step]
    since = (int(time.time()) // span - points + 1) * span
    found = {
        row.labels["at"]: row.totals
        for row in await store.series(UsageQuery(since, only=_given({"model": model})), span)
    }
    times = range(since, since + points * span, span)
    return {
        "step_seconds": span,
        "data": [{"at": at, **describe_totals(found.get(at, Totals()))} for at in times],
    }


def _given(filters: Mapping[Dimension, str | None]) -> dict[Dimension, str]:
    return {name: value for name, value in filters.items() if value is not None}


def _labels(labels: Any) -> dict[str, Any]:
    day = {"day": (_EPOCH + timedelta(seconds=labels["at"])).isoformat()} if "at" in labels else {}
    return day | {name: value for name, value in labels.items() if name != "at"}
