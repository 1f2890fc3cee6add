"""What routing would gain on a set of outcomes, as figures that can be printed, drawn or given as JSON."""

from dataclasses import dataclass

import numpy as np

from modelyard.routing.learning.trials import Curve, Trials

_AIMS = (1.0, 0.99, 0.98, 0.95, 0.9)
_MOST_POINTS = 101
_ENOUGH_PROMPTS = 1000


@dataclass(frozen=True)
class CurvePoint:
    """Both are shares of the best single model's."""

    cost: float
    quality: float


@dataclass(frozen=True)
class ModelRow:
    name: str
    score: float
    dollars: float  # for a prompt
    point: CurvePoint


@dataclass(frozen=True)
class AimRow:
    keep_quality: float
    delivered: CurvePoint  # by the learned selector, with its margin
    learned_cost: float  # these three reach the quality exactly
    random_cost: float
    oracle_cost: float


@dataclass(frozen=True)
class GainReport:
    prompts: int
    best_model: str
    cost_counts_calls: bool  # no model has a cost, so calls to the best one stand in
    models: list[ModelRow]
    aims: list[AimRow]
    apgr: float | None  # of two models only
    curves: dict[str, list[CurvePoint]]  # learned, random and oracle
    warnings: list[str]


def report_on(trials: Trials, models: list[str]) -> GainReport:
    learned, random, oracle = trials.learned(), trials.random_mixing(), trials.oracle()
    qualities, costs = (each.mean(axis=0).tolist() for each in trials.relative)
    scores, dollars = trials.scores.mean(axis=0).tolist(), trials.costs.mean(axis=0).tolist()
    rows = list(map(ModelRow, models, scores, dollars, map(CurvePoint, costs, qualities)))
    best, aims = rows[trials.best], []
    for aim in _AIMS:
        at = learned.keeping(aim)
        delivered = (
            best.point if at is None else CurvePoint(float(learned.costs[at]), float(learned.qualities[at]))
        )
        aims.append(AimRow(aim, delivered, *(each.cost_of(aim) for each in (learned, random, oracle))))
    return GainReport(
        len(trials.scores),
        best.name,
        trials.is_free,
        sorted(rows, key=lambda row: -row.score),
        aims,
        trials.apgr() if len(models) == 2 else None,
        {"learned": _points(learned), "random": _points(random), "oracle": _points(oracle)},
        _warnings(trials, learned, best, min(costs)),
    )


def _points(curve: Curve) -> list[CurvePoint]:
    kept = np.unique(np.linspace(0, len(curve.costs) - 1, _MOST_POINTS).round().astype(int))
    return list(map(CurvePoint, curve.costs[kept].tolist(), curve.qualities[kept].tolist()))


def _warnings(trials: Trials, learned: Curve, best: ModelRow, least_cost: float) -> list[str]:
    count, warnings = len(trials.scores), []
    if best.score == 0:
        return ["There is nothing to gain: every score is 0. Check how the answers were graded."]
    if best.point.cost <= least_cost:
        warnings.append(f'There is nothing to gain: "{best.name}" is both the best and the cheapest. Use it.')
    elif not trials.beats_chance(learned):
        warnings.append(
            "There is nothing to gain from these outcomes: the router does no better than random mixing."
        )
    if count < _ENOUGH_PROMPTS:
        warnings.append(
            f"{count:,} prompts are too little data for firm figures, so keep_quality leaves a wide margin "
            f"and saves less than it could. Collect {_ENOUGH_PROMPTS:,} or more."
        )
    return warnings
