"""Periodic work: by default twice a second, so that a crash loses less than a second of it."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

log = logging.getLogger(__name__)

SECONDS = 0.5


class Ticker:
    def __init__(self, work: Callable[[], Awaitable[None]], seconds: float = SECONDS) -> None:
        self._work = work
        self._seconds = seconds
        self._task: asyncio.Task[None] | None = None

    def start(self) -> None:
        if self._task is None:
            self._stopping = asyncio.get_running_loop().create_future()
            self._task = asyncio.create_task(self._run())

    async def stop(self) -> None:
        """Lets a round that has begun finish."""
        if self._task is not None:
            self._stopping.set_result(None)
            await self._task

    async def _run(self) -> None:
        while not (await asyncio.wait([self._stopping], timeout=self._seconds))[0]:
            try:
                await self._work()
            except Exception:
                log.exception("Background work failed unexpectedly.")
