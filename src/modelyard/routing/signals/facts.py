"""Signals that look up a fact: `context`, `input_modality`, `metadata` and `authz`."""

from collections.abc import Sequence
from typing import Any, Generic, Self, TypeVar

from modelyard.config.schema.routing.conditions import Bounds
from modelyard.config.schema.routing.signals import (
    ContextRule,
    InputModalityRule,
    MetadataPredicate,
    MetadataRule,
    RoleBinding,
)
from modelyard.routing.decisions.projection import sigmoid
from modelyard.routing.signals.signal import Reading, Signal, SignalScope, SignalSetup
from modelyard.routing.signals.view import View

R = TypeVar("R")
_SLOPE = 4


class FactSignal(Signal, Generic[R]):
    def __init__(self, rules: Sequence[R]) -> None:
        self.rules = rules

    @property
    def scope(self) -> SignalScope:
        return SignalScope.REQUEST

    @classmethod
    async def compile(cls, rules: Sequence[R], setup: SignalSetup) -> Self:
        return cls(rules)


def judge_value(reading: Reading, name: str, value: float, predicate: Bounds | None) -> None:
    """Records a value and whether it matches. Confidence grows with the distance from the bound."""
    reading.values[name] = value
    if predicate is None:
        if value > 0:
            reading.matches[name] = 1.0
    elif predicate.holds(value):
        reading.matches[name] = sigmoid(_SLOPE * abs(value - predicate.written[0]))


class Context(FactSignal[ContextRule]):
    async def read(self, view: View) -> Reading:
        tokens, reading = view.input_tokens, Reading()
        for rule in self.rules:
            reading.values[rule.name] = tokens
            if (rule.min_tokens or 0) <= tokens and (rule.max_tokens is None or tokens <= rule.max_tokens):
                reading.matches[rule.name] = 1.0
        return reading


class InputModality(FactSignal[InputModalityRule]):
    async def read(self, view: View) -> Reading:
        return Reading({rule.name: 1.0 for rule in self.rules if rule.modality in view.parts_by_kind})


class Metadata(FactSignal[MetadataRule]):
    async def read(self, view: View) -> Reading:
        metadata = view.call.request.metadata
        return Reading({it.name: 1.0 for it in self.rules if _passes(metadata.get(it.key), it.predicate)})


def _passes(value: Any, predicate: MetadataPredicate) -> bool:
    if predicate.exists is not None:
        return (value is not None) == predicate.exists
    allowed = (predicate.equals,) if predicate.in_ is None else predicate.in_
    return isinstance(value, str | int | float) and _as_text(value) in map(_as_text, allowed)


def _as_text(value: object) -> str:
    """Booleans become lower case, so that YAML's unquoted `true` matches a client's "true"."""
    return str(value).lower() if isinstance(value, bool) else str(value)


class Authz(FactSignal[RoleBinding]):
    async def read(self, view: View) -> Reading:
        caller = view.caller
        return Reading(
            {
                rule.role: 1.0
                for rule in self.rules
                for subject in rule.subjects
                if (subject.name == caller.user if subject.kind == "user" else subject.name in caller.groups)
            }
        )
