"""`router_dc` and `hybrid`, which compare the request with what each card says of its model."""

import math
from typing import Self

from modelyard.base.problems import UserError
from modelyard.classifiers.interfaces import Embedder
from modelyard.classifiers.windows import sample
from modelyard.config.schema.routing import algorithms
from modelyard.config.schema.routing.decisions import Decision
from modelyard.protocols.errors import GatewayError
from modelyard.routing.selection.measured import Automix
from modelyard.routing.selection.measures import costs, qualities, spread
from modelyard.routing.selection.selector import Option, Selector, by_score
from modelyard.routing.signals.signal import SignalSetup
from modelyard.routing.signals.view import View


class RouterDc(Selector):
    _embedder: Embedder

    def __init__(self, decision: Decision, setup: SignalSetup) -> None:
        super().__init__(decision, setup)
        defaults = setup.config.document.global_.router.model_selection
        self._settings = decision.algorithm.router_dc or defaults.router_dc

    @classmethod
    async def compile(cls, decision: Decision, setup: SignalSetup) -> Self:

        selector = cls(decision, setup)
        for ref in decision.model_refs if selector._settings.require_descriptions else ():
            if (model := setup.models.find(ref.model, "text")) and not model.card.description:
                raise UserError(
                    f'Decision "{decision.name}" sets require_descriptions, and "{ref.model}" has none. '
                    "Give it one under routing.modelCards."
                )
        runtime = setup.resources.classifiers
        selector._embedder = await runtime.embedder(setup.routing.model_bindings)
        return selector

    async def rank(self, options: list[Option], view: View) -> list[Option]:
        try:
            return by_score(options, await self.shares(options, view))
        except GatewayError as error:
            return self.give_up(options, error.message)

    async def shares(self, options: list[Option], view: View) -> list[float | None]:
        """A softmax over the models whose description is similar enough."""
        described = {option: text for option in options if (text := self._description(option))}
        if not (described and view.ranking_text):
            return [None] * len(options)
        texts = [sample(text) for text in (view.ranking_text, *described.values())]
        query, *vectors = await self._embedder.embed(texts, view.caller)
        similar = {}
        for option, vector in zip(described, vectors, strict=True):
            similarity = self._embedder.scale.similarity(float(query @ vector))
            option.note = f"similarity {similarity:.3f}"
            if similarity >= self._settings.min_similarity:
                similar[option] = similarity
        top = max(similar.values(), default=0)
        odds = {option: math.exp((it - top) / self._settings.temperature) for option, it in similar.items()}
        return [odds[option] / sum(odds.values()) if option in odds else None for option in options]

    def _description(self, option: Option) -> str:
        card = option.model.card
        words = sorted(card.labels | card.capabilities - {"text"}) if self._settings.use_capabilities else []
        return " ".join([card.description, ", ".join(words).replace("_", " ")]).strip()


class Hybrid(Selector):
    """A blend of recorded quality, `router_dc`, `automix` and cost."""

    _router_dc: RouterDc | None = None

    def __init__(self, decision: Decision, setup: SignalSetup) -> None:
        super().__init__(decision, setup)
        defaults = setup.config.document.global_.router.model_selection
        self._settings: algorithms.HybridSettings = decision.algorithm.hybrid or defaults.hybrid
        self._automix = Automix(decision, setup)

    @classmethod
    async def compile(cls, decision: Decision, setup: SignalSetup) -> Self:
        selector = cls(decision, setup)
        if selector._settings.router_dc_weight:
            selector._router_dc = await RouterDc.compile(decision, setup)
        return selector

    async def rank(self, options: list[Option], view: View) -> list[Option]:
        settings = self._settings
        parts: list[tuple[float, list[float | None]]] = [
            (settings.experience_weight, [it and it / 100 for it in qualities(options)]),
            (settings.automix_weight, [*self._automix.scores(options, view)]),
            (settings.cost_weight, [*spread(costs(options, view), lower_is_better=True)]),
        ]
        try:
            if self._router_dc:
                parts.append((settings.router_dc_weight, await self._router_dc.shares(options, view)))
        except GatewayError as error:
            return self.give_up(options, error.message)
        scores = [0.0] * len(options)
        for weight, values in parts:
            for position, value in enumerate(spread(values) if settings.normalize_scores else values):
                scores[position] += weight * (value or 0)
        return by_score(options, scores)
