"""One engine process with its children: its output, its exit, and stopping it."""

import asyncio
import contextlib
import signal
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable, Sequence

from modelyard.local.engines.engine import Launch
from modelyard.local.processes.activity import ActivityMeter

if sys.platform == "win32":
    from modelyard.local.processes.windows import ProcessTree
else:
    from modelyard.local.processes.posix import ProcessTree

_LONGEST_LINE = 2000
_LONGEST_READ = 2**16  # a secret that is cut in two is not found
_LINES_KEPT = 200
_STOP_COMMAND_SECONDS = 30
_SECONDS_FOR_STRAGGLERS = 5


class Child:
    """The constructor blocks. Always call `stop`, even if the process has exited."""

    def __init__(
        self,
        loop: asyncio.AbstractEventLoop,
        launch: Launch,
        on_line: Callable[[str], None],
        *,
        stop_command: Sequence[str] = (),
        hides_window: bool = True,
    ) -> None:
        self._loop = loop
        self._launch = launch
        self._stop_command = stop_command
        self._on_line = on_line  # called on another thread
        self._lines: deque[str] = deque(maxlen=_LINES_KEPT)
        self.lines_printed = 0
        self._tree = ProcessTree(
            launch.arguments,
            stop_command,
            hides_window,
            cwd=launch.folder,
            env=launch.environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        self.pid = self._tree.root.pid
        self.activity = ActivityMeter(self.pid)
        self.exited = self._on_own_thread(self._tree.root.wait)
        # Children inherit the output, so its end says that they too have given back their memory.
        self._output_ended = self._on_own_thread(self._read_output)

    @property
    def last_lines(self) -> list[str]:
        return list(self._lines)

    async def describe_exit(self) -> str:
        await asyncio.wait([self._output_ended], timeout=0.2)
        code = self._tree.root.returncode
        with contextlib.suppress(ValueError):
            return f"was ended by {signal.Signals(-code).name} (exit code {code})"
        return f"exited with code {code}"

    @property
    def was_killed(self) -> bool:
        """Whether it died of SIGKILL, which is what the out-of-memory killer sends."""
        return self._tree.root.returncode == -9

    async def stop(self, grace: float) -> None:
        """Ask, wait `grace` seconds, then kill. Returns when all of its processes are gone."""
        if grace:  # engines that get no grace period start no children
            await asyncio.to_thread(self._ask_to_stop)
            await asyncio.wait([self.exited], timeout=grace)
        self._tree.kill()
        if grace:
            await asyncio.to_thread(self._tree.kill_strays)
        await asyncio.wait([self.exited])
        await asyncio.wait([self._output_ended], timeout=_SECONDS_FOR_STRAGGLERS)
        await asyncio.to_thread(self._tree.close)

    def _ask_to_stop(self) -> None:
        if not self._run_stop_command():
            self._tree.ask_to_stop()

    def _run_stop_command(self) -> bool:
        if not self._stop_command:
            return False
        try:
            subprocess.run(
                self._stop_command,
                cwd=self._launch.folder,
                env=self._launch.environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                timeout=_STOP_COMMAND_SECONDS,
                check=True,
            )
        except (OSError, subprocess.SubprocessError) as error:
            self._on_line(f"The stop command failed: {error}")
            return False
        return True

    def _read_output(self) -> None:
        output = self._tree.root.stdout
        assert output is not None
        with output:
            while data := output.readline(_LONGEST_READ):
                text = data.decode(errors="replace").rstrip()
                for secret in self._launch.secrets:
                    text = text.replace(secret, "[hidden]")
                for start in range(0, len(text), _LONGEST_LINE):
                    line = text[start : start + _LONGEST_LINE]
                    self._lines.append(line)
                    self.lines_printed += 1
                    self._on_line(line)

    def _on_own_thread(self, wait: Callable[[], object]) -> asyncio.Future[None]:
        """Runs a wait that lasts as long as the engine, outside the loop's small thread pool."""
        ended: asyncio.Future[None] = self._loop.create_future()

        def run() -> None:
            wait()
            with contextlib.suppress(RuntimeError):  # the loop has closed
                self._loop.call_soon_threadsafe(ended.set_result, None)

        threading.Thread(target=run, daemon=True).start()
        return ended
