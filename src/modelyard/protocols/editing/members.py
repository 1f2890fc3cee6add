"""Reading the members of a request that is being edited, decoding no more than is needed."""

from typing import Any

from msgspec import Raw
from stringzilla import Str

from modelyard.protocols.body import BAD_JSON, Body, decode_json
from modelyard.protocols.errors import invalid_request
from modelyard.protocols.json_fields import decoder, raw_member


def items(body: Body, key: str) -> list[Raw]:
    """A list's items as they were written. Raises GatewayError, since an edit cannot be skipped."""
    try:
        found: list[Raw] | None = decoder(list[Raw] | None).decode(raw_member(body, key))  # type: ignore[arg-type]
    except BAD_JSON as error:
        raise invalid_request(f"{key} must be a list.", key) from error
    return found or []


def fields(item: Any) -> dict[str, Any]:
    """A copy of an object's members. Anything else has none."""
    try:
        value = decode_json(item) if type(item) is Raw else item
    except BAD_JSON as error:
        raise invalid_request(f"The request is not valid: {error}.") from error
    return dict(value) if isinstance(value, dict) else {}


def searchable(body: Body, key: str) -> Str:
    """A member's JSON, not copied. `Str` searches it five to ten times as fast as `bytes` does."""
    return Str(memoryview(raw_member(body, key)))


def is_list(body: Body, key: str) -> bool:
    return bytes(memoryview(raw_member(body, key))[:1]) == b"["


def blocks(content: Any) -> list[Any]:
    """Content as a list of parts, whichever way it was written."""
    if isinstance(content, list):
        return list(content)
    return [{"type": "text", "text": content}] if content else []


def prepended(prompt: str, content: Any) -> Any:
    if not content:
        return prompt
    return blocks(f"{prompt}\n\n") + content if isinstance(content, list) else f"{prompt}\n\n{content}"


def is_instruction(message: Raw) -> bool:
    """Codex gives some items a role although they are not messages."""
    members = fields(message)
    return members.get("role") in ("system", "developer") and members.get("type") in (None, "message")
