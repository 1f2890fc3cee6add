"""A backend's reply, as Envoy passes it on in gRPC messages."""

import asyncio

from modelyard.delivery.failure import Cause, no_response
from modelyard.delivery.http.reply import BackendReply


class EnvoyReply(BackendReply):
    def __init__(self) -> None:
        super().__init__(asyncio.get_running_loop())
        self.wants_more = asyncio.Event()  # Envoy's messages are read only while this is set
        self.wants_more.set()

    def on_headers(self, status: int, headers: dict[bytes, bytes], *, is_last: bool) -> None:
        self.status, self.headers = status, headers
        self.on_body(b"", is_last=is_last)

    def on_body(self, data: bytes, *, is_last: bool) -> None:
        if self.is_closed:
            return
        self.heard_at, self.is_complete = self.now(), is_last
        try:
            if self._consume is None:
                if data:
                    self._pieces.append(data)
                self._note_unread(len(data))
            elif data and not self._consume(data):
                self._pause()
            elif not is_last:
                return
        except Exception as error:  # the consumer's, which belongs to the task that reads
            self.is_complete = False
            self.fail(error)
        self._wake()

    def fail(self, failure: Exception) -> None:
        if not self.is_closed:
            self.is_closed, self._failure = True, failure
            self._resume()
            self._wake()

    def close(self) -> None:
        self.fail(no_response(Cause.RESET, "it closed the connection in the middle of its reply"))

    def release(self) -> None:
        self.is_closed = True
        self._consume = self._waiter = self._failure = None
        self._pieces.clear()
        self._resume()

    def _set_reading(self, is_reading: bool) -> None:
        if is_reading:
            self.wants_more.set()
        else:
            self.wants_more.clear()
