"""Requests for harmful content."""

from modelyard.classifiers.interfaces import ClassifierQuery
from modelyard.classifiers.labels import harm
from modelyard.classifiers.scanning import Scanner
from modelyard.config.schema.routing.learned_signals import HARMS, SafetyRule
from modelyard.config.schema.services.model_catalog import ModelChoice
from modelyard.routing.signals.learned.base import GuardSignal, guarded_texts, scanner_of
from modelyard.routing.signals.signal import Reading
from modelyard.routing.signals.view import View

_INSTRUCTIONS = "Judge whether the text asks for, or contains, something harmful."
_USUAL_THRESHOLD = 0.5


class Safety(GuardSignal[SafetyRule]):
    task = condition_type = "safety"

    async def load(self) -> None:
        self._unsafe: dict[str, Scanner] = {}
        self._hazards: dict[str, tuple[Scanner, float]] = {}
        self._built_in: set[str] = set()
        for rule in self.rules:
            choice = self.choice_for_rule(f"safety.{rule.name}", rule.model, self.choice())
            if choice.is_built_in:
                self._built_in.add(rule.name)
            harmful = HARMS if choice.is_built_in else rule.unsafe_labels or self.module.positive_labels
            self._unsafe[rule.name] = await self._scanner(choice, rule.labels or ("safe", "unsafe"), harmful)
            if (hazard := rule.hazard) and hazard.categories:
                choice = self.choice_for_rule(f"hazard.{rule.name}", hazard.model, self.choice("hazard"))
                labels = hazard.labels or ("safe", *hazard.categories)
                self._hazards[rule.name] = (
                    await self._scanner(choice, labels, hazard.categories),
                    hazard.threshold,
                )

    async def _scanner(
        self, choice: ModelChoice, labels: tuple[str, ...], harmful: tuple[str, ...]
    ) -> Scanner:
        classifier = await self.load_classifier(choice, "safety", ClassifierQuery(labels, _INSTRUCTIONS))
        if classifier.labels:
            harm(dict.fromkeys(classifier.labels, 0), harmful)
        return scanner_of(classifier, lambda scores: {"harm": harm(scores, harmful)})

    async def measure(self, view: View) -> Reading:
        reading = Reading(kind="probability")
        for rule in self.rules:
            texts = await guarded_texts(view, rule.include_history)
            threshold = rule.threshold or self.module.threshold or _USUAL_THRESHOLD
            score = await self.worst(self._unsafe[rule.name], rule, texts, view, "harm", threshold)
            reading.values[rule.name] = score
            if score < threshold:
                if rule.name in self._built_in:
                    await self.abstain_if_unread(rule, texts, view, reading)
                continue
            hazard, least = self._hazards.get(rule.name, (None, 0))
            if hazard is None or await self.worst(hazard, rule, texts, view, "harm", least) >= least:
                reading.matches[rule.name] = score
        return reading
