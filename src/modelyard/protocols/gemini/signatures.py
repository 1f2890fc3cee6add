"""What a `thoughtSignature` holds.

Gemini's clients send signatures back, but mostly not thoughts. Other models need both, so a signature that
is made here holds the turn's reasoning too. SDKs decode it as base64.
"""

import base64
from collections.abc import Sequence

from modelyard.protocols.body import BAD_JSON, encode_json
from modelyard.protocols.json_fields import decoder
from modelyard.protocols.neutral.request import Reasoning
from modelyard.protocols.quirks.signatures import tagged

_MARK = b"modelyard:1:"  # with the version, since clients store their histories
_ENCODED_MARK = base64.b64encode(_MARK).decode()
_Stretches = list[tuple[str, str | None]]


def write_signature(reasoning: Sequence[Reasoning]) -> bytes:
    """The JSON encoder writes bytes as base64."""
    return _MARK + encode_json([(each.text, each.signature) for each in reasoning])


def read_signature(signature: str) -> list[Reasoning] | None:
    """None unless it was made here, and is whole."""
    if not signature.startswith(_ENCODED_MARK):
        return None
    try:
        held = base64.urlsafe_b64decode(signature + "==").removeprefix(_MARK)
        return [Reasoning(*each) for each in decoder(_Stretches).decode(held)]
    except BAD_JSON:
        return None


def googles_own(signature: str) -> Reasoning:
    """Reads a signature from a conversation that began at Google."""
    return Reasoning("", tagged("gemini", signature))
