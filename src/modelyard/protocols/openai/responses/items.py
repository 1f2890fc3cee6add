"""A stored conversation's items: how they are read from a request, and listed."""

import re
from collections.abc import Mapping
from typing import Any

from msgspec import Raw, Struct

from modelyard.protocols.body import BAD_JSON, Body, decode_json, encode_json
from modelyard.protocols.errors import invalid_request
from modelyard.protocols.json_fields import ID_MARK, decoder, raw_member

_DEFAULT_PAGE = 20
_LARGEST_PAGE = 100


class _Identity(Struct, gc=False):
    type: str | None = None
    id: str | None = None


def items_in(array: bytes | Raw) -> list[Raw]:
    return decoder(list[Raw]).decode(array)


def input_array(body: Body) -> bytes:
    """A list is taken as it came, since reading it costs more than storing it."""
    given = bytes(raw_member(body, "input"))
    return given if given.startswith(b"[") else encode_json(input_items(body))


def input_items(body: Body) -> list[Raw]:
    try:
        given: Any = decoder(list[Raw] | str | None).decode(raw_member(body, "input"))  # type: ignore[arg-type]
    except BAD_JSON as error:
        raise invalid_request(f"input must be a string or a list of items: {error}.", "input") from error
    return [Raw(encode_json({"role": "user", "content": given}))] if isinstance(given, str) else given or []


def output_items(response: bytes) -> list[Raw]:
    return items_in(raw_member(Body.parse(response), "output"))


def identify(item: Raw) -> tuple[str | None, str | None]:
    """Its type and id."""
    try:
        identity = decoder(_Identity).decode(item)
    except BAD_JSON as error:
        raise invalid_request(f"An input item is not valid: {error}.", "input") from error
    return identity.type, identity.id


def referenced_id(item: Raw) -> str | None:
    """None unless the item is only a reference to another."""
    kind, item_id = identify(item)
    return item_id if kind == "item_reference" else None


def response_holding(item_id: str) -> str | None:
    """The id of the response that an item of ours came in."""
    token = item_id.partition(ID_MARK)[2].partition("_")[0]
    return f"resp{ID_MARK}{token}" if token else None


def page_of_items(response_id: str, array: bytes, query: Mapping[str, str]) -> dict[str, Any]:
    order, limit, after = (
        query.get("order", "desc"),
        query.get("limit", str(_DEFAULT_PAGE)),
        query.get("after"),
    )
    if order not in ("asc", "desc"):
        raise invalid_request("order must be asc or desc.", "order")
    if not re.fullmatch("[0-9]{1,3}", limit) or not 1 <= int(limit) <= _LARGEST_PAGE:
        raise invalid_request(f"limit must be a whole number from 1 to {_LARGEST_PAGE}.", "limit")
    items = items_in(array)
    listed = [(identify(item)[1] or f"item_{response_id}_{index}", item) for index, item in enumerate(items)]
    if order == "desc":
        listed.reverse()
    if after is not None:
        places = {item_id: place for place, (item_id, _) in enumerate(listed, 1)}
        if after not in places:
            raise invalid_request("after must be the id of one of this response's input items.", "after")
        del listed[: places[after]]
    data = [_in_full(decode_json(item)) | {"id": item_id} for item_id, item in listed[: int(limit)]]
    return {
        "object": "list",
        "data": data,
        "first_id": data[0]["id"] if data else "",
        "last_id": data[-1]["id"] if data else "",
        "has_more": len(listed) > len(data),
    }


def _in_full(item: dict[str, Any]) -> dict[str, Any]:
    """Requests may use shorthand; lists may not."""
    content = item.get("content")
    if isinstance(content, str):
        is_output = item.get("role") == "assistant"
        kind = {"type": "output_text", "annotations": []} if is_output else {"type": "input_text"}
        item["content"] = [{**kind, "text": content}]
    return {"type": "message", "status": "completed"} | item
