"""The gateway that `run` and `launch` start when none answers, and that `stop` ends."""

import contextlib
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

import msgspec
import psutil
from filelock import FileLock

from modelyard.base.files import write_atomically
from modelyard.base.folders import state_folder
from modelyard.base.problems import UserError
from modelyard.cli.connect.address import Address
from modelyard.cli.output import remark

_SECONDS_TO_DRAIN = 5
_SECONDS_TO_END = 20
_LINES_OF_A_FAILURE = 12


class _Record(msgspec.Struct):
    version: Literal[1]
    pid: int
    arguments: list[str]  # tell it from a later process with the same ID


def start_gateway(address: Address, is_ready: Callable[[], bool]) -> None:
    """Returns once it is ready."""
    record = _record_file(address)
    record.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(record.with_suffix(".lock")):
        if is_ready():  # another command has just started it
            return
        _end(address)  # one that an interrupted command left starting, or that is still draining
        log = new_log(str(address.port))
        host = "127.0.0.1" if address.host == "localhost" else address.host
        arguments = ["-P", "-m", "modelyard", "serve", "--host", host, "--port", str(address.port)]
        with log.open("ab") as output:
            process = subprocess.Popen(
                [sys.executable, *arguments],
                cwd=serving_folder(),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                **_detached(),
            )
        write_atomically(record, msgspec.json.encode(_Record(1, process.pid, arguments)))
        while not is_ready():
            if process.poll() is not None:
                record.unlink()
                raise UserError(f"The gateway could not start:\n{last_lines(log)}")
            time.sleep(0.02)
    remark(f"Started a gateway at {address.url}. `modelyard stop` ends it.")


def stop_gateway(address: Address) -> bool:
    """False if no gateway was started in the background at this address."""
    record = _record_file(address)
    if not record.exists():
        return False
    with FileLock(record.with_suffix(".lock")):
        return _end(address)


def serving_folder() -> Path:
    """A gateway that outlives the command holds on to this folder only if its models are here."""
    return Path.cwd() if Path("kcpps").is_dir() else state_folder()


def log_file(name: str) -> Path:
    return state_folder() / "background" / f"{name}.log"


def new_log(name: str) -> Path:
    """It is private, because `serve` prints a link that signs in. The last one may tell of a crash."""
    file = log_file(name)
    with contextlib.suppress(OSError):
        file.replace(file.with_suffix(".previous.log"))
    write_atomically(file, b"", private=True)
    return file


def last_lines(log: Path) -> str:
    return "\n".join(log.read_text("utf-8", "replace").splitlines()[-_LINES_OF_A_FAILURE:])


def _end(address: Address) -> bool:
    file = _record_file(address)
    try:
        record = msgspec.json.decode(file.read_bytes(), type=_Record)
        process = psutil.Process(record.pid)
        is_ours = process.cmdline()[1:] == record.arguments
    except (FileNotFoundError, ValueError, psutil.Error):
        is_ours = False
    if is_ours:
        # The second signal ends the requests that are still running.
        steps = (process.terminate, process.terminate, process.kill)
        with contextlib.suppress(psutil.NoSuchProcess):
            for step, seconds in zip(steps, (_SECONDS_TO_DRAIN, _SECONDS_TO_END, 1), strict=True):
                deadline = time.monotonic() + seconds
                step()
                while process.status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline:
                    time.sleep(0.02)
    file.unlink(missing_ok=True)
    return is_ours


def _record_file(address: Address) -> Path:
    return state_folder() / "background" / f"{address.port}.json"


def _detached() -> dict[str, Any]:
    """Neither Ctrl+C nor closing the terminal reaches it."""
    if sys.platform == "win32":
        return {"creationflags": subprocess.CREATE_NO_WINDOW | subprocess.CREATE_NEW_PROCESS_GROUP}
    return {"start_new_session": True}
