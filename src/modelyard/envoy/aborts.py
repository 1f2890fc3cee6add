"""Why Envoy cut a request short.

It closes the ext_proc stream in the same way whether the client left or the backend broke in mid-reply. Only
its access log tells which, so the entries of requests that went wrong are sent here.
"""

import asyncio
from typing import Any

import grpc

from modelyard.envoy.messages import cuts_in
from modelyard.envoy.return_path import ReturnPath
from modelyard.envoy.upstream import Upstream

_SECONDS_TO_EXPLAIN = 5  # a user's Envoy may lack the access log


class Cancellation:
    """Decides whether to cancel one request. The stream's close and the log's entry come in either order."""

    def __init__(self, task: asyncio.Task[None], return_path: ReturnPath, upstream: Upstream) -> None:
        self.task, self._return_path, self._upstream = task, return_path, upstream
        self._is_settled = False

    def on_closed(self) -> None:
        if self._upstream.is_under_way and not self._return_path.is_complete:
            asyncio.get_running_loop().call_later(_SECONDS_TO_EXPLAIN, self._hang_up)
        else:
            self._hang_up()

    def on_logged(self, details: str) -> None:
        if not (self._upstream.is_under_way and details.startswith(("upstream_", "response_timeout"))):
            self._hang_up()
            return
        self._is_settled = True
        if details.startswith("upstream_"):  # for a timeout, our own timer is due
            self._upstream.on_backend_lost(details)

    def _hang_up(self) -> None:
        if not (self._is_settled or self._return_path.is_complete):
            self._is_settled = True
            self.task.cancel()


class Cuts:
    def __init__(self) -> None:
        self.cancellations: dict[str, Cancellation] = {}  # by ticket
        self._closed: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    def watch(self, ticket: str, cancellation: Cancellation) -> None:
        self.cancellations[ticket] = cancellation
        cancellation.task.add_done_callback(lambda _: self.cancellations.pop(ticket, None))

    async def follow(self, stream: Any) -> None:
        reading = asyncio.create_task(self._read(stream))
        try:
            await asyncio.wait([reading, self._closed], return_when=asyncio.FIRST_COMPLETED)
        finally:
            reading.cancel()

    def close(self) -> None:
        """Envoy never ends these streams, and a server that drains waits for every stream."""
        self._closed.set_result(None)

    async def _read(self, stream: Any) -> None:
        while (message := await stream.read()) is not grpc.aio.EOF:
            for ticket, details in cuts_in(message):
                if cancellation := self.cancellations.get(ticket):
                    cancellation.on_logged(details)
