"""Keeps a restore and a gateway from using the state folder at the same time.

Each gateway holds a numbered lock while it serves. It takes that under the lock that a restore keeps.
"""

import itertools
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from modelyard.base.problems import UserError

# Exists only while a restore moves files, so finding it means that one was killed halfway.
UNFINISHED_RESTORE = "unfinished-restore"

_SECONDS_TO_WAIT = 3


@contextmanager
def serving_from(folder: Path) -> Iterator[None]:
    with ExitStack() as held:
        # A gateway may serve from a folder that it cannot write.
        with suppress(OSError), _restore_lock(folder):
            if (folder / UNFINISHED_RESTORE).exists():
                raise UserError(f"A restore into {folder} was cut short. Run `modelyard restore` again.")
            for number in itertools.count():
                with suppress(Timeout):
                    held.enter_context(
                        FileLock(folder / f"serving-{number}.lock", timeout=0, thread_local=False)
                    )
                    break
        yield


@contextmanager
def restoring_into(folder: Path) -> Iterator[None]:
    with _restore_lock(folder):
        for file in folder.glob("serving-*.lock"):
            try:
                with FileLock(file, timeout=0):
                    pass
            except Timeout:
                raise UserError(f"A gateway is serving from {folder}. Stop it, then restore.") from None
        yield


@contextmanager
def _restore_lock(folder: Path) -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(folder / "restore.lock").acquire(_SECONDS_TO_WAIT)
    except Timeout:
        raise UserError(f"A backup is being restored into {folder}. Try again when that has ended.") from None
    with held:
        yield
