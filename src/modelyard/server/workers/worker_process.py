"""Keeps one worker running, from the owner's side."""

import asyncio
import contextlib
import itertools
import logging
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable

from modelyard.base.problems import UserError
from modelyard.server.workers.channel import OwnerOrder, WorkerReport, WorkerSetup, receive, send

log = logging.getLogger(__name__)

_LONGEST_PAUSE = 5.0
_SECONDS_TO_END = 10.0


class WorkerProcess:
    def __init__(
        self,
        number: int,
        setup: Callable[[], WorkerSetup],
        on_report: Callable[[int, WorkerReport | None], None],
    ) -> None:
        """`on_report` is given the worker's number, and None for a report when it has ended."""
        self._number, self._setup, self._on_report = number, setup, on_report
        self._process: asyncio.subprocess.Process | None = None
        self._writer: asyncio.StreamWriter | None = None
        self._orders = itertools.count()
        self._awaited: dict[int, asyncio.Future[str | None]] = {}
        self._stopping = asyncio.Event()
        self._started: asyncio.Future[str | None] = asyncio.get_running_loop().create_future()
        self._task = asyncio.create_task(self._keep_running())

    @property
    def is_busy(self) -> bool:
        return bool(self._awaited)

    async def ready(self) -> None:
        """Raises UserError if its first start failed."""
        if problem := await self._started:
            raise UserError(f"Worker {self._number} could not start: {problem}")

    def tell(self, order: OwnerOrder | WorkerSetup) -> asyncio.Future[str | None]:
        """Resolves to what went wrong, or to None."""
        answer: asyncio.Future[str | None] = asyncio.get_running_loop().create_future()
        if self._writer is None:
            answer.set_result(None)  # its replacement starts with the current state
        else:
            self._awaited[number := next(self._orders)] = answer
            send(self._writer, (number, order))
        return answer

    def replace(self) -> None:
        if self._process is not None:
            with contextlib.suppress(ProcessLookupError):
                self._process.kill()

    async def drain(self) -> None:
        self._stopping.set()
        self.tell("stop")
        await asyncio.wait([self._task])

    async def close(self) -> None:
        """Ends its running requests."""
        self._stopping.set()
        if self._writer is not None and not self._writer.is_closing():
            self._writer.write_eof()
            self._writer = None
        await asyncio.wait([self._task], timeout=_SECONDS_TO_END)
        self.replace()
        await self._task

    async def _keep_running(self) -> None:
        pause = 0.0
        while not self._stopping.is_set():
            began = time.monotonic()
            try:
                ending = await self._run()
            except OSError as error:
                ending = str(error)
            if not (self._started.done() or self._was_signalled()):
                self._started.set_result(ending)
                return
            if not self._stopping.is_set():
                log.error("Worker %d has ended (%s), and is started again.", self._number, ending)
            is_looping = time.monotonic() - began < _LONGEST_PAUSE
            pause = min(2 * pause + 0.1, _LONGEST_PAUSE) if is_looping else 0.0
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(pause):
                    await self._stopping.wait()

    def _was_signalled(self) -> bool:
        """A service manager signals every process, including one that has no handlers yet."""
        status = self._process and self._process.returncode
        return sys.platform != "win32" and status in (-signal.SIGTERM, -signal.SIGHUP)

    async def _run(self) -> str:
        """Run the process once. Returns why it ended."""
        ours, theirs = socket.socketpair()
        setup = self._setup()
        reader, writer = await asyncio.open_connection(sock=ours)
        with contextlib.closing(writer):
            with theirs:
                # -P keeps the current folder off its path. Its own session keeps the terminal's Ctrl+C away.
                self._process = await asyncio.create_subprocess_exec(
                    *(sys.executable, "-P", "-m", f"{__package__}.worker", str(theirs.fileno())),
                    stdin=subprocess.DEVNULL,
                    pass_fds=[theirs.fileno(), setup.conversations, *setup.sockets],
                    start_new_session=True,
                )
            problem = None if self._stopping.is_set() else await self._listen(reader, writer)
        status = await self._process.wait()
        return problem or f"exit status {status}"

    async def _listen(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> str | None:
        self._writer, problem = writer, None
        first = self.tell(self._setup())
        try:
            while report := await receive(reader):
                self._on_report(self._number, report)
                self._awaited.pop(report.order).set_result(problem := report.problem)
                if first.done() and not first.result() and not self._started.done():
                    self._started.set_result(None)
        finally:
            self._writer = None
            self._on_report(self._number, None)
            while self._awaited:
                self._awaited.popitem()[1].set_result(None)
        return problem
