"""The process's log. It goes to standard error from a thread, so that a slow pipe cannot stall a request."""

from __future__ import annotations

import atexit
import contextlib
import logging
import sys
import threading
import time
from collections.abc import Sequence
from queue import SimpleQueue
from typing import TYPE_CHECKING

import msgspec

from modelyard.telemetry import engine_logs
from modelyard.telemetry.record import RequestRecord
from modelyard.telemetry.request_lines import escaped, json_lines, readable_lines

if TYPE_CHECKING:
    from modelyard.config.schema.services.observability import Logging

_MOST_UNWRITTEN = 16 * 1024 * 1024
_BUSY_BYTES, _BUSY_PAUSE = 16 * 1024, 0.2
_SECONDS_TO_FINISH = 2
_LEVELS = {"normal": logging.INFO, "startup_only": logging.WARNING, "quiet": logging.ERROR}


class _Output(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s", "%H:%M:%S"))
        self.is_json = False
        self.has_requests = False
        self._queue: SimpleQueue[bytes] = SimpleQueue()
        self._queued = self._written = self._dropped = 0
        self._writer = threading.Thread(target=self._write, name="log-writer", daemon=True)

    def start(self) -> None:
        self._writer.start()
        atexit.register(self._finish)

    @property
    def is_started(self) -> bool:
        return self._writer.is_alive()

    def emit(self, record: logging.LogRecord) -> None:
        try:
            # Continuation lines are indented, so that a message cannot forge another log entry.
            lines = list(map(escaped, self.format(record).split("\n")))
        except Exception:
            self.handleError(record)
            return
        if self.is_json:
            message = "\n".join(lines).split(" ", 2)[2]
            entry = {"at": record.created, "level": record.levelname.lower(), "message": message}
            self.put(msgspec.json.encode(entry) + b"\n")
        else:
            self.put("\n  ".join(lines).encode() + b"\n")

    def put(self, data: bytes) -> None:
        assert self.lock is not None
        with self.lock:
            if self._queued - self._written > _MOST_UNWRITTEN:
                self._dropped += data.count(b"\n")
                return
            self._queued += len(data)
            self._queue.put(data)
            dropped, self._dropped = self._dropped, 0
        if dropped:
            logging.getLogger(__name__).error("%d log lines were dropped: nothing was reading them.", dropped)

    def _write(self) -> None:
        # Unbuffered: a thread that is stuck inside `sys.stderr` would hold its lock at exit.
        with open(sys.stderr.fileno(), "wb", buffering=0, closefd=False) as output:
            while data := self._queue.get():
                rest = memoryview(data)
                with contextlib.suppress(OSError):  # the reader has gone, or the disk is full
                    while rest:
                        rest = rest[output.write(rest) or len(rest) :]
                self._written += len(data)
                if len(data) > _BUSY_BYTES and self._queue.empty():
                    # Let batches pile up: waking for each costs as much as writing it.
                    time.sleep(_BUSY_PAUSE)

    def _finish(self) -> None:
        self._queue.put(b"")
        self._writer.join(_SECONDS_TO_FINISH)


_output = _Output()


def start_logging() -> None:
    _output.start()
    logging.getLogger().addHandler(_output)
    logging.getLogger("modelyard").setLevel(logging.INFO)


def configure_logs(settings: Logging, *, is_starting: bool = False) -> None:
    engine_logs.keep_on_disk(settings.backend_logs_to_disk)
    if _output.is_started:
        _output.is_json = settings.format == "json"
        _output.has_requests = settings.mode == "normal"
        _output.setLevel(logging.INFO if is_starting and settings.mode != "quiet" else _LEVELS[settings.mode])


def log_requests(records: Sequence[RequestRecord]) -> None:
    if _output.has_requests and records:
        _output.put(json_lines(records) if _output.is_json else readable_lines(records))
