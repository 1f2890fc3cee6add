"""`multi_factor`: quality, latency, cost and load, weighted or compared in order of priority."""

from collections import Counter
from functools import partial

from modelyard.config.schema.routing.algorithms import Factor, MultiFactorSettings
from modelyard.config.schema.routing.decisions import Decision
from modelyard.delivery.model import Model
from modelyard.delivery.plan import Inner, Plan
from modelyard.delivery.replies.sink import Sink
from modelyard.protocols.call import Call
from modelyard.protocols.errors import GatewayError
from modelyard.routing.selection.measures import costs, output_tokens, percentile, qualities, spread
from modelyard.routing.selection.selector import Option, Selector, by_score
from modelyard.routing.signals.signal import SignalSetup
from modelyard.routing.signals.view import View

_Factors = dict[Factor, list[float | None]]


class MultiFactorSelector(Selector):
    drops_models = True

    def __init__(self, decision: Decision, setup: SignalSetup) -> None:
        super().__init__(decision, setup)
        self._settings = decision.algorithm.multi_factor or MultiFactorSettings()
        self._chosen: Counter[Model] = Counter()  # includes requests that have yet to reach the model

    async def rank(self, options: list[Option], view: View) -> list[Option]:
        ranked = self._rank(options, view)
        if self._settings.slo.max_inflight:
            ranked[0].stage = partial(self._count, ranked[0].model)
        return ranked

    async def _count(self, model: Model, call: Call, plan: Plan, sink: Sink, inner: Inner) -> None:
        self._chosen[model] += 1
        try:
            await inner(sink)
        finally:
            self._chosen[model] -= 1

    def _rank(self, options: list[Option], view: View) -> list[Option]:
        settings = self._settings
        quality = dict(zip(options, qualities(options, settings.quality.index), strict=True))
        for option in options:
            option.note = self._violation(option, quality[option])
        kept = [option for option in options if not option.note]
        if not kept:
            return self._last_resort(options, view)
        rated = [quality[option] for option in kept]
        if None in rated and settings.quality.on_missing == "disable_quality":
            rated = [None] * len(kept)
        factors: _Factors = {
            "quality": rated,
            "latency": self._latencies(kept, view),
            "cost": costs(kept, view, settings.expected_output_tokens),
            "load": [option.model.in_flight for option in kept],
        }
        if settings.objective.strategy == "lexicographic":
            return self._lexicographic(kept, factors)
        return self._weighted(kept, factors)

    def _violation(self, option: Option, quality: float | None) -> str:
        """Which limit the model exceeds, or "". Missing measurements exceed none."""
        model, slo, evidence = option.model, self._settings.slo, self._settings.quality
        if quality is None and evidence.on_missing == "exclude":
            return "has no quality rating"
        if quality is not None and evidence.min_score is not None and quality < evidence.min_score:
            return f"has quality {quality:g}, below min_score"
        rank = self._settings.latency_percentile
        if slo.max_ttft_ms or slo.max_tpot_ms:
            model.speed.forget_if_stale()  # an excluded model gets no new measurements
        if slo.max_ttft_ms:
            seconds = (percentile(model.speed.to_first_token, rank) or 0) + model.expected_wait()
            if seconds * 1000 > slo.max_ttft_ms:
                return f"takes {seconds * 1000:.0f} ms to a first token, over max_ttft_ms"
        if slo.max_tpot_ms and (percentile(model.speed.per_output_token, rank) or 0) * 1000 > slo.max_tpot_ms:
            return "is slower than max_tpot_ms"
        rates = model.pricing and model.pricing.rates()
        if slo.max_cost_per_1m and rates and rates.prompt > slo.max_cost_per_1m:
            return "costs more than max_cost_per_1m"
        if 0 < slo.max_inflight <= (in_flight := max(model.in_flight, self._chosen[model])):
            return f"has {in_flight} requests in flight, and one more would be over max_inflight"
        return ""

    def _last_resort(self, options: list[Option], view: View) -> list[Option]:
        if self._settings.on_no_candidates == "fail":
            reasons = "; ".join(f'"{option.name}" {option.note}' for option in options)
            raise GatewayError(503, "no_eligible_model", f'No model suits "{self.decision.name}": {reasons}.')
        if self._settings.on_no_candidates == "first":
            return options
        prices = costs(options, view, self._settings.expected_output_tokens)
        return by_score(options, [None if price is None else -price for price in prices])

    def _latencies(self, options: list[Option], view: View) -> list[float | None]:
        """With the wait for a queue or a load. An unmeasured model is taken to be as slow as the slowest."""
        settings, speeds = self._settings, [option.model.speed for option in options]
        per_token = settings.latency_metric != "ttft" and any(speed.per_output_token for speed in speeds)
        times = [
            percentile(
                speed.per_output_token if per_token else speed.to_first_token, settings.latency_percentile
            )
            for speed in speeds
        ]
        slowest = max(filter(None, times), default=0)
        tokens = output_tokens(view, settings.expected_output_tokens) if per_token else 1
        return [
            (seconds or slowest) + option.model.expected_wait() / tokens
            for option, seconds in zip(options, times, strict=True)
        ]

    def _weighted(self, options: list[Option], factors: _Factors) -> list[Option]:
        weights = {factor: getattr(self._settings.weights, factor) for factor in factors}
        if not any(weights.values()):
            weights = dict.fromkeys(factors, 1)
        scores, total = [0.0] * len(options), sum(weights.values())
        for factor, values in factors.items():
            for position, share in enumerate(spread(values, lower_is_better=factor != "quality")):
                scores[position] += share * weights[factor] / total
        return by_score(options, scores)

    def _lexicographic(self, options: list[Option], factors: _Factors) -> list[Option]:
        """Rank every model, not only the best, so that fallback follows the same priorities."""
        waiting, ranked = list(range(len(options))), []
        while waiting:
            close = waiting
            for priority in self._settings.objective.priorities:
                values, sign = factors[priority.factor], -1 if priority.factor == "quality" else 1
                if badness := {it: sign * value for it in close if (value := values[it]) is not None}:
                    best = min(badness.values())
                    close = [it for it in badness if badness[it] <= best + abs(best) * priority.tolerance]
            ranked.append(options[close[0]])
            waiting.remove(close[0])
        return ranked
