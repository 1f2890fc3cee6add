"""Classifiers with the document's own labels, whose scores conditions test."""

import logging
from dataclasses import replace
from functools import partial

from modelyard.base.problems import UserError
from modelyard.classifiers.interfaces import ClassifierQuery, ModelFailed, Scores
from modelyard.classifiers.labels import is_harmless, label_key
from modelyard.classifiers.scanning import Scanner
from modelyard.config.schema.routing.learned_signals import DOMAINS, HARMS, ClassifierRule
from modelyard.config.schema.services.model_catalog import ModelChoice
from modelyard.routing.signals.learned.base import LearnedSignal, language_scanner, scanner_of
from modelyard.routing.signals.signal import Cost, Reading, SignalScope
from modelyard.routing.signals.view import View

log = logging.getLogger(__name__)

_ALARM = 0.5
_BUILT_IN = {
    "jailbreak": ("safe", "jailbreak"),
    "safety": ("safe", "specialized_advice", *HARMS),
    "domain": DOMAINS,
}


class CustomClassifier(LearnedSignal[ClassifierRule]):
    cost = Cost.CLASSIFIER
    is_essential = True  # its labels may be used as a guard

    @property
    def scope(self) -> SignalScope:
        return SignalScope.TEXTS

    async def load(self) -> None:
        used = self.setup.used.get("classifier", ())
        self._scanners: dict[str, Scanner] = {}
        self._built_in: set[str] = set()
        self._by_language = language_scanner(self.runtime.built_in.languages)
        self._guarding = set(self.setup.used_to_refuse.get("classifier", ()))
        for rule in (rule for rule in self.rules if rule.name in used):
            choice = self.choice_for_rule(f"classifier.{rule.name}", rule.model, ModelChoice(rule.model_path))
            if rule.type == "llm":
                choice = replace(choice, adapter="http_chat")
            question = ClassifierQuery(
                rule.labels, rule.instructions or rule.description or "Classify the text."
            )
            head = _head_for(rule) if choice.is_built_in else ""
            classifier = await self.load_classifier(choice, head, question)
            if head:
                self._built_in.add(rule.name)
            if head in ("jailbreak", "safety") or any(map(is_harmless, (*rule.labels, *classifier.labels))):
                self._guarding.add(rule.name)
            if classifier.labels:
                _risk_scores(rule, dict.fromkeys(classifier.labels, 0))
            self._scanners[rule.name] = scanner_of(classifier, partial(_risk_scores, rule))

    async def measure(self, view: View) -> Reading:
        reading = Reading(kind="probability")
        for name, scanner in self._scanners.items():
            latest = [view.text if name in self._guarding else view.ranking_text]
            texts = view.texts if view.is_everything else latest
            try:
                risks = await scanner.highest(texts, view.caller)
            except ModelFailed as failure:
                reading.unknown[name] = failure.message
                continue
            has_alarmed = name in self._guarding and max(risks.values(), default=0) >= _ALARM
            may_abstain = name in self._built_in and not has_alarmed
            if may_abstain and (unread := await self._by_language.highest(texts, view.caller)):
                reading.unknown[name] = self.why_unread(min(unread))
                if name in self._guarding:
                    log.warning("The classifier %s abstained: %s", name, reading.unknown[name])
                continue
            reading.labels[name] = scores = _invert_harmless(risks)
            reading.values[name] = reading.matches[name] = max(scores.values(), default=0)
        return reading


def _key(label: str) -> str:
    return "safe" if label_key(label) in ("safe", "benign") else label_key(label)


def _head_for(rule: ClassifierRule) -> str:
    for head, labels in _BUILT_IN.items():
        if set(map(_key, rule.labels)) <= set(map(_key, labels)):
            return head
    raise UserError(
        f'No built-in classifier has the labels of "{rule.name}". '
        "Set its model_path to a folder or huggingface repository that holds an ONNX model."
    )


def _risk_scores(rule: ClassifierRule, scores: Scores) -> Scores:
    """The scores under the rule's label names.

    A model's unnamed labels (LABEL_0...) are matched by position.
    """
    by_key = {_key(label): score for label, score in scores.items()}
    if by_key.keys() == {f"label {n}" for n in range(len(rule.labels))}:
        by_key |= {_key(label): by_key[f"label {n}"] for n, label in enumerate(rule.labels)}
    if missing := [label for label in rule.labels if _key(label) not in by_key]:
        raise ModelFailed(f"The model has no label {', '.join(missing)}; it has {', '.join(scores)}.")
    return _invert_harmless({label: by_key[_key(label)] for label in rule.labels})


def _invert_harmless(scores: Scores) -> Scores:
    """Inverts harmless labels' scores, so that a scan's maximum finds the least safe window."""
    return {label: 1 - score if is_harmless(label) else score for label, score in scores.items()}
