"""A dry run of routing, with every reason. It contacts no candidate, and remembers nothing."""

from typing import Any

from modelyard.config.schema.routing.signals import SIGNAL_LISTS
from modelyard.delivery.plan import Candidate
from modelyard.protocols.call import ANONYMOUS, Call, Caller
from modelyard.protocols.errors import GatewayError
from modelyard.protocols.openai.chat.previews import with_messages
from modelyard.protocols.openai.chat.questions import as_call
from modelyard.routing.decisions.evaluation import Evaluation
from modelyard.routing.decisions.ranking import matches
from modelyard.routing.decisions.recipe import CompiledDecision, precedence
from modelyard.routing.decisions.rule_tree import Leaf, each_bit
from modelyard.routing.outcome import RoutingOutcome
from modelyard.routing.router import Router
from modelyard.routing.selection.prompt import NOT_ASKED

Preview = dict[str, Any]
_ELSEWHERE = "it matches outside the latest turn"
# A preview groups most signals under their condition's type, but these under their list's key.
_GROUPS = {kind: SIGNAL_LISTS[kind] for kind in ("keyword", "embedding", "domain", "preference")}


async def preview(
    router: Router, request: dict[str, Any], caller: Caller = ANONYMOUS, *, with_verdicts: bool = True
) -> Preview:
    """`request` is a Chat Completions body, in which `text` may stand for `messages`.

    Without verdicts, which are most of the work, `decisions` is empty.
    """
    call = as_call(with_messages(request), caller)
    target = router.resolve(call) if call.model else router.first_recipe()
    if isinstance(target, Candidate):
        return await _direct(router, target, call)
    routing = await router.begin(target, call, is_preview=True)
    await routing.evaluation.read_all()
    error = None
    try:
        await router.complete(routing)
    except GatewayError as refusal:
        error = refusal
    decision, signals = routing.decision and routing.decision.settings, _signals(routing.evaluation)
    chosen = [
        next(option for option in routing.options if option.candidate is each) for each in routing.candidates
    ]
    status = "selected" if decision and decision.model_refs else "fallback"
    if not chosen:
        status = "not_required"
    elif chosen[0].note == NOT_ASKED or (decision and decision.has_graph):
        status = "execution_required"
    return {
        "recipe": routing.recipe.name,
        "routing_decision": decision and decision.name,
        "decision_result": {
            "decision_name": decision and decision.name,
            "algorithm": decision and decision.algorithm.type,
            "confidence": routing.confidence and routing.confidence.value,
            "plugins": [it.type for it in decision.plugins if decision.plugin(it.type)] if decision else [],
            "used_signals": _grouped(
                [(leaf.type, leaf.name) for leaf in _leaves(routing, routing.decision.tree.open_leaves(0, 0))]
                if routing.decision
                else []
            ),
            "matched_signals": _grouped([(it["type"], it["name"]) for it in signals if it["matched"]]),
            "unmatched_signals": _grouped([(it["type"], it["name"]) for it in signals if not it["matched"]]),
        },
        **_selection([option.name for option in chosen], status, error),
        **{
            f"signal_{key}s": {f"{it['type']}:{it['name']}": it[key] for it in signals if it[key] is not None}
            for key in ("confidence", "value", "error")
        },
        "scores": {name: routing.evaluation.score(name).exact for name in routing.recipe.book.used_scores},
        "input_tokens": routing.evaluation.view.input_tokens,
        "signals": signals,
        "decisions": [await _verdict(each, routing) for each in routing.recipe.decisions if with_verdicts],
        "candidates": [
            {"model": it.name, "kept": it in chosen, "score": it.score, "reason": it.note + it.detail}
            | ({} if it.share is None else {"share": it.share})
            | ({"prediction": it.prediction._asdict()} if it.prediction else {})
            for it in (*chosen, *(option for option in routing.options if option not in chosen))
        ],
    }


async def _direct(router: Router, candidate: Candidate, call: Call) -> Preview:
    name, error = candidate.model.name, None
    try:
        await router.check_privacy(candidate, call, is_preview=True)
        await router.check_direct(candidate, call)
    except GatewayError as refusal:
        error = refusal
    return {
        "recipe": None,
        "routing_decision": None,
        **_selection([] if error else [name], "not_required", error),
        "candidates": [
            {"model": name, "kept": not error, "score": None, "reason": "was named in the request"}
        ],
    }


