"""Predictions beside what really happened, and the curves of quality against cost that follow from them.

A router picks the model with the highest `predicted score - price * predicted cost`. At a very high price
every prompt goes to its cheapest model. As the price falls, prompts move to dearer ones one at a time, and
each move is a point of the curve.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np

from modelyard.routing.learning.features import Array

# The most by which the mean score may fall short of that asked for, at two standard errors.
_TOLERATED_SHORTFALL = 0.01


@dataclass(frozen=True)
class Curve:
    """Points in the order of falling price. Quality and cost are shares of the best single model's."""

    prices: Array
    qualities: Array
    costs: Array
    margins: Array  # by how much each quality might be overstated
    best_shares: Array  # of the prompts, that go to the best single model

    def cost_of(self, quality: float) -> float:
        """The least that reaches `quality`, by mixing two neighbouring points or on the best model alone."""
        reaching = (self.qualities >= quality - 1e-9).nonzero()[0]
        if not len(reaching):
            return 1.0
        step = slice(max(reaching[0] - 1, 0), reaching[0] + 1)
        return min(1.0, float(np.interp(quality, self.qualities[step], self.costs[step])))

    def quality_at(self, costs: Array | float) -> Array:
        return np.asarray(np.interp(costs, np.maximum.accumulate(self.costs), self.qualities))

    def keeping(self, quality: float) -> int | None:
        """The first point that keeps `quality` with its margin, unless the best model alone is cheaper."""
        safe = ((self.qualities - self.margins >= quality) & (self.costs < 1 - 1e-9)).nonzero()[0]
        return int(safe[0]) if len(safe) else None


@dataclass(frozen=True)
class Trials:
    """A row for each prompt, and a column for each model."""

    predicted_scores: Array  # by a fit that had not seen the prompt
    predicted_costs: Array
    scores: Array
    costs: Array

    def among(self, columns: Sequence[int]) -> "Trials":
        """For these models, on the prompts that have a score from each."""
        return self.part(~np.isnan(self.scores[:, columns].sum(axis=1)), columns)

    def part(self, rows: Array, columns: Sequence[int]) -> "Trials":
        return Trials(*(getattr(self, it.name)[rows][:, columns].astype(float) for it in fields(self)))

    @cached_property
    def best(self) -> int:
        """The model with the highest mean score, and of equals the cheapest."""
        return int(np.lexsort((self.costs.mean(axis=0), -self.scores.mean(axis=0).round(9)))[0])

    @property
    def is_free(self) -> bool:
        return not self.costs.any()

    @cached_property
    def calls_to_best(self) -> Array:
        """Costs that count only calls to the best model."""
        return np.broadcast_to(np.eye(self.scores.shape[1])[self.best], self.scores.shape)

    @cached_property
    def relative(self) -> tuple[Array, Array]:
        """Scores and costs, as shares of the best model's means. If all are free, its calls are the cost."""
        costs = self.calls_to_best if self.is_free else self.costs
        usual = costs.mean(axis=0)
        return self.scores / self._best_score, costs / (usual[self.best] or usual.max())

    @property
    def _best_score(self) -> float:
        return float(self.scores[:, self.best].mean()) or 1.0

    def learned(self) -> Curve:
        return self._learned

    @cached_property
    def _learned(self) -> Curve:
        return self._curve(
            self.predicted_scores, self.calls_to_best if self.is_free else self.predicted_costs
        )

    def by_share(self) -> Curve:
        """From no calls to the best model to all, which takes prices below 0."""
        return self._by_share

    @cached_property
    def _by_share(self) -> Curve:
        return self._curve(self.predicted_scores, self.calls_to_best, lowest_price=-np.inf)

    def oracle(self) -> Curve:
        return self._curve(*self.relative)

    def random_mixing(self) -> Curve:
        scores, costs = (np.broadcast_to(each.mean(axis=0), each.shape) for each in self.relative)
        return self._curve(scores, costs)

    def predicting(self, scores: Array) -> "Trials":
        return replace(self, predicted_scores=scores)

    def apgr(self) -> float:
        """For two models: the mean share of the gap that is recovered, over all shares of calls."""
        curve = self.by_share()
        weak, gap = curve.qualities[0], curve.qualities[-1] - curve.qualities[0]
        return float((np.trapezoid(curve.qualities, curve.best_shares) - weak) / gap) if gap > 1e-9 else 0.5

    def beats_chance(self, curve: Curve) -> bool:
        """Whether the curve lies above random mixing, on average, by over three standard errors."""
        scores, costs = self.relative
        cheapest = int(costs.mean(axis=0).argmin())
        span = np.linspace(costs[:, cheapest].mean(), 1, 101)
        lead = (curve.quality_at(span) - self.random_mixing().quality_at(span)).mean()
        # Moving prompts in a random order traces a Brownian bridge, whose mean has a twelfth of the variance.
        error = np.sqrt((scores[:, self.best] - scores[:, cheapest]).var() / len(scores) / 12)
        return bool(lead > 3 * error + 1e-9)

    def _curve(self, scores: Array, costs: Array, lowest_price: float = 0) -> Curve:
        """Of a router that believes these scores and costs."""
        count, rows = len(scores), np.arange(len(scores))
        losses = self.scores - self.scores[:, [self.best]]
        tallies = np.stack([*self.relative, self.calls_to_best, losses, losses**2], axis=-1)
        current = np.where(costs == costs.min(axis=1, keepdims=True), scores, -np.inf).argmax(axis=1)
        prices, changes = [np.array([np.inf])], [tallies[rows, current].sum(axis=0, keepdims=True)]
        while len(rows):
            gains, extras = (each[rows] - each[rows, current][:, None] for each in (scores, costs))
            slopes = np.divide(gains, extras, out=np.full(gains.shape, -np.inf), where=extras > 0)
            moves = slopes.max(axis=1) > lowest_price
            rows, following = rows[moves], slopes.argmax(axis=1)[moves]
            prices.append(slopes.max(axis=1)[moves])
            changes.append(tallies[rows, following] - tallies[rows, current[moves]])
            current = following
        order = np.argsort(-np.concatenate(prices), kind="stable")
        falling, means = np.concatenate(prices)[order], np.concatenate(changes)[order].cumsum(axis=0) / count
        ends = np.append(falling[1:] != falling[:-1], True)  # prompts with one price move together
        quality, cost, share, loss, square = means[ends].T
        # One more loss than was seen is allowed for, since a few prompts may show none by luck.
        error = np.sqrt((np.maximum(square - loss**2, 0) + 1 / count) / count)
        margins = np.maximum(error, 2 * error - _TOLERATED_SHORTFALL) / self._best_score
        return Curve(_between(falling[ends][1:], lowest_price), quality, cost, margins, share)


def _between(moves: Array, lowest_price: float) -> Array:
    """A price before the first move, one between each two, and one after the last."""
    if not len(moves):
        return np.ones(1)
    last = max(lowest_price, moves[-1] - abs(moves[-1]) - 1)
    edges = np.concatenate([[moves[0] + abs(moves[0]) + 1], moves, [last]])
    middles: Array = (edges[:-1] + edges[1:]) / 2
    return middles
