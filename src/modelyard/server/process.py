"""Runs a service as this process: the event loop, signals and limits."""

import asyncio
import contextlib
import gc
import logging
import signal
import sys
from collections.abc import Callable
from functools import partial
from typing import Protocol, TypeVar

from modelyard.server.freed_memory import give_back_freed_memory

log = logging.getLogger(__name__)

_HANG_UP = getattr(signal, "SIGHUP", None)
_STOPS = ("SIGINT", "SIGTERM", "SIGBREAK")


class Servable(Protocol):
    """A service or a worker."""

    before_opening: Callable[[], None]

    def running(self) -> contextlib.AbstractAsyncContextManager[None]: ...
    async def warm_up(self) -> None: ...
    async def reload(self) -> object: ...
    async def drain(self) -> None: ...


S = TypeVar("S", bound=Servable)


def serve(service: S, on_ready: Callable[[S], None]) -> None:
    """Serve until SIGTERM or Ctrl+C, then drain. A second one ends running requests."""
    if sys.platform == "win32":
        asyncio.run(_serve(service, on_ready))
    else:
        import resource

        import uvloop

        # Each stream takes two descriptors, and the usual soft limit is 1024 or less.
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        for wanted in (most, 10240):  # macOS calls its limit infinite, and then refuses that
            with contextlib.suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, most))
                break
        uvloop.run(_serve(service, on_ready))


async def _serve(service: S, on_ready: Callable[[S], None]) -> None:
    loop = asyncio.get_running_loop()
    signals: asyncio.Queue[int] = asyncio.Queue()
    is_starting, was_told_to_stop = True, False

    def note(number: int, _: object) -> None:
        nonlocal was_told_to_stop
        if number != _HANG_UP:
            if is_starting and was_told_to_stop:
                raise KeyboardInterrupt
            was_told_to_stop = True
        loop.call_soon_threadsafe(signals.put_nowait, number)

    def catch(*names: str) -> None:
        for number in filter(None, (getattr(signal, name, None) for name in names)):
            signal.signal(number, note)

    # Until a request can come, a stop ends the process at once. After that it waits for the start to finish.
    catch("SIGHUP")
    service.before_opening = partial(catch, *_STOPS)
    async with service.running(), asyncio.TaskGroup() as tasks:
        catch(*_STOPS)
        is_starting = False
        # Objects from start-up are never freed, so the garbage collector can skip them.
        gc.freeze()
        gc.set_threshold(20_000)
        on_ready(service)
        tasks.create_task(service.warm_up())
        tidying = tasks.create_task(give_back_freed_memory())

        async def told_to_stop() -> None:
            while await signals.get() == _HANG_UP:
                tasks.create_task(service.reload())

        await told_to_stop()
        tidying.cancel()
        log.info("Stopping once running requests have ended. Press Ctrl+C again to end them now.")
        endings = [tasks.create_task(service.drain()), tasks.create_task(told_to_stop())]
        await asyncio.wait(endings, return_when=asyncio.FIRST_COMPLETED)
        for ending in endings:
            ending.cancel()
