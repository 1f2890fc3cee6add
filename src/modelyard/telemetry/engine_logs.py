"""What engines print, kept on disk if `logging.backend_logs_to_disk` says so: a file for each model."""

import hashlib
import logging
import os
import re
import threading
import time
from pathlib import Path

from modelyard.base.folders import state_folder
from modelyard.telemetry.request_lines import escaped

log = logging.getLogger(__name__)

LARGEST_FILE = 5 * 1024 * 1024  # a full file is rotated to `.log.1`
MOST_FILES = 100

_is_on = threading.Event()
_writing = threading.Lock()


def keep_on_disk(is_on: bool) -> None:
    (_is_on.set if is_on else _is_on.clear)()


def log_file(model: str) -> Path:
    name = re.sub(r"[^\w.-]", "_", model, flags=re.ASCII)[:100]
    if name != model:
        name += f"-{hashlib.sha256(model.encode()).hexdigest()[:8]}"
    return state_folder() / "logs" / f"engine-{name}.log"


def note_engine_line(model: str, line: str) -> None:
    """Appends to the model's log file. Blocks, so call it from the thread that reads the engine's output."""
    if not _is_on.is_set():
        return
    file = log_file(model)
    try:
        with _writing:
            if not file.exists():
                _make_room(file.parent)
            # An engine may print prompts, so only the owner may read the file.
            with open(file, "ab", opener=lambda path, flags: os.open(path, flags, 0o600)) as output:
                output.write(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {escaped(line)}\n".encode())
                is_full = output.tell() >= LARGEST_FILE
            if is_full:
                file.replace(f"{file}.1")
    except OSError as error:
        _is_on.clear()
        log.error("Engine output is no longer kept on disk: %s. Mend that, and reload the config.", error)


def _make_room(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    newest_first = sorted(folder.glob("engine-*.log*"), key=lambda file: -file.stat().st_mtime)
    for file in newest_first[MOST_FILES - 1 :]:
        file.unlink()
