"""When a conversation leaves a model that could still serve it: only for a stronger one.

A switch costs the prompt cache, so a conversation never moves down while its decision offers its model.
"""

from collections.abc import Sequence

from modelyard.routing.conversations import ConversationState, is_mid_turn
from modelyard.routing.decisions.recipe import CompiledDecision, precedence
from modelyard.routing.outcome import RoutingOutcome
from modelyard.routing.qualification import is_local
from modelyard.routing.selection.measures import costs, qualities
from modelyard.routing.selection.selector import Option, Selector
from modelyard.routing.signals.follow_ups import is_follow_up
from modelyard.routing.signals.view import View

# These algorithms judge how hard each prompt is, so a conversation can turn hard within one decision.
_JUDGING_DIFFICULTY = frozenset(["learned"])


def may_move_up(
    routing: RoutingOutcome,
    decision: CompiledDecision,
    options: Sequence[Option],
    current: Option,
    place: ConversationState,
) -> bool:
    """Whether the selector is worth asking again."""
    settings = decision.settings
    if settings.name == place.decision and not (
        settings.algorithm.type in _JUDGING_DIFFICULTY and _sets_a_task(routing.evaluation.view)
    ):
        return False
    return any(is_step_up(routing, decision, it, current, place) for it in options if it is not current)


def is_step_up(
    routing: RoutingOutcome,
    decision: CompiledDecision,
    other: Option,
    current: Option,
    place: ConversationState,
) -> bool:
    """By what is known of the two models; failing that, by which decision outranks the other."""
    view = routing.evaluation.view
    if (is_stronger := _is_stronger(other, current, decision.selector, view)) is not None:
        return is_stronger
    earlier = next((it for it in routing.recipe.decisions if it.settings.name == place.decision), None)
    if earlier is None:
        return True
    now, before = (precedence(each.settings)[:3] for each in (decision, earlier))
    # A higher decision and a hosted model each suggest a step up, but neither proves one.
    hints = [(now < before) - (now > before), is_local(current.model) - is_local(other.model)]
    # Where they do not say which way is up, the conversation moves only between tasks.
    return sum(hints) > 0 if sum(hints) else _sets_a_task(view)


def placing_decision(routing: RoutingOutcome, first: Option, place: ConversationState | None) -> str:
    """The decision that a conversation owes its model to: the highest that has had it there."""
    decision = routing.decision
    if decision is None:
        return ""
    if place and first.candidate and first.candidate.name == place.model:
        # A recipe lists its decisions from the highest down.
        names = (each.settings.name for each in routing.recipe.decisions)
        return next((it for it in names if it in (place.decision, decision.settings.name)), place.decision)
    return decision.settings.name


def _is_stronger(one: Option, other: Option, selector: Selector, view: View) -> bool | None:
    pair = one, other
    measures: tuple[Sequence[float | None], ...] = (
        [selector.mean_score(each) for each in pair],
        qualities(pair),
        [each.model.card.billions_of_parameters for each in pair],
        [None if is_local(it.model) else cost for it, cost in zip(pair, costs(pair, view), strict=True)],
    )
    for first, second in measures:
        if first is not None and second is not None and first != second:
            return first > second
    return None


def _sets_a_task(view: View) -> bool:
    return not (is_mid_turn(view) or is_follow_up(view.written_text))
