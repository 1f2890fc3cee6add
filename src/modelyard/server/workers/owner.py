"""The first process: a whole gateway, which also keeps the workers and answers for all of them."""

import asyncio
import contextlib
import logging
import secrets
import socket
import sys
from collections.abc import AsyncIterator
from functools import partial

from modelyard.accounting.ticker import Ticker
from modelyard.base.problems import UserError
from modelyard.config.load import Overlay
from modelyard.config.schema.access import Listener
from modelyard.config.specs import Config
from modelyard.delivery.replies.sink import Collector, Sink
from modelyard.server.control.needs import CONTROL_PREFIX
from modelyard.server.door import Door, Visit
from modelyard.server.http.body_memory import BodyMemory
from modelyard.server.http.listener import Entrance, HttpListener, bind
from modelyard.server.options import ServeOptions
from modelyard.server.route import Handler, HttpRequest
from modelyard.server.service import Service
from modelyard.server.workers.assignment import assign
from modelyard.server.workers.channel import Assignment, Start
from modelyard.server.workers.conversations import SharedMemory, new_table
from modelyard.server.workers.forwarding import ADDRESS, WorkersEntrance
from modelyard.server.workers.worker_process import Keeper

log = logging.getLogger(__name__)

_SECONDS_TO_REPORT = 5.0  # then a worker's last figures are used, before a scrape gives up
_SECONDS_TO_USE_STORE = 30.0
_SECONDS_TO_RELOAD = 120.0
_KEYS = f"{CONTROL_PREFIX}keys"
_FROM_MEMORY = ("/metrics", f"{CONTROL_PREFIX}backends")
_ABOUT_ALL = (*_FROM_MEMORY, _KEYS, f"{CONTROL_PREFIX}usage", f"{CONTROL_PREFIX}requests")


class Owner(Service):
    _assignment: Assignment

    def __init__(self, options: ServeOptions, processes: int) -> None:
        super().__init__(options)
        self._processes = self.gateway.part(BodyMemory).processes = processes
        self._sockets: list[socket.socket] = []
        self._keepers: list[Keeper] = []
        self._note: str | None = None
        self._assigning = asyncio.Lock()
        if sys.platform == "win32":
            raise UserError("Windows cannot share a port between workers. Leave out --workers, or use WSL.")
        if options.gateway != "standalone":
            raise UserError("--workers does not go with --gateway extproc. Run several replicas instead.")

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with super().running(), contextlib.AsyncExitStack() as stack:
            table = stack.enter_context(new_table()).fileno()
            self.gateway.snapshot.router.conversations.memory = SharedMemory(table)
            token = secrets.token_hex().encode()
            entrance = WorkersEntrance(stack.enter_context(bind(ADDRESS)), self.listeners, token)
            await entrance.open()
            stack.push_async_callback(entrance.drain, 0)
            self._assign()
            descriptors = [each.fileno() for each in self._sockets]

            def start() -> Start:
                keys, owner_token = self.gateway.keyring.keys, self.control.owner_token
                return Start(
                    self._assignment,
                    descriptors,
                    table,
                    self._processes,
                    entrance.port,
                    token,
                    keys,
                    owner_token,
                )

            self._keepers = [Keeper(number, self.gateway, start) for number in range(2, self._processes + 1)]
            stack.push_async_callback(self._close_workers)
            for keeper in self._keepers:
                await keeper.ready()
            ticker = Ticker(self._collect)
            ticker.start()
            stack.push_async_callback(ticker.stop)
            yield

    async def drain(self) -> None:
        for each in self._sockets:
            each.close()  # or the port would go on taking connections that nobody accepts
        await asyncio.gather(*(keeper.drain() for keeper in self._keepers), super().drain())

    async def apply_file(self, overlay: Overlay | None = None) -> Config:
        async with self._assigning:
            config = await super().apply_file(overlay)
            self._assign()
            answers = await self._tell_all(self._assignment, _SECONDS_TO_RELOAD)
            for keeper, answer in answers.items():
                if problem := answer.result() if answer.done() else "it does not answer":
                    log.error("A worker did not take the new config, and is replaced: %s", problem)
                    keeper.replace()
            return config

    def _claim(self, settings: Listener, door: Door, stack: contextlib.AsyncExitStack) -> Entrance:
        sock = stack.enter_context(bind(settings))
        self._sockets.append(stack.enter_context(sock.dup()))
        listener = HttpListener(settings, sock, door)
        listener.admit = partial(self._admit, door)
        return listener

    def _assign(self) -> None:
        self._assignment, note = assign(self.gateway)
        if note and note != self._note:
            log.warning("%s", note)
        self._note = note

    def _admit(self, door: Door, peer: str, method: str, target: str, headers: dict[bytes, bytes]) -> Visit:
        visit = door.admit(peer, method, target, headers)
        if target.startswith(_ABOUT_ALL) and visit.refusal is None:
            visit.handler = partial(self._answer_for_all, visit.handler)
        return visit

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

    async def _tell_all(self, order: object, seconds: float) -> dict[Keeper, asyncio.Future[str | None]]:
        answers = {keeper: keeper.tell(order) for keeper in self._keepers}
        if answers:
            await asyncio.wait(answers.values(), timeout=seconds)
        return answers

    async def _collect(self) -> None:
        """So that a worker that dies takes little with it."""
        for keeper in self._keepers:
            if not keeper.is_busy:
                keeper.tell("report")

    async def _close_workers(self) -> None:
        await asyncio.gather(*(keeper.close() for keeper in self._keepers))
