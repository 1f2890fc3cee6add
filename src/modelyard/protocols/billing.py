"""Reads what a reply says that it is billed by, beyond the plain counts of its tokens."""

from typing import Any

import msgspec
from msgspec import Raw, Struct

from modelyard.protocols.body import BAD_JSON, Body
from modelyard.protocols.json_fields import count, decoder
from modelyard.protocols.neutral.events import Billing, Unit, Usage

# Members of `usage` that hold more than counts of tokens.
BILLING_MEMBERS = frozenset({"cost", "cost_in_usd_ticks", "estimated_cost", "server_side_tool_usage_details"})
_TICKS_PER_DOLLAR = 1e10
_MOST_DOLLARS = 1e6
_PLAIN_TIERS = (None, "default", "standard", "auto", "on_demand")
_XAI_TOOLS: dict[Unit, tuple[str, ...]] = {
    "web_searches": ("web_search_calls", "x_search_calls"),
    "file_searches": ("file_search_calls", "document_search_calls"),
    "code_executions": ("code_interpreter_calls",),
}
_IMAGE_TOOL_MODEL = "gpt-image-1"
_TOKENS_OF_A_SQUARE_IMAGE = {"low": 272, "medium": 1056, "high": 4160}


class OutputItem(Struct, gc=False):
    """What tells a Responses item that is billed from one that is not."""

    type: str | None = None
    container_id: Any = None
    action: Any = None
    quality: Any = None
    size: Any = None


def billing_of(usage: Usage) -> Billing:
    usage.billing = usage.billing or Billing()
    return usage.billing


def add_units(usage: Usage, units: dict[Unit, float]) -> Usage:
    """Leaves the units that are known already as they are."""
    if any(units.values()):
        billing = billing_of(usage)
        billing.units = {unit: amount for unit, amount in units.items() if amount} | billing.units
    return usage


def add_details(usage: Usage, member: dict[str, Any], given: Any, made: Any) -> Usage:
    """From a `usage` member in OpenAI's style, and its details of the input and of the output."""
    for details, side in ((given, _INPUT_UNITS), (made, _OUTPUT_UNITS)):
        if type(details) is dict and (details.get("audio_tokens") or details.get("image_tokens")):
            add_units(usage, {unit: count(details, key) for key, unit in side})
    if not BILLING_MEMBERS.isdisjoint(member):
        tools = member.get("server_side_tool_usage_details")
        add_units(usage, {unit: sum(count(tools, key) for key in keys) for unit, keys in _XAI_TOOLS.items()})
        billing_of(usage).stated_cost = _stated_cost(member)
    return usage


_INPUT_UNITS: tuple[tuple[str, Unit], ...] = (
    ("audio_tokens", "audio_input_tokens"),
    ("image_tokens", "image_input_tokens"),
)
_OUTPUT_UNITS: tuple[tuple[str, Unit], ...] = (
    ("audio_tokens", "audio_output_tokens"),
    ("image_tokens", "image_output_tokens"),
)


def add_tier(usage: Usage, tier: Any) -> Usage:
    if tier not in _PLAIN_TIERS and type(tier) is str:
        billing_of(usage).service_tier = tier
    return usage


def add_hosted_tools(usage: Usage, items: list[Any]) -> Usage:
    """From the output of a Responses reply. Its items have the attributes of `OutputItem`."""
    calls = [item for item in items if item.type not in ("message", "reasoning", "function_call")]
    if not calls:
        return usage
    searches = [item.action for item in calls if item.type == "web_search_call"]
    units: dict[Unit, float] = {
        # Opening a page that a search found is free.
        "web_searches": sum(type(it) is not dict or it.get("type") in (None, "search") for it in searches),
        "file_searches": sum(item.type == "file_search_call" for item in calls),
        "code_executions": len({str(it.container_id) for it in calls if it.type == "code_interpreter_call"}),
    }
    for item in calls:
        if item.type == "image_generation_call":
            tokens = image_tokens(item.quality, item.size)
            work = Usage(0, tokens, billing=Billing({"image_output_tokens": tokens}))
            billing_of(usage).side_work += ((_IMAGE_TOOL_MODEL, work),)
    return add_units(usage, units)


def add_from_reply(usage: Usage, reply: Body) -> Usage:
    """From the members beside `usage`, in a whole reply or in a stream's last event."""
    try:
        if "service_tier" in reply.members:
            add_tier(usage, reply.get("service_tier"))
        if "output" in reply.members:
            output = reply.members["output"]
            items = (
                decoder(list[OutputItem]).decode(output)
                if type(output) is Raw
                else msgspec.convert(output, list[OutputItem])
            )
            add_hosted_tools(usage, items)
    except BAD_JSON:
        pass  # the counts still hold
    return usage


def read_operation_usage(member: dict[str, Any]) -> Usage:
    """The `usage` of embeddings, reranking, images and audio, which each name their counts differently."""
    made = count(member, "completion_tokens") or count(member, "output_tokens")
    given = count(member, "prompt_tokens") or count(member, "input_tokens")
    usage = Usage(given or max(count(member, "total_tokens") - made, 0), made)
    seconds = count(member, "seconds") or count(member, "prompt_audio_seconds")
    add_units(usage, {"audio_seconds": seconds, "reranks": count(member, "search_units")})
    details = member.get("input_tokens_details") or member.get("input_token_details")
    return add_details(usage, member, details, member.get("output_tokens_details"))


def image_tokens(quality: Any, size: Any) -> int:
    """As OpenAI counts a picture that it makes. Where it may choose, it is taken to choose the best."""
    square = _TOKENS_OF_A_SQUARE_IMAGE.get(str(quality), _TOKENS_OF_A_SQUARE_IMAGE["high"])
    return square if size == "1024x1024" else square * 3 // 2


def _stated_cost(member: dict[str, Any]) -> float | None:
    """As xAI, OpenRouter, DeepInfra and Perplexity state it."""
    if (ticks := _amount(member.get("cost_in_usd_ticks"), _MOST_DOLLARS * _TICKS_PER_DOLLAR)) is not None:
        return ticks / _TICKS_PER_DOLLAR
    stated = member.get("cost", member.get("estimated_cost"))
    cost = _amount(stated.get("total_cost") if type(stated) is dict else stated)
    if cost is not None and member.get("is_byok") and type(details := member.get("cost_details")) is dict:
        cost += _amount(details.get("upstream_inference_cost")) or 0.0  # `cost` is then only OpenRouter's fee
    return cost


def _amount(value: Any, most: float = _MOST_DOLLARS) -> float | None:
    return float(value) if type(value) in (int, float) and 0 <= value < most else None
