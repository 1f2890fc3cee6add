"""`learned`: ranks by the score and the cost that a fitted router predicts for the prompt."""

import asyncio
from functools import cached_property
from typing import TYPE_CHECKING, Self

from modelyard.base.problems import UserError
from modelyard.config.schema.routing.decisions import Decision
from modelyard.routing.selection.selector import Option, Prediction, Selector, by_score
from modelyard.routing.signals.signal import SignalSetup
from modelyard.routing.signals.view import View

if TYPE_CHECKING:
    from modelyard.routing.learning.dial import Dial
    from modelyard.routing.learning.policy import CostPolicy
    from modelyard.routing.learning.predictor import Predictor
    from modelyard.routing.learning.trials import Trials


class Learned(Selector):
    _predictor: "Predictor"
    _policy: "CostPolicy"
    _trials: "Trials"
    _columns: list[int]  # the predictor's, for the models of the decision's lowest tier
    _names: list[str]
    _mean_scores: dict[str, float]

    @classmethod
    async def compile(cls, decision: Decision, setup: SignalSetup) -> Self:
        selector = cls(decision, setup)
        try:
            await asyncio.to_thread(selector._load)
        except UserError as error:
            raise UserError(f'"{decision.name}" cannot use the learned algorithm. {error}') from error
        return selector

    def _load(self) -> None:
        from modelyard.routing.learning.fitted import read_router
        from modelyard.routing.learning.policy import policy_for

        settings, refs = self.decision.algorithm.learned, self.decision.model_refs
        assert settings is not None
        router, lowest = read_router(settings.file), min(ref.tier for ref in refs)
        self._names = list(dict.fromkeys(ref.model for ref in refs if ref.tier == lowest))
        if unknown := [name for name in self._names if name not in router.models]:
            raise UserError(
                f'{settings.file} knows {", ".join(router.models)}, but not "{unknown[0]}". '
                "Use those names, make it a fallback, or collect its outcomes and fit again."
            )
        self._columns = [router.models.index(name) for name in self._names]
        trials = router.trials.among(self._columns)
        self._predictor, self._policy = router.predictor, policy_for(trials, settings)
        self._trials = router.trials
        self._mean_scores = dict(zip(self._names, trials.scores.mean(axis=0).tolist(), strict=True))

    @cached_property
    def dial(self) -> "Dial":
        """Blocks the first time."""
        from modelyard.routing.learning.dial import dial_for

        assert self.decision.algorithm.learned is not None
        return dial_for(self._trials.among(self._columns), self._names, self.decision.algorithm.learned)

    def mean_score(self, option: Option) -> float | None:
        return self._mean_scores.get(option.name)

    async def rank(self, options: list[Option], view: View) -> list[Option]:
        if not view.ranking_text:
            return by_score(options, [self.mean_score(option) for option in options])
        scores, costs = (each.take(self._columns) for each in self._predictor.predict(view.ranking_text))
        merits = dict(zip(self._names, self._policy.merits(scores, costs).tolist(), strict=True))
        if view.is_preview:
            for option in (each for each in options if each.name in merits):
                column = self._names.index(option.name)
                option.prediction = Prediction(float(scores[column].clip(0, 1)), float(costs[column]))
                option.note = "predicted to score {:.2f} for ${:.6f}".format(*option.prediction)
        return by_score(options, [merits.get(option.name) for option in options])
