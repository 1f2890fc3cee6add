"""Bounds the sum of the request bodies that a process holds.

A body has a `Room` from before it is read until its request has been answered. Small bodies need none:
their connections cost as much memory as they do.
"""

import asyncio
import math
import time
from typing import Self

from modelyard.base.memory_limits import spare_for_the_process, spare_on_the_machine
from modelyard.delivery.preparing.large_bodies import LARGEST_INLINE
from modelyard.protocols.errors import GatewayError
from modelyard.server.freed_memory import freed_memory_kept

SMALL_BODY = 64 * 1024
SECONDS_TO_WAIT = 30.0
# A body is held as it came, as it was read, and as it is sent on, and the allocator wastes some.
_COPIES = 6
_COPIES_WHEN_ALONE = 3
_LEAST_CAPACITY = 16 * 1024 * 1024


class BodyMemory:
    """Shared by the listeners of a process."""

    def __init__(self) -> None:
        self.limit: int | None = None  # None follows the memory that is free
        self.processes = 1  # that share the limit, or the machine
        self.held = 0
        self.waiting: dict[Room, tuple[int, asyncio.Future[None]]] = {}  # oldest first
        self._spare = 0.0
        self._measured_at = -math.inf

    def capacity(self, *, is_fresh: bool) -> float:
        if self.limit is not None:
            return self.limit / self.processes
        now = time.monotonic()
        if now - self._measured_at > (0.01 if is_fresh else 1):
            self._spare = min(spare_on_the_machine() / self.processes, spare_for_the_process())
            self._measured_at = now
        return max(self._spare / _COPIES, _LEAST_CAPACITY)

    def fits_alone(self, size: int) -> bool:
        """A body over the capacity could never be sent, unless it were let in when there is no other."""
        if size <= _LEAST_CAPACITY or self.limit is not None:
            return True
        spare = min(spare_on_the_machine(), spare_for_the_process()) + freed_memory_kept()
        return size * _COPIES_WHEN_ALONE <= spare

    def admit_waiting(self) -> None:
        while self.waiting:
            room, (size, turn) = next(iter(self.waiting.items()))
            if not room.grow_to(size):
                return
            del self.waiting[room]
            turn.set_result(None)


class Room:
    """`beside` is what the same request holds in another room."""

    def __init__(self, memory: BodyMemory, beside: int = 0) -> None:
        self._memory = memory
        self._beside = beside if beside > SMALL_BODY else 0
        self._size = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    def grow_to(self, size: int) -> bool:
        """False if there is no space now."""
        memory = self._memory
        others = memory.held - self._size
        if size <= self._size:
            return True
        is_over = others + size > memory.capacity(is_fresh=size > LARGEST_INLINE)
        if is_over and not (self._is_alone(others) and memory.fits_alone(size)):
            return False
        memory.held, self._size = others + size, size
        return True

    def _is_alone(self, others: int) -> bool:
        """Compressed bodies that wait to be expanded do not count, or they would wait for each other."""
        if not self._beside:
            return not others
        return others <= sum(room._beside for room in {self, *self._memory.waiting})

    async def wait_for(self, size: int) -> bool:
        """False if no space came in time."""
        loop = asyncio.get_running_loop()
        until, turn = loop.time() + SECONDS_TO_WAIT, loop.create_future()
        self._memory.waiting[self] = size, turn
        try:
            while not self.grow_to(size):
                if (left := until - loop.time()) <= 0:
                    return False
                # Other processes free memory too, without any notice.
                await asyncio.wait([turn], timeout=min(left, 1))
            return True
        finally:
            self._memory.waiting.pop(self, None)

    def release(self) -> None:
        self._memory.waiting.pop(self, None)
        self._memory.held -= self._size
        self._size = 0
        self._memory.admit_waiting()


def no_room() -> GatewayError:
    message = (
        "The gateway has no memory for this request's body now. "
        "Try again shortly, send less, or give it more: see limits.max_total_body_mb."
    )
    return GatewayError(503, "overloaded", message, headers=[(b"retry-after", b"1")])
