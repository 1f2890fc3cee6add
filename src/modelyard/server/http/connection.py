"""One client's HTTP/1.1 connection. httptools parses; this decides when to read, answer and close.

Invariants:
- A request is admitted as soon as its headers are in, so a refused one's body is never kept.
- One task answers the connection's requests, in order. A hang-up cancels it, and so the answer.
- A large body is read only while it has a `Room` in the process's memory, which it holds until it
  has been answered or the connection is lost.
- Reading is paused while a body waits for room, or while more than one request waits to be answered.
- Time limits are counted by `tick`, so a request costs no timer here.
"""

import asyncio
import contextlib
import socket
from collections import deque
from collections.abc import Awaitable
from typing import Protocol, cast

import httptools

from modelyard.protocols.errors import GatewayError, Headers
from modelyard.server.http.body_memory import SMALL_BODY, BodyMemory, Room, no_room
from modelyard.server.http.response import Response
from modelyard.telemetry.record import STOPPING

LARGEST_HEAD = 64 * 1024
_HEAD_TOO_LARGE = f"The request's headers are over {LARGEST_HEAD // 1024} KB."
_LONGEST_JOINED = 4096
_CONTINUE = b"HTTP/1.1 100 Continue\r\n\r\n"
SECONDS_TO_SEND_HEAD = 30
SLOWEST_BODY = 1024  # bytes a second, once SECONDS_TO_SEND_HEAD have passed
# Longer than clients and load balancers keep an idle connection, so that they are the ones to close it.
IDLE_SECONDS = 95


class Admitted(Protocol):
    """A request whose headers have been checked by the guard."""

    largest_body: int
    refusal: GatewayError | None
    reply_headers: Headers

    def refuse_size(self) -> None: ...

    def answer(self, body: bytes, response: Response) -> Awaitable[None]: ...


class RequestAdmitter(Protocol):
    connections: set["ClientConnection"]
    is_draining: bool
    bodies: BodyMemory

    def admit(self, peer: str, method: str, target: str, headers: dict[bytes, bytes]) -> Admitted: ...

    def refuse(self, error: GatewayError) -> Admitted: ...


def _size(target: bytes, headers: dict[bytes, bytes]) -> int:
    return len(target) + sum(map(len, headers)) + sum(map(len, headers.values()))


