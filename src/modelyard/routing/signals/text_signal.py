"""Signals that scan the user's text with no model."""

import asyncio
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, Self

from modelyard.routing.signals.signal import Cost, Reading, Signal, SignalScope, SignalSetup
from modelyard.routing.signals.view import View


class TextSignal(Signal):
    cost = Cost.SCAN
    longest_inline = 32_000  # in characters; more is scanned off the event loop

    @abstractmethod
    def __init__(self, rules: Sequence[Any]) -> None: ...

    @property
    def scope(self) -> SignalScope:
        return SignalScope.TEXTS

    @abstractmethod
    def scan(self, texts: Sequence[str]) -> Reading:
        """May run in several threads at once."""

    @classmethod
    async def compile(cls, rules: Sequence[Any], setup: SignalSetup) -> Self:
        return await asyncio.to_thread(cls, rules)

    async def read(self, view: View) -> Reading:
        texts = view.texts
        if sum(map(len, texts)) <= self.longest_inline:
            return self.scan(texts)
        return await asyncio.to_thread(self.scan, texts)
