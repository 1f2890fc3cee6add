"""Another machine: what it last said of itself, and what we have asked of it since."""

import asyncio
import contextlib
import logging
import math
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Protocol

from modelyard.base.task import Task
from modelyard.cluster.host import IN_USE_SECONDS, ClusterHost, HostedBackend, compete
from modelyard.cluster.link import Link, Unreachable
from modelyard.cluster.messages import (
    Failure,
    Heartbeat,
    Holdings,
    LogLines,
    LogQuery,
    ModelOffer,
    Order,
    Resident,
)
from modelyard.config.schema.document import Document
from modelyard.delivery.backend import LoadState
from modelyard.kcpps.unload_policy import Lane
from modelyard.local.status import YardStatus
from modelyard.protocols.errors import GatewayError

log = logging.getLogger(__name__)

_SHORTEST_HEARTBEAT_TIMEOUT = 3.0  # before a late heartbeat keeps new requests away
_SHORTEST_PAUSE = 0.02
_SECONDS_TO_LOOK = 5.0  # someone waits at a terminal, for every node's answer
_USUAL_LOAD_SECONDS = 10.0


class Membership(Protocol):
    """What a node needs of the master."""

    document: Document
    fetching: asyncio.Semaphore

    def admit(self, node: "Node", node_id: str) -> None:
        """Raises GatewayError if another node has the name, or this one is no longer a member."""

    def note_holdings(self, host: ClusterHost) -> None: ...

    def note_activity(self) -> None:
        """A node came or went, or began or ceased to hold a model in memory."""


