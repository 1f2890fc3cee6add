"""`latency_aware` and `automix`."""

from statistics import fmean

from modelyard.config.schema.routing import algorithms
from modelyard.config.schema.routing.decisions import Decision
from modelyard.routing.selection.measures import costs, percentile, qualities
from modelyard.routing.selection.selector import Option, Selector, by_score
from modelyard.routing.signals.signal import SignalSetup
from modelyard.routing.signals.view import View

_DEFAULT_PERCENTILE = 95
_UNRATED = 50.0


class LatencyAware(Selector):
    """The model whose recent times are, on average, the smallest multiple of the best."""

    async def rank(self, options: list[Option], view: View) -> list[Option]:
        settings = self.decision.algorithm.latency_aware or algorithms.LatencyAwareSettings()
        ttft, tpot = settings.ttft_percentile, settings.tpot_percentile
        if not (ttft or tpot):
            ttft = tpot = _DEFAULT_PERCENTILE
        ratios: list[list[float]] = [[] for _ in options]
        for rank, samples in (
            (ttft, [option.model.speed.to_first_token for option in options]),
            (tpot, [option.model.speed.per_output_token for option in options]),
        ):
            times = [percentile(own, rank) for own in samples] if rank else []
            best = min(filter(None, times), default=1)
            for own, seconds in zip(ratios, times, strict=False):
                if seconds:
                    own.append(seconds / best)
        return by_score(options, [1 / fmean(own) if own else None for own in ratios])


class Automix(Selector):
    """The best quality, less a share of the cost."""

    def __init__(self, decision: Decision, setup: SignalSetup) -> None:
        super().__init__(decision, setup)
        self._settings = (
            decision.algorithm.automix or setup.config.document.global_.router.model_selection.automix
        )

    async def rank(self, options: list[Option], view: View) -> list[Option]:
        return by_score(options, self.scores(options, view))

    def scores(self, options: list[Option], view: View) -> list[float]:
        prices = costs(options, view)
        highest_price = max(filter(None, prices), default=0)
        tradeoff = (
            self._settings.cost_quality_tradeoff if self._settings.cost_aware_routing and highest_price else 0
        )
        return [
            (_UNRATED if quality is None else quality) / 100
            - (tradeoff and tradeoff * (1 if price is None else price / highest_price))
            for quality, price in zip(qualities(options), prices, strict=True)
        ]
