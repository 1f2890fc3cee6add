"""`static` and `warm_first`."""

import asyncio
from collections.abc import Callable
from functools import partial

from modelyard.config.schema.routing.decisions import Decision
from modelyard.delivery.plan import Inner, Plan
from modelyard.delivery.replies.sink import Sink
from modelyard.protocols.call import Call
from modelyard.protocols.conversation import Conversation
from modelyard.routing.qualification import is_local
from modelyard.routing.selection.selector import Option, Selector, by_score
from modelyard.routing.selection.weights import Shares
from modelyard.routing.signals.signal import SignalSetup
from modelyard.routing.signals.view import View

_READINESS = ("loaded", "loading", "unloaded")


class Static(Selector):
    """By the scores of a domain named like the decision, else by weight, else in the document's order."""

    def __init__(self, decision: Decision, setup: SignalSetup) -> None:
        super().__init__(decision, setup)
        domains = (domain for domain in setup.routing.signals.domains if domain.name == decision.name)
        self._scores = {each.model: each.score for domain in domains for each in domain.model_scores}
        refs = decision.model_refs
        self._shares = Shares(refs) if any(ref.weight is not None for ref in refs) else None

    async def order_fallbacks(self, options: list[Option], view: View) -> list[Option]:
        if self._shares and not self._scores:
            return self._shares.rank(options, takes_a_turn=False)
        return await self.rank(options, view)

    async def rank(self, options: list[Option], view: View) -> list[Option]:
        if not self._scores:
            if self._shares and view.is_preview:
                self._shares.explain(options)
            return self._shares.rank(options, takes_a_turn=not view.is_preview) if self._shares else options
        scores = [self._scores.get(option.name, 1.0) for option in options]
        return options if max(scores) == 1 else by_score(options, scores)


class WarmFirst(Selector):
    """The first model that is loaded. A provider's model always is."""

    reaches_out = True

    async def rank(self, options: list[Option], view: View) -> list[Option]:
        for option in options:
            option.note = option.model.state
        ranked = sorted(options, key=lambda option: _READINESS.index(option.note))
        preferred, settings = options[0], self.decision.algorithm.warm_first
        is_wanted = settings is None or settings.load_preferred
        if is_wanted and preferred.note == "unloaded" and ranked[0].note == "loaded":
            preferred.note = "unloaded, and is started in the background"
            if not view.is_preview and isinstance(view.call.dialect, Conversation):
                warm = preferred.model.replicas[0].backend.warm
                if is_local(ranked[0].model):
                    ranked[0].stage = partial(_warm_after_reply, warm)
                else:
                    warm()
        return ranked


async def _warm_after_reply(
    warm: Callable[[], None], call: Call, plan: Plan, sink: Sink, inner: Inner
) -> None:
    """Loading any sooner might evict the model that is answering."""
    try:
        await inner(sink)
    except asyncio.CancelledError:
        if call.trace.was_answered:
            warm()
        raise
    warm()
