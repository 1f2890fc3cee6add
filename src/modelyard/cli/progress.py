"""Shows a long job's steps on stderr: bars on a terminal, one line a step elsewhere."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from modelyard.base.progress import COMPILING, Progress

if TYPE_CHECKING:
    import rich.progress


@contextmanager
def showing_progress() -> Iterator[Progress]:
    display = _Display()
    try:
        yield display.show if sys.stderr.isatty() else display.announce
    finally:
        if display.bars:
            display.bars.stop()


class _Display:
    def __init__(self) -> None:
        self.bars: rich.progress.Progress | None = None
        self._tasks: dict[str, rich.progress.TaskID] = {}
        self._announced: set[str] = set()

    def announce(self, step: str, done: int, total: int | None) -> None:
        tenths = 10 * done // total if step == COMPILING and total else 0
        line = f"{step}: {tenths}0%" if tenths else step
        if line not in self._announced:
            self._announced.add(line)
            print(line, file=sys.stderr, flush=True)

    def show(self, step: str, done: int, total: int | None) -> None:
        self.bars = self.bars or _start_bars()
        if step not in self._tasks:
            self._tasks[step] = self.bars.add_task(step, total=total, completed=done)
        self.bars.update(self._tasks[step], completed=done, total=total, visible=total != 0)


def _start_bars() -> "rich.progress.Progress":
    """Called on first use, so that a command with no progress to show does not import rich."""
    from rich import console, progress, text

    class Amount(progress.DownloadColumn):
        def render(self, task: progress.Task) -> text.Text:
            return (
                text.Text(f"{task.percentage:.0f}%")
                if task.description == COMPILING
                else super().render(task)
            )

    class Speed(progress.TransferSpeedColumn):
        def render(self, task: progress.Task) -> text.Text:
            return text.Text() if task.description == COMPILING else super().render(task)

    bars = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        Amount(),
        Speed(),
        progress.TimeRemainingColumn(),
        console=console.Console(stderr=True),
    )
    bars.start()
    return bars
