"""Decides when engines start and stop, and which requests may use them.

Tell it what happened, then call `step` and carry out the commands. It holds to these rules:

- Nothing starts until everything that it displaces has exited.
- A runtime in use is not stopped, unless an operator's unload has reached `drain_timeout`.
- Requests for a loaded model go straight through, and all that wait for one model are served by one load.
- Loads go oldest first, and one overtakes another only if it could never be in that one's way. A runtime
  that is in the way takes new work for `max_swap_wait` at most, so every wait is bounded.
"""

import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from modelyard.local.machine.hardware import MemoryUse
from modelyard.local.scheduling.eviction import displaces, is_shut_out, over_budget, over_pool_size, succeeds
from modelyard.local.scheduling.state import Batch, Footprint, Runtime, SchedulingRules, Ticket

# A client that has just been answered often asks again at once. While others wait, its model is kept for
# this share of its load time, so that two agents on two models do not pay for a swap at every turn.
_LINGER_SHARE = 0.1
_LONGEST_LINGER = 2.0


@dataclass(frozen=True)
class Prepare:
    """Check the batch's files and arguments, then set its `memory` or `drop` it."""

    batch: Batch


@dataclass(frozen=True)
class Start:
    runtime: Runtime
    batch: Batch


@dataclass(frozen=True)
class Stop:
    runtime: Runtime


@dataclass(frozen=True)
class Grant:
    ticket: Ticket
    runtime: Runtime


@dataclass(frozen=True)
class Refuse:
    tickets: tuple[Ticket, ...]
    error: Exception


Command = Prepare | Start | Stop | Grant | Refuse


class QueueFull(Exception):
    pass


class ShutOut(Exception):
    """Pinned models leave too little of the memory budget."""


