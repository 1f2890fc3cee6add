"""From the winning decision to ranked candidates: resolve, qualify, then keep the conversation or select."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from operator import attrgetter

from modelyard.config.schema.routing.model_ref import ModelRef
from modelyard.delivery.replicas.breaker import COOLING
from modelyard.protocols.errors import GatewayError
from modelyard.protocols.trace import Considered
from modelyard.routing.conversations import ConversationState
from modelyard.routing.decisions.recipe import CompiledDecision
from modelyard.routing.moving_up import is_step_up, may_move_up
from modelyard.routing.names import ModelNames
from modelyard.routing.outcome import RoutingOutcome
from modelyard.routing.qualification import Demands, Objection, outgrows_listed_window, qualify, refusal
from modelyard.routing.selection.selector import Option
from modelyard.routing.selection.weights import draw_by_weight
from modelyard.routing.signals.view import View

_MISSING = Objection("missing", "is not there now")
_MOST_RECORDED = 16
_tier = attrgetter("tier")


async def shortlist(routing: RoutingOutcome, names: ModelNames, default_model: str | None) -> list[Option]:
    """The models that can serve the request, in the document's order. Raises GatewayError for too few."""
    view, decision = routing.evaluation.view, routing.decision
    wanted: list[tuple[str, ModelRef | None]] = (
        [(ref.model, ref) for ref in decision.refs] if decision else []
    )
    if not wanted and default_model is None:
        cause = f'Decision "{decision.settings.name}" names no model' if decision else "No decision matched"
        raise GatewayError(400, "no_route", f"{cause}, and providers.defaults.model is not set.")
    view, demands = await decision.apply_plugins(view) if decision else (view, routing.recipe.demands)
    kept = qualified(wanted or [(default_model or "", None)], names, view, demands, routing.options)
    if decision and decision.refs and len(kept) < (least := decision.settings.algorithm.minimum_candidates):
        reasons = "; ".join(f'"{each.name}" {each.note}' for each in routing.options if each not in kept)
        message = f'Decision "{decision.settings.name}" needs {least} eligible models, but {reasons}.'
        raise GatewayError(503, "no_eligible_model", message)
    return kept


def qualified(
    wanted: Iterable[tuple[str, ModelRef | None]],
    names: ModelNames,
    view: View,
    demands: Demands,
    considered: list[Option],
) -> list[Option]:
    """The wanted models that can serve the request. Raises GatewayError if none can.

    Each is also added to `considered`, with the reason if it cannot.
    """
    kept, objections = [], []
    for name, ref in wanted:
        candidate = names.find(name, view.call.dialect.task, ref)
        if objection := qualify(candidate, view, demands) if candidate else _MISSING:
            objections.append((name, objection))
            considered.append(Option(name, None, objection.reason))
        else:
            kept.append(Option(name, candidate, tier=ref.tier if ref else 0))
            considered.append(kept[-1])
    if not kept:
        raise refusal(objections)
    return kept


async def rank(
    routing: RoutingOutcome, options: list[Option], place: ConversationState | None
) -> list[Option]:
    """Best first. `place` is where the conversation is."""
    decision, view = routing.decision, routing.evaluation.view
    if decision is None:
        return options
    if decision.settings.has_graph:
        for each in options:
            each.note = f"the {decision.settings.algorithm.type} algorithm may call it"
        return options
    current_model = place.model if place and len(options) > 1 else None
    staying = next((it for it in options if it.candidate and it.candidate.name == current_model), None)
    if place is None or staying is None:
        ranked = await _select(decision, options, view)
    elif moved := await _moved_up(routing, decision, options, staying, place):
        ranked = moved
    else:
        if decision.fallback and len(options) > 2:
            with suppress(GatewayError):  # only the order of fallback is at stake
                options = await decision.selector.order_fallbacks(options, view)
        staying.note = "the conversation is on it"
        ranked = [staying, *sorted((it for it in options if it is not staying), key=_tier)]
    if len(ranked) > 1:
        ranked = _roomy_first(ranked, view)
    return _as_delivered(decision, ranked) if view.is_preview else ranked


def as_recorded(options: list[Option], ranked: list[Option]) -> list[Considered]:
    """As ranked. A model that was left out comes first if it is listed ahead of the one that was chosen."""
    order, kept = ranked, set(ranked)
    if len(ranked) < len(options):
        ahead = options.index(ranked[0]) if ranked else 0
        order = [it for it in options[:ahead] if it not in kept] + ranked
        order += [it for it in options[ahead:] if it not in kept]
    return [
        Considered(it.candidate.name if it.candidate else it.name, it in kept, it.note, it.score)
        for it in order[:_MOST_RECORDED]
    ]


async def _moved_up(
    routing: RoutingOutcome,
    decision: CompiledDecision,
    options: list[Option],
    current: Option,
    place: ConversationState,
) -> list[Option] | None:
    """The selector's ranking, if its first choice is a step up for the conversation."""
    if not may_move_up(routing, decision, options, current, place):
        return None
    ranked = await _select(decision, options, routing.evaluation.view)
    if ranked[0] is current or not is_step_up(routing, decision, ranked[0], current, place):
        return None
    current.note = "the conversation moves up from it"
    return ranked


async def _select(decision: CompiledDecision, options: list[Option], view: View) -> list[Option]:
    """The selector ranks the lowest tier. Later tiers follow, each shared out by weight."""
    selector = decision.selector
    tiers: dict[int, list[Option]] = {}
    for each in sorted(options, key=_tier):
        tiers.setdefault(each.tier, []).append(each)
    first, *later = tiers.values()
    try:
        ranked = await selector.rank(first, view) if len(first) > 1 or selector.drops_models else first
    except GatewayError:
        if not later:
            raise
        ranked = []
    for tier in later:
        for each in tier:
            each.note = "is a fallback"
        ranked += tier if len(tier) == 1 else draw_by_weight(tier)
    return ranked


def _roomy_first(ranked: list[Option], view: View) -> list[Option]:
    """A window from the price table may be too small, so it moves a model back but rules none out."""
    tight = [each for each in ranked if outgrows_listed_window(each.model, view)]
    for each in tight:
        each.note = f"is listed as holding only {each.model.card.listed_window} tokens"
    return [each for each in ranked if each not in tight] + tight if tight else ranked


def _as_delivered(decision: CompiledDecision, ranked: list[Option]) -> list[Option]:
    """For a preview. Delivery passes over the models that are cooling down."""
    now = asyncio.get_running_loop().time()
    cooling = [each for each in ranked if decision.fallback and each.breaker.state(now) == "open"]
    for each in cooling:
        each.note = COOLING
    return [each for each in ranked if each not in cooling] + cooling
