"""Requests that a running engine cannot work on together wait here, in order of arrival."""

import asyncio
from abc import ABC, abstractmethod
from typing import Generic, TypeVar

from modelyard.protocols.errors import GatewayError
from modelyard.protocols.exchange import Exchange

T = TypeVar("T")


class Turns(ABC, Generic[T]):
    """One engine process's queue. A subclass says what fits together; a request that is alone always does."""

    def __init__(self) -> None:
        self.waiting_since: dict[T, float] = {}  # oldest first
        self._running: set[T] = set()
        self._queue = asyncio.Lock()
        self._one_has_left = asyncio.Event()

    @abstractmethod
    def turn_for(self, exchange: Exchange) -> T | None:
        """None for a request that need not wait."""

    def goes_again(self, turn: T, error: GatewayError) -> bool:
        """Whether it failed only because of the others."""
        return False

    async def enter(self, turn: T) -> None:
        """Wait until there is room. `leave` must follow, also if this is cancelled."""
        self._free(turn)  # one that goes again joins the end of the queue
        self.waiting_since[turn] = asyncio.get_running_loop().time()
        try:
            async with self._queue:
                if self._running:
                    await self._measure([*self._running, turn])
                while self._running and not self._fit([*self._running, turn]):
                    self._one_has_left.clear()
                    await self._one_has_left.wait()
                self._running.add(turn)
        finally:
            del self.waiting_since[turn]

    def leave(self, turn: T) -> None:
        self._free(turn)

    def _free(self, turn: T) -> None:
        self._running.discard(turn)
        self._one_has_left.set()

    async def _measure(self, turns: list[T]) -> None:
        """Find out what `_fit` needs."""

    @abstractmethod
    def _fit(self, turns: list[T]) -> bool: ...
