"""One HTTP/1.1 connection to a backend. Between `send` and `release` it is the reply to one request.

Invariants:
- It carries one request at a time. Bytes that come while none is open close it, since they would be
  taken for the next reply.
- It is reused only if the reply was read to its end, the request was written in full, and the backend
  allows it. Otherwise `release` closes it, which is what tells a backend to stop generating.
- Nothing is raised into the event loop. A failure, the consumer's included, is raised by `more`.
"""

import asyncio
from collections.abc import Callable
from typing import cast

import httptools

from modelyard.delivery.failure import Cause, no_response
from modelyard.delivery.http.reply import BackendReply
from modelyard.protocols.exchange import Payload

_LARGEST_HEAD = 256 * 1024
_LARGEST_COPIED = 16 * 1024


def write_message(transport: asyncio.Transport, head: bytes, body: Payload) -> None:
    """In one system call. Copying a small body costs less than gathering it."""
    if isinstance(body, list):
        transport.writelines((head, *body))
    elif len(body) < _LARGEST_COPIED:
        transport.write(head + body)
    else:
        transport.writelines((head, body))


class Connection(BackendReply, asyncio.Protocol):
    _transport: asyncio.Transport
    keep: Callable[["Connection"], None]  # set by its pool, and called when it can carry another request

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        super().__init__(loop)
        self.opened_at = loop.time()
        self.head_size = 0  # bytes that came before the read which completed the reply's headers
        self.on_body = self._pieces.append  # the parser's callback, with no Python frame in between
        self._parser = httptools.HttpResponseParser(self)
        self._is_reusable = False
        self._is_busy = False

    def send(self, head: bytes, body: Payload) -> None:
        self.status = self.head_size = 0
        if self.is_closed:
            raise no_response(Cause.RESET_BEFORE_REQUEST, "it closed the connection")
        self.is_complete = self.has_body = self._is_reusable = False
        self.headers = {}
        self._is_busy = True
        write_message(self._transport, head, body)

    def release(self) -> None:
        self._is_busy = False
        self._consume = self._waiter = self._failure = None
        self._pieces.clear()
        if self._is_reusable and not self.is_closed and not self._transport.get_write_buffer_size():
            if self._is_paused:
                self._resume()
            self.keep(self)
        else:
            self.close()

    def close(self) -> None:
        self.is_closed = True
        self._transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        if not self._is_busy or self.is_complete:
            self.close()
            return
        self.heard_at = self.now()
        consume, pieces = self._consume, self._pieces
        try:
            self._parser.feed_data(data)
            if consume is not None:
                if pieces and not consume(pieces.pop() if len(pieces) == 1 else self.take()):
                    self._pause()
                elif not self.is_complete:
                    return
            elif not self.status:
                self.head_size += len(data)
                if self.head_size > _LARGEST_HEAD:
                    raise no_response(Cause.RESET, "its reply's headers are too large")
            elif not self.is_complete:
                self._note_unread(len(data))
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self._fail(no_response(Cause.RESET, "its reply is not HTTP/1.1"))
        except Exception as error:
            self._fail(error)
        self._wake()

    def connection_lost(self, exc: Exception | None) -> None:
        self.is_closed = True
        if self._is_busy and not self.is_complete:
            has_length = b"content-length" in self.headers or b"transfer-encoding" in self.headers
            if self.status and not has_length and exc is None:
                self.is_complete = True
            elif self._failure is None:
                when = "in the middle of its reply" if self.status else "without replying"
                self._failure = no_response(Cause.RESET, f"it closed the connection {when}")
            self._wake()
        del self._parser  # it refers back to this object, which would otherwise wait for the collector

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers[name.lower()] = value

    def on_headers_complete(self) -> None:
        status = self._parser.get_status_code()
        if status >= 200:
            self.status = status

    def on_message_complete(self) -> None:
        if self.status:
            self.is_complete = self.has_body = True
            self._is_reusable = self._parser.should_keep_alive()

    def _set_reading(self, is_reading: bool) -> None:
        if is_reading:
            self._transport.resume_reading()
        else:
            self._transport.pause_reading()

    def _fail(self, failure: Exception) -> None:
        self._failure = failure
        self.close()
