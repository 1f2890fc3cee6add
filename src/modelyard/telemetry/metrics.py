"""Counters and histograms since the process began. No label takes its value from a client."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import accumulate
from operator import add
from typing import TYPE_CHECKING, Literal, NamedTuple

from modelyard.telemetry.tally import BUCKETS_MS, Tally

if TYPE_CHECKING:
    from prometheus_client import Metric

MEDIA_TYPE = b"text/plain; version=0.0.4; charset=utf-8"
_MOST_MODELS = 2000  # bounds label cardinality, as model names can keep changing
_BOUNDS = [*(str(each / 1000) for each in BUCKETS_MS), "+Inf"]

LabelValues = tuple[str, ...]


class MetricFamily(NamedTuple):
    kind: Literal["counter", "gauge", "histogram"]
    name: str
    help: str
    labels: LabelValues
    values: Mapping[LabelValues, float]  # for a histogram, the sums
    buckets: Mapping[LabelValues, Sequence[int]] = {}


class Metrics:
    def __init__(self) -> None:
        self.alias_of: Callable[[str], str] = str  # what matched a pattern is counted under the pattern
        self._models: set[str] = set()
        self._sums: defaultdict[str, defaultdict[LabelValues, float]] = defaultdict(
            lambda: defaultdict(float)
        )
        self._buckets: defaultdict[str, dict[LabelValues, list[int]]] = defaultdict(dict)

    def add(self, tally: Tally) -> None:
        sums = self._sums
        for (_, _, name, path, decision, status), group in tally.groups.items():
            model = self._label(name)
            if group.requests:
                sums["requests"][path, model, str(status)] += group.requests
                self._observe("request_duration_seconds", model, group.duration_ms, group.durations)
            if group.timed:
                self._observe("first_token_seconds", model, group.first_token_ms, group.first_tokens)
            for family, labels, amount in (
                ("decisions", (decision or "", model), decision and group.requests),
                ("tokens", (model, "input"), group.input_tokens),
                ("tokens", (model, "output"), group.output_tokens),
                ("cached_tokens", (model,), group.cached_tokens),
                ("cache_hits", (model,), group.cache_hits),
                ("wait_seconds", (model,), group.wait_ms / 1000),
                *(("cost", (model, currency), cost) for currency, cost in group.cost.items()),
            ):
                if amount:
                    sums[family][labels] += amount
        for (name, backend), count in tally.failed_attempts.items():
            sums["failed_attempts"][self._label(name), backend] += count

    def count_other(self, status: int) -> None:
        """Counts a request that is not for a model, or that matches no route."""
        self._sums["requests"]["other", "", str(status)] += 1

    def families(self) -> list[MetricFamily]:
        """A snapshot of the metrics, safe to render on another thread."""
        return [
            MetricFamily(kind, name, text, labels, dict(self._sums[name]), dict(self._buckets[name]))
            for kind, name, text, labels in _FAMILIES
        ]

    def _observe(self, family: str, model: str, milliseconds: int, counts: list[int]) -> None:
        self._sums[family][model,] += milliseconds / 1000
        before = self._buckets[family].get((model,))
        self._buckets[family][model,] = list(map(add, before, counts)) if before else counts

    def _label(self, name: str) -> str:
        model = self.alias_of(name)
        if len(self._models) < _MOST_MODELS:
            self._models.add(model)
        return model if model in self._models else "other"


_FAMILIES: tuple[tuple[Literal["counter", "histogram"], str, str, LabelValues], ...] = (
    ("counter", "requests", "Requests that have ended. 499 is a hang-up.", ("route", "model", "status")),
    ("counter", "decisions", "Requests that a routing decision matched.", ("decision", "model")),
    ("counter", "tokens", "Tokens, reported or estimated.", ("model", "type")),
    ("counter", "cached_tokens", "Input tokens that the backend had cached.", ("model",)),
    ("counter", "cost", "Money spent, by the models' pricing.", ("model", "currency")),
    ("counter", "cache_hits", "Requests answered from the response cache.", ("model",)),
    ("counter", "wait_seconds", "Time spent waiting for a queue or a load.", ("model",)),
    ("counter", "failed_attempts", "Tries that failed, retried or not.", ("model", "backend")),
    ("histogram", "request_duration_seconds", "From a request's last byte to its reply's.", ("model",)),
    ("histogram", "first_token_seconds", "From a request's last byte to the first output.", ("model",)),
)


def render(families: Iterable[MetricFamily]) -> bytes:
    """Prometheus's text format. Blocks."""
    from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest

    class Ours:
        def collect(self) -> "Iterable[Metric]":
            return map(_metric, families)

    registry = CollectorRegistry()
    registry.register(Ours())
    ProcessCollector(registry=registry)
    return generate_latest(registry)


def _metric(family: MetricFamily) -> "Metric":
    from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily

    name = f"modelyard_{family.name}"
    if family.kind == "histogram":
        histogram = HistogramMetricFamily(name, family.help, labels=family.labels)
        for labels, total in family.values.items():
            counts = zip(_BOUNDS, accumulate(family.buckets[labels]), strict=True)
            histogram.add_metric(labels, list(counts), total)
        return histogram
    kind = CounterMetricFamily if family.kind == "counter" else GaugeMetricFamily
    metric = kind(name, family.help, labels=family.labels)
    for labels, value in family.values.items():
        metric.add_metric(labels, value)
    return metric
