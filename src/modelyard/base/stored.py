"""JSON files that the program can do without."""

from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import msgspec

from modelyard.base.files import replacing

T = TypeVar("T")


def recall(file: Path, shape: type[T]) -> T | None:
    """None if the file is missing, damaged or of another version."""
    with suppress(OSError, ValueError):
        return msgspec.json.decode(file.read_bytes(), type=shape)
    return None


def remember(file: Path, value: object) -> None:
    """For caches: a failure is ignored, and nothing waits for the disk."""
    with suppress(OSError, UnicodeError), replacing(file) as partial:
        partial.write_bytes(msgspec.json.encode(value))
