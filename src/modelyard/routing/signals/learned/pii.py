"""Personal data: by its shape, and by a named-entity model where that leaves a rule undecided."""

import asyncio
from collections.abc import Collection, Iterable, Sequence
from importlib import import_module

from modelyard.classifiers.interfaces import Scores
from modelyard.classifiers.labels import entity_type
from modelyard.classifiers.languages import IN_EUROPEAN_SCRIPTS
from modelyard.classifiers.scanning import Scanner
from modelyard.config.schema.routing.learned_signals import PiiRule
from modelyard.protocols.call import Caller
from modelyard.routing.signals.learned.base import GuardSignal, gathered, guarded_texts, scanner_of
from modelyard.routing.signals.signal import Cost, Reading
from modelyard.routing.signals.view import View

_USUAL_THRESHOLD = 0.9
_TABLE_OVERLAP = 1000  # keeps a wide table's headings in one block with its first row
_BUILT_IN_ENTITIES = ("PERSON", "ORGANIZATION", "GPE")
_ATTACHMENT = "ATTACHMENT"  # stands for whatever a picture, a sound or a PDF may hold


class Pii(GuardSignal[PiiRule]):
    task, condition_type = "pii_classifier", "pii"
    _by_model: Scanner | None = None

    async def load(self) -> None:
        finding = await asyncio.to_thread(import_module, "modelyard.classifiers.personal_data.finding")

        async def judge(windows: Sequence[str], caller: Caller) -> list[Scores]:
            return list(map(finding.find_shapes, windows))

        self._by_shape = Scanner(lambda block: [block], judge, _TABLE_OVERLAP)
        choice = self.choice()
        if choice.remote:
            self.cost = Cost.REMOTE
        if not choice.is_built_in or any(_forbidden(rule, _BUILT_IN_ENTITIES) for rule in self.rules):
            self._by_model = scanner_of(await self.runtime.entity_finder(choice), _by_type)

    async def measure(self, view: View) -> Reading:
        reading = Reading(kind="probability")
        for rule in self.rules:
            threshold = rule.threshold or self.module.threshold or _USUAL_THRESHOLD
            found = await self._find(rule, threshold, view)
            reading.labels[rule.name] = {kind: score for kind, score in found.items() if score}
            reading.values[rule.name] = worst = max(found.values(), default=0)
            if worst >= threshold:
                reading.matches[rule.name] = worst
            elif self.choice().is_built_in and _forbidden(rule, ["PERSON"]):
                texts = await guarded_texts(view, rule.include_history)
                await self.abstain_if_unread(rule, texts, view, reading)
        return reading

    def readable_languages(self) -> Collection[str]:
        return IN_EUROPEAN_SCRIPTS

    def why_unread(self, language: str) -> str:
        return (
            f'its built-in model cannot find names in the language "{language}". Add PERSON to '
            "pii_types_allowed, or name a model that can as global.model_catalog.system.pii_classifier."
        )

    async def _find(self, rule: PiiRule, threshold: float, view: View) -> Scores:
        """The forbidden types, with their scores."""

        def is_match(scores: Scores) -> bool:
            return any(scores[kind] >= threshold for kind in _forbidden(rule, scores))

        texts = await guarded_texts(view, rule.include_history)
        found = {_ATTACHMENT: 1.0} if await self._meets_an_attachment(rule, view) else {}
        settles = is_match if self.may_stop_early(rule) else None
        # Patterns first: text that they already match is not sent to a model, which is slower and may be
        # remote.
        for scanner in filter(None, (self._by_shape, self._by_model)):
            if is_match(found) and not self.is_measured(rule):
                break
            scores = await scanner.highest(texts, view.caller, settles)
            found |= {kind: max(scores[kind], found.get(kind, 0)) for kind in _forbidden(rule, scores)}
        return found

    async def _meets_an_attachment(self, rule: PiiRule, view: View) -> bool:
        """Whether a privacy rule meets media that it cannot read, which counts as personal data."""
        if rule.name not in self.setup.used_for_privacy.get("pii", ()) or not _forbidden(rule, [_ATTACHMENT]):
            return False
        return await gathered(view, lambda: view.has_unreadable_media)


def _forbidden(rule: PiiRule, types: Iterable[str]) -> set[str]:
    return set(types) - set(map(entity_type, rule.pii_types_allowed))


def _by_type(scores: Scores) -> Scores:
    ascending = sorted(scores, key=scores.__getitem__)
    return {kind: scores[label] for label in ascending if (kind := entity_type(label))}
