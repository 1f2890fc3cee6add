"""The exchange for a client and a backend that speak the same dialect: only `model` changes.

A stream's events are decoded until real output has begun. From then on a piece is decoded only if
it holds one of the dialect's marks; otherwise the name is swapped in the bytes. A decoded event is
repaired if it breaks the protocol, and a stream with a fault that may recur has all its events decoded.
"""

import re
from typing import Any

from stringzilla import contains

from modelyard.protocols.billing import add_from_reply
from modelyard.protocols.body import BAD_JSON, Body, decode_json, encode_json, leniently
from modelyard.protocols.call import Call
from modelyard.protocols.errors import GatewayError, cut_short, error_from_document, unreadable_reply
from modelyard.protocols.exchange import Exchange
from modelyard.protocols.neutral.events import Usage
from modelyard.protocols.quirks.target import Target
from modelyard.protocols.streams.sse import EventSplitter, event_data

# A quote inside a JSON string is escaped, so this matches members only, never the model's own words.
_MODEL_MEMBER = re.compile(rb'"model":\s*"(?:[^"\\]|\\.)*"')
EVERY_EVENT = (b"",)  # as marks


class Relay(Exchange):
    is_complete = False
    ends_with_its_body = False  # the dialect has no closing event
    _served = _asked = b"\0"  # the `model` member as the backend writes it, once seen
    usage_member: Body | None = None  # holds `usage`, decoded only if someone asks
    _splitter: EventSplitter
    _usage_read: Usage | None = None  # of a reply that was read in full, and not relayed

    def __init__(self, call: Call, target: Target) -> None:
        self.dialect = call.dialect
        self.target = target
        self._call = call
        self._name = call.model
        self._marks = call.dialect.notable_marks
        if call.body is None:
            self.body = None
            self.raw = call.raw
            self.media_type = call.headers.get(b"content-type", b"application/octet-stream")
        else:
            self.body = Body({**call.body.members, "model": target.model})
        if call.stream:
            self._splitter = EventSplitter()

    @property
    def usage(self) -> Usage | None:
        if (reply := self.usage_member) is None:
            return self._usage_read
        try:
            usage = reply.get("usage")
        except BAD_JSON:
            return None
        return add_from_reply(self.dialect.read_usage(usage), reply) if isinstance(usage, dict) else None

    def whole_reply(self, media_type: bytes, data: bytes) -> tuple[bytes, bytes]:
        try:
            reply = leniently(Body.parse, data)
            failure = "error" in reply.members and reply.get("error")
        except BAD_JSON as error:
            if self.dialect.task in ("text", "embeddings"):
                raise unreadable_reply(error) from error
            return media_type, data
        members = reply.members
        if failure:
            raise error_from_document(502, {"error": failure})
        self.usage_member = reply
        self._repair_whole(reply, data)
        if self.dialect.task == "image" and type(reply.get("model")) is not str:
            return b"application/json", data  # megabytes with no name in them, or sd-server's own object
        if "model" in members and self._name:
            members["model"] = self._name
        return b"application/json", reply.encode()

    def feed(self, data: bytes) -> bytes:
        events = self._splitter.feed(data)
        if self.error is not None:
            return b""
        if self.has_output and self._marks is not EVERY_EVENT and not self._is_notable(events):
            if contains(events, self._served):
                return events.replace(self._served, self._asked)
            if not contains(events, b'"model"'):
                return events
        return self._read(events)

    def finish(self) -> bytes:
        rest = b""
        if not self.is_complete or self._splitter.holds(b"data: [DONE]"):
            rest = self.feed(b"\n\n")
        if not (self.is_complete or self.ends_with_its_body) and self.error is None:
            self.error = cut_short()
            return b""
        return rest

    def fail(self, error: GatewayError) -> bytes:
        return self.dialect.error_event(error)

    def keep_alive(self) -> bytes:
        return self.dialect.keep_alive_event()

    def _repair_whole(self, reply: Body, data: bytes) -> None:
        """Edit a reply that breaks the protocol. `data` is as it came."""

    def _repair(self, event: bytes, document: dict[str, Any]) -> bytes:
        """What to pass on in place of a decoded event. Raises GatewayError if the answer is beyond repair."""
        return event

    def _before_done(self) -> bytes:
        """Whole events that the backend should have sent before `[DONE]`."""
        return b""

    def _is_notable(self, events: bytes) -> bool:
        # It runs for every event. `any`, `bytes.find` or one pattern would each take twice as long.
        for mark in self._marks:  # noqa: SIM110
            if contains(events, mark):
                return True
        return False

    def _read(self, events: bytes) -> bytes:
        passed = []
        for event in events.split(b"\n\n"):
            if not event:
                continue
            if not self.has_output or self._marks is EVERY_EVENT or self._is_notable(event):
                event = self._watch(event)
            if self.error is not None:
                break
            if event:
                passed.append(self._rename(event))
        return b"\n\n".join([*passed, b""])

    def _watch(self, event: bytes) -> bytes:
        if (payload := event_data(event)) == b"[DONE]":
            self.is_complete = True
            return self._before_done() + event
        try:
            document: Any = leniently(decode_json, payload)
        except BAD_JSON:
            return event
        if type(document) is not dict:
            return event
        if document.get("error"):
            self.error = error_from_document(502, document)
            return event
        try:
            event = self._repair(event, document)
        except GatewayError as error:
            self.error = error
        else:
            self.dialect.watch_event(document, self)
        return event

    def _rename(self, event: bytes) -> bytes:
        if self._served not in event:
            member = _own_model_member(event)
            if member is None or self._name is None:
                return event
            self._served, self._asked = member, b'"model":' + encode_json(self._name)
        return event.replace(self._served, self._asked)


def _own_model_member(event: bytes) -> bytes | None:
    """The member that names the answering model, not one in a tool's arguments or a client's metadata."""
    members: list[bytes] = _MODEL_MEMBER.findall(event)
    if not members:
        return None
    try:
        document = decode_json(event_data(event))
        name = (document if "model" in document else document.get("message") or document["response"])["model"]
        return next((member for member in members if decode_json(member[8:]) == name), None)
    except BAD_JSON:
        return members[0]
    except (LookupError, TypeError, AttributeError):
        return None
