"""The first process: a whole gateway, which also runs the workers and reports for all of them."""

import asyncio
import contextlib
import logging
import secrets
import socket
import sys
from functools import partial

from modelyard.accounting.ticker import Ticker
from modelyard.base.problems import UserError
from modelyard.config.schema.access import Listener
from modelyard.delivery.replies.sink import Collector, Sink
from modelyard.gateway.gateway import Gateway
from modelyard.gateway.model_health import ModelHealth
from modelyard.server.control.needs import CONTROL_PREFIX
from modelyard.server.door import Door
from modelyard.server.http.listener import Entrance, HttpListener, bind
from modelyard.server.options import ServeOptions
from modelyard.server.route import Handler, HttpRequest
from modelyard.server.routes.own_key import OWN_KEY_PATH
from modelyard.server.service import Front, Service
from modelyard.server.workers.assignment import assign
from modelyard.server.workers.channel import Assignment, OwnerOrder, WorkerReport, WorkerSetup
from modelyard.server.workers.conversations import SharedMemory, new_table
from modelyard.server.workers.forwarding import ADDRESS, listener_for_workers
from modelyard.server.workers.worker_process import WorkerProcess

log = logging.getLogger(__name__)

_SECONDS_TO_REPORT = 5.0  # then a worker's last figures are used, before a scrape gives up
_SECONDS_TO_USE_STORE = 30.0
_SECONDS_TO_RELOAD = 120.0
_KEYS = (f"{CONTROL_PREFIX}keys", f"{CONTROL_PREFIX}teams")
_FROM_MEMORY = ("/metrics", f"{CONTROL_PREFIX}backends")
_ABOUT_ALL = (*_FROM_MEMORY, *_KEYS, OWN_KEY_PATH, f"{CONTROL_PREFIX}usage", f"{CONTROL_PREFIX}requests")


def _check_supported(options: ServeOptions) -> None:
    if sys.platform == "win32":
        raise UserError("Windows cannot share a port between workers. Leave out --workers, or use WSL.")
    if options.gateway != "standalone":
        raise UserError("--workers does not go with --gateway extproc. Run several replicas instead.")


class Owner(Front):
    """A front whose sockets are shared with workers. `service` is the one to run."""

    _assignment: Assignment
    _for_workers: HttpListener

    def __init__(self, options: ServeOptions, processes: int) -> None:
        _check_supported(options)
        self._processes = processes
        self._sockets: list[socket.socket] = []
        self._workers: list[WorkerProcess] = []
        self._health: dict[int, dict[str, ModelHealth]] = {}  # by worker number and model
        self._note: str | None = None
        self._table = new_table()
        self._gateway = Gateway(
            conversations=SharedMemory(self._table.fileno()), other_workers=self._health.values()
        )
        self.service = Service(options, self._gateway, self)
        self.service.state.bodies.processes = processes

    def listener(self, settings: Listener, door: Door, stack: contextlib.AsyncExitStack) -> Entrance:
        sock = stack.enter_context(bind(settings))
        self._sockets.append(stack.enter_context(sock.dup()))
        return HttpListener(settings, sock, door, partial(self._admit, door))

    async def start(self, service: Service, stack: contextlib.AsyncExitStack) -> None:
        stack.enter_context(self._table)
        token = secrets.token_hex().encode()
        inner = listener_for_workers(stack.enter_context(bind(ADDRESS)), service.listeners, token)
        self._for_workers = inner
        await inner.open()
        stack.push_async_callback(inner.drain, 0)
        self._assign()
        setup = partial(self._setup, [each.fileno() for each in self._sockets], inner.port, token)
        self._workers = [WorkerProcess(it, setup, self._take_report) for it in range(2, self._processes + 1)]
        stack.push_async_callback(self._close_workers)
        for worker in self._workers:
            await worker.ready()
        ticker = Ticker(self._collect)
        ticker.start()
        stack.push_async_callback(ticker.stop)

    async def reloaded(self, service: Service) -> None:
        self._assign()
        for worker, answer in (await self._tell_all(self._assignment, _SECONDS_TO_RELOAD)).items():
            if problem := answer.result() if answer.done() else "it does not answer":
                log.error("A worker did not take the new config, and is replaced: %s", problem)
                worker.replace()

    async def drain(self, timeout: float) -> None:
        for each in self._sockets:
            each.close()  # or the port would go on taking connections that nobody accepts
        # Requests that workers passed on are answered here, so this process ends them with their error.
        timer = asyncio.get_running_loop().call_later(timeout, self._for_workers.interrupt)
        try:
            await asyncio.gather(*(worker.drain() for worker in self._workers))
        finally:
            timer.cancel()

    def _setup(self, sockets: list[int], port: int, token: bytes) -> WorkerSetup:
        table, keys, owner_token = (
            self._table.fileno(),
            self._gateway.keyring.keys,
            self.service.control.owner_token,
        )
        return WorkerSetup(self._assignment, sockets, table, self._processes, port, token, keys, owner_token)

    def _assign(self) -> None:
        self._assignment, note = assign(self._gateway)
        if note and note != self._note:
            log.warning("%s", note)
        self._note = note

    def _take_report(self, number: int, report: WorkerReport | None) -> None:
        if report is None:
            self._health.pop(number, None)
            return
        self._health[number], metrics = report.health, self._gateway.metrics
        for tally in report.tallies:
            metrics.add(tally)
        for status in report.other_statuses:
            metrics.count_other(status)

    def _admit(
        self, door: Door, peer: str, method: str, target: str, headers: dict[bytes, bytes]
    ) -> HttpRequest:
        incoming = door.admit(peer, method, target, headers)
        if target.startswith(_ABOUT_ALL) and incoming.refusal is None:
            incoming.handler = partial(self._answer_for_all, incoming.handler)
        return incoming

    async def _answer_for_all(self, handler: Handler, incoming: HttpRequest, sink: Sink) -> None:
        if incoming.target.startswith(_FROM_MEMORY):
            await self._tell_all("report", _SECONDS_TO_REPORT)
            await handler(incoming, sink)
        elif incoming.method == "GET" or not incoming.target.startswith(_KEYS):
            await self._tell_all("save", _SECONDS_TO_USE_STORE)
            await handler(incoming, sink)
        else:
            # A key must hold, or be refused, in every process by the time of the reply.
            await handler(incoming, reply := Collector())
            await self._tell_all("read keys", _SECONDS_TO_USE_STORE)
            await sink.send(reply.status, reply.headers, bytes(reply.body))

    async def _tell_all(
        self, order: OwnerOrder, seconds: float
    ) -> dict[WorkerProcess, asyncio.Future[str | None]]:
        answers = {worker: worker.tell(order) for worker in self._workers}
        if answers:
            await asyncio.wait(answers.values(), timeout=seconds)
        return answers

    async def _collect(self) -> None:
        """Gather counts often, so that few are lost if a worker dies."""
        for worker in self._workers:
            if not worker.is_busy:
                worker.tell("report")

    async def _close_workers(self) -> None:
        await asyncio.gather(*(worker.close() for worker in self._workers))
