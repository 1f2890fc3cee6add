"""Any ONNX model that labels a whole text, or the named entities in one."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from tokenizers import Encoding

from modelyard.classifiers.inference.batching import BatchQueue
from modelyard.classifiers.inference.encoder import Encoder, softmax
from modelyard.classifiers.interfaces import Scores, Vectors
from modelyard.classifiers.labels import entity_type, is_harmless
from modelyard.classifiers.personal_data.names import Names
from modelyard.classifiers.windows import passages
from modelyard.config.schema.services.model_catalog import Admission
from modelyard.protocols.call import Caller

_MIN_ENTITY_SCORE = 0.2
_LISTED_NAME = 0.9


@dataclass
class Entity:
    type: str
    start: int
    end: int
    score: float


class SequenceClassifier:
    output_dimensions = 1

    def __init__(self, name: str, encoder: Encoder, admission: Admission) -> None:
        self.labels: Sequence[str] = encoder.labels
        self._encoder = encoder
        self._queue = BatchQueue(name, self._compute, admission)
        [(_, output)] = encoder.read("Hello")
        if output.ndim != self.output_dimensions or output.shape[-1] != len(self.labels):
            unit = "text" if self.output_dimensions == 1 else "token"
            raise ValueError(f"it does not give each {unit} one score for each of config.json's id2label")

    def windows(self, text: str) -> list[str]:
        return passages(text, 1000)

    async def classify(self, texts: Sequence[str], caller: Caller) -> list[Scores]:
        return await self._queue.run(texts)

    def _compute(self, text: str) -> Scores:
        parts = [self._shares(logits).tolist() for _, logits in self._encoder.read(text)]
        by_label = zip(self.labels, zip(*parts, strict=True), strict=True)
        return {label: min(shares) if is_harmless(label) else max(shares) for label, shares in by_label}

    def _shares(self, logits: Vectors) -> Vectors:
        if len(logits) == 1 or self._encoder.config.get("problem_type") == "multi_label_classification":
            return np.asarray((1 + np.tanh(logits / 2)) / 2, np.float32)
        return softmax(logits)


class EntityClassifier(SequenceClassifier):
    """Scores each type of entity by its likeliest occurrence."""

    output_dimensions = 2

    def __init__(self, name: str, encoder: Encoder, admission: Admission) -> None:
        super().__init__(name, encoder, admission)
        types = [entity_type(label) for label in encoder.labels]
        self.labels = sorted(set(types) - {""})
        self._merge = np.array([[each == label for label in self.labels] for each in types], np.float32)

    def windows(self, text: str) -> list[str]:
        return passages(text, 600)

    def _compute(self, text: str) -> Scores:
        best = dict.fromkeys(self.labels, 0.0)
        for entity in (entity for part in self._encoder.read(text) for entity in self._entities(*part)):
            best[entity.type] = max(best[entity.type], self._score(entity, text))
        return best

    def _entities(self, encoding: Encoding, logits: Vectors) -> list[Entity]:
        """Groups adjacent words of one type. A word is labelled by its first token, as in training."""
        shares = softmax(logits) @ self._merge
        entities: list[Entity] = []
        word_before, is_inside = None, False
        for word, (start, end), kind, score in zip(
            encoding.word_ids, encoding.offsets, shares.argmax(axis=1), shares.max(axis=1), strict=True
        ):
            if word is None:
                continue
            if word != word_before:
                continues = is_inside and entities[-1].type == self.labels[kind]
                if is_inside := bool(score >= _MIN_ENTITY_SCORE):
                    if not continues:
                        entities.append(Entity(self.labels[kind], start, end, 0))
                    entities[-1].score = max(entities[-1].score, float(score))
            if is_inside:
                entities[-1].end = end
            word_before = word
        return entities

    def _score(self, entity: Entity, text: str) -> float:
        return entity.score


class NameFinder(EntityClassifier):
    """The built-in NER model. It tags every proper name, so those that identify nobody are filtered out."""

    def __init__(self, name: str, encoder: Encoder, admission: Admission) -> None:
        super().__init__(name, encoder, admission)
        self._names = Names(encoder.vocabulary())

    def windows(self, text: str) -> list[str]:
        return [each for part in self._names.excerpts(text) for each in passages(part, 600)]

    def _compute(self, text: str) -> Scores:
        scores = super()._compute(text)
        if self._names.has_name_in_another_script(text):
            return {**scores, "PERSON": max(scores["PERSON"], _LISTED_NAME)}
        return scores

    def _score(self, entity: Entity, text: str) -> float:
        if not self._names.is_personal(entity.type, text, entity.start, entity.end):
            return 0
        is_likely = entity.type == "PERSON" and entity.score > 0.5
        if is_likely and self._names.is_listed(text[entity.start : entity.end]):
            return max(entity.score, _LISTED_NAME)
        return entity.score
