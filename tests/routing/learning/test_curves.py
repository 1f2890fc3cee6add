import numpy as np
import pytest

from modelyard.routing.learning.trials import Trials


def random_trials(count=300, models=4):
    random = np.random.default_rng(0)
    chances = random.uniform(0, 1, (count, models)) * np.linspace(0.6, 1, models)
    costs = random.uniform(1, 3, (count, models)) * np.arange(1, models + 1)
    scores = (random.uniform(0, 1, chances.shape) < chances).astype(float)
    return Trials(chances, costs * random.uniform(0.8, 1.2, costs.shape), scores, costs)


def test_every_point_is_what_a_router_with_its_price_would_get():
    trials = random_trials()
    curve, rows = trials.learned(), np.arange(300)
    assert len(curve.prices) > 100
    for price, quality, cost in zip(curve.prices, curve.qualities, curve.costs, strict=True):
        chosen = (trials.predicted_scores - price * trials.predicted_costs).argmax(axis=1)
        assert quality == pytest.approx(trials.scores[rows, chosen].mean() / trials.scores[:, 3].mean())
        assert cost == pytest.approx(trials.costs[rows, chosen].mean() / trials.costs[:, 3].mean())


def test_the_baselines_of_a_case_worked_by_hand():
    scores, costs = np.array([[1, 1], [1, 1], [0, 1], [0, 1.0]]), np.tile([1.0, 10], (4, 1))
    trials = Trials(scores, costs, scores, costs)
    assert trials.oracle().cost_of(1) == pytest.approx(0.55)
    assert trials.random_mixing().cost_of(0.75) == pytest.approx(0.55)
    assert trials.apgr() == pytest.approx(0.75)
    assert trials.predicting(1 - scores).apgr() == pytest.approx(0.25)
    assert trials.predicting(0 * scores).apgr() == pytest.approx(0.5)


def test_the_margin_shrinks_as_the_data_grows():
    few, many = (random_trials(count).learned().margins.mean() for count in (100, 10_000))
    assert few > 10 * many > 0
