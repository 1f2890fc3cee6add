"""Which decision wins.

Decisions are tried in the order in which they would win, so the first match is nearly always the
answer. Later ones are looked at only while models' scores could still put one of them ahead.
"""

from modelyard.protocols.errors import GatewayError
from modelyard.routing.decisions.private_evaluation import PrivateEvaluation
from modelyard.routing.decisions.recipe import CompiledDecision, precedence
from modelyard.routing.outcome import RoutingOutcome


async def decide(routing: RoutingOutcome) -> None:
    """Set the decision and confidence. Raises GatewayError if an unknown signal may not be ignored."""
    evaluation, decisions = routing.evaluation, routing.recipe.decisions
    if len(decisions) == 1 and decisions[0].tree.truth(0, 0) and not evaluation.readings:
        routing.decision = decisions[0]  # it takes every request, as a group's does
        return
    for position, decision in enumerate(decisions):
        is_ruled_out = decision.tree.truth(evaluation.true, evaluation.false) is False
        if (not is_ruled_out or decision.settings.private_only) and await matches(decision, routing):
            routing.decision, routing.confidence = decision, evaluation.confidence(decision.tree)
            if routing.confidence is not None:
                await _compare_scores(routing, decision, decisions[position + 1 :])
            return


async def matches(decision: CompiledDecision, routing: RoutingOutcome) -> bool:
    evaluation, tree, name = routing.evaluation, decision.tree, decision.settings.name
    truth = await evaluation.settle(tree)
    if decision.settings.private_only and not truth and isinstance(evaluation, PrivateEvaluation):
        if anywhere := await evaluation.settle_anywhere(tree):
            return True
        if anywhere is None and truth is False:
            return _matches_in_doubt(decision, routing, evaluation)
    if truth is not None:
        return truth
    unknown, book = tree.open_leaves(evaluation.true, evaluation.false), evaluation.book
    policy = decision.settings.rules.on_unknown
    if policy == "fail_request":
        raise _unresolved(name, evaluation.failures(unknown))
    if policy is not None:
        routing.unknown_policies[name] = policy
        return policy == "match"
    # A guard that cannot read the language has not failed: a 503 would shut out all who write in it.
    # A private decision matches then, and any other does not.
    unhandled, is_private = unknown & ~book.with_on_error, decision.settings.private_only
    if failures := evaluation.failures(unhandled, of_guards=True):
        raise _unresolved(name, failures)
    true = evaluation.true | unknown & book.matching_on_error
    truth = tree.truth(true, ~true) or (bool(unhandled) and is_private)
    routing.unknown_policies[name] = "match" if truth else "no_match"
    return bool(truth)


def _matches_in_doubt(
    decision: CompiledDecision, routing: RoutingOutcome, evaluation: PrivateEvaluation
) -> bool:
    """For a private decision whose signal read the latest turn, but not the rest."""
    name, policy, book = decision.settings.name, decision.settings.rules.on_unknown, evaluation.book
    if policy == "fail_request" or (policy is None and evaluation.guard_failures):
        raise _unresolved(name, evaluation.guard_failures or {"private": "it cannot read the whole request"})
    unknown = evaluation.undecided & decision.tree.open_leaves(0, 0)
    may_match = unknown & (book.matching_on_error | ~book.with_on_error)
    routing.unknown_policies[name] = policy or ("match" if may_match else "no_match")
    return routing.unknown_policies[name] == "match"


async def _compare_scores(
    routing: RoutingOutcome, first: CompiledDecision, later: list[CompiledDecision]
) -> None:
    """Scores count only if every real match in the tier has one, and all are of one kind."""
    assert routing.confidence is not None
    by_priority, level = routing.recipe.strategy == "priority", precedence(first.settings)[:2]
    scored = [(first, routing.confidence)]
    for decision in later:
        is_outranked = by_priority and decision.settings.priority < first.settings.priority
        if precedence(decision.settings)[:2] != level or (is_outranked and len(scored) == 1):
            break
        if await matches(decision, routing):
            confidence = routing.evaluation.confidence(decision.tree)
            if confidence is None or confidence.kind != routing.confidence.kind:
                return
            if not is_outranked:
                scored.append((decision, confidence))
    routing.decision, routing.confidence = max(scored, key=lambda each: each[1].value)


def _unresolved(decision: str, failures: dict[str, str]) -> GatewayError:
    reasons = "; ".join(
        f"the {kind} signal failed: {reason.rstrip('.')}" for kind, reason in failures.items()
    )
    return GatewayError(503, "decision_unresolved", f'Decision "{decision}" cannot be judged, as {reasons}.')
