"""Puts a cost on what an attempt used. Headers, budgets and records all read it from there."""

from modelyard.config.prices.model_pricing import ModelPricing
from modelyard.protocols.billing import add_tier, add_units
from modelyard.protocols.call import Call
from modelyard.protocols.media.asked import asked_tier, asked_usage
from modelyard.protocols.neutral.events import Usage

_UNPRICED = ModelPricing()  # counts only what a provider states


def charge(call: Call, pricing: ModelPricing | None, upstream: str, *, was_served: bool) -> None:
    """`was_served` is whether the backend did the work, or may have."""
    trace, pricing = call.trace, pricing or _UNPRICED
    if call.dialect.task != "text" and was_served and pricing is not _UNPRICED:
        _complete(call, pricing, upstream)
    if (usage := trace.estimate or trace.usage) is None:
        return
    if trace.estimate is not None:
        add_tier(usage, asked_tier(call))
    if (cost := pricing.cost(usage, upstream)) is not None:
        usage.cost = {pricing.currency: cost}


def _complete(call: Call, pricing: ModelPricing, upstream: str) -> None:
    """Adds what the request asked for, and estimates the tokens if nothing else has a price."""
    trace, asked = call.trace, asked_usage(call)
    if asked.billing is None:
        return
    usage = trace.estimate or trace.usage
    if usage is None:
        usage = trace.usage = Usage()
    units = asked.billing.units
    add_units(usage, {unit: amount for unit, amount in units.items() if not unit.endswith("_tokens")})
    if "image_output_tokens" in units:
        add_units(usage, {"image_output_tokens": usage.output_tokens})
    has_tokens = usage.input_tokens or usage.output_tokens
    if not has_tokens and not pricing.cost(usage, upstream) and pricing.cost(asked, upstream):
        trace.estimate = asked
