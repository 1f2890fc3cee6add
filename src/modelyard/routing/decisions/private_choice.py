"""Which decision takes a request that must stay private."""

from modelyard.routing.decisions.ranking import matches
from modelyard.routing.decisions.recipe import CompiledDecision
from modelyard.routing.names import ModelNames
from modelyard.routing.outcome import RoutingOutcome


async def keep_private(routing: RoutingOutcome, names: ModelNames, default_model: str | None) -> None:
    """After ranking. A private decision that matches binds the request whatever its rank.

    Otherwise one more word in a later turn would send a private history to a provider.
    """
    winner, view = routing.decision, routing.evaluation.view
    if winner and (winner.settings.private_only or winner.answers_itself):
        return

    def are_private(decision: CompiledDecision | None) -> list[bool]:
        wanted = [ref.model for ref in decision.refs] if decision else []
        task = view.call.dialect.task
        found = filter(None, (names.find(it, task) for it in wanted or filter(None, [default_model])))
        return [replica.backend.is_private for each in found for replica in each.model.replicas]

    if binding := await binding_decision(routing):
        view.call.make_private()
        if not all(are_private(winner) or [False]):
            _hand_over(routing, binding)
        return
    # It is private by its key or its stored history, and what made it so may no longer be in it.
    if view.caller.private_only and not any(are_private(winner)):
        for decision in routing.recipe.decisions:
            if any(are_private(decision)) and await matches(decision, routing):
                _hand_over(routing, decision)
                return
        private = [each for each in routing.recipe.decisions if each.settings.private_only]
        if able := [each for each in private if any(are_private(each)) and not each.answers_itself]:
            _hand_over(routing, able[0])


async def binding_decision(routing: RoutingOutcome) -> CompiledDecision | None:
    """The first private decision that matches. A catch-all says nothing about a request, so it binds none."""
    for decision in routing.recipe.decisions:
        settings = decision.settings
        if settings.private_only and not settings.rules.is_catch_all and await matches(decision, routing):
            return decision
    return None


def _hand_over(routing: RoutingOutcome, decision: CompiledDecision) -> None:
    routing.decision, routing.confidence = decision, routing.evaluation.confidence(decision.tree)