def _selection(models: list[str], status: str, error: GatewayError | None) -> Preview:
    return {
        "recommended_models": models,
        "selected_model": next(iter(models), None),
        "selection_status": "failed" if error else status,
        "error": error and {"status": error.status, "code": error.code, "message": error.message},
    }


def _signals(evaluation: Evaluation) -> list[dict[str, Any]]:
    book, signals = evaluation.book, []
    for kind in (*evaluation.readings, "projection"):
        matched, reading = evaluation.matched(kind), evaluation.readings.get(kind)
        values: dict[str, float | None] = {}
        if reading is None:
            values = {
                name: evaluation.score(book.mapping_of[name].source).exact for name in book.used_outputs
            }
        else:
            values |= reading.values
            values |= {
                f"{rule}:{label}": it for rule, own in reading.labels.items() for label, it in own.items()
            }
        signals += [
            {
                "type": kind,
                "name": name,
                "matched": name in matched,
                "confidence": matched.get(name),
                "value": values.get(name),
                "error": reading and reading.unknown.get(name),
            }
            for name in sorted({*book.used.get(kind, ()), *matched, *values})
        ]
    return signals


def group_of(kind: str) -> str:
    return _GROUPS.get(kind, kind)


def _grouped(signals: list[tuple[str, str]]) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for kind, name in dict.fromkeys(signals):
        groups.setdefault(group_of(kind), []).append(name)
    return groups


def _leaves(routing: RoutingOutcome, mask: int) -> list[Leaf]:
    return [routing.recipe.book.leaves[bit] for bit in each_bit(mask)]


async def _verdict(decision: CompiledDecision, routing: RoutingOutcome) -> dict[str, Any]:
    evaluation, settings = routing.evaluation, decision.settings
    try:
        is_match = await matches(decision, routing)
    except GatewayError as error:
        is_match, reason = False, error.message
    else:
        is_elsewhere = is_match and evaluation.truth(decision.tree) is False
        elsewhere = (
            "part of the request cannot be read" if settings.name in routing.unknown_policies else _ELSEWHERE
        )
        reason = elsewhere if is_elsewhere else _grounds(decision, routing)
    outcome = "won" if decision is routing.decision else "outranked" if is_match else "no_match"
    if outcome == "outranked" and routing.decision:
        reason += (
            f', but "{routing.decision.settings.name}" {_advantage(routing.decision, decision, routing)}'
        )
    confidence = evaluation.confidence(decision.tree) if is_match else None
    return {
        "name": settings.name,
        "tier": settings.tier,
        "priority": settings.priority,
        "outcome": outcome,
        "confidence": confidence and confidence.value,
        "reason": reason,
    }


def _grounds(decision: CompiledDecision, routing: RoutingOutcome) -> str:
    true, false, tree = routing.evaluation.true, routing.evaluation.false, decision.tree
    if tree.truth(true, false) is None:
        unknown = ", ".join(map(str, _leaves(routing, tree.open_leaves(true, false))))
        policy = routing.unknown_policies.get(decision.settings.name)
        return f"{unknown} is unknown, which counts as {policy}" if policy else _ELSEWHERE
    reasons = tree.reasons(true, false)
    facts = [
        f"{', '.join(map(str, leaves))} {verb}"
        for mask, verb in ((true, "matched"), (false, "did not match"))
        if (leaves := _leaves(routing, reasons & mask))
    ]
    return "; ".join(facts) or ("it takes every request" if tree.truth(0, 0) else "it has no conditions")


def _advantage(winner: CompiledDecision, loser: CompiledDecision, routing: RoutingOutcome) -> str:
    ours, theirs = winner.settings, loser.settings
    if ours.private_only and precedence(ours) > precedence(theirs):
        return "keeps the request private"
    if ours.tier != theirs.tier:
        return "is in a lower tier"
    if theirs.rules.is_catch_all and not ours.rules.is_catch_all:
        return "is no catch-all"
    if ours.priority > theirs.priority:
        return "has a higher priority"
    is_by_name = ours.priority == theirs.priority and ours.name < theirs.name
    other = routing.evaluation.confidence(loser.tree)
    is_surer = routing.confidence and other and routing.confidence.value > other.value
    return "comes first by name" if is_by_name and not is_surer else "has a higher confidence"
