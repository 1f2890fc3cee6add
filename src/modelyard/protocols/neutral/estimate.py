"""What a call uses, judged from its request and its text. Hanging up must not make an answer free."""

import contextlib

from msgspec import structs

from modelyard.protocols.call import Call
from modelyard.protocols.conversation import Conversation
from modelyard.protocols.errors import GatewayError
from modelyard.protocols.media.asked import asked_usage
from modelyard.protocols.neutral.events import Billing, Usage
from modelyard.protocols.streams.text_meter import BYTES_PER_TOKEN

_DENSEST_TEXT = 2  # times the usual tokens for its size, as in code and numbers
_LONGEST_ANSWER = 128_000
_SEARCH_TOKENS, _SEARCHES = 50_000, 5  # what a request is taken to bring in if the provider may search


def input_tokens_of(call: Call) -> int:
    if isinstance(call.dialect, Conversation):
        try:
            return call.input_tokens
        except GatewayError:
            pass  # a backend may understand what we cannot read
    elif call.dialect.task != "embeddings":
        return 0
    return len(call.raw) // BYTES_PER_TOKEN


def most_usage(call: Call, longest_answer: int | None) -> Usage:
    """The most that a call can be billed for, by a model whose answers have this many tokens at most."""
    if not isinstance(call.dialect, Conversation):
        usage = asked_usage(call)
        given = (usage.input_tokens or input_tokens_of(call)) * _DENSEST_TEXT
        return structs.replace(usage, input_tokens=given)
    usage = Usage(input_tokens_of(call) * _DENSEST_TEXT, longest_answer or _LONGEST_ANSWER)
    with contextlib.suppress(GatewayError):
        request, billing = call.request, Billing()
        if request.max_output_tokens and request.max_output_tokens > 0:
            usage.output_tokens = request.max_output_tokens
        usage.output_tokens *= max(request.candidates, 1)
        if call.body is not None and type(tier := call.body.get("service_tier")) is str:
            billing.service_tier = tier
        if "audio" in request.output_modalities:
            billing.units["audio_output_tokens"] = usage.output_tokens
        if any("web_search" in name for name in (*request.dropped, *request.untranslatable)):
            usage.input_tokens += _SEARCH_TOKENS
            billing.units["web_searches"] = _SEARCHES
        usage.billing = billing
    return usage


def estimate_usage(call: Call, reported: Usage | None, output_tokens: int) -> Usage | None:
    """`output_tokens` are those of the text that has come. None for a call that has no tokens."""
    known = reported or Usage()
    given, made = known.input_tokens or input_tokens_of(call), known.output_tokens
    if isinstance(call.dialect, Conversation):
        made = max(made, output_tokens)
    return structs.replace(known, input_tokens=given, output_tokens=made) if given or made else None
