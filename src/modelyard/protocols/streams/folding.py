"""Streaming from a backend for a client that asked for a whole reply.

A backend that works on a whole reply is as silent as one that has hung. A stream tells them apart. It is
folded back into the backend's own whole reply, member by member, so nothing depends on what the neutral
events can say.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

from modelyard.protocols.body import BAD_JSON, Body, decode_json, encode_json, leniently
from modelyard.protocols.errors import (
    OVERLOADED,
    GatewayError,
    cut_short,
    error_from_document,
    read_backend_error,
    unreadable_reply,
)
from modelyard.protocols.streams.sse import EventSplitter, event_data
from modelyard.protocols.streams.text_meter import TextMeter
from modelyard.protocols.surrogates import rejoin

Json = dict[str, Any]

# What a stream reports with these types would have been the status of a whole reply.
_STATUSES = {"overloaded_error": OVERLOADED, "rate_limit_error": 429, "invalid_request_error": 400}
_MALFORMED = (*BAD_JSON, LookupError, TypeError, AttributeError)


class Pieces(list[str]):
    """Text that comes in deltas. It is joined once, at the end."""


class Folder(ABC):
    """Folds one stream. Raises GatewayError if the stream reports a failure or cannot be read."""

    is_complete = False  # the stream has said that its answer is whole

    def __init__(self, request: Body, members: Mapping[str, Any]) -> None:
        """`members` are those that make `request` ask for a stream."""
        self._request, self._streaming_members = request, members
        self.document: Json = {}
        self.events = self.size = 0
        self.received = TextMeter()
        self._splitter = EventSplitter()
        self._high_surrogate = b""

    @property
    def request(self) -> Body:
        """With any edit that was made while it waited for its turn."""
        return Body({**self._request.members, **self._streaming_members})

    @abstractmethod
    def add(self, event: Json) -> None: ...

    def on_done(self) -> None:  # noqa: B027 - only Chat Completions gives it a meaning
        """The stream said `[DONE]`."""

    def whole(self) -> Json:
        return self.document

    @property
    def usage(self) -> Json | None:
        """The `usage` member, as far as the stream has come."""
        usage = self.document.get("usage")
        return usage if type(usage) is dict else None

    def feed(self, data: bytes) -> None:
        self.received.add(events := self._splitter.feed(data))
        for event in events.split(b"\n\n"):
            if (payload := event_data(event)) == b"[DONE]":
                self.on_done()
            elif payload:
                self._read(payload)
            elif event.startswith((b"error:", b"{")):
                raise read_backend_error(502, event.removeprefix(b"error:"))

    def finish(self) -> bytes:
        """The body that the backend would have sent unstreamed."""
        if not self.is_complete:
            self.feed(b"\n\n")
        if not self.is_complete:
            raise cut_short()
        try:
            return encode_json(joined(self.whole()))
        except _MALFORMED as error:
            raise unreadable_reply(f"its events do not fit together ({error})") from error

    def _read(self, payload: bytes) -> None:
        try:
            event = self._decode(payload)
            if event.get("error") or "error" in (event.get("type"), event.get("object")):
                raise reported(event)
            self.add(event)
        except _MALFORMED as error:
            # Skipping it would hand over an answer with a hole in it.
            raise unreadable_reply(f"an event is malformed ({error})") from error
        self.events += 1
        self.size += len(payload)

    def _decode(self, payload: bytes) -> Any:
        try:
            return decode_json(payload)
        except BAD_JSON:
            self._high_surrogate, payload = rejoin(self._high_surrogate, payload)
            return leniently(decode_json, payload)


def reported(event: Json) -> GatewayError:
    error = error_from_document(502, event)
    if error.status == 502:
        error.status = _STATUSES.get(error.kind or "", 502)
    return error


def refuses_streams(error: GatewayError) -> bool:
    """Some models stream only for some accounts, or not with some parameters."""
    words = f"{error.param} {error.message}".lower().replace("upstream", "")
    return error.status in (400, 403, 422, 501) and "stream" in words


def append_text(into: Json, key: str, text: str) -> None:
    pieces = into.get(key)
    if type(pieces) is not Pieces:
        pieces = into[key] = Pieces([pieces] if type(pieces) is str else [])
    pieces.append(text)


def joined(value: Any) -> Any:
    if type(value) is Pieces:
        return "".join(value)
    if type(value) is dict:
        return {key: joined(each) for key, each in value.items()}
    return list(map(joined, value)) if type(value) is list else value
