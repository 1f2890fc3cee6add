"""Fits a `Predictor`, and tries it by cross-validation.

Ridge regression on the features gives each model's score and cost. Kernel ridge regression on those scores,
the counts and the topics then corrects what a linear model cannot say, such as that a strong model gains
nothing on prompts that no model can answer.

The correction learns from predictions for prompts that the linear model has not seen. To try it honestly on
one fold, those predictions must not have seen that fold either, so each pair of folds is left out once too.
"""

from itertools import combinations
from typing import NamedTuple

import numpy as np

from modelyard.routing.learning.features import BUCKETS, Array, features_of
from modelyard.routing.learning.fitted import FittedRouter
from modelyard.routing.learning.predictor import Predictor, rows_of_buckets, standardise, summarise
from modelyard.routing.learning.table import OutcomeTable
from modelyard.routing.learning.trials import Trials


class _Ridge(NamedTuple):
    penalty: float
    count_size: float  # of a standardised count, where a prompt's terms together have size 1
    steps: int


# These were chosen by cross-validation on the part of the public outcomes that is not held out.
_FOR_SCORES, _FOR_COSTS = _Ridge(5, 0.04, 12), _Ridge(3, 0.15, 15)
_MOST_WAVES, _WAVE_PENALTY, _SHARPNESS = 1024, 50, 1.5
_TOPIC_SIZE, _SCORE_SIZE = 0.5, 1.4  # in a summary, where a count has size 1
_FOLDS = 5
# A rarer term says little, and its weight would tell of one prompt.
_FEWEST_PROMPTS_FOR_A_TERM = 3
_MOST_TOPICS, _PROMPTS_FOR_A_TOPIC = 32, 100


