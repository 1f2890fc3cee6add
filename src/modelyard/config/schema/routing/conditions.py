"""Rule trees, and the bounds with which they and signals test a number."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Annotated, Literal

from modelyard.config.report import Report
from modelyard.config.schema.section import Section, UpperCase


class Bounds(Section):
    """Every bound that is set must hold."""

    gt: float | None = None
    """The value must be greater than this."""
    gte: float | None = None
    """The value must be at least this."""
    lt: float | None = None
    """The value must be less than this."""
    lte: float | None = None
    """The value must be at most this."""

    @property
    def written(self) -> list[float]:
        return [bound for bound in (self.gt, self.gte, self.lt, self.lte) if bound is not None]

    def holds(self, value: float) -> bool:
        return (
            (self.gt is None or value > self.gt)
            and (self.gte is None or value >= self.gte)
            and (self.lt is None or value < self.lt)
            and (self.lte is None or value <= self.lte)
        )


class Predicate(Bounds):
    def check(self, report: Report) -> None:
        if not self.written:
            report.error("it tests nothing", "Set gt, gte, lt or lte.")


class Condition(Section):
    """A leaf, with `type` and `name`, or an operator over further conditions."""

    # A misspelt `conditions` would leave an empty AND, which matches every request.
    refuses_unknown_keys = True

    type: str | None = None
    """The kind of signal to test, such as `keyword`, `domain` or `projection`. Each list under `signals`
    names its type. It needs `name`, and excludes `operator` and `conditions`."""
    name: str | None = None
    """The signal rule, or the projection output, that must match."""
    label: str | None = None
    """For a `classifier` signal, the label whose score is tested."""
    predicate: Predicate | None = None
    """Bounds that the signal's value must all meet, tested in place of whether its rule matched."""
    on_error: Literal["no_match", "match"] | None = None
    """What this condition counts as when its signal fails. `on_unknown` at the root overrides it."""
    operator: Annotated[Literal["AND", "OR", "NOT"], UpperCase] | None = None
    """How `conditions` are combined. `NOT` takes exactly one. Default: `OR`."""
    conditions: tuple[Condition, ...] = ()
    """The conditions under `operator`, nested to any depth."""

    def leaves(self, report: Report) -> Iterator[tuple[Condition, Report]]:
        if self.type is not None:
            yield self, report
        for index, child in enumerate(self.conditions):
            yield from child.leaves(report.at("conditions", index))

    def check(self, report: Report) -> None:
        if (self.type is None) != (self.name is None):
            report.error("a condition needs both type and name", "Write {type: keyword, name: RULE}.")
        elif self.type is not None and (self.conditions or self.operator):
            report.error("this is both a signal and an operator", "Move type and name into conditions.")
        elif self.operator == "NOT" and len(self.conditions) != 1:
            report.error("NOT takes exactly one condition", "Put several under an AND or an OR.")


class Rules(Condition):
    """The root of a decision's tree."""

    on_unknown: Literal["no_match", "match", "fail_request"] | None = None
    """What to do when the outcome depends on a signal that failed. With neither this nor `on_error`, a failed
    guard (PII, jailbreak, safety) gives 503; for any other signal, the decision matches only if it is
    `private_only`."""

    @property
    def is_catch_all(self) -> bool:
        return self.type is None and not self.conditions and self.operator in (None, "AND")
