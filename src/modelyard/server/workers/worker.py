"""One of the further processes. It takes its config and its orders from the owner, and ends with it."""

import asyncio
import contextlib
import logging
import signal
import socket
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from typing import Any

from modelyard.base.problems import UserError
from modelyard.config.specs import Config
from modelyard.gateway.gateway import Gateway
from modelyard.gateway.model_health import condition_of
from modelyard.local.yard import Yard
from modelyard.protocols.errors import GatewayError
from modelyard.server.door import Door, Visit
from modelyard.server.freed_memory import keep_freed_memory
from modelyard.server.http.body_memory import BodyMemory
from modelyard.server.http.listener import HttpListener, load_certificate
from modelyard.server.http.response import Response
from modelyard.server.options import ServeOptions
from modelyard.server.process import serve
from modelyard.server.route import infer
from modelyard.server.service import Service
from modelyard.server.workers.assignment import workers_part
from modelyard.server.workers.channel import Assignment, News, Start, receive, send
from modelyard.server.workers.conversations import SharedMemory
from modelyard.server.workers.forwarding import OwnerForwarder
from modelyard.stores.database import StoreError
from modelyard.telemetry.logs import configure_logs, start_logging
from modelyard.telemetry.metrics import Metrics
from modelyard.telemetry.tally import Tally

# The ends of the paths whose requests name their model in the body, and leave nothing in memory.
_SPREAD = ("/v1/chat/completions", "/v1/completions", "/v1/embeddings", "/v1/messages", "/v1/responses")


class _NoEngines(Yard):
    async def apply(self, config: Config) -> None:
        """It stays empty."""


class _Outbox(Metrics):
    """Holds what was counted until the owner takes it."""

    def __init__(self) -> None:
        super().__init__()
        self.tallies: list[Tally] = []
        self.statuses: list[int] = []

    def add(self, tally: Tally) -> None:
        if tally.groups:
            self.tallies.append(tally)

    def count_other(self, status: int) -> None:
        self.statuses.append(status)


class _Arrival:
    """A visit whose body will tell whether it is answered here."""

    def __init__(self, visit: Visit, answer: Callable[[Visit, bytes, Response], Awaitable[None]]) -> None:
        self._visit, self._answer = visit, answer
        self.largest_body, self.reply_headers = visit.largest_body, visit.reply_headers
        self.refusal = visit.refusal

    def refuse_size(self) -> None:
        self._visit.refuse_size()
        self.refusal = self.refusal or self._visit.refusal

    def answer(self, body: bytes, response: Response) -> Awaitable[None]:
        self._visit.refusal = self.refusal
        return self._answer(self._visit, body, response)


