"""Child processes pinned to a core, and what they cost. Linux only."""

import contextlib
import os
import signal
import socket
import subprocess
import tempfile
import threading
import time
import urllib.error
import urllib.request
from dataclasses import dataclass
from pathlib import Path

import psutil

# What is measured has the last core to itself. The mock and the load generator share the first.
LOAD_CORE, MEASURED_CORE = min(os.sched_getaffinity(0)), max(os.sched_getaffinity(0))

# The kernel ends a child whose parent was killed before it could do so.
ENDS_WITH_US = ("setpriv", "--pdeathsig", "TERM")
_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def free_port():
    with socket.socket() as sock:
        sock.bind(("127.0.0.1", 0))
        return sock.getsockname()[1]


def process_cpu_seconds(pid):
    return time.clock_gettime(~pid << 3 | 2)  # the clock that clock_getcpuclockid gives on Linux


@dataclass
class Running:
    process: subprocess.Popen
    port: int
    seconds_to_ready: float = 0.0

    def family(self):
        parent = psutil.Process(self.process.pid)
        return [parent, *parent.children(recursive=True)]

    def cpu_seconds(self):
        """User and system time to the nanosecond, also of the threads that have ended."""
        total = 0
        for process in self.family():
            with contextlib.suppress(OSError):
                total += process_cpu_seconds(process.pid)
        return total

    def loop_cpu_seconds(self):
        """Of the first thread, which runs the event loop."""
        return int(Path(f"/proc/{self.process.pid}/schedstat").read_text().split()[0]) / 1e9

    def wait_until_idle(self):
        """Some of start-up goes on after the server is ready."""
        before = 0
        while (spent := self.cpu_seconds()) - before > 0.01:
            before = spent
            time.sleep(0.3)

    def resident_mb(self):
        return sum(process.memory_info().rss for process in self.family()) / 1e6


@contextlib.contextmanager
def running(argv, port, *, core=MEASURED_CORE, env=None, ready_path="/health", patience=180):
    """Run a server for the length of the block, which begins once `ready_path` answers 200."""
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that folders are deleted too
    with tempfile.TemporaryFile() as log:
        began = time.perf_counter()
        process = subprocess.Popen(
            [*ENDS_WITH_US, "taskset", "-c", str(core), *map(str, argv)],
            env={**os.environ, "PYTHONDONTWRITEBYTECODE": "", **(env or {})},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
        try:
            while not _answers(port, ready_path):
                if process.poll() is not None or time.perf_counter() - began > patience:
                    log.seek(0)
                    raise RuntimeError(
                        f"{argv[0]} did not start:\n{log.read()[-3000:].decode(errors='replace')}"
                    )
                time.sleep(0.005)
            yield Running(process, port, time.perf_counter() - began)
        finally:
            process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(5)
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def _answers(port, path):
    try:
        with _direct.open(f"http://127.0.0.1:{port}{path}", timeout=5):
            return True
    except (urllib.error.URLError, OSError):
        return False


def print_table(header, rows):
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(str, row)) + " |")
    print(flush=True)
