"""Aggregates request records, so that SQLite and Prometheus handle a few rows instead of every request."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from modelyard.telemetry.record import HUNG_UP, RequestRecord, Totals, add_money

BUCKETS_MS = (10, 25, 50, 100, 250, 500, 1000, 2500, 5000, 10_000, 30_000, 60_000, 120_000, 300_000, 900_000)


def _no_counts() -> list[int]:
    return [0] * (len(BUCKETS_MS) + 1)


@dataclass(slots=True)
class Group(Totals):
    """The requests that share a key, a team, a model, a path, a decision and a status."""

    duration_ms: int = 0
    wait_ms: int = 0
    durations: list[int] = field(default_factory=_no_counts)  # by bucket
    first_tokens: list[int] = field(default_factory=_no_counts)


class Tally:
    def __init__(self) -> None:
        self.groups: defaultdict[tuple[str, str, str, str, str | None, int], Group] = defaultdict(Group)
        self.failed_attempts: Counter[tuple[str, str]] = Counter()  # by model and backend

    def add(self, records: Iterable[RequestRecord]) -> None:
        groups = self.groups
        for record in records:
            group = groups[record.key, record.team, record.model, record.path, record.decision, record.status]
            duration, first = record.duration_ms, record.first_token_ms
            group.requests += 1
            group.duration_ms += duration
            group.durations[bisect_left(BUCKETS_MS, duration)] += 1
            if record.wait_ms:
                group.wait_ms += record.wait_ms
            if first is not None:
                group.timed += 1
                group.first_token_ms += first
                group.first_tokens[bisect_left(BUCKETS_MS, first)] += 1
                if record.output_tokens:
                    group.generated_tokens += record.output_tokens
                    group.generating_ms += duration - (first if record.stream else record.wait_ms)
            if record.shares:
                self._add_shares(record)
            else:
                group.input_tokens += record.input_tokens
                group.output_tokens += record.output_tokens
                group.cached_tokens += record.cached_tokens
                if record.cost:
                    add_money(group.cost, record.cost)
            if record.saved:
                add_money(group.saved, record.saved)
            if record.status >= 400 or record.is_estimated or record.is_cache_hit or record.failed_attempts:
                self._add_rare_counts(record, group)

    def _add_shares(self, record: RequestRecord) -> None:
        """A graph is one request, but each model is charged for its own calls."""
        for share in record.shares:
            group = self.groups[
                record.key, record.team, share.model, record.path, record.decision, record.status
            ]
            group.input_tokens += share.input_tokens
            group.output_tokens += share.output_tokens
            group.cached_tokens += share.cached_tokens
            add_money(group.cost, share.cost or {})

    def _add_rare_counts(self, record: RequestRecord, group: Group) -> None:
        group.hang_ups += record.status == HUNG_UP
        group.errors += record.status >= 400 and record.status != HUNG_UP
        group.estimated += record.is_estimated
        group.cache_hits += record.is_cache_hit
        for attempt in record.failed_attempts:
            self.failed_attempts[attempt.model, attempt.backend] += 1
