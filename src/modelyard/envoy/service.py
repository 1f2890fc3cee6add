"""A gateway whose listeners are Envoy's."""

import asyncio
import contextlib
import logging
import socket
import sys
import tempfile
from collections.abc import Coroutine
from pathlib import Path
from typing import cast

import filelock

from modelyard.base.problems import UserError
from modelyard.config.schema.access import Listener
from modelyard.envoy.clusters import is_carried
from modelyard.envoy.processor import Processor
from modelyard.envoy.rendering import Layout, configured_address, listener_name
from modelyard.envoy.supervisor import EnvoyProcess, find_envoy
from modelyard.envoy.upstream import deliver_through_envoy
from modelyard.envoy.wiring import Wiring
from modelyard.gateway.gateway import Gateway
from modelyard.server.door import Door
from modelyard.server.http.listener import SECONDS_TO_EXPLAIN, Entrance, HttpListener, bind
from modelyard.server.options import ServeOptions
from modelyard.server.service import Front, Service
from modelyard.telemetry.record import STOPPING

log = logging.getLogger(__name__)


class _EnvoysListener(Entrance):
    async def open(self) -> None:
        pass

    async def drain(self, timeout: float) -> None:
        pass


class EnvoyFront(Front):
    """With `runs_envoy` it starts the one on PATH. Otherwise the user's own calls it, at any `address`."""

    def __init__(self, options: ServeOptions, *, runs_envoy: bool, address: str | None = None) -> None:
        gateway = Gateway(deliver=deliver_through_envoy, checks_health=lambda spec: not is_carried(spec))
        self._has_reloaded = asyncio.Event()
        gateway.watchers.append(self._has_reloaded.set)
        self.service = Service(options, gateway, self)
        self.supervisor: EnvoyProcess | None = None
        self._program = find_envoy() if runs_envoy else None
        self._address = address
        self._held_ports = contextlib.ExitStack()

    async def start(self, service: Service, stack: contextlib.AsyncExitStack) -> None:
        self.wiring = wiring = self._wire(stack)
        pairs = zip(service.config.document.listeners, service.listeners, strict=True)
        doors = {listener_name(settings.address, each.port): each.door for settings, each in pairs}
        self.processor = processor = Processor(doors, wiring.token())
        processor.layout = self._layout()
        stack.push_async_callback(self._end_answers)
        tickets = cast(Door, processor.tickets)  # a listener only has its door admit and refuse
        replies = HttpListener(Listener(port=0), stack.enter_context(self._bind_replies()), tickets)
        await replies.open()
        stack.push_async_callback(replies.drain, 0)
        self._server = await processor.listen(wiring.processor)
        stack.push_async_callback(self._server.stop, None)
        if self._program and wiring.admin:
            if sys.platform != "linux":  # there Envoy can bind them while they are held from others
                self._held_ports.close()
            self.supervisor = EnvoyProcess(self._program, Path(wiring.admin.host).parent, wiring.admin)
            await self.supervisor.start(processor.layout, service.config.document.limits.drain_timeout)
            stack.push_async_callback(self.supervisor.stop)
            _run_beside(stack, self.supervisor.keep_running())
        _run_beside(stack, self._follow_reloads())

    async def reloaded(self, service: Service) -> None:
        self._has_reloaded.set()  # it may be only a certificate, of which the gateway tells nobody

    async def drain(self, timeout: float) -> None:
        timer = asyncio.get_running_loop().call_later(timeout, self._interrupt)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout + SECONDS_TO_EXPLAIN):
                if self.supervisor:
                    await self.supervisor.drain()
                self.processor.cuts.close()
                await self._server.stop(timeout + SECONDS_TO_EXPLAIN)
                while self.processor.answering:
                    await asyncio.sleep(0.05)
        timer.cancel()

    def _interrupt(self) -> None:
        for task in self.processor.answering:
            task.cancel(STOPPING)

    def listener(self, settings: Listener, door: Door, stack: contextlib.AsyncExitStack) -> Entrance:
        if self._program is None:
            return _EnvoysListener(settings, configured_address(settings), door)
        stack.enter_context(self._held_ports)
        return _EnvoysListener(settings, self._held_ports.enter_context(bind(settings)).getsockname(), door)

    def _wire(self, stack: contextlib.AsyncExitStack) -> Wiring:
        if self._program:
            return Wiring.in_folder(
                Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="modelyard-")))
            )
        wiring = Wiring.for_own_envoy(self._address, self.service.listeners[0].port)
        if wiring.processor.is_unix_socket:
            folder = Path(wiring.processor.host).parent
            try:
                stack.enter_context(filelock.FileLock(folder / "lock", timeout=0))
            except filelock.Timeout:
                raise UserError(
                    "Another gateway serves Envoy on this port. Stop it, or choose another --port."
                ) from None
        return wiring

    def _bind_replies(self) -> socket.socket:
        address = self.wiring.replies
        if sys.platform == "win32" or not address.is_unix_socket:
            return bind(Listener(address=address.host, port=address.port))
        Path(address.host).unlink(missing_ok=True)
        sock = socket.socket(socket.AF_UNIX)
        sock.bind(address.host)
        return sock

    def _layout(self) -> Layout:
        self._has_reloaded.clear()
        return Layout(self.service.config, self.service.addresses, self.wiring)

    async def _follow_reloads(self) -> None:
        """Until Envoy has the new routes, the gateway calls the backends itself."""
        while await self._has_reloaded.wait():
            before, layout = self.processor.layout, self._layout()
            self.processor.layout = layout
            if self.supervisor:
                try:
                    await self.supervisor.publish(layout)
                except OSError as error:
                    log.error(
                        "Envoy lacks the new config, so the gateway calls the backends itself: %r",
                        error,
                    )
            elif layout.version != before.version:
                log.warning(
                    "Envoy's routes are out of date, so the gateway calls the backends itself. "
                    "Give Envoy what `modelyard config envoy` prints now."
                )

    async def _end_answers(self) -> None:
        tasks = list(self.processor.answering)
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


def _run_beside(stack: contextlib.AsyncExitStack, work: Coroutine[None, None, None]) -> None:
    task = asyncio.create_task(work)
    stack.push_async_callback(asyncio.wait, [task])
    stack.callback(task.cancel)
