"""Tells a hung engine from a slow one.

An engine that uses the CPU, waits for a disk or prints is working, however long its answer takes. One that
does none of these may still be waiting for a GPU or a container, so it is hung only if it is also suspended
or leaves a probe unanswered. Time is counted in looks, so that a pause of the gateway or of the whole
machine is not held against the engine.
"""

import asyncio
import contextlib
import math
from collections.abc import Callable
from dataclasses import dataclass

from modelyard.delivery.failure import AttemptFailed
from modelyard.local.processes.child import Child
from modelyard.local.running.engine_client import EngineClient

_LOOK_SECONDS = 1.0
_LOOKS_WHILE_SUSPENDED = 3
_LOOKS_WHILE_SAVING = 3
_LOOKS_WITHOUT_ANSWER = 6
_LOOKS_WITHOUT_ANSWER_ON_A_GPU = 60
_LOOKS_WITH_A_STUCK_QUEUE = 300  # it answers between batches, which may take minutes on a slow GPU
_LOOKS_BETWEEN_IDLE_PROBES = 30  # some engines log each one
# Timers and probes take a little CPU, which the system counts in steps of up to 16 ms.
_IDLE_CPU_PER_LOOK = 0.002
_CPU_CLOCK_STEP = 0.021


@dataclass(frozen=True)
class Probes:
    health_path: str
    answers_while_busy: bool  # a declared engine may serve one request at a time
    queue_path: str | None = None  # answered by the thread that runs the model


class EngineWatchdog:
    def __init__(self, child: Child, client: EngineClient, probes: Probes, *, has_gpu: bool) -> None:
        self._child = child
        self._probes = probes
        self._health = _Probe(client, probes.health_path)
        self._queue = _Probe(client, probes.queue_path) if probes.queue_path else None
        self._has_gpu = has_gpu
        self._busy_patience = _LOOKS_WITHOUT_ANSWER_ON_A_GPU if has_gpu else _LOOKS_WITHOUT_ANSWER
        self._work_done = (0.0, 0)  # CPU seconds and lines printed, when it last worked
        self._quiet_looks = 0
        self._suspended_looks = 0

    async def until_suspended(self) -> str:
        """For a load, during which an engine need not answer."""
        while self._suspended_looks < _LOOKS_WHILE_SUSPENDED:
            await self._look(is_needed=True)
        return "was suspended"

    async def until_quiet(self) -> str:
        """For work of the gateway's own, which may be given up at no cost to a client."""
        self._quiet_looks = 0
        while self._quiet_looks < _LOOKS_WHILE_SAVING:
            await self._look(is_needed=True)
        return "stopped responding"

    async def until_hung(self, is_in_use: Callable[[], bool], others_wait: Callable[[], bool]) -> str:
        """Returns what is wrong with it."""
        try:
            while self._suspended_looks < _LOOKS_WHILE_SUSPENDED:
                await self._look(is_needed=is_in_use() or self._health.looks_waited > 0)
                if self._is_unresponsive(is_in_use=is_in_use(), others_wait=others_wait()):
                    return "stopped responding"
            return "was suspended"
        finally:
            await self._health.cancel()
            if self._queue:
                await self._queue.cancel()

    def _is_unresponsive(self, *, is_in_use: bool, others_wait: bool) -> bool:
        quiet, patience = self._quiet_looks, float(_LOOKS_WITHOUT_ANSWER)
        if is_in_use:
            patience = self._busy_patience if self._probes.answers_while_busy else math.inf
        self._health.look(is_due=quiet > 0 and (is_in_use or quiet % _LOOKS_BETWEEN_IDLE_PROBES == 0))
        if self._queue:
            is_urgent = others_wait and not self._has_gpu
            self._queue.look(is_due=is_in_use and quiet >= (1 if is_urgent else _LOOKS_BETWEEN_IDLE_PROBES))
            limit = _LOOKS_WITHOUT_ANSWER if is_urgent else _LOOKS_WITH_A_STUCK_QUEUE
            if min(quiet, self._queue.looks_waited) >= limit:
                return True
        return min(quiet, self._health.looks_waited) >= patience

    async def _look(self, *, is_needed: bool) -> None:
        await asyncio.sleep(_LOOK_SECONDS)
        activity = await asyncio.to_thread(self._child.activity.read, finds_children=is_needed)
        cpu_seconds, lines = self._work_done
        idle_cpu = _CPU_CLOCK_STEP + _IDLE_CPU_PER_LOOK * self._quiet_looks
        if abs(activity.cpu_seconds - cpu_seconds) > idle_cpu or self._child.lines_printed != lines:
            self._work_done = (activity.cpu_seconds, self._child.lines_printed)
            self._quiet_looks = self._suspended_looks = 0
        else:
            self._quiet_looks = 0 if activity.is_active else self._quiet_looks + 1
            self._suspended_looks = self._suspended_looks + 1 if activity.is_suspended else 0


class _Probe:
    """One question at a time, left open until it is answered. Any status will do."""

    def __init__(self, client: EngineClient, path: str) -> None:
        self.looks_waited = 0
        self._client = client
        self._path = path
        self._asking: asyncio.Task[None] | None = None

    def look(self, *, is_due: bool) -> None:
        if self._asking is not None and not self._asking.done():
            self.looks_waited += 1
        elif self.looks_waited or is_due:
            self.looks_waited += 1
            self._asking = asyncio.create_task(self._ask())

    async def cancel(self) -> None:
        if self._asking is not None:
            self._asking.cancel()
            await asyncio.wait([self._asking])

    async def _ask(self) -> None:
        with contextlib.suppress(AttemptFailed):
            await self._client.request("GET", self._path)
            self.looks_waited = 0
