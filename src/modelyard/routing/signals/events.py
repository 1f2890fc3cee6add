"""`event`: alerts and machine events, by the words that name them."""

from collections.abc import Sequence

from modelyard.config.schema.routing.signals import EventRule
from modelyard.routing.signals.signal import Reading
from modelyard.routing.signals.text_signal import TextSignal
from modelyard.routing.signals.words import Literals

_URGENT = (
    "urgent",
    "immediate",
    "immediately",
    "asap",
    "deadline",
    "now",
    "time-sensitive",
    "critical window",
)


class Events(TextSignal):
    def __init__(self, rules: Sequence[EventRule]) -> None:
        self._groups = {
            rule.name: [
                group
                for group in (rule.event_types, rule.action_codes, rule.severities, _URGENT * rule.temporal)
                if group
            ]
            for rule in rules
        }
        self._words = list({word for groups in self._groups.values() for group in groups for word in group})
        self._finder = Literals(self._words, case_sensitive=False)

    def scan(self, texts: Sequence[str]) -> Reading:
        found = {self._words[hit] for text in texts for hit in self._finder.hits(text)}
        hit = {name: sum(not found.isdisjoint(it) for it in groups) for name, groups in self._groups.items()}
        return Reading(
            {name: 0.5 + 0.5 * count / len(self._groups[name]) for name, count in hit.items() if count}
        )
