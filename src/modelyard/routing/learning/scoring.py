"""Puts the prompts of an outcomes file through a config's routing, and looks up what its choices scored."""

import math
from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from modelyard.base.problems import UserError
from modelyard.routing.explain import Preview, preview
from modelyard.routing.learning.features import Array
from modelyard.routing.learning.report import CurvePoint
from modelyard.routing.learning.table import FEWEST_PROMPTS, OutcomeTable
from modelyard.routing.learning.trials import Trials
from modelyard.routing.router import Router


@dataclass
class Choices:
    """What a config does with each prompt of a table."""

    chances: Array  # that each model gets the prompt; all 0 if the prompt cannot be scored
    decisions: list[str] = field(default_factory=list)
    values: dict[str, Array] = field(default_factory=dict)  # by signal or score; NaN where it gave none
    unscored: Counter[str] = field(default_factory=Counter)  # by reason
    offered: set[str] = field(default_factory=set)  # every model that was considered
    uses_learned: bool = False

    @property
    def is_scored(self) -> Array:
        return np.asarray(self.chances.any(axis=1))


@dataclass(frozen=True)
class DecisionRow:
    name: str
    prompts: int
    score: float
    best_model_score: float  # on the same prompts
    dollars: float  # for a prompt
    shares: dict[str, float]  # by model


@dataclass(frozen=True)
class Threshold:
    """Send a prompt to `strong` if the signal's value is beyond `value`, and otherwise to `weak`."""

    signal: str
    is_above: bool
    value: float
    strong: str
    weak: str
    apgr: float
    point: CurvePoint


@dataclass(frozen=True)
class ConfigScore:
    score: float
    dollars: float
    point: CurvePoint
    random_quality: float  # at the same cost
    learned_quality: float
    decisions: list[DecisionRow]
    thresholds: list[Threshold]
    useless_signals: list[str]  # no threshold on these saves anything beyond chance


async def make_choices(router: Router, table: OutcomeTable, asked: str | None) -> Choices:
    """`asked` is the name that the requests ask for. Raises UserError if too few prompts can be scored."""
    choices = Choices(np.zeros(table.scores.shape))
    for row, prompt in enumerate(table.prompts):
        seen = await preview(router, {"model": asked, "text": prompt}, with_verdicts=False)
        choices.decisions.append(seen["routing_decision"] or "(no decision)")
        choices.offered.update(each["model"] for each in seen["candidates"])
        choices.uses_learned |= any("prediction" in each for each in seen["candidates"])
        scores = {f"score:{name}": value for name, value in seen.get("scores", {}).items()}
        for name, value in (seen.get("signal_values", {}) | scores).items():
            if name not in choices.values:
                choices.values[name] = np.full(len(table.prompts), np.nan)
            choices.values[name][row] = value
        chances = _chances(seen)
        if reason := _why_unscored(seen, chances, table, row):
            choices.unscored[reason] += 1
        else:
            choices.chances[row] = [chances.get(name, 0) for name in table.models]
    if choices.is_scored.sum() < FEWEST_PROMPTS:
        reasons = "; ".join(f"{count:,} {reason}" for reason, count in choices.unscored.most_common(3))
        raise UserError(
            f"Too few prompts can be scored: {reasons}. The outcomes are for {', '.join(table.models)}. "
            "Give the config's models those names, or ask for another route with --model."
        )
    return choices


def _chances(seen: Preview) -> dict[str, float]:
    shares = {each["model"]: each["share"] for each in seen["candidates"] if each.get("share")}
    return shares or {seen["selected_model"]: 1.0}


def _why_unscored(seen: Preview, chances: dict[str, float], table: OutcomeTable, row: int) -> str | None:
    if seen["error"]:
        return f"are refused with {seen['error']['code']}"
    if seen["selection_status"] == "execution_required":
        return "are routed by calling a model"
    if seen["selected_model"] is None:
        return "are answered with no model"
    if unknown := [name for name in chances if name not in table.models]:
        return f'go to "{unknown[0]}", which has no outcomes'
    return "lack a model's score" if np.isnan(table.scores[row]).any() else None


def score_choices(choices: Choices, trials: Trials, models: list[str], keep_quality: float) -> ConfigScore:
    """`trials` are those of the prompts that could be scored."""
    is_scored = choices.is_scored
    chances, decided = choices.chances[is_scored], np.array(choices.decisions)[is_scored]
    scores, dollars = (trials.scores * chances).sum(axis=1), (trials.costs * chances).sum(axis=1)
    decisions = []
    for name, count in Counter(decided.tolist()).most_common():
        own = decided == name
        shares = {
            it: share for it, share in zip(models, chances[own].mean(axis=0).tolist(), strict=True) if share
        }
        means = (float(each[own].mean()) for each in (scores, trials.scores[:, trials.best], dollars))
        score, best_score, cost = means
        decisions.append(DecisionRow(name, count, score, best_score, cost, shares))
    offered = [column for column, name in enumerate(models) if name in choices.offered]
    columns = offered if len(offered) > 1 else list(range(len(models)))
    found = {
        name: _threshold(name, values[is_scored], trials, columns, models, keep_quality)
        for name, values in choices.values.items()
        if name.removesuffix(":margin") == name or name.removesuffix(":margin") not in choices.values
    }
    point = _point(trials, chances)
    return ConfigScore(
        float(scores.mean()),
        float(dollars.mean()),
        point,
        float(trials.random_mixing().quality_at(point.cost)),
        float(trials.learned().quality_at(point.cost)),
        decisions,
        sorted(filter(None, found.values()), key=lambda each: each.point.cost),
        [name for name, threshold in found.items() if threshold is None],
    )


def _point(trials: Trials, chances: Array) -> CurvePoint:
    quality, cost = (float((each * chances).sum(axis=1).mean()) for each in trials.relative)
    return CurvePoint(cost, quality)


def _threshold(
    signal: str, values: Array, trials: Trials, columns: list[int], models: list[str], keep_quality: float
) -> Threshold | None:
    """The cheapest split on this signal that keeps the quality of the best of these models, with a margin."""
    values, found = np.nan_to_num(values), []
    strong = columns[trials.among(columns).best]
    for weak in (column for column in columns if column != strong):
        for sign in (1, -1):
            pair = trials.among([strong, weak]).predicting(np.column_stack([sign * values, 0 * values]))
            curve = pair.by_share()
            at = curve.keeping(keep_quality)
            if at is None or curve.best_shares[at] == 0 or not pair.beats_chance(curve):
                continue
            value = _shortest_between(sign * float(curve.prices[at]), values)
            chances = np.eye(len(models))[np.where(sign * values > sign * value, strong, weak)]
            names, point = (models[strong], models[weak]), _point(trials, chances)
            found.append(Threshold(signal, sign > 0, value, *names, pair.apgr(), point))
    return min(found, key=lambda each: each.point.cost, default=None)


def _shortest_between(cut: float, values: Array) -> float:
    """`cut` with the fewest digits that leave it between the same two values."""
    below, above = values[values < cut].max(initial=-math.inf), values[values > cut].min(initial=math.inf)
    return next((it for digits in range(9) if below < (it := round(cut, digits)) < above), cut)
