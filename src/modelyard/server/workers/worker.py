"""A worker: a further process that accepts on the owner's sockets. It holds to these rules:

- The answer to a request does not depend on which process accepted it. A worker serves only what needs no
  state that exists once: a route marked `runs_in_workers`, for a name in its assignment, from a caller
  whose limits are shared. It passes anything else to the owner whole.
- A request is logged and counted once, by the process that serves or refuses it.
- It runs no engine and reads no config file. Its config is one that the owner has accepted.
- Every order gets one report, which carries the counts since the last.
- It does not outlive the owner. It drains on "stop", and ends at once if the channel closes.
"""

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
from modelyard.delivery.replies.sink import Sink
from modelyard.gateway.gateway import Gateway
from modelyard.gateway.model_health import condition_of
from modelyard.local.yard import Yard
from modelyard.protocols.errors import GatewayError
from modelyard.server.door import Door
from modelyard.server.freed_memory import keep_freed_memory
from modelyard.server.http.listener import HttpListener, load_certificate
from modelyard.server.http.response import Response
from modelyard.server.process import serve
from modelyard.server.route import HttpRequest, infer
from modelyard.server.state import RouteState
from modelyard.server.workers.assignment import workers_part
from modelyard.server.workers.channel import Assignment, OwnerOrder, WorkerReport, WorkerSetup, receive, send
from modelyard.server.workers.conversations import SharedMemory
from modelyard.server.workers.forwarding import OwnerForwarder
from modelyard.stores.database import StoreError
from modelyard.telemetry.logs import configure_logs, start_logging
from modelyard.telemetry.tally import Tally


class _Outbox:
    """Holds what was counted until the owner takes it."""

    def __init__(self) -> None:
        self.tallies: list[Tally] = []
        self.statuses: list[int] = []

    def add(self, tally: Tally) -> None:
        if tally.groups:
            self.tallies.append(tally)

    def count_other(self, status: int) -> None:
        self.statuses.append(status)


class _Undecided:
    """A request whose body will tell whether it is served here or passed to the owner."""

    def __init__(
        self, incoming: HttpRequest, answer: Callable[[HttpRequest, bytes, Response], Awaitable[None]]
    ) -> None:
        self._incoming, self._answer = incoming, answer
        self.largest_body, self.reply_headers = incoming.largest_body, incoming.reply_headers
        self.refusal = incoming.refusal

    def refuse_size(self) -> None:
        self._incoming.refuse_size()
        self.refusal = self.refusal or self._incoming.refusal

    def answer(self, body: bytes, response: Response) -> Awaitable[None]:
        self._incoming.refusal = self.refusal
        return self._answer(self._incoming, body, response)


