"""One HTTP/1.1 connection to a backend, carrying one request at a time.

A reply is either pulled, by awaiting `more`, or pushed: a consumer is called from the event loop's
read callback, so that a streamed event reaches the client without waking a task.
"""

import asyncio
from collections.abc import Callable
from typing import cast

import httptools

from modelyard.delivery.failure import AttemptFailed, Cause, no_response
from modelyard.protocols.exchange import Payload

_LARGEST_HEAD = 256 * 1024
_LARGEST_COPIED = 16 * 1024
_LARGEST_UNREAD = 256 * 1024


def write_message(transport: asyncio.Transport, head: bytes, body: Payload) -> None:
    """In one system call. Copying a small body costs less than gathering it."""
    if isinstance(body, list):
        transport.writelines((head, *body))
    elif len(body) < _LARGEST_COPIED:
        transport.write(head + body)
    else:
        transport.writelines((head, body))


class Connection(asyncio.Protocol):
    _transport: asyncio.Transport

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._now = loop.time
        self.opened_at = loop.time()
        self.headers: dict[bytes, bytes] = {}
        self._pieces: list[bytes] = []
        self.on_body = self._pieces.append  # the parser's callback, with no Python frame in between
        self._parser = httptools.HttpResponseParser(self)
        self.status = 0  # until the headers are in
        self.is_complete = False
        self.is_closed = False
        self.has_answered = False  # any byte has come since the request was sent
        self.heard_at = 0.0
        self._is_reusable = False
        self._is_paused = False
        self._is_busy = False
        self._head_size = 0
        self._unread = 0
        self._failure: BaseException | None = None
        self._waiter: asyncio.Future[None] | None = None
        self._consume: Callable[[bytes], bool] | None = None

    def send(self, head: bytes, body: Payload) -> None:
        if self.is_closed:
            raise no_response(Cause.RESET_BEFORE_REQUEST, "it closed the connection")
        self.status = self._head_size = self._unread = 0
        self.is_complete = self.has_answered = self._is_reusable = False
        self.headers = {}
        self._is_busy = True
        write_message(self._transport, head, body)

    def more(self) -> asyncio.Future[None]:
        """Resolves when more of the reply is in. Raises AttemptFailed if no more will come."""
        if self._failure is not None:
            raise self._failure
        if self._is_paused:
            self._is_paused = False
            self._transport.resume_reading()
        self._unread = 0
        self._waiter = asyncio.Future(loop=self._loop)
        return self._waiter

    def take(self) -> bytes:
        """The body bytes that have come since the last call."""
        pieces = self._pieces
        if len(pieces) == 1:
            return pieces.pop()
        data = b"".join(pieces)
        pieces.clear()
        return data

    def push_to(self, consume: Callable[[bytes], bool]) -> None:
        """Hand over body bytes as they come. When `consume` returns False, reading pauses until `more`."""
        self._consume = consume

    def finish(self) -> bool:
        """End the request. True if the connection can carry another; otherwise it is closed."""
        self._is_busy = False
        self._consume = self._waiter = self._failure = None
        self._pieces.clear()
        if self._is_reusable and not self.is_closed and not self._transport.get_write_buffer_size():
            if self._is_paused:
                self._is_paused = False
                self._transport.resume_reading()
            return True
        self.close()
        return False

    def close(self) -> None:
        self.is_closed = True
        self._transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        if not self._is_busy or self.is_complete:
            self.close()  # nothing was asked, so whatever this is would be taken for the next reply
            return
        self.heard_at = self._now()
        consume, pieces = self._consume, self._pieces
        try:
            self._parser.feed_data(data)
            if consume is None:
                self._count(len(data))
            elif not pieces or consume(pieces.pop() if len(pieces) == 1 else self.take()):
                if not self.is_complete:
                    return
            else:
                self._pause()
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self._fail(no_response(Cause.RESET, "its reply is not HTTP/1.1"))
        except Exception as error:  # the consumer's, which belongs to the task that waits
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
            self.is_complete = True
            self._is_reusable = self._parser.should_keep_alive()

    def _count(self, size: int) -> None:
        self.has_answered = True
        if not self.status:
            self._head_size += size
            if self._head_size > _LARGEST_HEAD:
                raise no_response(Cause.RESET, "its reply's headers are too large")
        self._unread += size
        if self._unread > _LARGEST_UNREAD:
            self._pause()

    def _pause(self) -> None:
        if not self._is_paused and not self.is_complete:
            self._is_paused = True
            self._transport.pause_reading()

    def _fail(self, failure: AttemptFailed | Exception) -> None:
        self._failure = failure
        self.close()

    def _wake(self) -> None:
        waiter = self._waiter
        if waiter is not None and not waiter.done():
            waiter.set_result(None)
