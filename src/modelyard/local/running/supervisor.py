"""Tells the scheduler what happens, and carries out its commands with real processes."""

import asyncio
import logging
import math
import time
from collections import Counter, defaultdict, deque
from collections.abc import Awaitable, Callable, Collection, Coroutine, Iterable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any, Literal

from modelyard.base.background import BackgroundTasks
from modelyard.base.sizes import readable_size
from modelyard.config.schema.local import Limits
from modelyard.delivery.backend import PoolLease
from modelyard.delivery.http.reply import BackendReply
from modelyard.delivery.http.request import OutgoingRequest
from modelyard.delivery.replies.whole_reply import read_error
from modelyard.local.machine.hardware import MemoryUse, detect_hardware, memory_use, this_machine
from modelyard.local.machine.memory import Estimate, vram_for_models
from modelyard.local.process_specs import ProcessSpec, load_cancelled, load_failed
from modelyard.local.processes.workspace import Workspace
from modelyard.local.running.engine_process import EngineLog, EngineProcess, check, pointer_to_log
from modelyard.local.running.prompt_cache import PromptCacheFiles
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
from modelyard.local.scheduling.state import Batch, Footprint, MemoryBudget, Runtime, SchedulingRules, Ticket
from modelyard.protocols.errors import GatewayError
from modelyard.protocols.exchange import Exchange
from modelyard.protocols.trace import Trace

log = logging.getLogger(__name__)

_EVENTS_KEPT = 100
_USUAL_LOAD_SECONDS = 10.0


@dataclass(frozen=True)
class EngineEvent:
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
        self._process = supervisor.processes[runtime]
        self.pool = self._process.pool
        self.engine_headers = self._process.startup.headers
        self._turns = self._process.turns
        self._turn: object = None

    async def send(self, request: OutgoingRequest, exchange: Exchange, trace: Trace) -> BackendReply:
        """Waits until the request fits beside the others, and sends it again if they made it fail."""
        turns = self._turns
        turn = self._turn = turns and turns.turn_for(exchange)
        if not (turns and turn):
            return await self.pool.send(request)
        if turns.waiting_since:
            self._supervisor.require_room_to_wait(self._runtime.footprint)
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

    def unload_when_idle_for(self, seconds: float) -> None:
        self._runtime.asked_idle_seconds = seconds

    def release(self) -> None:
        if self._turns and self._turn:
            self._turns.leave(self._turn)
        self._supervisor.leave(self._runtime, was_borrowed=self._is_borrowed)

    def has_hung(self) -> bool:
        return self._process.has_hung

    async def explain_loss(self) -> str | None:
        return await self._process.explain_loss()