class Worker:
    _gateway: Gateway
    _assignment: Assignment
    _forwarder: OwnerForwarder
    _writer: asyncio.StreamWriter

    def __init__(self, channel: socket.socket) -> None:
        self.before_opening: Callable[[], None] = lambda: None
        self._channel = channel
        self._outbox = _Outbox()
        self._listeners: list[HttpListener] = []
        self._adopting = asyncio.Lock()
        self._is_stopping = False

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        reader, self._writer = await asyncio.open_connection(sock=self._channel)
        self._first_order, setup = await receive(reader) or sys.exit()
        async with contextlib.AsyncExitStack() as stack:
            try:
                await self._start(setup, stack)
            except UserError as error:
                self._report(self._first_order, str(error))
                await stack.aclose()
                sys.exit(1)
            following = asyncio.create_task(self._follow_orders(reader))
            stack.callback(following.cancel)
            yield

    def announce(self) -> None:
        # SIGTERM and the owner's "stop" may both come. They count as one, since a second ends the drain.
        loop = asyncio.get_running_loop()
        signal.signal(signal.SIGTERM, lambda *_: loop.call_soon_threadsafe(self._stop))
        self._report(self._first_order)

    async def warm_up(self) -> None:
        """The owner serves the control API."""

    async def reload(self) -> None:
        """The owner reads the file."""

    async def drain(self) -> None:
        timeout = self._assignment.config.document.limits.drain_timeout
        timeout += 1  # the owner first ends the requests that were passed on to it
        await asyncio.gather(*(listener.drain(timeout) for listener in self._listeners))

    async def _start(self, setup: WorkerSetup, stack: contextlib.AsyncExitStack) -> None:
        document, memory = setup.assignment.config.document, SharedMemory(setup.conversations)
        gateway = self._gateway = Gateway(
            yard=Yard(runs_engines=False), counts=self._outbox, conversations=memory
        )
        gateway.keyring.keys = setup.keys
        state = RouteState(gateway)
        state.bodies.processes = setup.processes
        self._forwarder = stack.enter_context(
            contextlib.closing(OwnerForwarder(setup.owner_port, setup.token))
        )
        for number, settings in enumerate(document.listeners):
            door = Door(gateway, state, document, settings, setup.owner_token, _no_control_api)
            admit = partial(_admit, door, partial(self._serve, number))
            self._listeners.append(
                HttpListener(settings, socket.socket(fileno=setup.sockets[number]), door, admit)
            )
        stack.push_async_callback(gateway.stop)
        stack.push_async_callback(state.close)
        await self._adopt(setup.assignment)
        for each in self._listeners:
            await each.open()
            stack.push_async_callback(each.drain, 0)

    async def _adopt(self, assignment: Assignment) -> None:
        document = assignment.config.document
        async with self._adopting:
            configure_logs(document.logging)
            await self._gateway.apply(workers_part(assignment))
            self._assignment = assignment
            for listener, settings in zip(self._listeners, document.listeners, strict=True):
                listener.door.configure(document, settings)
                if settings.tls:
                    load_certificate(settings.tls, listener.tls)

    def _serve(
        self, listener: int, incoming: HttpRequest, body: bytes, response: Response
    ) -> Awaitable[None]:
        if incoming.refusal is not None or self._can_serve(incoming, body):
            return incoming.answer(body, response)
        return self._forwarder.pass_on(listener, incoming, body, response)

    def _can_serve(self, incoming: HttpRequest, body: bytes) -> bool:
        if not (incoming.route and incoming.route.runs_in_workers):
            return False
        if b"content-encoding" in incoming.headers:  # its model cannot be told until it is expanded
            return False
        if (incoming.caller.quotas or incoming.caller.budgets) and not self._assignment.shares_limits:
            return False
        incoming.raw = body
        try:
            call = incoming.call()
        except GatewayError:
            return True  # its handler will refuse it in the same words
        if incoming.handler is infer:
            incoming.handler = lambda _, sink: self._gateway.pipeline.handle(call, sink)  # parse it once
        return call.model in self._assignment.names

    async def _follow_orders(self, reader: asyncio.StreamReader) -> None:
        async with asyncio.TaskGroup() as orders:
            while message := await receive(reader):
                orders.create_task(self._carry_out(*message))
            for _ in range(2):  # the owner has gone, so do not drain
                signal.raise_signal(signal.SIGINT)

    async def _carry_out(self, number: int, order: OwnerOrder) -> None:
        problem = None
        try:
            if isinstance(order, Assignment):
                await self._adopt(order)
            elif order == "stop":
                self._stop()
            elif order == "read keys":
                with contextlib.suppress(StoreError):  # the keyring looks again, and reports it
                    await self._gateway.keyring.refresh()
            elif order == "save":
                await self._gateway.budgets.settle()
                await self._gateway.recorder.save()
        except Exception as error:
            problem = str(error) or repr(error)
        self._report(number, problem)

    def _report(self, number: int, problem: str | None = None) -> None:
        outbox, health = self._outbox, {}
        if problem is None:
            self._gateway.recorder.count()
            now, models = self._gateway.recorder.now(), self._gateway.snapshot.models.aliases
            health = {name: condition_of(model, now) for name, model in models.items()}
        send(self._writer, WorkerReport(number, problem, outbox.tallies, outbox.statuses, health))
        outbox.tallies, outbox.statuses = [], []

    def _stop(self) -> None:
        if not self._is_stopping:
            self._is_stopping = True
            signal.raise_signal(signal.SIGINT)


def _no_control_api(incoming: HttpRequest, sink: Sink) -> Awaitable[None]:
    raise AssertionError("control requests are passed to the owner")


def _admit(
    door: Door, answer: Callable[[HttpRequest, bytes, Response], Awaitable[None]], *head: Any
) -> _Undecided:
    return _Undecided(door.admit(*head), answer)


if __name__ == "__main__":
    keep_freed_memory()
    start_logging()
    logging.getLogger(serve.__module__).setLevel(logging.WARNING)  # the owner says when all are stopping
    worker = Worker(socket.socket(fileno=int(sys.argv[1])))
    serve(worker, Worker.announce)
