"""From the winning decision to ranked candidates: resolve, qualify, then keep the conversation or select."""

from contextlib import suppress
from dataclasses import replace

from modelyard.config.schema.routing.model_ref import ModelRef
from modelyard.protocols.errors import GatewayError
from modelyard.routing.names import ModelNames
from modelyard.routing.outcome import RoutedPlan
from modelyard.routing.qualification import Objection, qualify, refusal
from modelyard.routing.selection.selector import Option


async def shortlist(plan: RoutedPlan, names: ModelNames, default_model: str | None) -> list[Option]:
    """The models that can serve the request, in the document's order. Raises GatewayError for too few."""
    view, decision = plan.evaluation.view, plan.decision
    wanted: list[tuple[str, ModelRef | None]] = (
        [(ref.model, ref) for ref in decision.refs] if decision else []
    )
    if not wanted and default_model is None:
        cause = f'Decision "{decision.settings.name}" names no model' if decision else "No decision matched"
        raise GatewayError(400, "no_route", f"{cause}, and providers.defaults.model is not set.")
    is_private, demands = view.caller.private_only, plan.recipe.demands
    if decision:
        view, demands = await decision.apply_plugins(view)
    if is_private:
        demands = replace(demands, private_only=True)
    kept, objections = [], []
    for name, ref in wanted or [(default_model or "", None)]:
        candidate = names.find(name, ref=ref)
        objection = (
            qualify(candidate, view, demands) if candidate else Objection("missing", "is not there now")
        )
        if candidate is None or objection:
            assert objection is not None
            objections.append((name, objection))
            plan.options.append(Option(name, None, objection.reason))
        else:
            kept.append(Option(name, candidate))
            plan.options.append(kept[-1])
    if not kept:
        raise refusal(objections)
    if decision and decision.refs and len(kept) < (least := decision.settings.algorithm.minimum_candidates):
        reasons = "; ".join(f'"{name}" {objection.reason}' for name, objection in objections)
        message = f'Decision "{decision.settings.name}" needs {least} eligible models, but {reasons}.'
        raise GatewayError(503, "no_eligible_model", message)
    return kept


async def rank(plan: RoutedPlan, options: list[Option], current_model: str | None) -> None:
    """Set the plan's candidates. `current_model` is the one that the conversation is on."""
    decision, view = plan.decision, plan.evaluation.view
    if decision and decision.settings.has_graph:
        for each in options:
            each.note = f"the {decision.settings.algorithm.type} algorithm may call it"
        plan.candidates = [each.candidate for each in options if each.candidate]
        return
    ranked = options
    staying = [each for each in options if each.model.name == current_model][:1] if current_model else []
    if decision and staying:
        if plan.fallback and len(options) > 2 and not decision.selector.reaches_out:
            with suppress(GatewayError):  # the conversation has its model all the same
                ranked = await decision.selector.rank(options, view)
        staying[0].note = "the conversation is on it"
        ranked = staying + [each for each in ranked if each not in staying]
    elif decision and (len(options) > 1 or decision.selector.drops_models):
        ranked = await decision.selector.rank(options, view)
        if stage := ranked[0].stage:
            plan.stages += (stage,)
    plan.candidates = [each.candidate for each in ranked if each.candidate]
