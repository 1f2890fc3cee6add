"""One timer for many attempts. Most end before their first check, and a timer each would slow them."""

import asyncio
from typing import Protocol

PERIOD = 0.25


class Checked(Protocol):
    def check(self) -> None: ...


class SharedTimer:
    """Checks whatever is still in `waiting`, once, at most PERIOD after it was added."""

    def __init__(self) -> None:
        self.waiting: set[Checked] = set()
        self._is_set = False

    def add(self, checked: Checked, loop: asyncio.AbstractEventLoop) -> None:
        self.waiting.add(checked)
        if not self._is_set:
            self._is_set = True
            loop.call_later(PERIOD, self._check_all)

    def _check_all(self) -> None:
        self._is_set = False
        while self.waiting:
            self.waiting.pop().check()
