"""One request's way back to its client, by whichever path Envoy leaves open.

While Envoy waits for a verdict on the request, there are three:
- A short whole reply goes back at once, as an immediate response.
- The request is forwarded to a backend. From then on all that the client gets travels on the gRPC stream.
- The request is handed over: the gRPC stream is closed, so Envoy takes its last route, to the gateway's
  reply listener. That costs no gRPC message for an event, and Envoy sets it no time limit.
"""

import asyncio
import contextlib
from collections import deque
from collections.abc import Awaitable, Callable, Collection

from modelyard.envoy import messages
from modelyard.protocols.errors import Headers
from modelyard.server.http.response import Response

_LARGEST_IMMEDIATE = 256 * 1024
_MOST_UNSENT = 256 * 1024


class ReturnPath:
    """The client's sink."""

    def __init__(self, send: Callable[[bytes], Awaitable[None]], reply_headers: Headers) -> None:
        loop = asyncio.get_running_loop()
        self.status = 0
        self.is_complete = False
        self.reply_headers = reply_headers
        self.is_handed_over: asyncio.Future[bool] = loop.create_future()  # pending until the verdict
        self.is_sent: asyncio.Future[None] = loop.create_future()  # all of it, on the gRPC stream
        self.claim: asyncio.Future[Response] = loop.create_future()  # by the reply listener
        # The backend's, if it sent a body. Envoy takes a stream only in exchange for one.
        self.replaceable_headers: Collection[bytes] | None = None
        self._send = send
        self._claimed_by: Response | None = None
        self._outbox: deque[bytes] = deque()
        self._unsent = bytearray()
        self._sender: asyncio.Task[None] | None = None
        self._is_streaming = False
        self._stream_headers: Headers = []

    def forward(self, headers: Headers, removed: Collection[bytes], body: bytes) -> None:
        self._post(messages.forward(headers, removed, body))

    def hand_over(self) -> None:
        """Does nothing once there is a verdict."""
        if not self.is_handed_over.done():
            self.is_handed_over.set_result(True)

    async def onward(self) -> Response | None:
        """The reply listener's response, if the request was handed over."""
        if self._claimed_by is None and self.is_handed_over.done() and self.is_handed_over.result():
            self._claimed_by = await self.claim
        return self._claimed_by

    async def send(self, status: int, headers: Headers, body: bytes) -> None:
        if len(body) > _LARGEST_IMMEDIATE:
            self.hand_over()
        if onward := await self.onward():
            await onward.send(status, headers, body)
        else:
            self._post(messages.whole_reply(status, headers + self.reply_headers, body))
        self.status, self.is_complete = status, True

    async def start(self, status: int, headers: Headers) -> None:
        self.hand_over()
        if onward := await self.onward():
            await onward.start(status, headers)
        elif self.replaceable_headers is None:
            self._stream_headers = headers
        else:
            self._is_streaming = True
            self._post(messages.reply_head(status, headers + self.reply_headers, self.replaceable_headers))
        self.status = status

    def write(self, data: bytes) -> bool:
        if self._claimed_by is not None:
            return self._claimed_by.write(data)
        self._unsent += data
        if not self._is_streaming:
            return True
        self._wake_sender()
        return len(self._unsent) < _MOST_UNSENT

    async def drained(self) -> None:
        if self._claimed_by is not None:
            await self._claimed_by.drained()
        elif self._sender is not None:
            await asyncio.shield(self._sender)

    async def end(self, data: bytes) -> None:
        self.is_complete = True
        if self._claimed_by is not None:
            await self._claimed_by.end(data)
            return
        rest, self._unsent = bytes(self._unsent + data), bytearray()
        if self._is_streaming:
            self._post(messages.reply_piece(rest, is_last=True))
        else:
            await self.send(self.status, self._stream_headers, rest)

    @property
    def keeps_alive(self) -> bool:
        return True

    @keeps_alive.setter
    def keeps_alive(self, is_kept: bool) -> None:
        """False cuts off a reply that has begun."""
        if self._claimed_by is not None:
            self._claimed_by.keeps_alive = is_kept
        elif not is_kept:
            self.is_complete, self._is_streaming = True, False
            self._post(messages.whole_reply(502, self.reply_headers, b""))  # too late for one, Envoy resets

    def _post(self, message: bytes) -> None:
        if not self.is_handed_over.done():
            self.is_handed_over.set_result(False)
        self._outbox.append(message)
        self._wake_sender()

    def _wake_sender(self) -> None:
        if self._sender is None:
            self._sender = asyncio.create_task(self._send_all())

    async def _send_all(self) -> None:
        """gRPC takes one message at a time. Events that come meanwhile travel together."""
        # A failure means that Envoy has closed the stream, which whoever reads it finds too.
        with contextlib.suppress(Exception):
            while self._outbox or (self._is_streaming and self._unsent):
                if not self._outbox:
                    self._outbox.append(messages.reply_piece(bytes(self._unsent), is_last=False))
                    self._unsent.clear()
                await self._send(self._outbox.popleft())
        self._sender = None
        if self.is_complete and not self.is_sent.done():
            self.is_sent.set_result(None)
