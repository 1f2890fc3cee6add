"""What the scheduler keeps track of.

A `ProcessSpec` says how to run an engine process, and its `Footprint` is what the scheduler sees of it.
A `Runtime` is the scheduler's record of a started one, and an `EngineProcess` is the process itself.
A load is the act of starting one and waiting until it is ready.
"""

import math
from dataclasses import dataclass, field
from typing import Literal

from modelyard.kcpps.unload_policy import Lane, UnloadPolicy
from modelyard.local.machine.hardware import MemoryUse

Placement = Literal["shared", "pool", "standalone_embeddings"]
Seat = Literal["text", "image", "transcription", "kobold"]
Phase = Literal["loading", "ready", "stopping"]


@dataclass(frozen=True, slots=True)
class Footprint:
    """What an engine process occupies, and the rules for displacing it."""

    key: str  # equal for configs that may share a process
    config_key: str  # equal for the lanes of one config, and of its Jinja profiles
    config_id: str
    family: str
    lanes: frozenset[Lane]
    seats: frozenset[Seat]  # each holds one config at a time, unless there is a memory budget
    placement: Placement = "shared"
    policy: UnloadPolicy = field(default_factory=UnloadPolicy)
    is_pinned: bool = False
    idle_seconds: float = 0.0  # 0 is never
    # Such as a swap group or a fixed address. Each has one holder at a time, whatever memory there is.
    claims: frozenset[str] = frozenset()


@dataclass(frozen=True)
class MemoryBudget:
    """In bytes."""

    total: float
    ram: float = math.inf
    vram: float = math.inf
    is_stated: bool = False  # by the operator, so a larger model is refused rather than run alone


@dataclass(frozen=True)
class SchedulingRules:
    max_queued: int = 1000
    max_swap_wait: float = 30.0
    pool_size: int = 5
    budget: MemoryBudget | None = None


@dataclass(slots=True, eq=False)
class Runtime:
    """The scheduler's record of a process, from the decision to start it until it has exited."""

    footprint: Footprint  # of the profile that was last asked for
    memory: MemoryUse
    started_at: float
    config_ids: set[str]
    phase: Phase = "loading"
    ready_at: float = math.inf
    last_used: float = -math.inf
    users: int = 0
    is_wanted_out: bool = False  # by a load that has waited long enough; undone if its clients leave
    is_retired: bool = False  # for good
    cut_at: float = math.inf  # when an operator's unload stops waiting for running requests
    asked_idle_seconds: float | None = None  # by the latest request that named a time; 0 is at once

    @property
    def idle_limit(self) -> float:
        """The idle seconds after which it is unloaded. No request shortens a pinned model's."""
        own, asked = self.footprint.idle_seconds or math.inf, self.asked_idle_seconds
        if asked is None:
            return own
        return max(asked, own) if self.footprint.is_pinned else asked

    @property
    def takes_work(self) -> bool:
        return self.phase == "ready" and not (self.is_wanted_out or self.is_retired)

    def idle_for(self, now: float) -> float:
        return max(now - self.last_used, 0.0) if self.phase == "ready" and not self.users else 0.0


@dataclass(slots=True, eq=False)
class Ticket:
    """One request's place in the queue."""

    footprint: Footprint
    arrived_at: float


@dataclass(slots=True, eq=False)
class Batch:
    """All the requests that wait for the same process. They are served together."""

    footprint: Footprint
    tickets: dict[Ticket, None] = field(default_factory=dict)  # oldest first
    memory: MemoryUse | None = None  # None until its files and arguments have been checked
    in_the_way: tuple[Runtime, ...] = ()  # set once it has run out of memory beside these

    @property
    def since(self) -> float:
        return next(iter(self.tickets)).arrived_at
