"""Tokens for a call whose backend reported none, or not all. Hanging up must not make an answer free."""

import contextlib

from modelyard.protocols.call import Call
from modelyard.protocols.conversation import Conversation
from modelyard.protocols.errors import GatewayError
from modelyard.protocols.neutral.events import Usage
from modelyard.protocols.neutral.tokens import estimate_input_tokens

_BYTES_PER_TOKEN = 4
_DENSEST_TEXT = 2  # times the usual tokens for its size, as in code and numbers
_LONGEST_ANSWER = 128_000
_ENVELOPE_BYTES = 300  # what an event or a reply takes without its text, at most


def input_tokens_of(call: Call) -> int:
    if isinstance(call.dialect, Conversation):
        try:
            return estimate_input_tokens(call.request)
        except GatewayError:
            pass  # a backend may understand what we cannot read
    elif call.dialect.task != "embeddings":
        return 0
    return len(call.raw) // _BYTES_PER_TOKEN


def most_usage(call: Call, longest_answer: int | None) -> Usage:
    """The most that a call can be billed for, by a model whose answers have this many tokens at most."""
    given, made = round(input_tokens_of(call) * _DENSEST_TEXT), 0
    if isinstance(call.dialect, Conversation):
        made = longest_answer or _LONGEST_ANSWER
        with contextlib.suppress(GatewayError):
            asked = call.request.max_output_tokens
            made = (asked if asked and asked > 0 else made) * max(call.request.candidates, 1)
    return Usage(given, made)


def estimate_usage(call: Call, reported: Usage | None, events: int, size: int) -> Usage | None:
    """`events` and `size` are those of what the client was sent. None for a call that has no tokens."""
    known = reported or Usage()
    given, made = known.input_tokens or input_tokens_of(call), known.output_tokens
    if isinstance(call.dialect, Conversation) and size:
        events = max(events, 1)
        # Engines send a token an event; some providers send a sentence.
        made = max(made, events, (size - events * _ENVELOPE_BYTES) // _BYTES_PER_TOKEN)
    if not given and not made:
        return None
    return Usage(given, made, known.cached_tokens, known.cache_write_tokens, known.reasoning_tokens)
