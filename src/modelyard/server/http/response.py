"""The sink that writes one HTTP response to a client's connection."""

import asyncio
import socket
import sys
from http import HTTPStatus
from typing import Protocol

from msgspec import Struct

from modelyard.delivery.http.connection import write_message
from modelyard.delivery.replies.sink import Sink
from modelyard.protocols.errors import Headers

_PHRASES = {status.value: status.phrase for status in HTTPStatus}
_STATUS_LINES = {code: f"HTTP/1.1 {code} {_PHRASES.get(code, '')}".encode() for code in range(100, 1000)}
_join_header = b": ".join


class ClientSink(Sink, Protocol):
    status: int  # 0 until the response has started
    is_complete: bool
    keeps_alive: bool


class Outlet(Protocol):
    transport: asyncio.Transport
    drained: asyncio.Future[None] | None


class Response(Struct, eq=False):
    _outlet: Outlet
    _headers: Headers  # go out with any status
    _is_head: bool
    keeps_alive: bool
    status: int = 0  # until the response has started
    is_chunked: bool = True  # HTTP/1.0 ends a stream by closing instead
    is_complete: bool = False

    async def send(self, status: int, headers: Headers, body: bytes) -> None:
        head = self._head(status, b"content-length: %d" % len(body), headers)
        self.is_complete = True
        transport = self._outlet.transport
        if not transport.is_closing():
            write_message(transport, head, b"" if self._is_head else body)

    async def start(self, status: int, headers: Headers) -> None:
        framing = b"transfer-encoding: chunked" if self.is_chunked else b"connection: close"
        self._write(self._head(status, framing, headers))

    def write(self, data: bytes) -> bool:
        outlet = self._outlet
        if data and not self._is_head and not outlet.transport.is_closing():
            outlet.transport.write(b"%x\r\n%b\r\n" % (len(data), data) if self.is_chunked else data)
        return outlet.drained is None

    async def drained(self) -> None:
        if self._outlet.drained is not None:
            await asyncio.shield(self._outlet.drained)

    async def end(self, data: bytes) -> None:
        self.write(data)
        self.is_complete = True
        if self.is_chunked and not self._is_head:
            self._write(b"0\r\n\r\n")

    def hand_over(self, status: int, headers: Headers, length: int) -> tuple[socket.socket, bytes] | None:
        """A copy of the socket, and the head, for the caller to send with its body. None under TLS."""
        transport = self._outlet.transport
        is_plain = sys.platform != "win32" and transport.get_extra_info("ssl_object") is None
        if not is_plain or self._is_head or transport.is_closing() or transport.get_write_buffer_size():
            return None
        head = self._head(status, b"content-length: %d" % length, headers)
        self.is_complete = True
        return transport.get_extra_info("socket").dup(), head

    def _write(self, data: bytes) -> None:
        if not self._outlet.transport.is_closing():
            self._outlet.transport.write(data)

    def _head(self, status: int, framing: bytes, headers: Headers) -> bytes:
        lines = [_STATUS_LINES[status], framing, *map(_join_header, headers + self._headers), b"\r\n"]
        if not self.keeps_alive:
            lines.insert(1, b"connection: close")
        head = b"\r\n".join(lines)
        if head.count(10) != len(lines):
            raise ValueError("A response header holds a line break.")
        self.status = status
        return head
