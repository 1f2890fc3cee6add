"""Works out each card's quality indices from `evaluation.records` and the catalog."""

import math
from collections import defaultdict
from collections.abc import Collection
from functools import cache, cached_property
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise

from modelyard.config import catalog
from modelyard.config.catalog import OPERATOR_RATING, CatalogModel
from modelyard.config.report import Report, choices
from modelyard.config.schema.models.evaluation import (
    Benchmark,
    Component,
    EvaluationRecord,
    EvaluationSettings,
    Index,
    Metric,
    Normalization,
)

_Measurements = dict[tuple[str, str, str], float]  # by benchmark, profile and metric
_NO_EFFORT = ("default", "unspecified")


@cache
def _built_in() -> EvaluationSettings:
    return EvaluationSettings.model_validate(catalog.evaluation())


class Ratings:
    """A document's measurements, checked. The catalog's benchmarks are read only if there are any."""

    def __init__(self, evaluation: EvaluationSettings, card_names: Collection[str], report: Report) -> None:
        self._own = evaluation
        self._measured: dict[str, dict[str, _Measurements]] = defaultdict(lambda: defaultdict(dict))
        self._indices: dict[str, Index] = {}  # in dependency order
        if evaluation.records or evaluation.indices or evaluation.benchmarks:
            self._read_indices(report)
        for number, record in enumerate(evaluation.records):
            self._read_record(record, card_names, report.at("records", number))

    def quality(
        self, card_name: str, entry: CatalogModel | None, defaults: tuple[str | None, ...]
    ) -> dict[str, dict[str, float]]:
        """By effort, then index. "" is the default effort: the first of `defaults` that is rated."""
        quality = {
            "" if effort in _NO_EFFORT else effort: {
                f"vllm-sr/{name}@1.0.0": each for name, each in scores.items()
            }
            for effort, scores in (entry.quality if entry else {}).items()
        }
        unasked = next((quality[effort] for effort in defaults if effort in quality), {})
        if unasked:
            quality[""] = unasked | quality.get("", {})
        for effort in quality.keys() | self._measured[card_name].keys():
            self._rate(quality.setdefault(effort, {}), self._measured[card_name][effort])
        return quality

    @cached_property
    def _benchmarks(self) -> dict[str, Benchmark]:
        return {each.id: each for each in (*self._own.benchmarks, *_built_in().benchmarks)}

    def _read_indices(self, report: Report) -> None:
        for key in ("benchmarks", "indices"):
            taken = {each.id for each in getattr(_built_in(), key)}
            for number, each in enumerate(getattr(self._own, key)):
                if each.id in taken:
                    report.at(key, number, "id").error(f'"{each.id}" is defined already', "Use another ID.")
                taken.add(each.id)
        indices = {each.id: each for each in (*self._own.indices, *_built_in().indices)}
        for number, index in enumerate(self._own.indices):
            for position, component in enumerate(index.components):
                self._check_component(
                    component, indices, report.at("indices", number, "components", position)
                )
        parts = {
            name: [each.index for each in index.components if each.index] for name, index in indices.items()
        }
        try:
            self._indices = {
                name: indices[name] for name in TopologicalSorter(parts).static_order() if name in indices
            }
        except CycleError as cycle:
            report.at("indices").error(
                f"an index is made of itself: {' > '.join(cycle.args[1])}", "Break the circle."
            )

    def _check_component(self, component: Component, indices: Collection[str], report: Report) -> None:
        if component.index is not None and component.benchmark is None:
            if component.index not in indices:
                report.at("index").error(
                    f'there is no index "{component.index}"', choices(component.index, indices)
                )
        elif component.index is not None or component.benchmark is None or component.metric is None:
            report.error(
                "a component is either an index, or a benchmark with a metric", "Write one of the two."
            )
        elif component.benchmark not in self._benchmarks:
            report.at("benchmark").error(
                f'there is no benchmark "{component.benchmark}"',
                choices(component.benchmark, self._benchmarks),
            )
        else:
            self._metric(component.benchmark, component.metric, report.at("metric"))

    def _read_record(self, record: EvaluationRecord, card_names: Collection[str], report: Report) -> None:
        if record.model not in card_names:
            report.at("model").strict(
                f'no model has the card "{record.model}"',
                report.guess(record.model, card_names) or "Remove the record.",
            )
        benchmark = self._benchmarks.get(record.benchmark)
        if benchmark is None:
            report.at("benchmark").warning(
                f'the benchmark "{record.benchmark}" is not defined, so no index uses it',
                "Define it under evaluation.benchmarks.",
            )
            return
        effort = "" if record.reasoning_effort in _NO_EFFORT else record.reasoning_effort
        measured = self._measured[record.model][effort]
        for name, value in record.metrics.items():
            place, key = (
                report.at("metrics", name),
                (benchmark.id, record.benchmark_profile or benchmark.default_profile, name),
            )
            metric = self._metric(benchmark.id, name, place)
            if metric and not metric.range[0] <= value <= metric.range[1]:
                place.strict(
                    f"{record.model}'s {name} is outside the range of {benchmark.id}",
                    f"Write a number from {metric.range[0]:g} to {metric.range[1]:g}.",
                )
            elif measured.setdefault(key, value) != value:
                place.strict("an earlier record gives this measurement another value", "Keep one.")

    def _metric(self, benchmark: str, name: str, report: Report | None = None) -> Metric | None:
        metrics = {each.id: each for each in self._benchmarks[benchmark].metrics}
        if report and name not in metrics:
            report.error(f'{benchmark} has no metric "{name}"', choices(name, metrics))
        return metrics.get(name)

    def _rate(self, scores: dict[str, float], measured: _Measurements) -> None:
        for (benchmark, _, _), value in measured.items():
            if benchmark == OPERATOR_RATING:
                scores[OPERATOR_RATING] = 100 * value
        for name, index in self._indices.items():
            shares = [(each.weight, self._share(each, scores, measured)) for each in index.components]
            known = [(weight, share) for weight, share in shares if share is not None]
            weight = sum(weight for weight, _ in known)
            needed = {"require_all": 1, "require_coverage": index.missing.minimum}.get(
                index.missing.policy, 0
            )
            if known and weight >= needed * sum(weight for weight, _ in shares) - 1e-9:
                mean = sum(weight * share for weight, share in known) / weight
                scores[name] = round(index.scale[0] + mean * (index.scale[1] - index.scale[0]), 6)

    def _share(self, component: Component, scores: dict[str, float], measured: _Measurements) -> float | None:
        if component.index in self._indices and component.index in scores:
            low, high = self._indices[component.index].scale
            share = (scores[component.index] - low) / (high - low)
            return _normalized(share, component.normalization) if component.normalization else share
        benchmark = self._benchmarks.get(component.benchmark or "")
        metric = self._metric(benchmark.id, component.metric or "") if benchmark else None
        if benchmark is None or metric is None:
            return None
        profiles = component.benchmark_profiles or (component.benchmark_profile or benchmark.default_profile,)
        keys = ((benchmark.id, profile, metric.id) for profile in profiles)
        if (value := next((measured[key] for key in keys if key in measured), None)) is None:
            return None
        if normalization := component.normalization or metric.normalization:
            return _normalized(value, normalization)
        share = (value - metric.range[0]) / (metric.range[1] - metric.range[0])
        return share if metric.direction == "higher_is_better" else 1 - share


def _normalized(value: float, how: Normalization) -> float:
    if how.type == "one_minus":
        value = 1 - value
    elif how.type == "linear_clamp":
        value = (value - how.min) / (how.max - how.min)
    elif how.type == "logistic":
        value = (1 + math.tanh(how.k * (value - how.x0) / 2)) / 2
    elif how.type == "piecewise_linear":
        points = sorted({point.input: point.output for point in how.points}.items())
        within = min(max(value, points[0][0]), points[-1][0])
        (x0, y0), (x1, y1) = next(pair for pair in pairwise(points) if within <= pair[1][0])
        value = y0 + (y1 - y0) * (within - x0) / (x1 - x0)
    return min(max(value, 0), 1)
