"""A backend's reply as it arrives, whether on a connection of our own or through Envoy.

Its body is read in one of two modes:
- Pulled: the reader alternates `take` and `more`. The source is paused when too much is unread.
- Pushed, after `push_to`: a consumer is called from the event loop's read callback, so that a streamed
  event reaches the client without waking a task. `more` then resolves only when the reply ends or
  fails, or when the consumer returns False, which also pauses the source.
"""

import asyncio
import math
from abc import ABC, abstractmethod
from collections.abc import Callable

_LARGEST_UNREAD = 256 * 1024


class BackendReply(ABC):
    """Has one reader, which must call `release` exactly once."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.now = loop.time
        self.status = 0  # until the headers are in
        self.headers: dict[bytes, bytes] = {}
        self.has_body = False
        self.is_complete = False
        self.is_closed = False
        self.heard_at = 0.0
        self._loop = loop
        self._pieces: list[bytes] = []
        self._unread = 0
        self._is_paused = False
        self._failure: Exception | None = None
        self._waiter: asyncio.Future[None] | None = None
        self._consume: Callable[[bytes], bool] | None = None

    def more(self) -> asyncio.Future[None]:
        """Resolves when more of the reply is in. Raises AttemptFailed if no more will come."""
        if self._failure is not None:
            raise self._failure
        if self._is_paused:
            self._resume()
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

    async def read(self, largest: float = math.inf) -> bytes:
        """The untaken body, once it has ended or is over `largest`. It can be read again."""
        pieces, counted, size = self._pieces, 0, 0
        while not self.is_complete:
            size += sum(map(len, pieces[counted:]))
            counted = len(pieces)
            if size > largest:
                break
            await self.more()
        pieces[:] = [b"".join(pieces)]
        return pieces[0]

    def push_to(self, consume: Callable[[bytes], bool]) -> None:
        self._consume = consume

    @abstractmethod
    def close(self) -> None:
        """Stop receiving. The reader is woken, as if the backend had hung up."""

    @abstractmethod
    def release(self) -> None:
        """The reader has finished with the reply, whether or not it has ended."""

    @abstractmethod
    def _set_reading(self, is_reading: bool) -> None:
        """Pause or resume the source."""

    def _note_unread(self, size: int) -> None:
        if self._pieces:
            self.has_body = True
        self._unread += size
        if self._unread > _LARGEST_UNREAD:
            self._pause()

    def _pause(self) -> None:
        if not self._is_paused and not self.is_complete:
            self._is_paused = True
            self._set_reading(False)

    def _resume(self) -> None:
        self._is_paused = False
        self._set_reading(True)

    def _wake(self) -> None:
        waiter = self._waiter
        if waiter is not None and not waiter.done():
            waiter.set_result(None)
