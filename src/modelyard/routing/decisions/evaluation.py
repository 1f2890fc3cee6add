"""What is known of one request under one recipe. Signals are read only while they can change the outcome.

Each condition of the recipe is one bit (`rule_tree.py`). Invariants:

- A bit is in `true`, in `false`, or in neither: its signal has not been read yet, or has failed. A bit that
  is set is never cleared, so a tree that is settled stays settled.
- A type of signal is read at most once, and the cheapest one that an open condition needs is read first.
- A signal that fails leaves its conditions unknown, and `ranking.py` decides what that means. Only a
  request that a guard cannot read is refused here.
- A plain condition is set when its signal is read. A derived one (a predicate, a label or a projection) is
  judged on demand.
- A score is a `Range` that holds every value that the unread signals could give it, so a projection can be
  settled before all of its inputs are. Cached ranges are dropped at each new reading.
"""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

from modelyard.classifiers.interfaces import Abstained
from modelyard.config.schema.routing.conditions import Bounds
from modelyard.config.schema.routing.projections import ScoreInput
from modelyard.protocols.errors import GatewayError
from modelyard.routing.decisions.projection import (
    ANYTHING,
    Range,
    apply_partition,
    band_confidence,
    emits,
    within,
)
from modelyard.routing.decisions.rule_tree import Leaf, RuleBook, RuleNode, each_bit
from modelyard.routing.signals.signal import Reading, ScoreKind, Signal
from modelyard.routing.signals.view import View

log = logging.getLogger(__name__)

_MORE_LIKELY_THAN_NOT = Bounds.model_construct(gte=0.5)


class Confidence(NamedTuple):
    value: float
    kind: ScoreKind


class Grounds(NamedTuple):
    """Why a decision won."""

    readings: Mapping[str, Reading]  # by type of signal, of those that had to be read
    confidence: Confidence | None


