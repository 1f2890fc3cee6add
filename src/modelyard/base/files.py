"""File writes that leave either the old content or the new, never a part."""

import errno
import os
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

_ABANDONED_SECONDS = 3600


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """Yield a path to write to. It becomes `target` if the block succeeds, and is removed if not."""
    target.parent.mkdir(parents=True, exist_ok=True)
    _remove_abandoned(target.parent)
    partial = target.with_name(f".{target.name}.{secrets.token_hex(4)}.partial")
    try:
        yield partial
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def write_atomically(target: Path, content: bytes, *, private: bool = False) -> None:
    """Replace `target` with `content`. A private file is readable by its owner alone."""
    mode = 0o600 if private else 0o666
    with (
        replacing(target) as partial,
        open(partial, "xb", opener=lambda path, flags: os.open(path, flags, mode)) as file,
    ):
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def is_disk_full(error: Exception) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


@cache
def _remove_abandoned(folder: Path) -> None:
    """Deletes the partial files of killed processes. Runs once per folder, as listing can be slow."""
    for partial in folder.glob(f".*.{'[0-9a-f]' * 8}.partial"):
        with suppress(OSError):
            if time.time() - partial.stat().st_mtime > _ABANDONED_SECONDS:
                partial.unlink()
