"""Tells the scheduler what happens, and carries out its commands with real processes."""

import asyncio
import logging
import math
import time
from collections import Counter, defaultdict, deque
from collections.abc import Coroutine, Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, Literal

from modelyard.base.problems import UserError
from modelyard.base.sizes import readable_size
from modelyard.config.schema.local import Limits
from modelyard.delivery.backend import PoolLease
from modelyard.delivery.http.reply import BackendReply
from modelyard.delivery.http.request import OutgoingRequest
from modelyard.delivery.replies.whole_reply import read_error
from modelyard.local.assets.needs import NeededAsset
from modelyard.local.assets.service import Assets
from modelyard.local.machine.hardware import MemoryUse, memory_use, this_machine
from modelyard.local.machine.memory import Estimate
from modelyard.local.parts import Part, load_failed
from modelyard.local.processes.workspace import Workspace
from modelyard.local.running.engine_process import EngineLog, EngineProcess, check
from modelyard.local.running.prompt_cache import PromptCache
from modelyard.local.scheduling.scheduler import (
    Grant,
    Prepare,
    QueueFull,
    Refuse,
    Scheduler,
    ShutOut,
    Start,
    Stop,
)
from modelyard.local.scheduling.state import Batch, Load, MemoryBudget, Runtime, SchedulingRules, Ticket
from modelyard.protocols.errors import GatewayError
from modelyard.protocols.exchange import Exchange
from modelyard.protocols.trace import Trace

log = logging.getLogger(__name__)

_EVENTS_KEPT = 100
_USUAL_LOAD_SECONDS = 10.0
_USUAL_FETCH_SECONDS = 300.0


@dataclass(frozen=True)
class Event:
    at: float  # Unix time
    model: str
    kind: Literal["loaded", "unloaded", "failed", "crashed"]
    seconds: float = 0.0  # that the load took
    message: str = ""


class EngineLease(PoolLease):
    def __init__(self, supervisor: "Supervisor", runtime: Runtime, *, is_borrowed: bool = False) -> None:
        self._supervisor = supervisor
        self._runtime = runtime
        self._is_borrowed = is_borrowed
        self._run = supervisor.runs[runtime]
        self.pool = self._run.pool
        self._turns = self._run.turns
        self._turn: object = None

    async def send(self, request: OutgoingRequest, exchange: Exchange, trace: Trace) -> BackendReply:
        """Waits until the request fits beside the others, and sends it again if they made it fail."""
        turns = self._turns
        turn = self._turn = turns and turns.turn_for(exchange)
        if not (turns and turn):
            return await self.pool.send(request)
        if turns.waiting_since:
            self._supervisor.require_room_to_wait(self._runtime.load)
        while True:
            request.sent_at, began = None, time.monotonic()
            await turns.enter(turn)
            trace.lease_seconds += time.monotonic() - began
            reply = await self.pool.send(request)
            with ExitStack() as unwanted:
                unwanted.callback(reply.release)
                if reply.status < 400 or not turns.goes_again(turn, await read_error(reply)):
                    unwanted.pop_all()
                    return reply

    def release(self) -> None:
        if self._turns and self._turn:
            self._turns.leave(self._turn)
        self._supervisor.leave(self._runtime, was_borrowed=self._is_borrowed)

    async def explain_loss(self) -> str | None:
        return await self._run.explain_loss()


