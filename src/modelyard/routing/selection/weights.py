"""Shares requests out among a decision's models by their weights."""

import asyncio
import math
import random
from collections.abc import Sequence

from modelyard.config.schema.routing.model_ref import ModelRef
from modelyard.delivery.replicas.breaker import COOLING
from modelyard.routing.selection.selector import Option


class Shares:
    """Smooth weighted rotation: weights 2 and 1 give a, b, a rather than a, a, b."""

    def __init__(self, refs: Sequence[ModelRef]) -> None:
        self._weights = {ref.model: 1.0 if ref.weight is None else ref.weight for ref in refs}
        self._credit = dict.fromkeys(self._weights, 0.0)

    def rank(self, options: list[Option], *, takes_a_turn: bool) -> list[Option]:
        """Whose turn it is first. A model that is cooling down has no turn, so the rest share its part."""
        weights, credit, now = self._weights, self._credit, asyncio.get_running_loop().time()
        ready, idle, standing = [], [], {}
        for each in options:
            if weights[each.name] and each.breaker.state(now) != "open":
                ready.append(each)
                standing[each] = credit[each.name] + weights[each.name]
            else:
                idle.append(each)
                each.note = each.note or (COOLING if weights[each.name] else "has a weight of 0")
        ready.sort(key=standing.__getitem__, reverse=True)
        if takes_a_turn and ready:
            ready[0].note = "it is its turn, by weight"
            for each in ready:
                credit[each.name] += weights[each.name]
                credit[ready[0].name] -= weights[each.name]
        return ready + idle

    def explain(self, options: list[Option]) -> None:
        total = sum(self._weights[each.name] for each in options) or 1
        for each in options:
            each.share = self._weights[each.name] / total
            each.note = f"takes {each.share:.0%} by weight"


def draw_by_weight(options: list[Option]) -> list[Option]:
    """For a later tier, which few requests reach: a rotation could fall into step with those that do."""
    weights = {it: it.candidate.ref.weight for it in options if it.candidate and it.candidate.ref}
    if all(weight is None for weight in weights.values()):
        return options
    return sorted(
        options, key=lambda it: math.inf if weights[it] == 0 else random.expovariate(weights[it] or 1)
    )
