"""Counts the requests that are running under a limit on concurrency."""

from collections import Counter
from typing import Protocol


class Slots(Protocol):
    async def take(self, name: str, limit: int) -> str | None:
        """A ticket for one of `limit` slots, or None if all are taken. Raises StoreError."""

    async def give_back(self, name: str, ticket: str) -> None: ...

    async def close(self) -> None: ...


class MemorySlots:
    def __init__(self) -> None:
        self._taken: Counter[str] = Counter()

    async def take(self, name: str, limit: int) -> str | None:
        if self._taken[name] >= limit:
            return None
        self._taken[name] += 1
        return name

    async def give_back(self, name: str, ticket: str) -> None:
        self._taken[name] -= 1

    async def close(self) -> None:
        pass
