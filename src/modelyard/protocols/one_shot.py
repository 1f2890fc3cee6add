"""Translation of operations that have one JSON reply and no stream."""

from abc import abstractmethod
from typing import Any

from modelyard.protocols.body import BAD_JSON, Body, encode_json, leniently
from modelyard.protocols.call import Call
from modelyard.protocols.dialect import Dialect
from modelyard.protocols.errors import GatewayError, error_from_document, unreadable_reply
from modelyard.protocols.exchange import Exchange
from modelyard.protocols.neutral.events import Usage


class OneShot(Exchange):
    # Where the backend's reply carries a failure although its status says 200.
    failure_status = 502
    _usage: Usage | None = None

    def __init__(self, call: Call, dialect: Dialect, body: dict[str, Any] | None) -> None:
        self.call = call
        self.dialect = dialect
        self.body = None if body is None else Body(body)

    def parse_reply(self, data: bytes) -> Body:
        return Body.parse(data)

    @abstractmethod
    def answer(self, reply: Body) -> tuple[bytes, bytes]:
        """The client's media type and body. A reply of the wrong shape may raise what reading it does."""

    @property
    def usage(self) -> Usage | None:
        return self._usage

    def whole_reply(self, media_type: bytes, data: bytes) -> tuple[bytes, bytes]:
        try:
            reply = leniently(self.parse_reply, data)
            if failure := reply.get("error"):
                raise error_from_document(self.failure_status, {"error": failure})
            if type(usage := reply.get("usage")) is dict:
                self._usage = self.dialect.read_usage(usage)
            return self.answer(reply)
        except (*BAD_JSON, LookupError, TypeError, AttributeError, OverflowError) as error:
            raise unreadable_reply(error) from error

    def feed(self, data: bytes) -> bytes:
        self.error = unreadable_reply("it is not JSON")
        return b""

    def finish(self) -> bytes:
        return self.feed(b"")

    def fail(self, error: GatewayError) -> bytes:
        return self.call.dialect.error_event(error)

    def keep_alive(self) -> bytes:
        return self.call.dialect.keep_alive_event()


def as_json(document: object) -> tuple[bytes, bytes]:
    return b"application/json", encode_json(document)
