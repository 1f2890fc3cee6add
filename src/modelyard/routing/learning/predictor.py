"""Predicts each model's score and cost from a prompt. `fitting.py` finds the weights."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from modelyard.routing.learning.features import BUCKETS, Array, features_of

# Nothing is known of prompts far outside those fitted on, so they count as the most extreme of those.
_MOST_DEVIATIONS = 4


@dataclass(frozen=True)
class Predictor:
    """A linear model of the features, and a smooth correction of its scores.

    The linear model has a column for each model's score, then one for the logarithm of each one's cost.
    """

    buckets: Array  # those that have weights. Row 0 of the next three is zero, and stands for all others
    rarity: Array  # inverse document frequency
    term_weights: Array
    topic_weights: Array
    count_scale: Array  # the mean and the deviation of each count
    count_weights: Array
    intercepts: Array
    cost_factors: Array  # 0 for a free model
    summary_scale: Array
    frequencies: Array  # of the random Fourier features of a summary
    phases: Array
    wave_weights: Array

    @cached_property
    def _rows(self) -> Array:
        return rows_of_buckets(self.buckets)

    @cached_property
    def _terms(self) -> Array:
        """All of a term's numbers in one row, as fetching them from memory is much of a prediction's cost."""
        return np.column_stack([self.rarity, self.term_weights, self.topic_weights])

    def predict(self, prompt: str) -> tuple[Array, Array]:
        """The scores, and the costs in dollars."""
        buckets, counts = features_of(prompt)
        terms = self._terms.take(self._rows.take(buckets), axis=0)
        sums, counts, width = terms[:, 0] @ terms, standardise(counts, self.count_scale), len(self.intercepts)
        linear = (
            sums[1 : 1 + width] / (math.sqrt(sums[0]) or 1) + counts @ self.count_weights + self.intercepts
        )
        scores, log_costs, topics = linear[: width // 2], linear[width // 2 :], sums[1 + width :]
        summary = standardise(summarise(counts, topics, scores), self.summary_scale)
        scores += np.cos(summary @ self.frequencies + self.phases) @ self.wave_weights
        return scores, np.exp(log_costs) * self.cost_factors


def rows_of_buckets(buckets: Array) -> Array:
    rows = np.zeros(BUCKETS, np.int32)
    rows[buckets] = np.arange(1, len(buckets) + 1)
    return rows


def standardise(values: Array, scale: Array) -> Array:
    clipped: Array = np.minimum(
        np.maximum((values - scale[0]) / scale[1], -_MOST_DEVIATIONS), _MOST_DEVIATIONS
    )
    return clipped


def summarise(counts: Array, topics: Array, scores: Array) -> Array:
    """What the correction reads: counts, topics, how easy the prompt seems, and each model's lead."""
    size = np.sqrt((topics * topics).sum(axis=-1, keepdims=True))
    ease = scores.sum(axis=-1, keepdims=True) / scores.shape[-1]
    return np.concatenate([counts, topics / (size + 1e-9), ease, scores - ease], axis=-1)
