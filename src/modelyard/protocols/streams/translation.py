"""The exchanges of conversation dialects: across two of them, and within one."""

from __future__ import annotations

from typing import TYPE_CHECKING, cast

from modelyard.protocols.body import Body
from modelyard.protocols.call import Call
from modelyard.protocols.errors import GatewayError, Headers
from modelyard.protocols.exchange import Exchange
from modelyard.protocols.neutral.answer import fold
from modelyard.protocols.neutral.events import Event, Failed, StillWorking, Usage
from modelyard.protocols.quirks.target import Target
from modelyard.protocols.streams.relay import Relay
from modelyard.protocols.streams.writer import StreamWriter

if TYPE_CHECKING:
    from modelyard.protocols.conversation import BackendConversation, Conversation


class Translation(Exchange):
    _writer: StreamWriter  # only if the client streams

    def __init__(
        self, call: Call, client: Conversation, backend: BackendConversation, target: Target
    ) -> None:
        self.dialect = backend
        self.dialect_headers = backend.backend_headers
        self.body = Body(backend.write_request(call.request, target))
        self._call = call
        self._client = client
        self.target = target
        self._reader = backend.open_reader(call.request)
        if call.stream:
            self._writer = client.open_writer(call)

    @property
    def usage(self) -> Usage | None:
        return self._reader.usage

    @property
    def is_complete(self) -> bool:
        return self._reader.reason is not None

    def reply_headers(self) -> Headers:
        return [
            (b"x-vsr-client-protocol", self._client.name.encode()),
            (b"x-vsr-upstream-protocol", self.dialect.name.encode()),
            *self.target.warnings(self._call.request.dropped),
        ]

    def whole_reply(self, media_type: bytes, data: bytes) -> tuple[bytes, bytes]:
        events = _unless_failed(self._reader.read_whole(data))
        if self._call.stream:
            return self._client.stream_media_type, self._writer.write(events)
        return b"application/json", self._client.write_reply(self._call, fold(events))

    def feed(self, data: bytes) -> bytes:
        events = self._reader.feed(data)
        self.has_output = self._reader.has_output
        if events and type(last := events[-1]) is Failed:
            self.error = last.error
            events.pop()
        return self._writer.write(events)

    def finish(self) -> bytes:
        events = self._reader.finish()
        if events and type(last := events[-1]) is Failed:
            self.error = last.error
            return b""
        self.has_output = self._reader.has_output
        return self._writer.write(events)

    def fail(self, error: GatewayError) -> bytes:
        return self._writer.write([Failed(error)])

    def keep_alive(self) -> bytes:
        return self._writer.write([StillWorking()])


class ConversationRelay(Relay):
    """Also copes with a backend that streams when it was not asked to, or the other way round."""

    def whole_reply(self, media_type: bytes, data: bytes) -> tuple[bytes, bytes]:
        call = self._call
        if not call.stream and not media_type.startswith(b"text/event-stream"):
            return super().whole_reply(media_type, data)
        dialect = cast("BackendConversation", self.dialect)
        events = _unless_failed(dialect.read_reply(data))
        super().whole_reply(b"application/json", dialect.write_reply(call, fold(events)))  # for its usage
        return self.render(events)

    def render(self, events: list[Event]) -> tuple[bytes, bytes]:
        return cast("Conversation", self.dialect).render(self._call, events)


def _unless_failed(events: list[Event]) -> list[Event]:
    if type(last := events[-1]) is Failed:
        raise last.error
    return events
