"""Whom and what a client says that a request is for. Usage is grouped by these, and nothing trusts them."""

from typing import Any, NamedTuple

from msgspec import Raw

from modelyard.protocols.body import BAD_JSON, decode_json
from modelyard.protocols.call import Call

_USER_HEADERS = (b"x-vsr-end-user", b"x-litellm-end-user-id")
_TAG_HEADERS = (b"x-vsr-tags", b"x-litellm-tags")
_HEADERS = (*_USER_HEADERS, *_TAG_HEADERS)
_MEMBERS = frozenset(("safety_identifier", "user", "metadata"))
_LONGEST_LABEL = 128
_MOST_TAGS = 10
_LARGEST_MEMBER = 16_384


class Labels(NamedTuple):
    end_user: str
    tags: tuple[str, ...]


def labels_of(call: Call) -> Labels | None:
    headers, members = call.headers, call.body.members if call.body else {}
    if _MEMBERS.isdisjoint(members) and headers.keys().isdisjoint(_HEADERS) and not call.caller.user:
        return None
    metadata = found if isinstance(found := _value(members.get("metadata")), dict) else {}
    users = (
        call.caller.user,
        *map(headers.get, _USER_HEADERS),
        _value(members.get("safety_identifier")),
        _value(members.get("user")),
        _without_session(metadata.get("user_id")),
    )
    lists = (*map(headers.get, _TAG_HEADERS), metadata.get("tags"))
    tags = dict.fromkeys(filter(None, (_label(tag) for each in lists if each for tag in _split(each))))
    end_user = next(filter(None, map(_label, filter(None, users))), "")
    return Labels(end_user, tuple(tags)[:_MOST_TAGS]) if end_user or tags else None


def _value(member: Any) -> Any:
    if type(member) is not Raw:
        return member
    try:
        return decode_json(member) if len(member) <= _LARGEST_MEMBER else None
    except BAD_JSON:
        return None


def _without_session(user_id: Any) -> Any:
    """Claude Code's `user_id` holds its session too: at the end, or as a member of a JSON object."""
    if not isinstance(user_id, str):
        return user_id
    if user_id.startswith("{") and isinstance(ids := _value(Raw(user_id)), dict) and "session_id" in ids:
        return ids.get("account_uuid") or ids.get("device_id")
    return user_id.partition("_session_")[0] if "_account_" in user_id else user_id


def _split(tags: Any) -> list[Any]:
    if isinstance(tags, bytes):
        tags = tags.decode(errors="replace")
    if isinstance(tags, str):
        tags = tags.split(",", 2 * _MOST_TAGS)
    return tags[: 2 * _MOST_TAGS] if isinstance(tags, list) else []


def _label(value: Any) -> str:
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    text = str(value).strip()[:_LONGEST_LABEL] if type(value) in (str, int) else ""
    return (
        text if text.isprintable() else "".join(each if each.isprintable() else " " for each in text).strip()
    )