class Worker(Service):
    _names: frozenset[str]
    _passage: OwnerForwarder
    _writer: asyncio.StreamWriter

    def __init__(self, channel: socket.socket) -> None:
        super().__init__(ServeOptions())
        self._outbox = _Outbox()
        self.gateway = Gateway(yard=_NoEngines(), metrics=self._outbox)
        self._channel = channel
        self._shares_limits = False
        self._is_stopping = False

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        reader, self._writer = await asyncio.open_connection(sock=self._channel)
        self._first_order, start = await receive(reader) or sys.exit()
        async with contextlib.AsyncExitStack() as stack:
            try:
                await self._start(start, stack)
            except UserError as error:
                self._answer(self._first_order, str(error))
                await stack.aclose()
                sys.exit(1)
            obeying = asyncio.create_task(self._obey(reader))
            stack.callback(obeying.cancel)
            yield

    def announce(self, _: Service) -> None:
        # A service manager tells every process to stop, and so does the owner: that is not twice.
        loop = asyncio.get_running_loop()
        signal.signal(signal.SIGTERM, lambda *_: loop.call_soon_threadsafe(self._stop))
        self._answer(self._first_order)

    async def warm_up(self) -> None:
        """The owner serves the control API."""

    async def reload(self) -> bool:
        """The owner reads the file."""
        return False

    async def _start(self, start: Start, stack: contextlib.AsyncExitStack) -> None:
        document = start.assignment.config.document
        self.gateway.keyring.keys = start.keys
        self.gateway.part(BodyMemory).processes = start.processes
        self.control.owner_token = start.owner_token
        self._passage = stack.enter_context(contextlib.closing(OwnerForwarder(start.owner_port, start.token)))
        for number, settings in enumerate(document.listeners):
            door = Door(self.gateway, self.control, document, settings)
            listener = HttpListener(settings, socket.socket(fileno=start.sockets[number]), door)
            listener.admit = partial(_arrive, door, partial(self._serve, number))  # type: ignore[assignment]
            self.listeners.append(listener)
        stack.push_async_callback(self.gateway.stop)
        await self._adopt(start.assignment)
        self.gateway.snapshot.router.conversations.memory = SharedMemory(start.conversations)
        for each in self.listeners:
            await each.open()
            stack.push_async_callback(each.drain, 0)

    async def _adopt(self, assignment: Assignment) -> None:
        document = assignment.config.document
        async with self._reloading:
            configure_logs(document.logging)
            await self.gateway.apply(workers_part(assignment))
            self._names, self._shares_limits = assignment.names, document.global_.stores.valkey is not None
            for listener, settings in zip(self.listeners, document.listeners, strict=True):
                listener.door.configure(document, settings)
                if settings.tls:
                    load_certificate(settings.tls, listener.tls)

    def _serve(self, listener: int, visit: Visit, body: bytes, response: Response) -> Awaitable[None]:
        if visit.refusal is not None or self._takes(visit, body):
            return visit.answer(body, response)
        return self._passage.pass_on(listener, visit, body, response)

    def _takes(self, visit: Visit, body: bytes) -> bool:
        incoming = visit.incoming
        if incoming.method != "POST" or incoming.target.partition("?")[0] not in _SPREAD:
            return False
        if b"content-encoding" in incoming.headers:  # its model cannot be told until it is expanded
            return False
        if (incoming.caller.quotas or incoming.caller.budget) and not self._shares_limits:
            return False
        incoming.raw = body
        try:
            call = incoming.call()
        except GatewayError:
            return True  # its handler will refuse it in the same words
        if visit.handler is infer:
            visit.handler = lambda _, sink: self.gateway.handle(call, sink)  # spares a second reading
        return call.model in self._names

    async def _obey(self, reader: asyncio.StreamReader) -> None:
        async with asyncio.TaskGroup() as orders:
            while message := await receive(reader):
                orders.create_task(self._carry_out(*message))
            for _ in range(2):  # the owner has gone, so do not drain
                signal.raise_signal(signal.SIGINT)

    async def _carry_out(self, number: int, order: Any) -> None:
        problem = None
        try:
            if isinstance(order, Assignment):
                await self._adopt(order)
            elif order == "stop":
                self._stop()
            elif order == "read keys":
                with contextlib.suppress(StoreError):  # the keyring looks again, and reports it
                    await self.gateway.keyring.refresh()
            elif order == "save":
                await self.gateway.budgets.settle()
                await self.gateway.recorder.save()
        except Exception as error:
            problem = str(error) or repr(error)
        self._answer(number, problem)

    def _answer(self, number: int, problem: str | None = None) -> None:
        outbox, conditions = self._outbox, {}
        if problem is None:
            self.gateway.recorder.count()
            now, models = self.gateway.recorder.now(), self.gateway.snapshot.models.aliases
            conditions = {name: condition_of(model, now) for name, model in models.items()}
        send(self._writer, News(number, problem, outbox.tallies, outbox.statuses, conditions))
        outbox.tallies, outbox.statuses = [], []

    def _stop(self) -> None:
        if not self._is_stopping:
            self._is_stopping = True
            signal.raise_signal(signal.SIGINT)


def _arrive(door: Door, answer: Callable[[Visit, bytes, Response], Awaitable[None]], *head: Any) -> _Arrival:
    return _Arrival(door.admit(*head), answer)


if __name__ == "__main__":
    keep_freed_memory()
    start_logging()
    logging.getLogger(serve.__module__).setLevel(logging.WARNING)  # the owner says when all are stopping
    worker = Worker(socket.socket(fileno=int(sys.argv[1])))
    serve(worker, worker.announce)
