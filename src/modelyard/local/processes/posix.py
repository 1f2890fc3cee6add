"""Linux and macOS: a process group whose guard shell kills it when the gateway's end of a pipe closes.

The kernel closes that end however the gateway dies. Linux's parent-death signal would reach only the
engine itself, not its children. The guard starts first, so the engine is never unguarded.
Strays (processes that left the group) are found by an environment variable that they inherit.
"""

import contextlib
import os
import secrets
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from typing import Any

assert sys.platform != "win32"

# Its arguments are the stop command, for engines such as containers that no signal of ours reaches.
_WATCH = 'trap "" HUP INT TERM; read -r _; if [ $# -gt 0 ]; then "$@" & sleep 3; fi'
# Prints the ID of each process whose environment matches $mark.
_LIST_MARKED = (
    """/bin/ps -axEww -o pid=,command= | /usr/bin/awk -v mark="$mark" '$0 ~ mark {print $1}'"""
    if sys.platform == "darwin"
    else 'command -p grep -ls "$mark" /proc/[0-9]*/environ | command -p cut -d/ -f3'
)


class ProcessTree:
    def __init__(
        self,
        arguments: Sequence[str],
        stop_command: Sequence[str],
        hides_window: bool,
        env: Mapping[str, str],
        **options: Any,
    ) -> None:
        variable = f"MODELYARD_ENGINE_{secrets.token_hex(12)}"
        # The brackets keep the pattern from matching the commands that hold it.
        self._kill_marked = f"mark='{variable}[=]'; kill -s KILL $({_LIST_MARKED})"
        script = f"{_WATCH}; {self._kill_marked}; kill -s KILL 0"
        self._guard = subprocess.Popen(
            ["/bin/sh", "-c", script, "modelyard-guard", *stop_command],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd=options["cwd"],
            env=env,
            process_group=0,
        )
        try:
            self.root: subprocess.Popen[bytes] = subprocess.Popen(
                arguments, process_group=self._guard.pid, env={**env, variable: "1"}, **options
            )
        except BaseException:
            self.close()
            raise

    def ask_to_stop(self) -> None:
        self._signal(signal.SIGTERM)
        self._signal(signal.SIGCONT)  # a suspended process cannot act on it

    def kill(self) -> None:
        self._signal(signal.SIGKILL)

    def kill_strays(self) -> None:
        """Blocks."""
        with contextlib.suppress(OSError):
            subprocess.run(["/bin/sh", "-c", self._kill_marked], capture_output=True, check=False)

    def close(self) -> None:
        """Kills what is left and reaps the guard. Until then, its process group ID cannot be reused."""
        self.kill()
        self._guard.communicate()

    def _signal(self, number: int) -> None:
        if self._guard.returncode is None:
            # macOS refuses to signal a group that holds only zombies.
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._guard.pid, number)