class Supervisor:
    def __init__(self, prompt_cache: PromptCacheFiles) -> None:
        self.scheduler = Scheduler(SchedulingRules())
        self.processes: dict[Runtime, EngineProcess] = {}
        self.logs: defaultdict[str, EngineLog] = defaultdict(EngineLog)  # by config ID
        self.events: deque[EngineEvent] = deque(maxlen=_EVENTS_KEPT)
        self.event_counts: Counter[tuple[str, ...]] = Counter()  # by model and kind
        self.failures: dict[
            str, EngineEvent
        ] = {}  # by footprint key, until it is loaded again, edited or unloaded
        self.before_any_load: Callable[[], Awaitable[None]] | None = None  # ends work that borrows memory
        self.warnings: dict[str, tuple[str, ...]] = {}  # settings that were not applied, by footprint key
        self.workspace = Workspace()
        self._prompt_cache = prompt_cache  # for the processes to save to and restore from
        self._limits = Limits()
        self._waiters: dict[Ticket, tuple[ProcessSpec, asyncio.Future[EngineLease]]] = {}
        self._process_tasks: dict[Runtime, asyncio.Task[None]] = {}
        self._tasks = BackgroundTasks()
        self._estimates: dict[str, Estimate] = {}
        self._measured: dict[str, MemoryUse] = {}
        self._load_seconds: dict[str, float] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._is_stopping = False

    def configure(self, limits: Limits, budget: MemoryBudget | None, current: Collection[Footprint]) -> None:
        self._limits = limits
        rules = SchedulingRules(
            limits.max_queued_requests, limits.max_swap_wait, limits.separate_runtimes, budget
        )
        self.scheduler.configure(rules, current)
        for key in self.failures.keys() - (each.key for each in current):
            del self.failures[key]
        self._step()

    def _note(self, event: EngineEvent) -> None:
        self.events.append(event)
        self.event_counts[event.model, event.kind] += 1

    async def lease(self, spec: ProcessSpec) -> EngineLease:
        loop, footprint = asyncio.get_running_loop(), spec.footprint
        if runtime := self.scheduler.enter(footprint, loop.time()):
            return EngineLease(self, runtime)
        if self.before_any_load:
            await self.before_any_load()
        if self._is_stopping:
            raise _shutting_down()
        try:
            ticket = self.scheduler.enqueue(footprint, loop.time())
        except QueueFull:
            raise self._queue_full(footprint) from None
        granted: asyncio.Future[EngineLease] = loop.create_future()
        self._waiters[ticket] = (spec, granted)
        try:
            self._step()
            # Shielded, so that a grant which races with a cancellation can still be released.
            async with asyncio.timeout(self._limits.load_timeout):
                return await asyncio.shield(granted)
        except (asyncio.CancelledError, TimeoutError) as error:
            if granted.done() and granted.exception() is None:
                granted.result().release()
            late = self._waited_too_long(footprint) if isinstance(error, TimeoutError) else None
            self.scheduler.cancel(ticket)
            self._step()
            raise late or error from None
        finally:
            del self._waiters[ticket]

    @property
    def waiting(self) -> int:
        """The requests that wait for a load or for their turn."""
        queues = (process.turns.waiting_since for process in self.processes.values() if process.turns)
        return self.scheduler.queued + sum(map(len, queues))

    def require_room_to_wait(self, footprint: Footprint) -> None:
        if self.waiting >= self._limits.max_queued_requests:
            raise self._queue_full(footprint)

    async def examine(self, spec: ProcessSpec) -> None:
        """Find what would stop a load, before anything makes way for it. Raises GatewayError."""
        key = spec.footprint.key

        def look() -> tuple[Estimate, tuple[str, ...]]:
            this_machine()
            return check(spec, self.workspace)

        self._estimates[key], warnings = await asyncio.to_thread(look)
        for warning in warnings if key not in self.warnings else ():
            log.warning('Model "%s": %s', spec.footprint.config_id, warning)
        self.warnings[key] = warnings
        # A measurement may only lower the estimate: an engine's caches grow far beyond what it needs.
        need = min(self._estimates[key].on(this_machine()).total, self._memory_of(key).total)
        if (budget := self.scheduler.rules.budget) and budget.is_stated and need > budget.total:
            raise load_failed(
                spec.footprint,
                f"it needs about {readable_size(need)}, and models.memory_budget is "
                f"{readable_size(budget.total)}. Raise that, lower its contextsize, or use a smaller quant.",
            )

    def runtime_of(self, spec: ProcessSpec) -> Runtime | None:
        return self.scheduler.runtimes.get(spec.footprint.key)

    def borrow(self, spec: ProcessSpec) -> EngineLease | None:
        runtime = self.runtime_of(spec)
        if runtime is None or not self.scheduler.borrow(runtime):
            return None
        return EngineLease(self, runtime, is_borrowed=True)

    def leave(self, runtime: Runtime, *, was_borrowed: bool) -> None:
        self.scheduler.leave(runtime, asyncio.get_running_loop().time(), was_borrowed=was_borrowed)
        if not runtime.users and (
            self.scheduler.queued or runtime.is_retired or runtime.idle_limit < math.inf
        ):
            self._step()

    def retire(self, runtime: Runtime) -> None:
        """It takes no more requests, and exits once those that it has are done."""
        self.scheduler.retire(runtime)
        self._step()

    async def unload(self, runtimes: Iterable[Runtime]) -> None:
        """Wait for their requests, for `drain_timeout` at most, and then for their exits.

        A load is cancelled at once, since its engine may never get ready.
        """
        endings = []
        for runtime in filter(self._process_tasks.__contains__, runtimes):
            if runtime.phase == "loading":
                self.cancel_load(runtime.footprint)
            self.scheduler.retire(runtime, asyncio.get_running_loop().time() + self._limits.drain_timeout)
            endings.append(self._process_tasks[runtime])
        self._step()
        if endings:
            await asyncio.wait(endings)

    def cancel_load(self, footprint: Footprint) -> None:
        """Refuse the requests that wait for it. `unload` must follow."""
        if batch := self.scheduler.batches.get(footprint.key):
            log.info('The load of "%s" was cancelled.', footprint.config_id)
            self.scheduler.drop(batch, load_cancelled(footprint))

    def displaced_by(self, footprint: Footprint) -> list[Runtime]:
        """What would have to exit before a new process of it could start."""
        own = self.scheduler.runtimes.get(footprint.key)
        return self.scheduler.victims(footprint, self._memory_of(footprint.key), [own] if own else ())

    async def stop(self) -> None:
        self._is_stopping = True
        for batch in list(self.scheduler.batches.values()):
            self.scheduler.drop(batch, _shutting_down())
        for runtime in self.processes:
            self.scheduler.retire(runtime, cut_at=-math.inf)
        self._step()
        await self._tasks.wait()
        await asyncio.to_thread(self.workspace.close)

    def expected_wait(self, footprint: Footprint) -> float:
        scheduler, now = self.scheduler, asyncio.get_running_loop().time()
        own = scheduler.runtimes.get(footprint.key)
        if own is not None and own.takes_work:
            return 0.0
        if own is not None and own.phase == "loading":
            return max(own.started_at + self._seconds_to_load(footprint.key) - now, 0.1)
        is_any_busy = any(each.users for each in scheduler.victims(footprint, self._memory_of(footprint.key)))
        footprints = sum(map(self._seconds_to_load, {footprint.key, *scheduler.batches}))
        return footprints + (self._limits.max_swap_wait / 2 if is_any_busy else 0.0)

    async def measure(self) -> None:
        """Correct the estimates by the most that each engine has been seen to use."""
        for runtime, process in list(self.processes.items()):
            if runtime.phase == "ready" and process.child is not None:
                used, key = await asyncio.to_thread(memory_use, process.child.pid), runtime.footprint.key
                if used.ram:
                    most = self._measured.get(key, used)
                    self._measured[key] = MemoryUse(max(most.ram, used.ram), max(most.vram, used.vram))
                    runtime.memory = self._memory_of(key)

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Run work that `stop` waits for."""
        return self._tasks.start(work)

    def _step(self) -> None:
        loop = asyncio.get_running_loop()
        for command in self.scheduler.step(loop.time()):
            match command:
                case Prepare(batch):
                    self.spawn(self._prepare(batch, self._spec_of(batch)))
                case Start(runtime, batch):
                    spec, output = self._spec_of(batch), self.logs[runtime.footprint.config_id]
                    estimate = self._estimates[runtime.footprint.key]
                    self.failures.pop(runtime.footprint.key, None)
                    process = self.processes[runtime] = EngineProcess(
                        spec, estimate, self.workspace, self._prompt_cache, output
                    )
                    self._process_tasks[runtime] = self.spawn(self._run_process(runtime, process))
                case Stop(runtime):
                    self.processes[runtime].ask_to_stop()
                case Grant(ticket, runtime):
                    self._waiters[ticket][1].set_result(EngineLease(self, runtime))
                case Refuse(tickets, error):
                    if isinstance(error, ShutOut):
                        error = self.note_failure(tickets[0].footprint, _shut_out(tickets[0].footprint))
                    for ticket in tickets:
                        self._waiters[ticket][1].set_exception(_copy_of(error))
        if self._timer is not None:
            self._timer.cancel()
        delay = self.scheduler.wake_at - loop.time()
        self._timer = loop.call_later(max(delay, 0.001), self._step) if delay < math.inf else None

    def _spec_of(self, batch: Batch) -> ProcessSpec:
        return self._waiters[next(iter(batch.tickets))][0]

    async def _prepare(self, batch: Batch, spec: ProcessSpec) -> None:
        try:
            if self.scheduler.rules.budget is not None:
                await self.measure()
                await self._allow_for_other_programs()
            await self.examine(spec)
        except Exception as error:
            self.scheduler.drop(batch, self.note_failure(spec.footprint, error))
        else:
            batch.memory = self._memory_of(spec.footprint.key)
        self._step()

    async def _allow_for_other_programs(self) -> None:
        """A desktop or a game may hold VRAM. During a load, its share cannot be told from the engine's."""
        scheduler = self.scheduler
        if not this_machine().vram_total or any(each.phase == "loading" for each in self.processes):
            return
        held = sum(each.memory.vram for each in self.processes)
        vram = vram_for_models(await asyncio.to_thread(detect_hardware), held)
        if budget := scheduler.rules.budget:
            scheduler.rules = replace(scheduler.rules, budget=replace(budget, vram=vram))

    async def _run_process(self, runtime: Runtime, process: EngineProcess) -> None:
        now, footprint = asyncio.get_running_loop().time, runtime.footprint
        failure = None
        try:
            log.info('Loading "%s" on %s.', footprint.config_id, process.spec.engine_name)
            if await process.load(self._limits.load_timeout):
                seconds = self._load_seconds[footprint.key] = now() - runtime.started_at
                self.scheduler.loaded(runtime, now())
                self._step()
                log.info('Loaded "%s" in %.1fs.', footprint.config_id, seconds)
                if process.spill_warning:
                    log.warning("%s", process.spill_warning)
                self._note(EngineEvent(time.time(), footprint.config_id, "loaded", seconds))
                await self._serve(runtime, process)
        except Exception as error:
            failure = self.note_failure(footprint, error, process.output_of_failed_load())
        try:
            await process.close()
        finally:
            if failure is None:
                self.scheduler.exited(runtime)
            else:
                self.scheduler.failed(runtime, failure, is_out_of_memory=process.ran_out_of_memory)
            if process.spill_warning:  # what it took on a crowded GPU is not what it needs
                self._measured.pop(footprint.key, None)
            del self.processes[runtime], self._process_tasks[runtime]
            self._step()

    async def _serve(self, runtime: Runtime, process: EngineProcess) -> None:
        was_asked = await process.serve(lambda: runtime.users > 0, lambda: self.scheduler.queued > 0)
        name = runtime.footprint.config_id
        if was_asked:
            log.info('Unloading "%s".', name)
            self._note(EngineEvent(time.time(), name, "unloaded"))
            if not (self._is_stopping or runtime.users):
                await process.save_prompts()
        else:
            self.scheduler.crashed(runtime)
            ending = await process.describe_exit()
            log.error('Model "%s" is down: %s', name, ending)
            self._remember(runtime.footprint, EngineEvent(time.time(), name, "crashed", message=ending))

    def note_failure(self, footprint: Footprint, error: Exception, output: str = "") -> GatewayError:
        if not isinstance(error, GatewayError):
            log.error("A load failed unexpectedly.", exc_info=error)
            error = load_failed(footprint, f"{error!r}.")
        log.error("%s%s", error.message, output)
        self._remember(
            footprint, EngineEvent(time.time(), footprint.config_id, "failed", message=error.message)
        )
        return error

    def _remember(self, footprint: Footprint, failure: EngineEvent) -> None:
        self._note(failure)
        cause = failure.message.removeprefix(load_failed(footprint, "").message)
        self.failures[footprint.key] = replace(failure, message=cause)
        self.logs[failure.model].add_error(cause.removesuffix(pointer_to_log(failure.model)))

    def _memory_of(self, key: str) -> MemoryUse:
        estimate = self._estimates.get(key)
        return estimate.corrected(this_machine(), self._measured.get(key)) if estimate else MemoryUse(0, 0)

    def _seconds_to_load(self, key: str) -> float:
        return self._load_seconds.get(key, _USUAL_LOAD_SECONDS)

    def _queue_full(self, footprint: Footprint) -> GatewayError:
        message = (
            f"{self.waiting} requests are already waiting for local models. "
            "Try again later, or raise limits.max_queued_requests."
        )
        seconds = max(math.ceil(self.expected_wait(footprint)), 1)
        return GatewayError(503, "queue_full", message, headers=[(b"retry-after", b"%d" % seconds)])

    def _waited_too_long(self, footprint: Footprint) -> GatewayError:
        runtime = self.scheduler.runtimes.get(footprint.key)
        if runtime is not None and runtime.phase == "loading":
            cause = f"it is still loading.{self.processes[runtime].advice()}"
        else:
            cause = "other models are in use. `modelyard ps` shows which."
        return load_failed(footprint, f"after {self._limits.load_timeout:g}s (limits.load_timeout), {cause}")


def _shut_out(footprint: Footprint) -> GatewayError:
    remedy = "Raise models.memory_budget, or take one out of models.pinned."
    return load_failed(footprint, f"it does not fit beside the pinned models. {remedy}")


def _copy_of(error: Exception) -> GatewayError:
    """Each waiter gets its own, since errors are edited on their way to the client."""
    assert isinstance(error, GatewayError)
    return GatewayError(error.status, error.code, error.message, headers=[*error.headers])


def _shutting_down() -> GatewayError:
    return GatewayError(503, "shutting_down", "The gateway is shutting down.")
