"""The `keyword` signal. One pass over the text finds every rule's literals, and another every regex."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Protocol

from modelyard.config.schema.routing.signals import KeywordRule
from modelyard.routing.signals.near_words import near_finders
from modelyard.routing.signals.signal import Cost, Reading
from modelyard.routing.signals.text_signal import TextSignal
from modelyard.routing.signals.words import Literals, Patterns, in_any_script, is_unspaced

_LONGEST_INLINE_BY_WORD = 1000


class Finder(Protocol):
    def hits(self, text: str) -> Iterable[int]:
        """The indices of the keywords that the text holds."""


class Keywords(TextSignal):
    guards = True

    def __init__(self, rules: Sequence[KeywordRule]) -> None:
        self._rules = rules
        self._if_none_hit = [
            rule.name
            for rule in rules
            if rule.operator == "NOR" or (rule.operator == "AND" and not rule.keywords)
        ]
        # Each finder has, for each of its keywords, the number of the rule and the keyword's number in it.
        self._finders: list[tuple[Finder, list[tuple[int, int]]]] = []
        shared: dict[tuple[bool, bool], list[tuple[int, int]]] = defaultdict(list)
        for number, rule in enumerate(rules):
            shared[rule.method == "regex", rule.case_sensitive] += [
                (number, index)
                for index, keyword in enumerate(rule.keywords)
                if rule.method != "bm25" or is_unspaced(keyword)
            ]
        for finder, numbers in near_finders(rules):
            places = [(number, index) for number in numbers for index in range(len(rules[number].keywords))]
            self._finders.append((finder, places))
            self.cost, self.longest_inline = Cost.STATISTICS, _LONGEST_INLINE_BY_WORD
        for (is_regex, case_sensitive), places in shared.items():
            if keywords := [rules[number].keywords[index] for number, index in places]:
                if is_regex:
                    self._finders.append((Patterns([*map(in_any_script, keywords)], case_sensitive), places))
                else:
                    self._finders.append((Literals(keywords, case_sensitive), places))

    def matches_by_finding(self, name: str) -> bool:
        return name not in self._if_none_hit

    def scan(self, texts: Sequence[str]) -> Reading:
        hits = {
            places[hit] for finder, places in self._finders for text in texts for hit in finder.hits(text)
        }
        counts: dict[int, int] = {}
        for number, _ in hits:
            counts[number] = counts.get(number, 0) + 1
        reading = Reading(dict.fromkeys(self._if_none_hit, 1.0))
        for number, count in counts.items():
            rule = self._rules[number]
            reading.values[rule.name] = count
            if rule.operator == "NOR":
                del reading.matches[rule.name]
            elif rule.operator == "OR" or count == len(rule.keywords):
                reading.matches[rule.name] = 1.0
        return reading