def fit(table: OutcomeTable) -> FittedRouter:
    design, folds = _Design(table.prompts), np.arange(len(table.prompts)) % _FOLDS
    in_fold, width = [folds == fold for fold in range(_FOLDS)], len(table.models)
    usual_costs = np.nanmean(table.costs, axis=0)
    log_costs = np.log(table.costs / np.where(usual_costs > 0, usual_costs, 1) + 0.01)

    unseen, fitted = np.zeros((len(folds), 2 * width), np.float32), []
    for left_out in in_fold:
        weights = np.hstack(
            [
                design.solve(table.scores, ~left_out, _FOR_SCORES),
                design.solve(log_costs, ~left_out, _FOR_COSTS),
            ]
        )
        unseen[left_out] = design.apply(weights)[left_out]
        fitted.append(weights)
    linear_scores, costs = unseen[:, :width], np.exp(unseen[:, width:])
    cost_factors = usual_costs / np.where(np.isnan(table.costs), 0, costs).sum(axis=0)
    cost_factors *= (~np.isnan(table.costs)).sum(axis=0)
    costs = costs * cost_factors

    without_fold = [linear_scores.copy() for _ in in_fold]
    for one, other in combinations(range(_FOLDS), 2):
        both = design.apply(design.solve(table.scores, ~(in_fold[one] | in_fold[other]), _FOR_SCORES))
        without_fold[one][in_fold[other]] = both[in_fold[other]]
        without_fold[other][in_fold[one]] = both[in_fold[one]]
    topic_weights, topics = design.topics(min(_MOST_TOPICS, len(folds) // _PROMPTS_FOR_A_TOPIC))
    correction, scores = _Correction(design.counts, topics, linear_scores), linear_scores.copy()
    for left_out, inputs in zip(in_fold, without_fold, strict=True):
        waves = correction.waves(inputs)
        scores[left_out] += waves[left_out] @ _solve_waves(
            waves[~left_out], (table.scores - inputs)[~left_out]
        )

    # The folds' mean predicts on the scale that was tried. A fit on all prompts would be shrunk less.
    weights, terms = np.mean(fitted, axis=0), len(design.rarity)
    predictor = Predictor(
        buckets=design.buckets,
        rarity=design.rarity,
        term_weights=weights[:terms],
        topic_weights=topic_weights,
        count_scale=design.count_scale,
        count_weights=weights[terms:-1],
        intercepts=weights[-1],
        cost_factors=cost_factors,
        summary_scale=correction.scale,
        frequencies=correction.frequencies,
        phases=correction.phases,
        wave_weights=_solve_waves(correction.waves(linear_scores), table.scores - linear_scores),
    )
    paid = np.where(np.isnan(table.costs), costs, table.costs)
    return FittedRouter(table.models, predictor, Trials(scores, costs, table.scores, paid))


class _Design:
    """The prompts' features as a matrix: their terms, which are sparse, then their counts, then a 1."""

    def __init__(self, prompts: list[str]) -> None:
        features = [features_of(prompt) for prompt in prompts]
        holders = np.bincount(np.concatenate([each.buckets for each in features]), minlength=BUCKETS)
        is_telling = (holders >= _FEWEST_PROMPTS_FOR_A_TERM) & (holders < len(prompts))
        self.buckets = is_telling.nonzero()[0].astype(np.int32)
        self.rarity = np.append(0, np.log(len(prompts) / holders[self.buckets]) + 1).astype(np.float32)
        counts = np.array([each.counts for each in features])
        self.count_scale = _scale_of(counts)
        self.counts = standardise(counts, self.count_scale)

        # Every prompt gets term 0, which weighs nothing, because `reduceat` cannot sum an empty run.
        term_of = rows_of_buckets(self.buckets)
        terms = [np.append(0, term_of[each.buckets[is_telling[each.buckets]]]) for each in features]
        lengths = np.array([len(each) for each in terms])
        self._terms, self._prompt_starts = np.concatenate(terms).astype(np.intp), lengths.cumsum() - lengths
        by_term = self._terms.argsort(kind="stable")
        self._holders = np.repeat(np.arange(len(prompts)), lengths)[by_term]
        self._term_starts = self._terms[by_term].searchsorted(np.arange(len(self.rarity)))
        sizes = np.sqrt(np.add.reduceat(self.rarity[self._terms] ** 2, self._prompt_starts))
        self._sizes = np.where(sizes > 0, sizes, 1)

    def apply(self, weights: Array) -> Array:
        return np.column_stack([self._times(column[:-1]) + column[-1] for column in weights.T])

    def topics(self, count: int) -> tuple[Array, Array]:
        """Latent semantic analysis, by power iteration: each term's weights, and each prompt's topics."""
        count, terms = min(count, len(self.buckets)), len(self.rarity)
        weights = np.zeros((terms + self.counts.shape[1], count), np.float32)
        topics = np.random.default_rng(0).standard_normal((len(self.counts), count), np.float32)
        for _ in range(5 if count else 0):
            weights[:terms] = np.linalg.qr(
                np.column_stack([*map(self._transposed_times, topics.T)])[:terms]
            ).Q
            topics = np.column_stack([*map(self._times, weights.T)])
        return weights[:terms], topics

    def solve(self, targets: Array, chosen: Array, ridge: _Ridge) -> Array:
        """A column of weights for each column of `targets`, from the chosen rows that are not NaN."""
        return np.column_stack([self._solve(each, chosen & ~np.isnan(each), ridge) for each in targets.T])

    def _solve(self, target: Array, chosen: Array, ridge: _Ridge) -> Array:
        """By conjugate gradients, which need only products with the matrix."""
        sizes = np.ones(len(self.rarity) + self.counts.shape[1], np.float32)
        sizes[len(self.rarity) :] = ridge.count_size

        def mean(values: Array) -> float:
            return float(values[chosen].sum()) / max(1, int(chosen.sum()))

        def gradient(values: Array) -> Array:
            centred = np.where(chosen, values - mean(values), 0).astype(np.float32)
            sized: Array = sizes * self._transposed_times(centred)
            return sized

        weights, residual = np.zeros_like(sizes), gradient(target)
        direction, error = residual.copy(), residual @ residual
        for _ in range(ridge.steps):
            if error < 1e-10:
                break
            change = gradient(self._times(sizes * direction)) + ridge.penalty * direction
            step = error / (direction @ change)
            weights += step * direction
            residual -= step * change
            error, before = residual @ residual, error
            direction = residual + error / before * direction
        weights *= sizes
        return np.append(weights, np.float32(mean(target - self._times(weights))))

    def _times(self, weights: Array) -> Array:
        of_terms, of_counts = np.split(weights, [len(self.rarity)])
        sums = np.add.reduceat((of_terms * self.rarity).take(self._terms, mode="wrap"), self._prompt_starts)
        product: Array = sums / self._sizes + self.counts @ of_counts
        return product

    def _transposed_times(self, values: Array) -> Array:
        sums = np.add.reduceat((values / self._sizes).take(self._holders, mode="wrap"), self._term_starts)
        return np.concatenate([sums * self.rarity, values @ self.counts])


class _Correction:
    """A Gaussian kernel as random Fourier features, which, unlike the kernel itself, keep no prompt's row."""

    def __init__(self, counts: Array, topics: Array, scores: Array) -> None:
        self._counts, self._topics = counts, topics
        self.scale = _scale_of(summarise(counts, topics, scores))
        spreads = self.scale[1, counts.shape[1] :][: topics.shape[1]]
        topic_sizes = _TOPIC_SIZE * spreads * len(spreads) / (spreads.sum() or 1)
        sizes = np.concatenate([np.ones(counts.shape[1]), topic_sizes, [_SCORE_SIZE] * (scores.shape[1] + 1)])
        sizes *= np.sqrt(2 * _SHARPNESS / (sizes @ sizes))
        random, waves = np.random.default_rng(0), min(_MOST_WAVES, len(counts) // 2)
        self.frequencies = random.normal(0, sizes[:, None], (len(sizes), waves)).astype(np.float32)
        self.phases = random.uniform(0, 2 * np.pi, waves).astype(np.float32)

    def waves(self, scores: Array) -> Array:
        summaries = standardise(summarise(self._counts, self._topics, scores), self.scale)
        waves: Array = np.cos(summaries @ self.frequencies + self.phases)
        return waves


def _solve_waves(waves: Array, errors: Array) -> Array:
    # The penalty is for features of unit length, and a cosine's mean square is a half.
    count = waves.shape[1]
    products = waves.T @ waves + _WAVE_PENALTY * count / 2 * np.eye(count)
    return np.linalg.solve(products, waves.T @ np.nan_to_num(errors).astype(np.float32)).astype(np.float32)


def _scale_of(values: Array) -> Array:
    return np.stack([values.mean(axis=0), np.maximum(values.std(axis=0), 1e-3)])