class Evaluation:
    def __init__(self, book: RuleBook, signals: Mapping[str, Signal | None], view: View) -> None:
        """`signals` is in order of cost, with None for a type that is not built."""
        self.book = book
        self.view = view
        self.readings: dict[str, Reading] = {}
        self.true = 0
        self.false = 0
        self._signals = signals
        self._ranges: dict[str, Range] = {}
        self._defaults: set[tuple[str, str]] = set()  # partitions' defaults, which have no score

    async def settle(self, tree: RuleNode) -> bool | None:
        """None if the tree hangs on a signal that failed."""
        while (truth := self.truth(tree)) is None:
            wanted = self._needs(tree.open_leaves(self.true, self.false))
            kind = next((it for it in self._signals if it in wanted and it not in self.readings), None)
            if kind is None:
                break
            await self._read(kind)
        return truth

    async def read_all(self) -> None:
        for kind in self._signals:
            if kind not in self.readings:
                await self._read(kind)
        self._judge(self.book.derived & ~(self.true | self.false))

    def truth(self, tree: RuleNode) -> bool | None:
        """Whether the rules hold, judged from the signals read so far. None if that leaves it open."""
        truth = tree.truth(self.true, self.false)
        if truth is None and self.book.derived:
            self._judge(tree.open_leaves(self.true, self.false) & self.book.derived)
            return tree.truth(self.true, self.false)
        return truth

    def failures(self, leaves: int, *, of_guards: bool = False) -> dict[str, str]:
        """Why these leaves are unknown, by type of signal."""
        return {
            kind: next(iter(reading.unknown.values()))
            for kind in sorted(self._needs(leaves))
            if (reading := self.readings.get(kind)) and reading.unknown
            if not of_guards or (not reading.abstains and (signal := self._signals[kind]) and signal.guards)
        }

    def confidence(self, tree: RuleNode) -> Confidence | None:
        """The score of a tree that holds because of exactly one model's score."""
        scores = []
        has_scores = any(reading.kind != "rule" for reading in self.readings.values())
        if has_scores and tree.truth(self.true, self.false) is not False:
            for bit in each_bit(tree.reasons(self.true, self.false) & self.true):
                leaf = self.book.leaves[bit]
                reading = self.readings.get(leaf.type)
                if reading and reading.kind != "rule" and (leaf.type, leaf.name) not in self._defaults:
                    value = _measure(leaf, reading) if bit & self.book.derived else reading.matches[leaf.name]
                    scores.append(Confidence(value or 0.0, reading.kind))
        return scores[0] if len(scores) == 1 else None

    def score(self, name: str) -> Range:
        if name not in self._ranges:
            low = high = 0.0
            for source in self.book.scores[name].inputs:
                if weight := source.weight:
                    least, most = self._input(source)
                    low += weight * (least if weight > 0 else most)
                    high += weight * (most if weight > 0 else least)
            self._ranges[name] = Range(low, high)
        return self._ranges[name]

    def matched(self, kind: str) -> dict[str, float]:
        """The names of one type that matched, with their confidence, once everything has been read."""
        if kind == "projection":
            outputs = self.book.used_outputs
            return {name: self._output(name).low for name in outputs if self._emits(name)}
        matches = self.readings[kind].matches
        if kind != "complexity":
            return matches
        return {name: it for name, it in matches.items() if self.book.composes(name, self.true, self.false)}

    async def _read(self, kind: str) -> None:
        signal, names = self._signals[kind], self.book.used[kind] or [kind]
        if signal and signal.guards:
            self.view.require_readable()  # no policy for a failed signal covers this
        try:
            reading = await signal.read(self.view) if signal else _failed(names, "it is not supported")
        except Abstained as abstention:
            reading = replace(_failed(names, abstention.message), abstains=True)
        except GatewayError as error:
            if error.status == 400 and signal and signal.guards:
                raise
            if not (signal and signal.unavailable):
                log.warning("The %s signal failed: %.500s", kind, error.message)
            reading = _failed(names, error.message)
        if kind in ("domain", "embedding") and not reading.unknown:
            reading = replace(reading, matches=dict(reading.matches))
            for partition in self.book.projections.partitions:
                if default := apply_partition(partition, self.book.declared[kind], reading.matches):
                    self._defaults.add((kind, default))
        self.note(kind, reading)

    def note(self, kind: str, reading: Reading) -> None:
        self.readings[kind] = reading
        self._ranges.clear()
        bits, true, unknown = self.book.plain[kind], 0, 0
        for name in reading.matches:
            true |= bits.get(name, 0)
        for name in reading.unknown:
            unknown |= bits.get(name, 0)
        self.true |= true
        self.false |= self.book.plain_of_type[kind] & ~(true | unknown)

    def _needs(self, leaves: int) -> set[str]:
        return {kind for bit in each_bit(leaves) for kind in self.book.leaves[bit].needs}

    def _judge(self, leaves: int) -> None:
        for bit in each_bit(leaves):
            truth = self._leaf_truth(self.book.leaves[bit])
            if truth:
                self.true |= bit
            elif truth is False:
                self.false |= bit

    def _leaf_truth(self, leaf: Leaf) -> bool | None:
        predicate = leaf.condition.predicate
        if leaf.type == "projection":
            return within(predicate, self._output(leaf.name)) if predicate else self._emits(leaf.name)
        reading = self.readings.get(leaf.type)
        if reading is None or leaf.name in reading.unknown:
            return None
        value = _measure(leaf, reading)
        return value is not None and (predicate or _MORE_LIKELY_THAN_NOT).holds(value)

    def _emits(self, output: str) -> bool | None:
        mapping = self.book.mapping_of[output]
        return emits(mapping, output, self.score(mapping.source))

    def _output(self, output: str) -> Range:
        """Its confidence, which is 0 unless it is emitted."""
        truth, mapping = self._emits(output), self.book.mapping_of[output]
        if truth:
            return band_confidence(mapping, output, self.score(mapping.source))
        return Range(0, 0 if truth is False else 1)

    def _input(self, source: ScoreInput) -> Range:
        if source.reads_score:
            return self.score(source.name)
        if source.type == "projection" and source.value_source == "confidence":
            return self._output(source.name)
        if source.type == "kb_metric" or source.value_source in ("raw", "score"):
            return self._raw(source)
        truth = self.truth(self.book.match_of(source.type, source.name))
        if source.value_source == "confidence":
            value = self.readings[source.type].matches[source.name] if truth else 0.0
            return Range(0, 1) if truth is None else Range(value, value)
        match, miss = source.match or 1.0, source.miss
        if truth is None:
            return Range(min(match, miss), max(match, miss))
        return Range(match, match) if truth else Range(miss, miss)

    def _raw(self, source: ScoreInput) -> Range:
        if source.type == "kb_metric":
            reading = self.readings.get("kb")
            if reading is None or reading.unknown:
                return ANYTHING
            value = reading.metrics.get((source.kb, source.metric), 0.0)
        else:
            reading = self.readings.get(source.type)
            if reading is None or source.name in reading.unknown:
                return ANYTHING
            value = reading.values.get(source.name, reading.matches.get(source.name, 0.0))
        return Range(value, value)


def _measure(leaf: Leaf, reading: Reading) -> float | None:
    if leaf.condition.label:
        return reading.labels.get(leaf.name, {}).get(leaf.condition.label)
    return reading.values.get(leaf.name, reading.matches.get(leaf.name, 0.0))


def _failed(names: Iterable[str], reason: str) -> Reading:
    return Reading(unknown=dict.fromkeys(names, reason))
