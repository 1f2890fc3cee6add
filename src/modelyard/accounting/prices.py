"""What a call cost, what it can cost at most, and whether a budget could count that."""

from collections.abc import Iterable

from msgspec.structs import replace

from modelyard.delivery.plan import Candidate, Plan
from modelyard.protocols.call import Call
from modelyard.protocols.errors import GatewayError
from modelyard.protocols.neutral.estimate import most_usage
from modelyard.protocols.neutral.events import Usage
from modelyard.protocols.trace import PriceList, Trace
from modelyard.telemetry.record import Money, ShareRecord, add_money

_PRICES_TO_WRITE = {
    "image": "per_image: ...",
    "speech": "characters_per_1m: ...",
    "transcription": "per_audio_minute: ...",
    "embeddings": "prompt_per_1m: ...",
}


def shares_of(trace: Trace) -> tuple[ShareRecord, ...]:
    return tuple(
        ShareRecord(name, it.input_tokens, it.output_tokens, it.cached_tokens, it.cost)
        for name, it in trace.charges
    )


def cost_of(trace: Trace) -> Money:
    total: Money = {}
    for _, usage in trace.charges:
        if usage.cost:
            add_money(total, usage.cost)
    return total


def alternatives_of(candidates: Iterable[Candidate]) -> list[tuple[str, PriceList, str]]:
    return [(each.name, each.model.pricing, each.lora or "") for each in candidates if each.model.pricing]


def saving_of(trace: Trace, usage: Usage) -> Money | None:
    """How much more the same tokens would have cost on the dearest model that could have been chosen.

    Currencies cannot be compared, so only models in that of the call's own cost count.
    """
    currency, paid = next(iter(usage.cost.items())) if usage.cost else ("", 0.0)
    currency = currency if paid else trace.alternatives[0][1].currency
    if usage.billing is not None:
        usage = replace(usage, billing=replace(usage.billing, stated_cost=None))
    dearest = paid
    for name, pricing, upstream in trace.alternatives:
        if name != trace.model and pricing.currency == currency:
            dearest = max(dearest, pricing.cost(usage, upstream) or 0.0)
    return {currency: dearest - paid} if dearest > paid else None


def most_cost_of(call: Call, plan: Plan) -> float:
    """A provider may bill an attempt that is given up, so each model of a fallback counts."""
    costs = []
    usages: dict[int | None, Usage] = {}
    for candidate in plan.reachable:
        model = candidate.model
        if model.pricing is not None:
            if (longest := model.card.max_output_tokens) not in usages:
                usages[longest] = most_usage(call, longest)
            costs.append(model.pricing.most_cost(usages[longest], candidate.lora or call.model or ""))
    return sum(sorted(costs, reverse=True)[: plan.fallback.max_attempts if plan.fallback else 1])


def check_countable(candidates: Iterable[Candidate], call: Call) -> None:
    """Refuses a model whose cost would not count against the caller's budgets."""
    for candidate in candidates:
        if reason := why_uncountable(candidate, call):
            raise uncountable(candidate.name, reason)


def why_uncountable(candidate: Candidate, call: Call) -> str | None:
    """Completes a sentence that starts with the model's name. None if the caller's budgets can count it."""
    if (pricing := candidate.model.pricing) is None:
        return None
    upstream, task = candidate.lora or call.model or "", call.dialect.task
    if pricing.is_hosted and not pricing.is_known(upstream, task):
        fields = _PRICES_TO_WRITE.get(task, "prompt_per_1m: ..., completion_per_1m: ...")
        return (
            "has no known price, so a key with a budget cannot use it. Give it "
            f"`pricing: {{{fields}}}` under providers.models, or run `modelyard prices refresh`"
        )
    for budget in call.caller.budgets:
        if pricing.currency != budget.currency:
            return (
                f"is priced in {pricing.currency}, and {budget.holder} has its "
                f"budget in {budget.currency}. Price it in {budget.currency}, or use another key"
            )
    return None


def uncountable(model: str, reason: str) -> GatewayError:
    return GatewayError(403, "model_not_allowed", f'"{model[:200]}" {reason}.', param="model")
