"""Progress reporting for long jobs."""

from collections.abc import Callable

Progress = Callable[[str, int, int | None], None]
"""Called with a step's name, the bytes done and the bytes in all (None if unknown), from any thread."""

COMPILING = "Compiling the engine for this machine"
"""The one step that counts the parts of a build instead of bytes."""


def silent(step: str, done: int, total: int | None) -> None:
    """A `Progress` that shows nothing."""
