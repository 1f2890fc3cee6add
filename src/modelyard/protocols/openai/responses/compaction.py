"""Compaction for backends that have none: the model writes a summary, which the client keeps as an item.

Codex asks for it with a last input item of type `compaction_trigger`. It needs exactly one `compaction` item
in the reply, and from then on sends that in place of the history.
"""

from typing import Any

from modelyard.protocols.body import BAD_JSON, Body
from modelyard.protocols.errors import GatewayError
from modelyard.protocols.json_fields import new_id, raw_member
from modelyard.protocols.neutral.events import StopReason
from modelyard.protocols.openai.responses.items import identify, items_in
from modelyard.protocols.quirks.signatures import TAG_PREFIX

TRIGGER = "compaction_trigger"
INSTRUCTION = (
    "This conversation is about to be replaced by a summary, from which you will go on working. Write that "
    "summary now, and nothing else. Include what the user asked for and prefers, what has been done and "
    "decided, the exact names of files, commands and values that matter, and what is left to do."
)
_PREAMBLE = "The conversation so far was compacted. Go on from this summary of it:\n\n"
_TAG = f"{TAG_PREFIX}summary:"
_LONGEST_TRIGGER = 2048


def asks_to_compact(body: Body | None) -> bool:
    if body is None:
        return False
    array = raw_member(body, "input")
    if b'"compaction_trigger"' not in bytes(memoryview(array)[-_LONGEST_TRIGGER:]):
        return False
    try:
        return identify(items_in(array)[-1])[0] == TRIGGER
    except (*BAD_JSON, GatewayError):
        return False


def compaction_item(summary: str, reason: StopReason) -> dict[str, Any]:
    """Raises GatewayError if there is no summary, since the client would drop its history for nothing."""
    if not summary.strip() or reason == "filtered":
        raise GatewayError(502, "compaction_failed", "The model wrote no summary of the conversation.")
    note = "\n\n(The summary was cut short here.)" if reason == "length" else ""
    return {"id": new_id("cmp"), "type": "compaction", "encrypted_content": _TAG + summary + note}


def summary_in(content: str | None) -> str | None:
    """What a model is shown in place of a `compaction` item. None for one that only its provider can read."""
    return _PREAMBLE + content.removeprefix(_TAG) if content and content.startswith(_TAG) else None