class Node(ClusterHost):
    def __init__(
        self,
        link: Link,
        membership: Membership,
        new_backend: Callable[["Node", ModelOffer, str], HostedBackend],
    ) -> None:
        self.link, self.url = link, link.url
        self.id = ""  # until it has answered or been recalled
        self.is_available = False
        self.problem: str | None = "It has not answered yet."
        self.records = {}
        self.heard_at = -math.inf
        self.has_been_tried = asyncio.Event()
        self._membership = membership
        self._new_backend = new_backend
        self._activity = Heartbeat("?", "")
        self._revision: str | None = None
        self._positions: dict[str, int] = {}
        self._backends: dict[str, tuple[ModelOffer, HostedBackend]] = {}
        # Loads that we caused and that it has not reported yet, each with the time its request ended.
        self._expected: dict[tuple[str, Task], float] = {}
        self._is_due = asyncio.Event()
        self._checking = asyncio.Lock()
        self._warming: set[asyncio.Task[None]] = set()

    @property
    def longest_silence(self) -> float:
        """Includes the load timeout, since a node sends nothing while it queues or loads."""
        limits = self._membership.document.limits
        return limits.load_timeout + limits.silence_timeout

    def backend(self, record: ModelOffer, name: str) -> HostedBackend:
        known = self._backends.get(name)
        if known is None or known[0] is not record:
            known = self._backends[name] = record, self._new_backend(self, record, name)
        return known[1]

    def residents(self) -> Mapping[str, Resident]:
        return self._activity.residents

    def failures(self) -> Mapping[str, Failure]:
        return self._activity.failures

    def work(self) -> int:
        return self._activity.running + self._activity.queued + len(self._expected)

    def state_of(self, local_id: str, task: Task) -> LoadState:
        if (resident := self._activity.residents.get(local_id)) and task in resident.states:
            return resident.states[task]
        return "loading" if self._expected and (local_id, task) in self._expected else "unloaded"

    def wait_for(self, local_id: str, task: Task) -> float:
        waits = self._activity.waits
        position = self._positions.get(local_id, len(waits))
        wait = waits[position] if position < len(waits) else _USUAL_LOAD_SECONDS
        for other_id, other_task in self._expected:
            if other_id != local_id and compete(task, other_task):
                wait += _USUAL_LOAD_SECONDS
        return wait

    def expected_loads(self) -> Iterable[Task]:
        return (task for _, task in self._expected)

    def expect_load(self, local_id: str, task: Task) -> None:
        is_new = (local_id, task) not in self._expected
        self._expected[local_id, task] = math.inf
        if is_new:
            self._membership.note_activity()

    def note_load_over(self, local_id: str, task: Task) -> None:
        if (local_id, task) in self._expected:
            self._expected[local_id, task] = time.monotonic()
        self.check_soon()

    async def load(self, name: str, unload_first: Collection[Lane] = (), task: Task | None = None) -> None:
        known = self._backends.get(name)
        load = (known[0].local_id, task or known[1].task) if known else (name, task or "text")
        self.expect_load(*load)
        limits = self._membership.document.limits
        try:
            order = Order(name, list(unload_first), task)
            await self._order("load", order, limits.drain_timeout + limits.load_timeout)
        finally:
            self.note_load_over(*load)
        await self.check()

    async def unload(self, lanes: Collection[Lane], name: str | None = None) -> None:
        if lanes:
            await self._order(
                "unload", Order(name, list(lanes)), self._membership.document.limits.drain_timeout
            )
            await self.check()

    async def status(self) -> YardStatus:
        return await self.link.ask("runtimes", YardStatus, _SECONDS_TO_LOOK)

    async def logs(self, name: str, after: int) -> LogLines:
        return await self.link.ask("logs", LogLines, _SECONDS_TO_LOOK, LogQuery(name, after))

    def load_in_background(self, name: str, task: Task) -> None:
        async def load() -> None:
            with contextlib.suppress(GatewayError):  # the node has logged why
                await self.load(name, task=task)

        warming = asyncio.create_task(load())
        self._warming.add(warming)
        warming.add_done_callback(self._warming.discard)

    def check_soon(self) -> None:
        self._is_due.set()

    async def watch(self) -> None:
        """Check its heartbeat, until cancelled."""
        loop = asyncio.get_running_loop()
        try:
            while True:
                self._is_due.clear()
                await self.check()
                self.has_been_tried.set()
                timer = loop.call_later(self._membership.document.cluster.health_interval, self.check_soon)
                await asyncio.sleep(_SHORTEST_PAUSE)
                await self._is_due.wait()
                timer.cancel()
        finally:
            self.link.pool.close()
            for warming in self._warming:
                warming.cancel()
            await asyncio.gather(*self._warming, return_exceptions=True)

    async def check(self) -> None:
        async with self._checking:
            settings = self._membership.document.cluster
            timeout = max(settings.health_interval, _SHORTEST_HEARTBEAT_TIMEOUT)
            silence = Unreachable(self.url, f"nothing came within {timeout:g}s")
            late = asyncio.get_running_loop().call_later(timeout, self._note_failure, silence)
            try:
                await self._fetch_heartbeat(late, settings.control_timeout)
            except GatewayError as error:
                self._note_failure(error)
                is_gone = isinstance(error, Unreachable) and not error.was_refused
                if is_gone and time.monotonic() - self.heard_at >= settings.control_timeout:
                    self.link.pool.abort_requests()  # a machine that lost power closes nothing
            finally:
                late.cancel()

    def holdings(self) -> Holdings:
        return Holdings(self.id, "", list(self.records.values()))

    def recall(self, holdings: Holdings) -> None:
        """Take what it held when it was last heard. It stays unavailable until it answers."""
        self.id, self.records = holdings.node_id, {it.local_id: it for it in holdings.models}
        self._membership.note_holdings(self)

    def forget(self) -> None:
        """It is no longer a member, or another node has taken its name."""
        self.records, self._revision = {}, None
        self._membership.note_holdings(self)
        self.id, self.is_available = "", False

    async def _fetch_heartbeat(self, late: asyncio.TimerHandle, timeout: float) -> None:
        asked_at = time.monotonic()
        activity = await self.link.ask("runtime-status", Heartbeat, timeout)
        late.cancel()
        self.heard_at = time.monotonic()
        if activity.revision != self._revision or activity.node_id != self.id:
            async with self._membership.fetching:
                self._take_holdings(await self.link.ask("models", Holdings, timeout))
        elif not self.is_available:
            self._membership.admit(self, self.id)
        before = self._routing_state()
        self._activity = activity
        # Once it reports a load, its own counts and waits include it.
        reported = {(name, task) for name, it in activity.residents.items() for task in it.states}
        self._expected = {
            load: ended for load, ended in self._expected.items() if ended > asked_at and load not in reported
        }
        if not self.is_available:
            log.info('Node "%s" at %s is up, with %d models.', self.id, self.url, len(self.records))
        self.is_available, self.problem = True, None
        if self._routing_state() != before:
            self._membership.note_activity()

    def _take_holdings(self, holdings: Holdings) -> None:
        if holdings.node_id != self.id:
            self.forget()
        self._membership.admit(self, holdings.node_id)
        old = self.records
        self.id, self._revision = holdings.node_id, holdings.revision
        self.records = {
            it.local_id: old[it.local_id] if old.get(it.local_id) == it else it for it in holdings.models
        }
        self._positions = {record.local_id: index for index, record in enumerate(holdings.models)}
        self._backends = {
            name: (record, backend)
            for name, (record, backend) in self._backends.items()
            if self.records.get(record.local_id) is record
        }
        self._membership.note_holdings(self)

    def _routing_state(self) -> object:
        """All that decides which nodes are worth considering for a model."""
        residents = self._activity.residents.items()
        held = {name: (it.states, it.idle_seconds < IN_USE_SECONDS) for name, it in residents}
        return self.is_available, held, set(self._expected)

    def _note_failure(self, error: GatewayError) -> None:
        if error.message != self.problem:
            log.warning("%s", error.message)
        self.problem = error.message
        if self.is_available:
            self.is_available, self._activity, self._expected = False, Heartbeat(self.id, ""), {}
            self._membership.note_holdings(self)
            self._membership.note_activity()

    async def _order(self, path: str, order: Order, seconds: float) -> None:
        await self.link.ask(path, object, seconds + self._membership.document.cluster.control_timeout, order)