class Scheduler:
    def __init__(self, rules: SchedulingRules) -> None:
        self.rules = rules
        self.runtimes: dict[str, Runtime] = {}  # by the footprint's key, as are the batches
        self.batches: dict[str, Batch] = {}
        self.queued = 0
        self.wake_at = math.inf  # when to `step` again if nothing happens
        self._current: set[str] | None = None
        self._commands: list[Command] = []

    def configure(self, rules: SchedulingRules, current: Iterable[Footprint]) -> None:
        """Runtimes whose keys are not `current` were edited or removed, and go once their work is done."""
        footprints = {(footprint.key, footprint.config_id): footprint for footprint in current}
        self.rules, self._current = rules, {key for key, _ in footprints}
        for runtime in self.runtimes.values():  # its pin or its idle time may have changed
            runtime.footprint = footprints.get(
                (runtime.footprint.key, runtime.footprint.config_id), runtime.footprint
            )

    def enter(self, footprint: Footprint, now: float) -> Runtime | None:
        """Use a runtime at once, if one is open. `leave` must follow."""
        runtime = self.runtimes.get(footprint.key)
        if runtime is None or not runtime.takes_work:
            return None
        self._admit(runtime, footprint, now)
        return runtime

    def borrow(self, runtime: Runtime) -> bool:
        """Use a runtime for work that belongs to what it is already doing, even while it drains."""
        if runtime.phase != "ready":
            return False
        runtime.users += 1
        return True

    def leave(self, runtime: Runtime, now: float, *, was_borrowed: bool = False) -> None:
        runtime.users -= 1
        if not was_borrowed:
            runtime.last_used = now

    def enqueue(self, footprint: Footprint, now: float) -> Ticket:
        if self.queued >= self.rules.max_queued:
            raise QueueFull
        batch = self.batches.get(footprint.key)
        if batch is None:
            batch = self.batches[footprint.key] = Batch(footprint)
            self._commands.append(Prepare(batch))
        ticket = Ticket(footprint, now)
        batch.tickets[ticket] = None
        self.queued += 1
        return ticket

    def cancel(self, ticket: Ticket) -> None:
        batch = self.batches.get(ticket.footprint.key)
        if batch is not None and ticket in batch.tickets:
            del batch.tickets[ticket]
            self.queued -= 1
            if not batch.tickets:
                del self.batches[ticket.footprint.key]

    def drop(self, batch: Batch, error: Exception) -> None:
        """Refuse all who wait in the batch. The next request tries afresh."""
        if self.batches.get(batch.footprint.key) is batch:
            self._commands.append(Refuse(self._take(batch), error))

    def loaded(self, runtime: Runtime, now: float) -> None:
        if runtime.phase == "loading":
            runtime.phase, runtime.ready_at, runtime.last_used = "ready", now, now
            self._serve_waiting(runtime, now)

    def failed(self, runtime: Runtime, error: Exception, *, is_out_of_memory: bool = False) -> None:
        """The load failed, and its process is gone."""
        was_loading = runtime.phase == "loading"
        self.exited(runtime)
        batch = self.batches.get(runtime.footprint.key)
        if batch is None or not was_loading:
            return
        others = [each for each in self.runtimes.values() if not each.footprint.is_pinned]
        if is_out_of_memory and others and not batch.in_the_way:
            batch.in_the_way = tuple([each for each in others if not self._is_busy(each)] or others)
        else:
            self.drop(batch, error)

    def crashed(self, runtime: Runtime) -> None:
        """It takes no more work, but keeps its place until its children too have `exited`."""
        runtime.phase = "stopping"

    def exited(self, runtime: Runtime) -> None:
        runtime.phase = "stopping"
        del self.runtimes[runtime.footprint.key]

    def retire(self, runtime: Runtime, cut_at: float = math.inf) -> None:
        runtime.is_retired, runtime.cut_at = True, min(cut_at, runtime.cut_at)

    def step(self, now: float) -> list[Command]:
        self.wake_at = math.inf
        for runtime in self.runtimes.values():
            self._expire(runtime, now)
        wanted_out = self._advance_queue(now)
        for runtime in self.runtimes.values():
            runtime.is_wanted_out = runtime in wanted_out
        commands, self._commands = self._commands, []
        return commands

    def victims(
        self, footprint: Footprint, memory: MemoryUse, also: Collection[Runtime] = ()
    ) -> list[Runtime]:
        """What would have to exit before this load could start."""
        leaving: list[Runtime] = []
        staying: list[Runtime] = []
        for each in sorted(self.runtimes.values(), key=self._order_of_leaving):
            is_displaced = displaces(footprint, each.footprint, each.config_ids, self.rules)
            must_go = is_displaced or each in also or succeeds(footprint, each)
            (leaving if must_go else staying).append(each)
        leaving += over_pool_size(footprint, staying, self.rules.pool_size)
        if self.rules.budget is not None:
            staying = [each for each in staying if each not in leaving]
            leaving += over_budget(memory, staying, self.rules.budget)
        return leaving

    def _advance_queue(self, now: float) -> set[Runtime]:
        wanted_out: set[Runtime] = set()
        held_up: list[Batch] = []
        for batch in sorted(self.batches.values(), key=lambda each: each.since):
            footprint, own = batch.footprint, self.runtimes.get(batch.footprint.key)
            if own is not None and own.phase == "ready" and not (own.is_retired or own in wanted_out):
                self._serve_waiting(own, now)  # the requests that would have displaced it have left
                continue
            if own is not None and own.phase == "loading":
                continue
            if batch.memory is None:
                # It keeps its place while it is checked, unless that takes long, as hashing a model does.
                if (turn_ends := batch.since + self.rules.max_swap_wait) > now:
                    self._wake_by(turn_ends)
                    held_up.append(batch)
                continue
            if own is not None or any(self._could_hinder(footprint, earlier) for earlier in held_up):
                held_up.append(batch)
                continue
            victims = self.victims(footprint, batch.memory, batch.in_the_way)
            staying = [each for each in self.runtimes.values() if each not in victims]
            if self.rules.budget and is_shut_out(batch.memory, staying, self.rules.budget):
                self.drop(batch, ShutOut())
            elif victims:
                wanted_out.update(self._make_room(batch, victims, now))
                held_up.append(batch)
            else:
                runtime = self.runtimes[footprint.key] = Runtime(
                    footprint, batch.memory, now, {footprint.config_id}
                )
                self._commands.append(Start(runtime, batch))
        return wanted_out

    def _make_room(self, batch: Batch, victims: list[Runtime], now: float) -> list[Runtime]:
        """Stop what can be stopped, and give back those that must take no new work."""
        free_at = max(self._free_at(victim, batch) for victim in victims)
        if free_at <= now:
            overdue = victims
        else:
            self._wake_by(free_at)
            overdue = []
            for victim in victims:
                turn_ends = max(batch.since, victim.ready_at) + self.rules.max_swap_wait
                if turn_ends <= now:
                    overdue.append(victim)
                else:
                    self._wake_by(turn_ends)
        for victim in overdue:
            if not self._is_busy(victim):
                self._stop(victim)
        return overdue

    def _free_at(self, victim: Runtime, batch: Batch) -> float:
        if victim.phase == "stopping":
            return -math.inf
        if self._is_busy(victim):
            return math.inf
        if victim.last_used <= batch.since:
            return -math.inf
        return victim.last_used + min((victim.ready_at - victim.started_at) * _LINGER_SHARE, _LONGEST_LINGER)

    def _could_hinder(self, footprint: Footprint, earlier: Batch) -> bool:
        return (
            self.rules.budget is not None
            or bool(earlier.in_the_way)
            or footprint.placement == earlier.footprint.placement == "pool"
            or displaces(earlier.footprint, footprint, (footprint.config_id,), self.rules)
        )

    def _expire(self, runtime: Runtime, now: float) -> None:
        footprint = runtime.footprint
        if self._current is not None and footprint.key not in self._current:
            runtime.is_retired = True
        if self._is_busy(runtime):
            due = runtime.cut_at if runtime.phase == "ready" else math.inf
        elif runtime.is_retired:
            due = now
        elif runtime.phase == "ready" and footprint.key not in self.batches:
            due = runtime.last_used + runtime.idle_limit
        else:
            return
        if due <= now:
            self._stop(runtime)
        else:
            self._wake_by(due)

    def _is_busy(self, runtime: Runtime) -> bool:
        return runtime.footprint.key in self.batches if runtime.phase == "loading" else runtime.users > 0

    def _order_of_leaving(self, runtime: Runtime) -> tuple[bool, bool, bool, float]:
        is_going = runtime.is_wanted_out or runtime.is_retired
        return runtime.phase != "stopping", self._is_busy(runtime), not is_going, runtime.last_used

    def _serve_waiting(self, runtime: Runtime, now: float) -> None:
        if batch := self.batches.get(runtime.footprint.key):
            for ticket in self._take(batch):
                self._admit(runtime, ticket.footprint, now)
                self._commands.append(Grant(ticket, runtime))

    def _admit(self, runtime: Runtime, footprint: Footprint, now: float) -> None:
        runtime.users += 1
        runtime.footprint, runtime.last_used = footprint, now
        runtime.config_ids.add(footprint.config_id)

    def _take(self, batch: Batch) -> tuple[Ticket, ...]:
        del self.batches[batch.footprint.key]
        self.queued -= len(batch.tickets)
        return tuple(batch.tickets)

    def _stop(self, runtime: Runtime) -> None:
        if runtime.phase != "stopping":
            runtime.phase = "stopping"
            self._commands.append(Stop(runtime))

    def _wake_by(self, moment: float) -> None:
        self.wake_at = min(self.wake_at, moment)
