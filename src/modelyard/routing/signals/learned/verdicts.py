"""Signals that give the request one label from a fixed set."""

from typing import ClassVar

from modelyard.base.problems import UserError
from modelyard.classifiers.interfaces import Abstained, ClassifierQuery
from modelyard.classifiers.labels import label_key
from modelyard.classifiers.windows import sample
from modelyard.config.schema.routing.learned_signals import (
    DOMAINS,
    DomainRule,
    FactCheckRule,
    ModalityRule,
    UserFeedbackRule,
)
from modelyard.routing.signals.learned.base import LearnedSignal, R
from modelyard.routing.signals.signal import Cost, Reading
from modelyard.routing.signals.view import View

# What published models call the same labels.
_SYNONYMS = {"fact check needed": "needs fact check", "sat": "satisfied"}


def _key(label: str) -> str:
    return _SYNONYMS.get(label_key(label), label_key(label))


class Verdict(LearnedSignal[R]):
    head: ClassVar[str]
    question: ClassVar[ClassifierQuery]
    usual_threshold: ClassVar[float]
    when_unsure = ""

    async def load(self) -> None:
        self._classifier = await self.load_classifier(self.choice(), self.head, self.question)
        known = set(map(_key, self._classifier.labels))
        if (
            known
            and not self.choice().is_built_in
            and all(known.isdisjoint(self._labels(it)) for it in self.rules)
        ):
            raise UserError(f"The model's labels match no rule: {', '.join(self._classifier.labels)}.")

    async def measure(self, view: View) -> Reading:
        scores = await self._scores(view.ranking_text, view)
        return self._reading(self._sure_label(scores) or self.when_unsure, scores)

    async def _scores(self, text: str, view: View) -> dict[str, float]:
        if self.choice().is_built_in:
            await self.require_language(text)
        [scores] = await self._classifier.classify([sample(text)], view.caller)
        return {_key(label): score for label, score in scores.items()}

    def _threshold(self) -> float:
        return self.usual_threshold if self.module.threshold is None else self.module.threshold

    def _sure_label(self, scores: dict[str, float]) -> str:
        best = max(scores, key=scores.__getitem__, default="")
        return best if best and scores[best] >= self._threshold() else ""

    def _labels(self, rule: R) -> list[str]:
        return [label_key(rule.name)]

    def _reading(self, verdict: str, scores: dict[str, float]) -> Reading:
        reading, verdict = Reading(kind="probability"), label_key(verdict)
        for rule in self.rules:
            labels = self._labels(rule)
            reading.values[rule.name] = max(scores.get(label, 0) for label in labels)
            if verdict in labels:
                reading.matches[rule.name] = scores.get(verdict, 0)
        return reading


class Domain(Verdict[DomainRule]):
    task, head, usual_threshold = "domain_classifier", "domain", 0.5
    question = ClassifierQuery(DOMAINS, "Name the subject of the request.")

    async def load(self) -> None:
        self.when_unsure = self.catalog.modules.classifier.domain.fallback_category
        await super().load()

    async def measure(self, view: View) -> Reading:
        try:
            return await super().measure(view)
        except Abstained:
            if not self.when_unsure:
                raise
            return self._reading(self.when_unsure, {})

    def _labels(self, rule: DomainRule) -> list[str]:
        return [label_key(each) for each in (rule.name, *rule.mmlu_categories)]


class FactCheck(Verdict[FactCheckRule]):
    task, head, usual_threshold = "fact_check_classifier", "fact_check", 0.6
    when_unsure = "no_fact_check_needed"
    question = ClassifierQuery(
        ("needs_fact_check", "no_fact_check_needed"),
        "Judge whether answering the request means stating facts about the world that could be checked.",
    )


class UserFeedback(Verdict[UserFeedbackRule]):
    task, head, usual_threshold = "feedback_detector", "feedback", 0.7
    question = ClassifierQuery(
        ("satisfied", "need_clarification", "wrong_answer", "want_different", "none"),
        "The text follows an assistant's answer. Name the feedback that it gives, or none.",
    )

    async def measure(self, view: View) -> Reading:
        if not view.follows_assistant:
            return Reading(kind="probability")
        scores = await self._scores(view.written_text, view)
        return self._reading(self._sure_label(scores), scores)


class Modality(Verdict[ModalityRule]):
    task, head = "modality_detector", "modality"
    question = ClassifierQuery(
        ("AR", "DIFFUSION", "BOTH"), "Does the request want text (AR), a new image (DIFFUSION) or both?"
    )

    async def load(self) -> None:
        self._settings = self.catalog.modules.modality_detector
        if self._settings.method == "keyword":
            self.cost = Cost.SCAN
        else:
            await super().load()

    async def measure(self, view: View) -> Reading:
        method = self._settings.method
        try:
            scores = {} if method == "keyword" else await self._scores(view.ranking_text, view)
        except Abstained:
            if method == "classifier" or not (self._settings.keywords or self._settings.both_keywords):
                raise
            scores = {}
        if (verdict := self._sure_label(scores)) or method == "classifier":
            return self._reading(verdict or "ar", scores)
        text, verdict = view.ranking_text.casefold(), "ar"
        for label, words in (("diffusion", self._settings.keywords), ("both", self._settings.both_keywords)):
            if any(word.casefold() in text for word in words):
                verdict = label
        return self._reading(verdict, {verdict: 1.0})

    def _threshold(self) -> float:
        return self._settings.threshold or self._settings.confidence_threshold
