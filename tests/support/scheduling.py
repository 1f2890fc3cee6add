"""The scheduler on a virtual clock, with engines and clients that do as they are told."""

import heapq
import itertools
import math

from modelyard.local.machine.hardware import MemoryUse
from modelyard.local.scheduling.scheduler import Grant, Prepare, Refuse, Scheduler, Start, Stop
from modelyard.local.scheduling.state import Footprint, SchedulingRules

LOAD_SECONDS = 2.0
STOP_SECONDS = 0.5


def load(name, lane="text", **fields):
    seats = frozenset({"image" if lane == "image" else "text"})
    return Footprint(name, name, name, "llama_sdcpp", frozenset({lane}), seats, **fields)


class Request:
    def __init__(self, load, seconds, at):
        self.load, self.seconds, self.arrived_at = load, seconds, at
        self.ticket = self.runtime = self.granted_at = self.error = None
        self.is_over = False


class Simulation:
    def __init__(self, sizes=None, **rules):
        self.scheduler = Scheduler(SchedulingRules(**rules))
        self.sizes = sizes or {}  # by key: bytes of RAM, or a MemoryUse
        self.faults = {}  # by key, for each coming load: None, "broken" or "out of memory"
        self.seconds_to_check = {}  # by key
        self.now = 0.0
        self.loads = []
        self.requests = []
        self.alive = set()
        self._waiting = {}
        self._agenda = []
        self._order = itertools.count()

    @property
    def loaded(self):
        return {each.footprint.config_id for each in self.alive}

    def ask(self, load, seconds=1.0):
        request = Request(load, seconds, self.now)
        if runtime := self.scheduler.enter(load, self.now):
            self._begin(request, runtime)
        else:
            request.ticket = self.scheduler.enqueue(load, self.now)
            self._waiting[request.ticket] = request
        self.requests.append(request)
        self.step()
        return request

    def use(self, *loads):
        for each in loads:
            self.ask(each)
            self.run(10)

    def hang_up(self, request):
        if request.runtime is None and not request.is_over:
            self.scheduler.cancel(request.ticket)
            request.is_over = True
        self._end(request)
        self.step()

    def crash(self, runtime):
        if runtime.phase == "ready":
            self.scheduler.crashed(runtime)
            self._later(STOP_SECONDS, self._exit, runtime)
            self.step()

    def run(self, seconds):
        end = self.now + seconds
        while (due := min(self._agenda[0][0] if self._agenda else math.inf, self.scheduler.wake_at)) <= end:
            self.now = due
            if self._agenda and self._agenda[0][0] == due:
                _, _, action, subject = heapq.heappop(self._agenda)
                action(subject)
            self.step()
        self.now = end

    def step(self):
        for command in self.scheduler.step(self.now):
            match command:
                case Prepare(batch):
                    self._later(self.seconds_to_check.get(batch.footprint.key, 0.01), self._prepared, batch)
                case Start(runtime, _):
                    self.on_start(runtime)
                    self.alive.add(runtime)
                    self.loads.append(runtime.footprint.config_id)
                    self._later(LOAD_SECONDS, self._load_ends, runtime)
                case Stop(runtime):
                    assert runtime.users == 0 or runtime.cut_at <= self.now, "a running request was cut"
                    self._later(STOP_SECONDS, self._exit, runtime)
                case Grant(ticket, runtime):
                    self._begin(self._waiting.pop(ticket), runtime)
                case Refuse(tickets, error):
                    for request in map(self._waiting.pop, tickets):
                        request.error, request.is_over = error, True
        assert self.scheduler.wake_at > self.now

    def on_start(self, runtime):
        """For further checks."""

    def _later(self, seconds, action, subject):
        heapq.heappush(self._agenda, (self.now + seconds, next(self._order), action, subject))

    def _prepared(self, batch):
        size = self.sizes.get(batch.footprint.key, 1)
        batch.memory = size if isinstance(size, MemoryUse) else MemoryUse(size, 0)

    def _load_ends(self, runtime):
        faults = self.faults.get(runtime.footprint.key)
        fault = faults.pop(0) if faults else None
        if fault is None:
            self.scheduler.loaded(runtime, self.now)
        elif runtime.phase == "loading":
            self.alive.remove(runtime)
            self.scheduler.failed(runtime, RuntimeError(fault), is_out_of_memory=fault == "out of memory")

    def _exit(self, runtime):
        self.alive.remove(runtime)
        self.scheduler.exited(runtime)

    def _begin(self, request, runtime):
        assert runtime.footprint.key == request.load.key and runtime.phase == "ready" and not request.is_over
        request.runtime, request.granted_at = runtime, self.now
        self._later(request.seconds, self._end, request)

    def _end(self, request):
        if not request.is_over:
            request.is_over = True
            self.scheduler.leave(request.runtime, self.now)
