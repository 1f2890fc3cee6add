"""Signals that compare the request with phrases from the document, or with earlier turns."""

from modelyard.base.problems import UserError
from modelyard.classifiers.interfaces import Classifier, ClassifierQuery, ModelFailed
from modelyard.classifiers.labels import label_key
from modelyard.classifiers.windows import sample
from modelyard.config.schema.routing.learned_signals import (
    ComplexityRule,
    EmbeddingRule,
    PreferenceRule,
    ReaskRule,
)
from modelyard.config.schema.services.model_catalog import ModelChoice
from modelyard.routing.signals.follow_ups import is_follow_up
from modelyard.routing.signals.learned.base import LearnedSignal
from modelyard.routing.signals.signal import Reading, SignalScope
from modelyard.routing.signals.view import View


class Embedding(LearnedSignal[EmbeddingRule]):
    async def load(self) -> None:
        self.rules = [rule for rule in self.rules if rule.query_modality == "text" and rule.candidates]
        self._banks = await self.load_banks(
            {
                (rule.name, sign): (phrases, rule.prototype_scoring)
                for rule in self.rules
                for sign, phrases in ((1, rule.candidates), (-1, rule.negative_candidates))
            }
        )

    async def measure(self, view: View) -> Reading:
        vector, banks = await self.ranking_vector(view), await self._banks.get()
        scores = dict.fromkeys((rule.name for rule in self.rules), 0.0)
        for rule in self.rules:
            for sign in (1, -1):
                if bank := banks.get((rule.name, sign)):
                    is_mean = rule.aggregation_method == "mean"
                    cosine = float(bank.cosines(vector).mean()) if is_mean else bank.score(vector)
                    scores[rule.name] += sign * self.embedder.scale.similarity(cosine)
        settings = self.catalog.embeddings.semantic.embedding_config
        passed = [rule.name for rule in self.rules if scores[rule.name] >= rule.threshold]
        if not passed and settings.enable_soft_matching:
            passed = [name for name, score in scores.items() if score >= settings.min_score_threshold]
        best = sorted(passed, key=scores.__getitem__, reverse=True)[: settings.top_k or None]
        return Reading({name: max(0, scores[name]) for name in best}, "similarity", scores)


class Complexity(LearnedSignal[ComplexityRule]):
    task = "complexity"
    _scorer: Classifier | None = None

    async def load(self) -> None:
        if not (choice := self.choice()).is_built_in:
            question = ClassifierQuery(
                ("easy", "hard"), "Judge how much reasoning it takes to answer the request."
            )
            self._scorer = await self.load_classifier(choice, "", question)
            return
        if bare := [rule.name for rule in self.rules if not (rule.hard and rule.easy)]:
            raise UserError(f"List hard and easy candidates for {', '.join(bare)}, or bind a scoring model.")
        usual = self.catalog.modules.complexity.prototype_scoring
        self._banks = await self.load_banks(
            {
                (rule.name, level): (phrases.candidates, rule.prototype_scoring or usual)
                for rule in self.rules
                for level, phrases in (("hard", rule.hard), ("easy", rule.easy))
                if phrases
            }
        )

    async def measure(self, view: View) -> Reading:
        reading = Reading(kind="similarity")
        for rule, margin in zip(self.rules, await self._margins(view), strict=True):
            reading.matches[f"{rule.name}:{_level(rule, margin)}"] = min(1, abs(margin))
            reading.values[rule.name] = reading.values[f"{rule.name}:margin"] = margin
        return reading

    async def _margins(self, view: View) -> list[float]:
        if self._scorer:
            [scores] = await self._scorer.classify([sample(view.ranking_text)], view.caller)
            by_key = {label_key(label): score for label, score in scores.items()}
            if len(by_key) != 1 and "hard" not in by_key:
                raise ModelFailed("The complexity model must give one score, or the labels hard and easy.")
            return [by_key.get("hard", sum(by_key.values())) - by_key.get("easy", 0)] * len(self.rules)
        vector = await self.ranking_vector(view)
        nearness = {key: bank.score(vector) for key, bank in (await self._banks.get()).items()}
        gain = self.embedder.scale.margin_gain
        return [
            gain * (nearness.get((rule.name, "hard"), 0) - nearness.get((rule.name, "easy"), 0))
            for rule in self.rules
        ]


def _level(rule: ComplexityRule, margin: float) -> str:
    if rule.hard_below is not None and rule.easy_above is not None:
        return "hard" if margin < rule.hard_below else "easy" if margin > rule.easy_above else "medium"
    above = rule.threshold if rule.hard_above is None else rule.hard_above
    below = -rule.threshold if rule.easy_below is None else rule.easy_below
    return "hard" if margin > above else "easy" if margin < below else "medium"


class Reask(LearnedSignal[ReaskRule]):
    @property
    def scope(self) -> SignalScope:
        return SignalScope.REQUEST

    async def load(self) -> None:
        await self.load_embedder()

    async def measure(self, view: View) -> Reading:
        turns = view.written_turns[-1 - max(rule.lookback_turns for rule in self.rules) :]
        # Repeating a follow-up such as "continue" is not asking again.
        if len(turns) < 2 or is_follow_up(turns[-1]):
            return Reading(kind="similarity")
        vectors = await self.embedder.embed(list(map(sample, turns)), view.caller)
        similarities = list(map(self.embedder.scale.repetition, (vectors[:-1] @ vectors[-1]).tolist()))
        reachable = [rule for rule in self.rules if rule.lookback_turns < len(turns)]
        lowest = {rule.name: min(similarities[-rule.lookback_turns :]) for rule in reachable}
        passed = [rule for rule in reachable if lowest[rule.name] >= rule.threshold]
        longest = max((rule.lookback_turns for rule in passed), default=0)
        matches = {rule.name: lowest[rule.name] for rule in passed if rule.lookback_turns == longest}
        return Reading(matches, "similarity", lowest)


class Preference(LearnedSignal[PreferenceRule]):
    _chooser: Classifier | None = None

    async def load(self) -> None:
        settings = self.catalog.modules.classifier.preference
        self._lead = settings.prototype_scoring.margin_threshold if settings.prototype_scoring else 0
        if self.catalog.external_named("preference") and not settings.use_contrastive:
            described = "".join(f"\n{rule.name}: {rule.description}" for rule in self.rules)
            labels = (*(rule.name for rule in self.rules), "other")
            question = ClassifierQuery(labels, f"Choose the preference that the request shows.{described}")
            choice = ModelChoice(remote="preference", adapter="http_chat")
            self._chooser = await self.load_classifier(choice, "", question)
            return
        self._banks = await self.load_banks(
            {
                rule.name: (
                    [*rule.examples, *filter(None, [rule.description])] or [rule.name],
                    settings.prototype_scoring,
                )
                for rule in self.rules
            }
        )

    async def measure(self, view: View) -> Reading:
        if self._chooser:
            [verdict] = await self._chooser.classify([sample(view.ranking_text)], view.caller)
            return Reading({rule.name: 1.0 for rule in self.rules if verdict[rule.name]}, "probability")
        vector, similarity = await self.ranking_vector(view), self.embedder.scale.similarity
        scores = {name: similarity(bank.score(vector)) for name, bank in (await self._banks.get()).items()}
        best, *others = sorted(self.rules, key=lambda rule: -scores[rule.name])
        needed = max([best.threshold, *(scores[rule.name] + self._lead for rule in others)])
        matches = {best.name: scores[best.name]} if scores[best.name] >= needed else {}
        return Reading(matches, "similarity", scores)
