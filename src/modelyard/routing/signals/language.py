"""`language`: the one language that the user's text is most likely in."""

import asyncio
from collections.abc import Sequence
from typing import Any, Self

from modelyard.classifiers.languages import WIDELY_WRITTEN, identifier
from modelyard.config.schema.routing.signals import LanguageRule
from modelyard.routing.signals.signal import Cost, Reading, Signal, SignalSetup
from modelyard.routing.signals.view import View

_SAMPLE = 600
_LEAST_CONFIDENCE = 0.3
_WHEN_UNSURE = ("en", 0.5)


class Language(Signal):
    cost = Cost.STATISTICS

    def __init__(self, rules: Sequence[LanguageRule], identifier: Any) -> None:
        self._thresholds = {rule.name: rule.threshold for rule in rules}
        self._least = min(filter(None, self._thresholds.values()), default=_LEAST_CONFIDENCE)
        self._identifier = identifier

    @classmethod
    async def compile(cls, rules: Sequence[LanguageRule], setup: SignalSetup) -> Self:
        languages = frozenset([*WIDELY_WRITTEN, *(rule.name for rule in rules)])
        return cls(rules, await asyncio.to_thread(identifier, languages))

    async def read(self, view: View) -> Reading:
        text = view.ranking_text[:_SAMPLE].strip()
        code, confidence = self._identifier.classify(text) if text else _WHEN_UNSURE
        if confidence < min(self._least, _LEAST_CONFIDENCE):
            code, confidence = _WHEN_UNSURE
        values = {code: float(confidence)}
        return Reading(dict(values) if confidence >= self._thresholds.get(code, 2) else {}, values=values)
