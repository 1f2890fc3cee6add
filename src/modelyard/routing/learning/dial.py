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
    report: GainReport


def dial_for(trials: Trials, models: list[str], settings: LearnedSettings) -> Dial:
    curve = trials.learned()
    # Below `lowest` a value changes nothing more, or cannot be met.
    if settings.share is not None:
        aim, value, lowest = "share", settings.share, 0.0
    elif settings.cost is not None:
        aim, value, lowest = "cost", settings.cost, np.ceil(curve.costs.min() * _STEPS)
    else:
        aim, value = "keep_quality", settings.keep_quality
        lowest = max(np.floor((curve.qualities - curve.margins)[0] * _STEPS), 0)
    values = sorted({value, *(step / _STEPS for step in range(int(lowest), _STEPS + 1))})
    positions = [_position(trials, models, settings.model_copy(update={aim: it}), it) for it in values]
    return Dial(aim, value, positions, report_on(trials, models))


def _position(trials: Trials, models: list[str], settings: LearnedSettings, value: float) -> DialPosition:
    """Routes every prompt by the policy that the selector would have."""
    merits = policy_for(trials, settings).merits(trials.predicted_scores, trials.predicted_costs)
    chosen = merits.argmax(axis=1)
    quality, cost, dollars = (
        float(each[np.arange(len(chosen)), chosen].mean()) for each in (*trials.relative, trials.costs)
    )
    shares = np.bincount(chosen, minlength=len(models)) / len(chosen)
    return DialPosition(value, cost, quality, dollars, dict(zip(models, shares.tolist(), strict=True)))
