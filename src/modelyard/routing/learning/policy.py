"""Turns what a config asks of a fitted router into a price, and ranks models by it."""

from dataclasses import dataclass

import numpy as np

from modelyard.base.problems import UserError
from modelyard.config.schema.routing.algorithms import LearnedSettings
from modelyard.routing.learning.features import Array
from modelyard.routing.learning.trials import Trials


@dataclass(frozen=True)
class CostPolicy:
    price: float
    fixed_costs: Array | None = None  # if set, they are charged in place of the predicted ones

    def merits(self, scores: Array, costs: Array) -> Array:
        """The model with the highest answers."""
        return scores - self.price * (costs if self.fixed_costs is None else self.fixed_costs)


def policy_for(trials: Trials, settings: LearnedSettings) -> CostPolicy:
    """Raises UserError for a cost that no choice of models can reach."""
    calls_to_best = trials.calls_to_best[0]
    # Predicted scores lie near 0 to 1, so these prices outweigh any difference between them.
    always_best, never_best = CostPolicy(10, 1 - calls_to_best), CostPolicy(10, calls_to_best)
    if settings.share is not None:
        if settings.share in (0, 1):
            return always_best if settings.share else never_best
        curve = trials.by_share()
        return CostPolicy(
            float(curve.prices[np.abs(curve.best_shares - settings.share).argmin()]), calls_to_best
        )
    curve = trials.learned()
    if settings.cost is None:
        point = curve.keeping(settings.keep_quality)
    elif len(affordable := (curve.costs <= settings.cost).nonzero()[0]):
        point = int(affordable[-1])
    else:
        least = np.ceil(curve.costs.min() * 100) / 100
        raise UserError(f"The cheapest models cost more than that. Set cost to {least:g} or more.")
    if point is None:
        return always_best
    return CostPolicy(float(curve.prices[point]), calls_to_best if trials.is_free else None)
