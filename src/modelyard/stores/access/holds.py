"""What the running requests of each process may yet spend, where processes share their budgets."""

from collections.abc import Mapping
from typing import Protocol

from modelyard.stores.access.keys import Account


class SharedHolds(Protocol):
    async def publish(self, held: Mapping[Account, float]) -> dict[Account, float]:
        """Atomically replaces what this process holds, and returns what all the others do.

        A hold lapses unless it is published again, so a process that has died frees its own. Raises
        StoreError if the store cannot be reached.
        """

    async def close(self) -> None: ...
