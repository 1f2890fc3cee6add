"""The documents that this user last served in a cluster, for the commands that are given none."""

import contextlib
import os
from pathlib import Path

from modelyard.base.files import write_atomically
from modelyard.base.folders import state_folder


def note_document(role: str, file: Path) -> None:
    with contextlib.suppress(OSError):  # commands can still be given it
        write_atomically(_note(role), os.fsencode(file.resolve()))


def noted_document(role: str) -> Path | None:
    """It may have been given another role since."""
    with contextlib.suppress(OSError):
        file = Path(os.fsdecode(_note(role).read_bytes()))
        return file if file.is_file() else None
    return None


def _note(role: str) -> Path:
    return state_folder() / "cluster-documents-v1" / role
