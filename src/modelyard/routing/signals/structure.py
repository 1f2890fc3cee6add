"""`structure`: how often something occurs in the text."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice
from typing import Any

import re2

from modelyard.config.schema.routing.signals import StructureRule, StructureSource
from modelyard.routing.signals.facts import judge_value
from modelyard.routing.signals.signal import Reading
from modelyard.routing.signals.text_signal import TextSignal
from modelyard.routing.signals.words import Literals, folded, linear_options, words_of

# Each search is linear but may read to the end of the text. So after the first few matches, searches are
# limited to a window, and after very many the count is extrapolated.
_UNBOUNDED_SEARCHES = 64
_WINDOW = 8192
_MOST_MATCHES = 4096


class Structure(TextSignal):
    longest_inline = 8000

    def __init__(self, rules: Sequence[StructureRule]) -> None:
        self._rules = [(rule, _counter(rule.feature.source, rule.feature.type == "exists")) for rule in rules]

    def scan(self, texts: Sequence[str]) -> Reading:
        reading = Reading()
        units: dict[str, int] = {}
        for rule, count in self._rules:
            value = 0.0
            for text in texts:
                found: float = count(text)
                if found and rule.feature.type == "density":
                    units[text] = units.get(text) or sum(map(len, words_of(text))) or 1
                    found /= units[text]
                elif rule.feature.type == "exists":
                    found = min(found, 1)
                value = max(value, found)
            judge_value(reading, rule.name, value, rule.predicate)
        return reading


def _counter(source: StructureSource, one_is_enough: bool) -> Callable[[str], int]:
    if source.type == "regex":
        pattern = re2.compile(source.pattern.encode(), linear_options(source.case_sensitive))
        if one_is_enough:
            return lambda text: pattern.search(text.encode()) is not None
        return partial(_count_matches, pattern)
    if source.type == "keyword_set":
        return Literals(source.keywords, source.case_sensitive).count
    if source.type == "sequence":
        sequences = [[folded(mark, source.case_sensitive) for mark in each] for each in source.sequences]
        return lambda text: _holds_a_sequence(folded(text, source.case_sensitive), sequences)
    return lambda text: len(text.encode())


def _count_matches(pattern: Any, text: str) -> int:
    data = text.encode()
    first = list(islice(pattern.finditer(data), _UNBOUNDED_SEARCHES))
    count = len(first)
    if count < _UNBOUNDED_SEARCHES:
        return count
    position: int = first[-1].end()
    while position < len(data):
        if count == _MOST_MATCHES:
            return round(count * len(data) / position)
        match = pattern.search(data, position, position + _WINDOW)
        count += match is not None
        position = max(match.end(), position + 1) if match else position + _WINDOW // 2
    return count


def _holds_a_sequence(text: str, sequences: Sequence[Sequence[str]]) -> bool:
    for marks in filter(None, sequences):
        position = 0
        for mark in marks:
            if (position := text.find(mark, position)) < 0:
                break
            position += len(mark)
        else:
            return True
    return False