class Supervisor:
    def __init__(self) -> None:
        self.scheduler = Scheduler(SchedulingRules())
        self.runs: dict[Runtime, EngineProcess] = {}
        self.logs: defaultdict[str, EngineLog] = defaultdict(EngineLog)  # by config ID
        self.events: deque[Event] = deque(maxlen=_EVENTS_KEPT)
        self.event_counts: Counter[tuple[str, ...]] = Counter()  # by model and kind
        self.warnings: dict[str, tuple[str, ...]] = {}  # settings that were not applied, by the load's key
        self.workspace = Workspace()
        self.prompt_cache = PromptCache()
        self.assets = Assets(lambda: any(each.phase == "loading" for each in list(self.runs)))
        self.needs: Mapping[str, tuple[NeededAsset, ...]] = {}  # by the load's key
        self._limits = Limits()
        self._waiters: dict[Ticket, tuple[Part, asyncio.Future[EngineLease]]] = {}
        self._lives: dict[Runtime, asyncio.Task[None]] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._estimates: dict[str, Estimate] = {}
        self._measured: dict[str, MemoryUse] = {}
        self._load_seconds: dict[str, float] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._is_stopping = False

    def configure(self, limits: Limits, budget: MemoryBudget | None, current: Iterable[Load]) -> None:
        self._limits = limits
        rules = SchedulingRules(
            limits.max_queued_requests, limits.max_swap_wait, limits.separate_runtimes, budget
        )
        self.scheduler.configure(rules, current)
        self._step()

    def _note(self, event: Event) -> None:
        self.events.append(event)
        self.event_counts[event.model, event.kind] += 1

    async def lease(self, part: Part) -> EngineLease:
        loop, load = asyncio.get_running_loop(), part.load
        if part.needs:
            await self.fetch(part)
        if runtime := self.scheduler.enter(load, loop.time()):
            return EngineLease(self, runtime)
        if self._is_stopping:
            raise _shutting_down()
        try:
            ticket = self.scheduler.enqueue(load, loop.time())
        except QueueFull:
            raise self._queue_full(load) from None
        granted: asyncio.Future[EngineLease] = loop.create_future()
        self._waiters[ticket] = (part, granted)
        try:
            self._step()
            # Shielded, so that a grant which crosses with a hang-up is still there to be given back.
            async with asyncio.timeout(self._limits.load_timeout):
                return await asyncio.shield(granted)
        except (asyncio.CancelledError, TimeoutError) as error:
            if granted.done() and granted.exception() is None:
                granted.result().release()
            late = self._waited_too_long(load) if isinstance(error, TimeoutError) else None
            self.scheduler.cancel(ticket)
            self._step()
            raise late or error from None
        finally:
            del self._waiters[ticket]

    @property
    def waiting(self) -> int:
        """The requests that wait for a load or for their turn."""
        queues = (run.turns.waiting_since for run in self.runs.values() if run.turns)
        return self.scheduler.queued + sum(map(len, queues))

    def require_room_to_wait(self, load: Load) -> None:
        if self.waiting >= self._limits.max_queued_requests:
            raise self._queue_full(load)

    async def fetch(self, part: Part) -> None:
        """Outside the queue, so that a download neither holds up nor evicts another model."""
        if part.load.key not in self.scheduler.runtimes:
            try:
                await self.assets.require(part.needs, self._limits.load_timeout)
            except UserError as error:
                raise load_failed(part.load, str(error)) from None

    async def examine(self, part: Part) -> None:
        """Find what would stop a load, before anything makes way for it. Raises GatewayError."""
        key = part.load.key

        def look() -> tuple[Estimate, tuple[str, ...]]:
            this_machine()
            return check(part, self.workspace)

        self._estimates[key], warnings = await asyncio.to_thread(look)
        for warning in warnings if key not in self.warnings else ():
            log.warning('Model "%s": %s', part.load.config_id, warning)
        self.warnings[key] = warnings
        # A measurement can only speak for it: an engine's caches grow far beyond what it needs.
        need = min(self._estimates[key].on(this_machine()).total, self._memory_of(key).total)
        if (budget := self.scheduler.rules.budget) and budget.is_stated and need > budget.total:
            raise load_failed(
                part.load,
                f"it needs about {readable_size(need)}, and models.memory_budget is "
                f"{readable_size(budget.total)}. Raise that, lower its contextsize, or use a smaller quant.",
            )

    def borrow(self, part: Part) -> EngineLease | None:
        runtime = self.scheduler.runtimes.get(part.load.key)
        if runtime is None or not self.scheduler.borrow(runtime):
            return None
        return EngineLease(self, runtime, is_borrowed=True)

    def leave(self, runtime: Runtime, *, was_borrowed: bool) -> None:
        self.scheduler.leave(runtime, asyncio.get_running_loop().time(), was_borrowed=was_borrowed)
        if not runtime.users and (self.scheduler.queued or runtime.is_retired or runtime.load.idle_seconds):
            self._step()

    async def unload(self, runtimes: Iterable[Runtime]) -> None:
        """Wait for their requests, for `drain_timeout` at most, and then for their exits."""
        lives = []
        for runtime in filter(self._lives.__contains__, runtimes):
            self.scheduler.retire(runtime, asyncio.get_running_loop().time() + self._limits.drain_timeout)
            lives.append(self._lives[runtime])
        self._step()
        if lives:
            await asyncio.wait(lives)

    async def stop(self) -> None:
        self._is_stopping = True
        await self.assets.stop()
        for batch in list(self.scheduler.batches.values()):
            self.scheduler.drop(batch, _shutting_down())
        for runtime in self.runs:
            self.scheduler.retire(runtime, cut_at=-math.inf)
        self._step()
        if self._tasks:
            await asyncio.wait(self._tasks)
        await asyncio.to_thread(self.workspace.close)

    def expected_wait(self, load: Load) -> float:
        scheduler, now = self.scheduler, asyncio.get_running_loop().time()
        own = scheduler.runtimes.get(load.key)
        if own is not None and own.takes_work:
            return 0.0
        if own is not None and own.phase == "loading":
            return max(own.started_at + self._seconds_to_load(load.key) - now, 0.1)
        is_any_busy = any(each.users for each in scheduler.victims(load, self._memory_of(load.key)))
        loads = sum(map(self._seconds_to_load, {load.key, *scheduler.batches}))
        if self.assets.lacks(self.needs.get(load.key, ())):
            loads += _USUAL_FETCH_SECONDS
        return loads + (self._limits.max_swap_wait / 2 if is_any_busy else 0.0)

    async def measure(self) -> None:
        """Correct the estimates by the most that each engine has been seen to use."""
        for runtime, run in list(self.runs.items()):
            if runtime.phase == "ready" and run.child is not None:
                used, key = await asyncio.to_thread(memory_use, run.child.pid), runtime.load.key
                if used.ram:
                    most = self._measured.get(key, used)
                    self._measured[key] = MemoryUse(max(most.ram, used.ram), max(most.vram, used.vram))
                    runtime.memory = self._memory_of(key)

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Run work that `stop` waits for."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def _step(self) -> None:
        loop = asyncio.get_running_loop()
        for command in self.scheduler.step(loop.time()):
            match command:
                case Prepare(batch):
                    self.spawn(self._prepare(batch, self._part_of(batch)))
                case Start(runtime, batch):
                    part, output = self._part_of(batch), self.logs[runtime.load.config_id]
                    estimate = self._estimates[runtime.load.key]
                    run = self.runs[runtime] = EngineProcess(
                        part, estimate, self.workspace, self.prompt_cache, output
                    )
                    self._lives[runtime] = self.spawn(self._live(runtime, run))
                case Stop(runtime):
                    self.runs[runtime].ask_to_stop()
                case Grant(ticket, runtime):
                    self._waiters[ticket][1].set_result(EngineLease(self, runtime))
                case Refuse(tickets, error):
                    for ticket in tickets:
                        self._waiters[ticket][1].set_exception(_refusal(ticket.load, error))
        if self._timer is not None:
            self._timer.cancel()
        delay = self.scheduler.wake_at - loop.time()
        self._timer = loop.call_later(max(delay, 0.001), self._step) if delay < math.inf else None

    def _part_of(self, batch: Batch) -> Part:
        return self._waiters[next(iter(batch.tickets))][0]

    async def _prepare(self, batch: Batch, part: Part) -> None:
        try:
            if self.scheduler.rules.budget is not None:
                await self.measure()
            await self.examine(part)
        except Exception as error:
            self.scheduler.drop(batch, self._note_failure(part.load, error))
        else:
            batch.memory = self._memory_of(part.load.key)
        self._step()

    async def _live(self, runtime: Runtime, run: EngineProcess) -> None:
        now, load = asyncio.get_running_loop().time, runtime.load
        failure = None
        try:
            log.info('Loading "%s" on %s.', load.config_id, run.part.engine_name)
            if await run.load(self._limits.load_timeout):
                seconds = self._load_seconds[load.key] = now() - runtime.started_at
                self.scheduler.loaded(runtime, now())
                self._step()
                log.info('Loaded "%s" in %.1fs.', load.config_id, seconds)
                self._note(Event(time.time(), load.config_id, "loaded", seconds))
                await self._serve(runtime, run)
        except Exception as error:
            failure = self._note_failure(load, error, run.output_of_failed_load())
        try:
            await run.close()
        finally:
            if failure is None:
                self.scheduler.exited(runtime)
            else:
                self.scheduler.failed(runtime, failure, is_out_of_memory=run.ran_out_of_memory)
            del self.runs[runtime], self._lives[runtime]
            self._step()

    async def _serve(self, runtime: Runtime, run: EngineProcess) -> None:
        was_asked = await run.serve(lambda: runtime.users > 0)
        name = runtime.load.config_id
        if was_asked:
            log.info('Unloading "%s".', name)
            self._note(Event(time.time(), name, "unloaded"))
            if not (self._is_stopping or runtime.users):
                await run.save_prompts()
        else:
            self.scheduler.crashed(runtime)
            ending = await run.describe_exit()
            log.error('Model "%s" is down: %s', name, ending)
            self._note(Event(time.time(), name, "crashed", message=ending))

    def _note_failure(self, load: Load, error: Exception, output: str = "") -> GatewayError:
        if not isinstance(error, GatewayError):
            log.error("A load failed unexpectedly.", exc_info=error)
            error = load_failed(load, f"{error!r}.")
        log.error("%s%s", error.message, output)
        self._note(Event(time.time(), load.config_id, "failed", message=error.message))
        return error

    def _memory_of(self, key: str) -> MemoryUse:
        estimate = self._estimates.get(key)
        return estimate.corrected(this_machine(), self._measured.get(key)) if estimate else MemoryUse(0, 0)

    def _seconds_to_load(self, key: str) -> float:
        return self._load_seconds.get(key, _USUAL_LOAD_SECONDS)

    def _queue_full(self, load: Load) -> GatewayError:
        message = (
            f"{self.waiting} requests are already waiting for local models. "
            "Try again later, or raise limits.max_queued_requests."
        )
        seconds = max(math.ceil(self.expected_wait(load)), 1)
        return GatewayError(503, "queue_full", message, headers=[(b"retry-after", b"%d" % seconds)])

    def _waited_too_long(self, load: Load) -> GatewayError:
        runtime = self.scheduler.runtimes.get(load.key)
        if runtime is not None and runtime.phase == "loading":
            cause = f"it is still loading.{self.runs[runtime].advice()}"
        else:
            cause = "other models are in use. `modelyard ps` shows which."
        return load_failed(load, f"after {self._limits.load_timeout:g}s (limits.load_timeout), {cause}")


def _refusal(load: Load, error: Exception) -> Exception:
    """Each waiter gets its own, since errors are edited on their way to the client."""
    if isinstance(error, ShutOut):
        remedy = "Raise models.memory_budget, or take one out of models.pinned."
        return load_failed(load, f"it does not fit beside the pinned models. {remedy}")
    assert isinstance(error, GatewayError)
    return GatewayError(error.status, error.code, error.message)


def _shutting_down() -> GatewayError:
    return GatewayError(503, "shutting_down", "The gateway is shutting down.")
