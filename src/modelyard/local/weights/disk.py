"""Disk helpers for weights: walking folders, checking free space and locking downloads."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock

from modelyard.base.problems import UserError
from modelyard.base.progress import Progress
from modelyard.base.sizes import readable_size


def walk_once(root: Path, seen: set[str]) -> Iterator[tuple[str, list[str], list[str]]]:
    """As `os.walk`, through links. It enters no folder whose real path is in `seen`, and adds to that."""
    for parent, folders, names in os.walk(root, followlinks=True):
        if (real := os.path.realpath(parent)) in seen:
            folders.clear()
        else:
            seen.add(real)
            yield parent, folders, names


def require_space(place: Path, needed: int, purpose: str, variable: str) -> None:
    """Raises UserError if the disk lacks the space. `variable` is the setting that relocates `place`."""
    existing = next(folder for folder in (place, *place.absolute().parents) if folder.exists())
    free = shutil.disk_usage(existing).free
    if needed > free:
        raise UserError(
            f"{purpose} needs {readable_size(needed)}, and {existing} has {readable_size(free)} free. "
            f"Free some space, or set {variable} to a folder on a larger disk."
        )


@contextmanager
def sole_writer(lock_file: Path, name: str, progress: Progress) -> Iterator[None]:
    """Holds the lock file, and reports progress while it waits: another download may take hours."""
    lock = filelock.FileLock(lock_file)
    while True:
        with suppress(filelock.Timeout):
            lock.acquire(timeout=0.5)
            break
        progress(f"Waiting for another process that is getting {name}", 0, None)
    try:
        yield
    finally:
        lock.release()