class ClientConnection(asyncio.Protocol):
    transport: asyncio.Transport
    task: asyncio.Task[None]

    def __init__(self, listener: RequestAdmitter, loop: asyncio.AbstractEventLoop) -> None:
        self._listener = listener
        self._loop = loop
        self._headers: dict[bytes, bytes] = {}
        self._pieces: list[bytes] = []
        self._waiting: deque[tuple[Admitted, Response, bytes]] = deque()
        self.on_body = self._pieces.append  # the parser's callback, with no Python frame in between
        self._parser = httptools.HttpRequestParser(self)
        self.drained: asyncio.Future[None] | None = None  # set while the client is behind
        self.is_answering = False
        self._is_closing = False  # nothing more will be read
        self._is_finishing = False  # the gateway is draining
        self._reading: tuple[Admitted, Response] | None = None  # the request whose body is coming
        self._wake: asyncio.Future[None] | None = None
        self._target = b""
        self._received = 0  # of the request being read
        self._seconds = 0  # spent idle, or on the request being read
        self._unsent = 0
        self._rooms: dict[Response, Room] = {}  # of the large bodies that are being read or answered
        self._making_room: asyncio.Task[None] | None = None  # nothing is read meanwhile

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self._peer: str = (transport.get_extra_info("peername") or ("0.0.0.0",))[0]
        self._listener.connections.add(self)
        self.task = self._loop.create_task(self._answer_requests())
        self.task.add_done_callback(self._forget)
        if self._listener.is_draining:  # it was accepted just before, or was in its TLS handshake
            self.transport.abort()

    def connection_lost(self, exc: Exception | None) -> None:
        self._is_closing = True
        self._reading = None
        self._stop_making_room()
        if self in self._listener.connections:
            self.task.cancel()
        del self._parser  # it refers back to this object, which would otherwise wait for the collector

    def pause_writing(self) -> None:
        self.drained = self._loop.create_future()

    def resume_writing(self) -> None:
        drained, self.drained = self.drained, None
        if drained is not None and not drained.done():
            drained.set_result(None)

    def data_received(self, data: bytes) -> None:
        if self._is_closing:
            return
        if not self._received:
            self._seconds = 0
        self._received += len(data)
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            if len(self._waiting) > 1:  # each would be parsed recursively
                self._give_up(400, "Requests that offer an upgrade cannot be pipelined.")
            else:
                self._decline_upgrade(data[upgrade.args[0] :])
        except httptools.HttpParserError as error:
            self._give_up(400, f"This is not valid HTTP/1.1: {error}. Is the client using https for http?")
        else:
            if self._received:
                self._check_size()

    def on_url(self, piece: bytes) -> None:
        self._target += piece

    def on_header(self, name: bytes, value: bytes) -> None:
        if (earlier := self._headers.setdefault(name.lower(), value)) is not value:
            # SDKs repeat anthropic-beta. Of any other header only the last counts, which is a proxy's own.
            is_joined = name.lower().endswith(b"-beta") and len(earlier) < _LONGEST_JOINED
            self._headers[name.lower()] = b"%b, %b" % (earlier, value) if is_joined else value

    def on_headers_complete(self) -> None:
        parser, headers = self._parser, self._headers
        if parser.should_upgrade():
            return
        self._headers = {}  # trailers land here, and are dropped
        method = parser.get_method().decode()
        request = self._listener.admit(self._peer, method, self._target.decode("utf-8", "replace"), headers)
        response = Response(self, request.reply_headers, method == "HEAD", parser.should_keep_alive())
        if not response.keeps_alive or b"connection" in headers:
            response.is_chunked = parser.get_http_version() != "1.0"
            response.keeps_alive &= response.is_chunked
        self._reading = request, response
        if self._received > LARGEST_HEAD and _size(self._target, headers) > LARGEST_HEAD:
            request.refusal = GatewayError(431, "invalid_http", _HEAD_TOO_LARGE)
        if (length := int(headers.get(b"content-length", 0))) > request.largest_body:
            request.refuse_size()
        if request.refusal is not None:
            # A client that waits for 100 Continue will not send the body, so nothing can follow it.
            response.keeps_alive &= b"expect" not in headers
            self._enqueue(request, response, b"")
        elif length > SMALL_BODY and not self._room_for(response).grow_to(length):
            self.transport.pause_reading()
            self._making_room = self._loop.create_task(self._make_room(length, b"expect" in headers))
        elif b"expect" in headers and not self.is_answering:
            self.transport.write(_CONTINUE)

    def on_message_complete(self) -> None:
        if self._reading is None:
            return
        request, response = self._reading
        if self._making_room is not None:  # the body came in one read, so it is in memory already
            self._stop_making_room()
        if request.refusal is None:
            body = b"".join(self._pieces)
            if len(body) > request.largest_body:
                request.refuse_size()
            self._enqueue(request, response, body)
        self._pieces.clear()
        self._headers.clear()
        self._reading, self._target, self._received = None, b"", 0

    def tick(self) -> None:
        """Called once a second: closes the connection if its client is idle or too slow."""
        unsent, before = self.transport.get_write_buffer_size(), self._unsent
        self._unsent = unsent
        if (self.is_answering and self.drained is None) or unsent != before or self._making_room:
            self._seconds = 0
            return
        self._seconds += 1
        if self._received and not self.is_answering:
            is_kept = self._reading is not None and self._reading[0].refusal is None
            if self._seconds > SECONDS_TO_SEND_HEAD + (self._received // SLOWEST_BODY if is_kept else 0):
                self.transport.abort()
        elif self._seconds > IDLE_SECONDS:
            self.transport.abort()

    def finish(self) -> None:
        """Close now if idle, otherwise after the request that has begun."""
        self._is_finishing = True
        if not self.is_answering and not self._waiting and self._reading is None:
            self._close()

    def interrupt(self) -> None:
        """End the answer in hand with an error."""
        if self.is_answering:
            self.task.cancel(STOPPING)
        else:
            self.transport.abort()

    def _room_for(self, response: Response) -> Room:
        if response not in self._rooms:
            self._rooms[response] = Room(self._listener.bodies)
        return self._rooms[response]

    async def _make_room(self, length: int, expects_continue: bool) -> None:
        assert self._reading is not None
        request, response = self._reading
        has_room = await self._rooms[response].wait_for(length)
        self._stop_making_room()
        if not has_room:
            request.refusal = no_room()
            response.keeps_alive &= not expects_continue
            self._enqueue(request, response, b"")
        elif expects_continue and not self.is_answering:
            self.transport.write(_CONTINUE)

    def _stop_making_room(self) -> None:
        task, self._making_room = self._making_room, None
        if task is not None:
            task.cancel()
            if len(self._waiting) <= 1 and not self.transport.is_closing():
                self.transport.resume_reading()

    def _close(self) -> None:
        transport = self.transport
        if transport.is_closing():
            return
        sock = transport.get_extra_info("socket")
        is_tls = not transport.can_write_eof()
        skips_close_notify = self._is_finishing and is_tls and not transport.get_write_buffer_size()
        transport.close()
        if skips_close_notify:
            # TLS waits 30 s for a close_notify that an idle client never sends. Unsent bytes still go out.
            with contextlib.suppress(OSError), sock.dup() as duplicate:
                duplicate.shutdown(socket.SHUT_RD)

    def _enqueue(self, request: Admitted, response: Response, body: bytes) -> None:
        self._waiting.append((request, response, body))
        if self._wake is not None and not self._wake.done():
            self._wake.set_result(None)
            self._wake = None
        elif len(self._waiting) > 1:
            self.transport.pause_reading()

    async def _answer_requests(self) -> None:
        waiting = self._waiting
        while True:
            if not waiting:
                self._wake = asyncio.Future(loop=self._loop)
                await self._wake
            elif len(waiting) == 1 and self._making_room is None:
                self.transport.resume_reading()
            request, response, body = waiting.popleft()
            response.keeps_alive &= not self._is_finishing
            self.is_answering = True
            await request.answer(body, response)
            if self._rooms and (room := self._rooms.pop(response, None)):
                room.release()
            if self.drained is not None:
                await self.drained
            self.is_answering = False
            self._seconds = 0
            if self._is_finishing or not response.keeps_alive:
                break
            del request, response, body
        # Closing with a refused body unread resets the connection, and the client might miss the refusal.
        if self._reading is not None and self.transport.can_write_eof() and not self._is_finishing:
            self._is_closing = True
            self.transport.write_eof()
        else:
            self._close()
        await self._loop.create_future()  # until the connection is lost

    def _forget(self, task: asyncio.Task[None]) -> None:
        self._listener.connections.discard(self)
        self._wake = None
        self._waiting.clear()
        self._stop_making_room()
        while self._rooms:
            self._rooms.popitem()[1].release()
        del self.task  # its traceback leads back here, and a cycle would keep whole requests in memory
        self.transport.abort()

    def _check_size(self) -> None:
        if self._reading is None:
            if self._received > LARGEST_HEAD:
                self._give_up(431, _HEAD_TOO_LARGE)
            return
        request, response = self._reading
        if request.refusal is None and self._received > request.largest_body + LARGEST_HEAD:
            request.refuse_size()
            self._enqueue(request, response, b"")
        # A body of unknown length makes room as it comes. It cannot wait while it holds some.
        is_large = (
            request.refusal is None and self._received > SMALL_BODY + LARGEST_HEAD and not self._making_room
        )
        if is_large and not self._room_for(response).grow_to(self._received - LARGEST_HEAD):
            request.refusal = no_room()
            self._enqueue(request, response, b"")
        if request.refusal is not None:
            self._pieces.clear()
            self._headers.clear()

    def _decline_upgrade(self, rest: bytes) -> None:
        """Java and curl offer HTTP/2 on a plain request. That stops the parser, so start again without."""
        method = self._parser.get_method()
        if b"upgrade" not in self._headers or method == b"CONNECT":
            self._give_up(400, f"{method.decode()} is not supported.")
            return
        # An offer takes both headers. `Upgrade` stays, so that the door can tell what was offered.
        self._headers.pop(b"proxy-connection", None)
        if b"close" in self._headers.pop(b"connection", b"").lower():
            self._headers[b"connection"] = b"close"
        lines = [
            b"%b %b HTTP/1.1" % (method, self._target),
            *map(b": ".join, self._headers.items()),
            b"",
            rest,
        ]
        self._parser = httptools.HttpRequestParser(self)
        self._target, self._headers, self._received = b"", {}, 0
        self.data_received(b"\r\n".join(lines))

    def _give_up(self, status: int, message: str) -> None:
        self._is_closing = True
        request = self._listener.refuse(GatewayError(status, "invalid_http", message))
        self._enqueue(request, Response(self, request.reply_headers, False, False), b"")
