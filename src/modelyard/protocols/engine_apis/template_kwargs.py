"""`chat_template_kwargs`: the values that an engine passes to its model's chat template."""

import json
import re
from collections import Counter
from collections.abc import Mapping
from typing import Any

from modelyard.protocols.body import BAD_JSON, Body, encode_json
from modelyard.protocols.call import Call
from modelyard.protocols.errors import invalid_request
from modelyard.protocols.exchange import Exchange

_FIELD = "chat_template_kwargs"
_ESCAPED_LETTER = re.compile(rb"\\u00[5-7]")  # another way to spell the field's name
# Templates have their own names for keeping earlier reasoning. False: the name means the opposite.
_PRESERVE_NAMES = {"preserve_thinking": True, "clear_thinking": False, "truncate_history_thinking": False}


def check_kwargs(call: Call) -> None:
    """Raises GatewayError for kwargs that cannot be merged."""
    if call.body is not None and _FIELD in call.body:
        _check_unambiguous(call.raw, call.body)


def _check_unambiguous(raw: bytes, body: Body) -> None:
    """The request's parser silently keeps the last of two equal keys."""
    try:
        if (raw.count(_FIELD.encode()) > 1 or _ESCAPED_LETTER.search(raw)) and _FIELD in _repeated_keys(raw):
            raise invalid_request(f"{_FIELD} is in the request twice. Send it once.", _FIELD)
        kwargs = encode_json(body.members[_FIELD])
        if repeated := _repeated_keys(kwargs):
            raise invalid_request(f'{_FIELD} has "{repeated[0]}" twice. Send it once.', _FIELD)
        _client_values(json.loads(kwargs))
    except BAD_JSON as error:
        raise invalid_request(f"The request body is not valid JSON: {error}.") from error


def _repeated_keys(document: bytes) -> list[str]:
    members = json.loads(document, object_pairs_hook=tuple)
    counts = Counter(key for key, _ in members) if type(members) is tuple else Counter()
    return [key for key, times in counts.items() if times > 1]


def _client_values(kwargs: object) -> dict[str, Any]:
    if kwargs is None:
        return {}
    if not isinstance(kwargs, dict):
        raise invalid_request(f"{_FIELD} must be a JSON object.", _FIELD)
    return {key: value for key, value in kwargs.items() if value is not None}


def merge_kwargs(
    configured: Mapping[str, Any], overwrites: bool, preserves: bool | None, exchange: Exchange
) -> None:
    body = exchange.body
    if body is None or "messages" not in body:
        return
    sent = _client_values(body.get(_FIELD))
    merged = {**sent, **configured} if overwrites else {**configured, **sent}
    if preserves is not None:
        merged.setdefault("preserve_reasoning", preserves)
    if isinstance(keeps := merged.get("preserve_reasoning"), bool):
        for name, agrees in _PRESERVE_NAMES.items():
            merged.setdefault(name, keeps == agrees)
    body[_FIELD] = merged
