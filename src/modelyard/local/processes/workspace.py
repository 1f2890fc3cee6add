"""A private folder for what engines need while this gateway runs. Calls block."""

import contextlib
import secrets
import shutil
import tempfile
import threading
from pathlib import Path

from modelyard.base.folders import cache_folder

_ROOM_FOR_SCRATCH = 2**20
_IN_MEMORY = Path("/dev/shm")


class Workspace:
    def __init__(self) -> None:
        self._folder = cache_folder() / "running" / secrets.token_hex(6)
        self._held = contextlib.ExitStack()
        self._opening = threading.Lock()

    def folder(self, name: str) -> Path:
        self.open()
        (self._folder / name).mkdir(exist_ok=True)
        return self._folder / name

    def new_scratch(self) -> Path:
        """A new scratch folder. If the disk is full it is created elsewhere, so that models still load."""
        with contextlib.suppress(OSError):
            if shutil.disk_usage(usual := self.folder("scratch")).free >= _ROOM_FOR_SCRATCH:
                return Path(tempfile.mkdtemp(dir=usual))
        return Path(tempfile.mkdtemp(prefix="modelyard-", dir=_IN_MEMORY if _IN_MEMORY.is_dir() else None))

    def slots(self) -> Path | None:
        """The folder for saved prompt caches, or None if it cannot be created."""
        with contextlib.suppress(OSError):
            return self.folder("slots")
        return None

    def open(self) -> None:
        """Creates the folder, and deletes those of killed gateways, whose locks are no longer held."""
        with self._opening:
            if self._folder.exists():
                return
            from filelock import FileLock

            self._folder.parent.mkdir(parents=True, exist_ok=True)
            self._held.close()
            self._held.enter_context(FileLock(self._folder.with_suffix(".lock"), thread_local=False))
            self._folder.mkdir(mode=0o700)
            for other in self._folder.parent.iterdir():
                if other.is_dir() and other != self._folder:
                    with contextlib.suppress(OSError):
                        with FileLock(other.with_suffix(".lock"), timeout=0):
                            shutil.rmtree(other)
                        other.with_suffix(".lock").unlink()

    def close(self) -> None:
        with self._opening:
            shutil.rmtree(self._folder, ignore_errors=True)
            self._held.close()
            with contextlib.suppress(OSError):
                self._folder.with_suffix(".lock").unlink()
