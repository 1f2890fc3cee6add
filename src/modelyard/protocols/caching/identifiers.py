"""Fresh IDs for a cached reply. Clients and stores take two replies with one ID for the same reply."""

import os
import re
from collections.abc import Iterator
from typing import Any

from modelyard.protocols.body import BAD_JSON, decode_json
from modelyard.protocols.json_fields import ID_MARK

# Only the protocols' own containers are entered: an `id` among a tool's arguments is the model's answer.
_CONTAINERS = (
    "choices",
    "message",
    "delta",
    "tool_calls",
    "content",
    "content_block",
    "response",
    "output",
    "item",
)
_PLAIN = re.compile(r"[\w-]{1,200}", re.ASCII)
_ARGUMENTS = re.compile(rb'"(?:input|arguments)":\s*\{\s*"')
_SHORTEST = 9
_MARK = ID_MARK.encode()


def identifiers(reply: bytes, *, is_stream: bool) -> list[bytes]:
    found: dict[str, None] = {}
    for document in reply.split(b"\n") if is_stream else [reply]:
        if b'id"' in document:
            try:
                found.update(dict.fromkeys(_within(decode_json(document.removeprefix(b"data:")))))
            except BAD_JSON:
                continue  # a comment
    # Where arguments stand as objects, a call's ID such as "0" could also be one of their values.
    shortest = _SHORTEST if _ARGUMENTS.search(reply) else 0
    return [each.encode() for each in found if len(each) >= shortest and _PLAIN.fullmatch(each)]


def refreshed(reply: bytes, ids: list[bytes]) -> bytes:
    token = os.urandom(16).hex().encode()
    is_response = bool(ids) and ids[0].startswith(b"resp")
    for number, old in enumerate(ids):
        kind, mark, tail = old.partition(_MARK)
        if mark:
            new = kind + mark + token + tail[len(token) :]
        elif is_response and not old.startswith(b"call"):
            # Marked, so that the provider is never asked for an item that it does not have.
            new = old.partition(b"_")[0] + _MARK + token + (b"_%d" % number if number else b"")
        else:
            # Providers and chat templates are particular about a call's length, so it is kept.
            prefix = old[: max(old.find(b"_"), old.find(b"-")) + 1]
            length = max(len(old) - len(prefix), _SHORTEST)
            new = prefix + (b"%x%b" % (number, token * 7))[:length]
        for member in (b'id":"%b"', b'id": "%b"'):
            reply = reply.replace(member % old, member % new)
    return reply


def _within(value: Any) -> Iterator[str]:
    if isinstance(value, list):
        for each in value:
            yield from _within(each)
    elif isinstance(value, dict):
        yield from (value[key] for key in ("id", "call_id") if isinstance(value.get(key), str))
        for key in _CONTAINERS:
            if key in value:
                yield from _within(value[key])
