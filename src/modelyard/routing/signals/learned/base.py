"""What the signals that need a model share: loading it, and what happens when it fails."""

from __future__ import annotations

import asyncio
import logging
from abc import abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Self, TypeVar

from modelyard.base.problems import UserError
from modelyard.classifiers.built_in import MULTILINGUAL
from modelyard.classifiers.interfaces import Abstained, Classifier, ClassifierQuery, ModelFailed, Scores
from modelyard.classifiers.languages import language_outside
from modelyard.classifiers.runtime import ClassifierRuntime
from modelyard.classifiers.scanning import Scanner
from modelyard.classifiers.windows import SAMPLE_CHARACTERS, overlapping, sample
from modelyard.config.schema.routing.knowledge_bases import PrototypeScoring
from modelyard.config.schema.routing.learned_signals import LearnedRule
from modelyard.config.schema.services.model_catalog import ModelChoice
from modelyard.protocols.call import Caller
from modelyard.routing.signals.signal import Cost, Reading, Signal, SignalScope, SignalSetup
from modelyard.routing.signals.view import View

if TYPE_CHECKING:
    from modelyard.classifiers.interfaces import Vectors
    from modelyard.classifiers.phrases import PhraseBanks

log = logging.getLogger(__name__)

_LARGEST_GATHERED_INLINE = 32_000

R = TypeVar("R", bound=LearnedRule)
K = TypeVar("K")


class LearnedSignal(Signal, Generic[R]):
    cost = Cost.EMBEDDING
    task: ClassVar[str] = ""  # its name in the model catalog
    # If true, a model that fails to load stops start-up, since a guard would otherwise fail open.
    is_essential: ClassVar[bool] = False

    def __init__(self, rules: Sequence[R], setup: SignalSetup, runtime: ClassifierRuntime) -> None:
        self.rules = rules
        self.setup = setup
        self.runtime = runtime
        self.catalog = runtime.catalog
        self.module = runtime.catalog.module(self.task)
        self._phrase_languages: set[str | None] = set()

    @classmethod
    async def compile(cls, rules: Sequence[Any], setup: SignalSetup) -> Self:
        signal = cls(rules, setup, setup.resources.classifiers)
        try:
            if signal.module.enabled:
                await signal.load()
        except (UserError, ModelFailed) as error:
            names = ", ".join(rule.name for rule in rules)
            if cls.is_essential:
                raise UserError(f"The model for {names} is not usable. {error}") from error
            log.warning("%s will be unknown until the configuration is reloaded. %s", names, error)
            signal.unavailable = str(error)
        return signal

    async def read(self, view: View) -> Reading:
        if self.unavailable:
            raise ModelFailed(self.unavailable)
        try:
            return await self.measure(view) if self.module.enabled else Reading()
        except ModelFailed as failure:
            if not self.guards or self.module.on_error is None:
                raise
            log.warning("A guard failed, and on_error says %s: %s", self.module.on_error, failure.message)
            return Reading({rule.name: 1.0 for rule in self.rules if self.module.on_error == "block"})

    async def require_language(self, text: str) -> None:
        """Raises Abstained if the built-in model cannot read the text.

        A rule that has phrases in the text's language was written for it, so it is let judge.
        """
        language = await language_outside(self.runtime.built_in.languages, sample(text))
        if language and language not in self._phrase_languages:
            raise Abstained(self.why_unread(language))

    def why_unread(self, language: str) -> str:
        remedy = (
            "Name a model that can under global.model_catalog"
            if self.catalog.multilingual or language not in MULTILINGUAL.languages
            else "Set global.model_catalog.multilingual to true"
        )
        return f'its built-in model cannot read the language "{language}". {remedy}.'

    @abstractmethod
    async def load(self) -> None: ...

    @abstractmethod
    async def measure(self, view: View) -> Reading: ...

    def choice(self, task: str = "") -> ModelChoice:
        return self.catalog.choice(task or self.task, self.setup.routing.model_bindings)

    def choice_for_rule(self, task: str, model: str, otherwise: ModelChoice) -> ModelChoice:
        """The binding for one rule, else the model that the rule names."""
        bound = self.choice(task)
        return bound if bound != ModelChoice() else self.catalog.named(model) if model else otherwise

    async def load_classifier(self, choice: ModelChoice, head: str, question: ClassifierQuery) -> Classifier:
        if not choice.is_built_in:
            self.cost = max(self.cost, Cost.REMOTE if choice.remote else Cost.CLASSIFIER)
        return await self.runtime.classifier(self.task or "classifier", choice, head, question)

    async def load_embedder(self) -> None:
        self.embedder = await self.runtime.embedder(self.setup.routing.model_bindings)
        if self.embedder.is_remote:
            self.cost = Cost.REMOTE

    async def load_banks(
        self, lists: Mapping[K, tuple[Sequence[str], PrototypeScoring | None]]
    ) -> PhraseBanks[K]:
        await self.load_embedder()
        settings = self.catalog.embeddings.semantic.embedding_config
        usual = settings.prototype_scoring or PrototypeScoring()
        phrases = await asyncio.to_thread(import_module, "modelyard.classifiers.phrases")
        banks: PhraseBanks[K] = phrases.PhraseBanks(
            self.embedder, {key: (texts, scoring or usual) for key, (texts, scoring) in lists.items()}
        )
        if self.choice("embedding").is_built_in:
            readable = self.runtime.built_in.languages
            for text in (text for texts, _ in lists.values() for text in texts):
                self._phrase_languages.add(await language_outside(readable, sample(text)))
        if settings.preload_embeddings and not self.embedder.is_remote:
            await banks.get()
        return banks

    async def ranking_vector(self, view: View) -> Vectors:
        if self.choice("embedding").is_built_in:
            await self.require_language(view.ranking_text)
        vector: Vectors = (await self.embedder.embed([sample(view.ranking_text)], view.caller))[0]
        return vector


