"""The arithmetic of partitions and mappings.

A score is a range until all of its inputs are read. A band is often settled by the range alone, and then
the dear signals behind it are never computed.
"""

import math
from collections.abc import Collection
from typing import NamedTuple

from modelyard.config.schema.routing.conditions import Bounds
from modelyard.config.schema.routing.projections import Partition, ScoreMapping


class Range(NamedTuple):
    low: float
    high: float

    @property
    def exact(self) -> float | None:
        return self.low if self.low == self.high else None


ANYTHING = Range(-math.inf, math.inf)


def sigmoid(value: float) -> float:
    return (1 + math.tanh(value / 2)) / 2


def within(bounds: Bounds, values: Range) -> bool | None:
    """None if that depends on where in the range the value falls."""
    low, high = values
    if bounds.holds(low) and bounds.holds(high):
        return True
    is_outside = (
        (bounds.gt is not None and high <= bounds.gt)
        or (bounds.gte is not None and high < bounds.gte)
        or (bounds.lt is not None and low >= bounds.lt)
        or (bounds.lte is not None and low > bounds.lte)
    )
    return False if is_outside else None


def emits(mapping: ScoreMapping, output: str, score: Range) -> bool | None:
    is_first = True
    for band in mapping.outputs:
        if band.name == output:
            truth = within(band, score)
            return truth if is_first or not truth else None
        if mapping.method == "threshold_bands":
            truth = within(band, score)
            if truth:
                return False
            is_first = is_first and truth is False
    return False


def band_confidence(mapping: ScoreMapping, output: str, score: Range) -> Range:
    """The confidence of an output that is emitted."""
    if score.exact is None:
        return Range(0.5, 1)
    band = next(band for band in mapping.outputs if band.name == output)
    distance = min((abs(score.low - bound) for bound in band.written), default=1.0)
    confidence = sigmoid(mapping.calibration.slope * distance)
    return Range(confidence, confidence)


def apply_partition(partition: Partition, names: Collection[str], matches: dict[str, float]) -> str | None:
    """Keep one of the members among `names`. Returns the default, if no member matched."""
    matched = {name: matches.pop(name) for name in partition.members if name in matches}
    if not matched:
        if partition.default is None or partition.default not in names:
            return None
        matches[partition.default] = 1.0
        return partition.default
    best = max(matched, key=matched.__getitem__)
    matches[best] = top = matched[best]
    if partition.semantics == "softmax_exclusive" and len(matched) > 1:
        temperature = partition.temperature or 1
        matches[best] = 1 / sum(math.exp((each - top) / temperature) for each in matched.values())
    return None
