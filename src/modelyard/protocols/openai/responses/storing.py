"""The members and events of Responses that have to do with storing a conversation."""

import re

from msgspec import Raw

from modelyard.protocols.body import BAD_JSON, Body
from modelyard.protocols.call import Call
from modelyard.protocols.errors import invalid_request
from modelyard.protocols.json_fields import ID_MARK, new_id, on_one_line, raw_member
from modelyard.protocols.streams.sse import event_data

_ANSWERED = ("response.completed", "response.incomplete")
_may_hold_response = re.compile(rb'"response"\s*:\s*\{').search


class RequestToStore:
    def __init__(self, call: Call) -> None:
        assert call.body is not None
        self._call, self.body = call, call.body
        if self.body.get("background"):
            raise invalid_request("Background responses are not supported. Stream the answer.", "background")
        self.previous_id: object = self.body.get("previous_response_id")
        self.refers_back = bool(self.previous_id) or b'"item_reference"' in call.raw
        self.is_stored = self.body.get("store") is not False

    def replace_input(self, history: bytes) -> None:
        self.body["input"] = Raw(history)
        self.body.remove("previous_response_id")
        self._call.raw = self.body.encode()

    def complete(self, response: Body) -> str | None:
        """Add what the backend was not told. Returns the ID to store it by, or None if it has no output."""
        if self.previous_id:
            response["previous_response_id"] = self.previous_id
        return str(response.get("id")) if bytes(raw_member(response, "output")).startswith(b"[") else None


def deletion(response_id: str) -> object:
    return {"id": response_id, "object": "response.deleted", "deleted": True}


def as_not_stored(response: Body) -> bytes:
    response["store"] = False
    return response.encode()


class ReplyToStore:
    """Gives the response an ID of ours, since a backend's may repeat, and holds back the closing event."""

    _closing: Body | None = None
    _after = b""

    def __init__(self) -> None:
        self._id = new_id("resp")

    def held_response(self) -> Body | None:
        return self._closing and self.with_own_id(raw_member(self._closing, "response"))

    def release(self, response: bytes) -> bytes:
        """The end of the stream, with this response in its closing event."""
        assert self._closing is not None
        self._closing["response"] = Raw(response)
        return _written(self._closing) + b"\n\n" + self._after

    def feed(self, data: bytes) -> bytes:
        if self._closing is not None:
            self._after += data
            return b""
        if not _may_hold_response(data):
            return data
        events = data.split(b"\n\n")
        for place, event in enumerate(map(_with_response, events)):
            if event is None:
                continue
            if event.get("type") in _ANSWERED:
                self._closing, self._after = event, b"\n\n".join(events[place + 1 :])
                return b"\n\n".join([*events[:place], b""])
            response = self.with_own_id(raw_member(event, "response"))
            if response.get("id") == self._id:
                event["response"] = Raw(response.encode())
                events[place] = _written(event)
        return b"\n\n".join(events)

    def with_own_id(self, data: bytes | Raw) -> Body:
        response = Body.parse(bytes(data))
        if not str(response.get("id")).startswith(f"resp{ID_MARK}"):
            response["id"] = self._id
        return response


def _with_response(event: bytes) -> Body | None:
    """None unless the event carries the whole response object."""
    try:
        body = Body.parse(event_data(event)) if _may_hold_response(event) else Body({})
        is_named = str(body.get("type")).startswith("response.") and body.get("type").isprintable()
        return body if is_named and bytes(raw_member(body, "response")).startswith(b"{") else None
    except BAD_JSON:
        return None


def _written(event: Body) -> bytes:
    return b"event: %b\ndata: %b" % (event.get("type").encode(), on_one_line(event.encode()))