class GuardSignal(LearnedSignal[R]):
    cost = Cost.CLASSIFIER
    guards = True
    is_essential = True
    condition_type: ClassVar[str]

    def __init__(self, rules: Sequence[R], setup: SignalSetup, runtime: ClassifierRuntime) -> None:
        super().__init__(rules, setup, runtime)
        self._by_language = language_scanner(self.readable_languages())

    def readable_languages(self) -> Collection[str]:
        return self.runtime.built_in.languages

    async def abstain_if_unread(self, rule: R, texts: list[str], view: View, reading: Reading) -> None:
        """For a rule whose built-in model found nothing, which proves nothing of a text it cannot read."""
        if not (languages := await self._by_language.highest(texts, view.caller, settles=bool)):
            return
        reason = self.why_unread(min(languages))
        if self.module.on_error is None:
            reading.unknown[rule.name], reading.abstains = reason, True
            return
        log.warning("A guard abstained, and on_error says %s: %s", self.module.on_error, reason)
        if self.module.on_error == "block":
            reading.matches[rule.name] = 1.0

    @property
    def scope(self) -> SignalScope:
        reads_history = all(getattr(rule, "include_history", False) for rule in self.rules)
        return SignalScope.REQUEST if reads_history else SignalScope.TEXTS

    def matches_by_finding(self, name: str) -> bool:
        return True

    def is_measured(self, rule: R) -> bool:
        """Whether a condition or a projection reads its score."""
        return (self.condition_type, rule.name) in self.setup.measured

    def may_stop_early(self, rule: R) -> bool:
        """Whether a scan may stop at the first match, because nothing reads the exact score."""
        return not (self.is_measured(rule) or rule.name in self.setup.compared.get(self.condition_type, ()))

    async def worst(
        self, scanner: Scanner, rule: R, texts: list[str], view: View, label: str, threshold: float
    ) -> float:
        settles = (lambda scores: scores.get(label, 0) >= threshold) if self.may_stop_early(rule) else None
        return (await scanner.highest(texts, view.caller, settles)).get(label, 0)


async def guarded_texts(view: View, include_history: bool) -> list[str]:
    return (
        await gathered(view, lambda: view.forwarded) if include_history or view.is_everything else [view.text]
    )


async def gathered(view: View, gather: Callable[[], K]) -> K:
    """Runs work that walks the whole body, on a thread if the body is large."""
    return await asyncio.to_thread(gather) if len(view.call.raw) > _LARGEST_GATHERED_INLINE else gather()


def language_scanner(readable: Collection[str]) -> Scanner:
    """Its labels are the languages of the passages that are in none of the readable ones."""

    async def judge(windows: Sequence[str], caller: Caller) -> list[Scores]:
        found = [await language_outside(readable, window) for window in windows]
        return [{language: 1.0} if language else {} for language in found]

    return Scanner(lambda block: list(overlapping(block, SAMPLE_CHARACTERS)), judge)


def scanner_of(classifier: Classifier, reduce: Callable[[Scores], Scores]) -> Scanner:
    async def judge(windows: Sequence[str], caller: Caller) -> list[Scores]:
        return list(map(reduce, await classifier.classify(windows, caller)))

    return Scanner(classifier.windows, judge)
