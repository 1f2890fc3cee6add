"""What the yard is doing, as plain data. Sizes are in bytes."""

import asyncio
import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

from modelyard.local.assets.service import Assets, AssetTransfer
from modelyard.local.running.engine_process import EngineProcess
from modelyard.local.running.prompt_cache import PromptCacheFiles
from modelyard.local.running.supervisor import EngineEvent, Supervisor
from modelyard.local.scheduling.state import Runtime


@dataclass(frozen=True)
class RuntimeStatus:
    model: str
    engine: str
    family: str
    lanes: list[str]
    placement: str
    state: str  # loading, ready, draining or stopping
    pid: int | None
    requests: int
    ram: int
    vram: int
    pinned: bool
    age_seconds: float
    idle_seconds: float
    unloads_in_seconds: float | None


@dataclass(frozen=True)
class QueueStatus:
    model: str
    requests: int
    waited_seconds: float


@dataclass(frozen=True)
class MemoryStatus:
    ram: int
    vram: int
    budget: int | None
    prompt_cache: int


@dataclass(frozen=True)
class YardStatus:
    runtimes: list[RuntimeStatus]
    queue: list[QueueStatus]  # in the order of service
    memory: MemoryStatus
    events: list[EngineEvent]  # oldest first
    failures: list[EngineEvent]  # of the models whose last load failed, or whose engine died
    problems: list[str]
    transfers: list[AssetTransfer]  # files that are being searched for or downloaded


def take_status(
    supervisor: Supervisor, assets: Assets, prompt_cache: PromptCacheFiles, problems: Iterable[str]
) -> YardStatus:
    scheduler, now = supervisor.scheduler, asyncio.get_running_loop().time()
    runtimes = [_describe(runtime, process, now) for runtime, process in supervisor.processes.items()]
    budget = scheduler.rules.budget
    return YardStatus(
        runtimes,
        _queue(supervisor, now),
        MemoryStatus(
            sum(each.ram for each in runtimes),
            sum(each.vram for each in runtimes),
            int(budget.total) if budget else None,
            prompt_cache.size,
        ),
        list(supervisor.events),
        list(supervisor.failures.values()),
        [*problems, *assets.failures()],
        list(map(replace, assets.transfers())),
    )


def _queue(supervisor: Supervisor, now: float) -> list[QueueStatus]:
    for_turns = [
        QueueStatus(runtime.footprint.config_id, len(since), now - min(since.values()))
        for runtime, process in supervisor.processes.items()
        if process.turns and (since := process.turns.waiting_since)
    ]
    batches = sorted(supervisor.scheduler.batches.values(), key=lambda each: each.since)
    return for_turns + [
        QueueStatus(it.footprint.config_id, len(it.tickets), now - it.since) for it in batches
    ]


def _describe(runtime: Runtime, process: EngineProcess, now: float) -> RuntimeStatus:
    footprint = runtime.footprint
    is_idle = runtime.phase == "ready" and not runtime.users
    idle = runtime.idle_for(now)
    return RuntimeStatus(
        model=footprint.config_id,
        engine=process.spec.engine_name,
        family=footprint.family,
        lanes=sorted(footprint.lanes),
        placement=footprint.placement,
        state="draining" if runtime.phase == "ready" and not runtime.takes_work else runtime.phase,
        pid=process.child.pid if process.child else None,
        requests=runtime.users - (len(process.turns.waiting_since) if process.turns else 0),
        ram=runtime.memory.ram,
        vram=runtime.memory.vram,
        pinned=footprint.is_pinned,
        age_seconds=now - runtime.started_at,
        idle_seconds=idle,
        unloads_in_seconds=max(runtime.idle_limit - idle, 0.0)
        if is_idle and runtime.idle_limit < math.inf
        else None,
    )
