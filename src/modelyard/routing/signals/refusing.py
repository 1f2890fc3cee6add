"""Rules with which a decision refuses requests are guards, so an agent's wrappers hide nothing from them."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any, Self

from modelyard.routing.signals.signal import Reading, Signal, SignalScope, SignalSetup
from modelyard.routing.signals.view import View


class RefusingRules(Signal):
    """A signal whose named rules match if they do in what the person wrote, or in the whole message."""

    def __init__(self, signal: Signal, names: Collection[str]) -> None:
        self._signal, self._names = signal, names
        self.cost, self.guards, self.unavailable = signal.cost, signal.guards, signal.unavailable

    @classmethod
    async def compile(cls, rules: Sequence[Any], setup: SignalSetup) -> Self:
        raise TypeError("It wraps a signal that has been compiled.")

    @property
    def scope(self) -> SignalScope:
        return self._signal.scope

    def matches_by_finding(self, name: str) -> bool:
        return self._signal.matches_by_finding(name)

    async def read(self, view: View) -> Reading:
        written = await self._signal.read(view)
        if view.is_everything or view.text in view.texts:
            return written
        whole = await self._signal.read(view.saying([view.text]))
        found = [name for name in self._names if name in whole.matches and name not in written.matches]
        values = {
            name: max(value, written.values.get(name, value))
            for name, value in whole.values.items()
            if name in self._names
        }
        return replace(
            written,
            matches=written.matches | {name: whole.matches[name] for name in found},
            values=written.values | values,
            unknown={name: why for name, why in written.unknown.items() if name not in found},
        )
