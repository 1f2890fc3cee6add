"""What each value of a fitted router's aim would deliver, on the prompts that it was cross-validated on."""

from dataclasses import dataclass

import numpy as np

from modelyard.config.schema.routing.algorithms import LearnedSettings
from modelyard.routing.learning.policy import policy_for
from modelyard.routing.learning.report import GainReport, report_on
from modelyard.routing.learning.trials import Trials

_STEPS = 100


@dataclass(frozen=True)
class DialPosition:
    value: float
    cost: float  # this and the quality are shares of the best single model's
    quality: float
    dollars: float  # for a prompt
    shares: dict[str, float]  # of the prompts, by model


@dataclass(frozen=True)
class Dial:
    aim: str  # the setting that it turns: keep_quality, share or cost
    value: float
    positions: list[DialPosition]  # by rising value; the present one is among them
    other_aims: dict[str, list[DialPosition]]  # the positions that it would have with each other aim
    report: GainReport


def dial_for(trials: Trials, models: list[str], settings: LearnedSettings) -> Dial:
    curve = trials.learned()
    # Below these a value changes nothing more, or cannot be met.
    lowest = {
        "keep_quality": max(np.floor((curve.qualities - curve.margins)[0] * _STEPS), 0),
        "share": 0,
        "cost": np.ceil(curve.costs.min() * _STEPS),
    }
    aim = next(it for it in ("share", "cost", "keep_quality") if getattr(settings, it) is not None)
    value, aimless = getattr(settings, aim), settings.model_copy(update={"share": None, "cost": None})

    def positions(of: str, *more: float) -> list[DialPosition]:
        values = sorted({*more, *(step / _STEPS for step in range(int(lowest[of]), _STEPS + 1))})
        return [_position(trials, models, aimless.model_copy(update={of: it}), it) for it in values]

    others = {each: found for each in lowest if each != aim and (found := positions(each))}
    return Dial(aim, value, positions(aim, value), others, report_on(trials, models))


def _position(trials: Trials, models: list[str], settings: LearnedSettings, value: float) -> DialPosition:
    """Routes every prompt by the policy that the selector would have."""
    merits = policy_for(trials, settings).merits(trials.predicted_scores, trials.predicted_costs)
    chosen = merits.argmax(axis=1)
    quality, cost, dollars = (
        float(each[np.arange(len(chosen)), chosen].mean()) for each in (*trials.relative, trials.costs)
    )
    shares = np.bincount(chosen, minlength=len(models)) / len(chosen)
    return DialPosition(value, cost, quality, dollars, dict(zip(models, shares.tolist(), strict=True)))
