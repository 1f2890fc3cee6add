"""The Router Runtime: gives each task the model that the document chose for it.

Opening one costs nothing: libraries are imported, and models downloaded and loaded, when first asked for.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar
from weakref import WeakValueDictionary

from modelyard.base.problems import UserError
from modelyard.base.task import Task
from modelyard.classifiers import endpoints
from modelyard.classifiers.built_in import ENGLISH, MULTILINGUAL
from modelyard.classifiers.inference.model_files import find_files
from modelyard.classifiers.interfaces import Classifier, ClassifierQuery, Embedder
from modelyard.classifiers.windows import sample
from modelyard.config.schema.services.model_catalog import Admission, ModelBindings, ModelCatalog, ModelChoice
from modelyard.delivery.ask import Ask, ask
from modelyard.delivery.model import Model, ModelSource
from modelyard.protocols.call import Caller

if TYPE_CHECKING:
    from modelyard.classifiers.embedding import LocalEmbedder
    from modelyard.classifiers.external import Remote
    from modelyard.classifiers.interfaces import Vectors

T = TypeVar("T")

ENTITY_MODEL = ModelChoice("dslim/bert-base-NER", "d1a3e8f13f8c3566299d95fcfc9a8d2382a9affc")


class ClassifierRuntime:
    """Asking for a model raises UserError if it cannot be loaded; using one raises ModelFailed."""

    def __init__(
        self,
        catalog: ModelCatalog,
        models: ModelSource,
        previous: ClassifierRuntime | None = None,
        ask: Ask = ask,
    ) -> None:
        """`previous` is the runtime from before a reload. Its loaded models and caches are reused."""
        self.catalog = catalog
        self.built_in = MULTILINGUAL if catalog.multilingual else ENGLISH
        self._models = models
        self._ask = ask
        self._held: dict[Hashable, Any] = {}
        # Weak references, so that a model which the new config does not use is freed with the old runtime.
        self._loaded: WeakValueDictionary[Hashable, Any] = (
            previous._loaded if previous else WeakValueDictionary()
        )
        self._loading: asyncio.Lock = previous._loading if previous else asyncio.Lock()

    async def close(self) -> None:
        self._held.clear()

    async def embed(self, texts: Sequence[str], caller: Caller) -> Vectors:
        """Unit vectors, so that `a @ b` is a cosine. Only the start and end of a long text are embedded."""
        return await (await self.embedder()).embed([sample(text) for text in texts], caller)

    async def embedder(self, bindings: ModelBindings | None = None) -> Embedder:
        """Await it at start-up if `embed` will be needed, so that no request waits for a download."""
        choice = self.catalog.choice("embedding", bindings or {})
        if not choice.remote:
            return await self._local_embedder(choice)
        if ("embeddings", choice) not in self._held:
            external = await asyncio.to_thread(import_module, "modelyard.classifiers.external")
            dimensions = self.catalog.embeddings.semantic.endpoint.dimensions
            remote = self._remote("embedding", choice, "embeddings")
            self._held["embeddings", choice] = external.RemoteEmbedder(remote, dimensions)
        embedder: Embedder = self._held["embeddings", choice]
        return embedder

    async def classifier(
        self, task: str, choice: ModelChoice, head: str, question: ClassifierQuery
    ) -> Classifier:
        """The classifier for a task.

        `head` names the built-in default, and `question` prompts a chat model.
        """
        if choice.remote:
            return self._remote_classifier(task, choice, question)
        if choice.is_built_in:
            embedder = await self._local_embedder(choice=ModelChoice())

            def load_head() -> Classifier:
                from modelyard.classifiers.heads import Head

                return Head(head + self.built_in.head_suffix, embedder)

            return await self._load(ModelChoice(head), (id(embedder),), load_head)
        admission = self._admission(task, choice)

        def load() -> Classifier:
            from modelyard.classifiers.inference.encoder import Encoder
            from modelyard.classifiers.inference.onnx_classifiers import SequenceClassifier

            encoder = Encoder(find_files(choice), choice.max_tokens)
            return SequenceClassifier(Path(choice.artifact).name, encoder, admission)

        return await self._load(choice, ("labels", repr(admission)), load)

    async def entity_finder(self, choice: ModelChoice) -> Classifier:
        """A classifier whose labels are entity types."""
        if choice.remote:
            return self._remote_classifier("pii_classifier", choice, None)
        admission = self._admission("pii_classifier", choice)

        def load() -> Classifier:
            from modelyard.classifiers.inference.encoder import Encoder
            from modelyard.classifiers.inference.onnx_classifiers import EntityClassifier, NameFinder

            if choice.is_built_in:
                encoder = Encoder(find_files(ENTITY_MODEL, ("model.safetensors",)))
                return NameFinder("The named-entity model", encoder, admission)
            encoder = Encoder(find_files(choice), choice.max_tokens)
            return EntityClassifier(Path(choice.artifact).name, encoder, admission)

        return await self._load(choice, ("entities", repr(admission)), load)

    async def _local_embedder(self, choice: ModelChoice) -> LocalEmbedder:
        admission = self._admission("embedding", choice)
        built_in = self.built_in if choice.is_built_in else None
        choice = built_in.source if built_in else choice

        def load() -> LocalEmbedder:
            from modelyard.classifiers.calibration import OWN_COSINES
            from modelyard.classifiers.embedding import LocalEmbedder
            from modelyard.classifiers.inference.encoder import Encoder

            files = find_files(choice, built_in.weights) if built_in else find_files(choice)
            encoder, scale = Encoder(files, choice.max_tokens), built_in.scale if built_in else OWN_COSINES
            return LocalEmbedder("The embedding model", encoder, admission, scale)

        return await self._load(choice, ("embedding", built_in, repr(admission)), load)

    async def _load(self, choice: ModelChoice, use: tuple[Hashable, ...], load: Callable[[], T]) -> T:
        if (choice, use) not in self._held:
            async with self._loading:
                key = choice, use, _last_change(choice)
                try:
                    model = self._loaded.get(key) or await asyncio.to_thread(load)
                except UserError:
                    raise
                except Exception as error:  # onnxruntime and tokenizers raise no narrower type
                    name = choice.artifact or "The built-in model"
                    raise UserError(f"{name} cannot be loaded: {error}") from error
                self._held[choice, use] = self._loaded[key] = model
        held: T = self._held[choice, use]
        return held

    def _admission(self, task: str, choice: ModelChoice) -> Admission:
        limits = self.catalog.admission
        return limits.get(choice.deployment) or limits.get(task) or _USUAL_ADMISSION

    def _remote_classifier(
        self, task: str, choice: ModelChoice, question: ClassifierQuery | None
    ) -> Classifier:
        from modelyard.classifiers.external import ChatClassifier, HttpClassifier
        from modelyard.protocols.openai.chat.questions import capped

        external = self.catalog.external_named(choice.remote)
        is_own_model = external is None and "://" not in choice.remote
        remote = self._remote(task, choice, "text")
        if choice.adapter != "http_chat" and not is_own_model:
            return HttpClassifier(remote)
        if question is None:
            raise UserError(f"A chat model cannot serve {task}. Use http_classify or an ONNX model.")
        options = {"temperature": external.temperature if external else 0}
        return ChatClassifier(remote, question, options | capped(external.max_tokens if external else 256))

    def _remote(self, task: str, choice: ModelChoice, kind: Task) -> Remote:
        from modelyard.classifiers.external import Remote

        endpoint = self.catalog.embeddings.semantic.endpoint
        model: Model | None = None
        timeout = choice.timeout
        if external := self.catalog.external_named(choice.remote):
            model, timeout = endpoints.external_model(external), timeout or external.llm_timeout_seconds
        elif kind == "embeddings" and choice.remote == endpoint.base_url:
            model, timeout = endpoints.embedding_model(endpoint), endpoint.timeout_seconds
        elif "://" in choice.remote:
            model, timeout = endpoints.model_at(choice.remote), timeout or 30
        find = partial(self._models.find, choice.remote, kind) if model is None else lambda: model
        return Remote(f"The model for {task}", find, self._ask, timeout, self._admission(task, choice))


_USUAL_ADMISSION = Admission.model_construct()


def _last_change(choice: ModelChoice) -> float:
    folder = Path(choice.artifact)
    files = [*folder.glob("*.*"), *folder.glob("onnx/*.*")] if folder.is_absolute() else []
    return max((file.stat().st_mtime for file in files if file.exists()), default=0)
