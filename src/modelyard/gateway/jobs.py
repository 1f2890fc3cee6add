"""Background work that clients watch and may cancel, such as pulls."""

import asyncio
import itertools
from collections.abc import Coroutine
from typing import Any, Generic, Literal, Protocol, TypeVar

from modelyard.protocols.errors import GatewayError

JobState = Literal["running", "done", "failed"]

_MOST_KEPT = 20


class WatchedJob(Protocol):
    id: int
    state: JobState
    error: str | None


J = TypeVar("J", bound=WatchedJob)


class Jobs(Generic[J]):
    def __init__(self, noun: str) -> None:
        self._noun = noun
        self._numbers = itertools.count(1)
        self._jobs: dict[int, tuple[J, asyncio.Task[None]]] = {}

    @property
    def recent(self) -> list[J]:
        """Oldest first."""
        return [job for job, _ in self._jobs.values()]

    @property
    def running(self) -> list[J]:
        return [job for job, task in self._jobs.values() if not task.done()]

    async def end(self, number: int) -> None:
        """Cancel it if it is running, and forget it."""
        if number not in self._jobs:
            raise GatewayError(404, "not_found", f"There is no such {self._noun}.")
        await self._stop(number, f"The {self._noun} was cancelled.")
        self._jobs.pop(number, None)

    async def close(self) -> None:
        await asyncio.gather(*(self.end(job.id) for job in self.running))

    def _begin(self, job: J, work: Coroutine[Any, Any, None]) -> J:
        for number in [number for number, (_, task) in self._jobs.items() if task.done()][:-_MOST_KEPT]:
            del self._jobs[number]
        self._jobs[job.id] = job, asyncio.create_task(work)
        return job

    async def _stop(self, number: int, reason: str) -> None:
        job, task = self._jobs[number]
        if job.state == "running":  # a second cancellation would cut its clean-up short
            job.state, job.error = "failed", reason
            task.cancel()
        await asyncio.wait([task])
