"""Compares a text with lists of example phrases."""

from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path
from typing import Generic, TypeVar

import numpy as np

from modelyard.classifiers.interfaces import Embedder, Vectors
from modelyard.classifiers.windows import sample
from modelyard.config.schema.routing.knowledge_bases import PrototypeScoring
from modelyard.protocols.call import ANONYMOUS

K = TypeVar("K", bound=Hashable)


def read_labelled(file: Path) -> dict[str, list[str]]:
    """A line that starts with `## ` names the label of the lines below it."""
    phrases: dict[str, list[str]] = {}
    for section in file.read_text("utf-8").split("## ")[1:]:
        label, *lines = filter(None, section.splitlines())
        phrases.setdefault(label, []).extend(lines)
    return phrases


def built_in_exemplars(knowledge_base: str) -> dict[str, list[str]]:
    return read_labelled(Path(__file__).with_name("data") / f"{knowledge_base}.txt")


class PhraseBank:
    def __init__(self, vectors: Vectors, scoring: PrototypeScoring) -> None:
        self._vectors = _prototypes(vectors, scoring) if scoring.enabled else vectors
        self._scoring = scoring

    def cosines(self, texts: Vectors) -> Vectors:
        return texts @ self._vectors.T

    def score(self, text: Vectors) -> float:
        """A weighted blend of the best cosine and the mean of the `top_m` best."""
        nearest: list[float] = sorted(self.cosines(text).tolist())[-self._scoring.top_m :]
        weight = self._scoring.best_weight
        return weight * nearest[-1] + (1 - weight) * sum(nearest) / len(nearest)


class PhraseBanks(Generic[K]):
    """Lists of phrases, embedded on first use. Empty lists are left out."""

    def __init__(self, embedder: Embedder, lists: Mapping[K, tuple[Sequence[str], PrototypeScoring]]) -> None:
        self._embedder = embedder
        self._lists = lists
        self._banks: dict[K, PhraseBank] | None = None

    async def get(self) -> Mapping[K, PhraseBank]:
        if self._banks is None:
            # The phrases come from the config, so no caller's restrictions apply.
            self._banks = {
                key: PhraseBank(await self._embedder.embed(list(map(sample, phrases)), ANONYMOUS), scoring)
                for key, (phrases, scoring) in self._lists.items()
                if phrases
            }
        return self._banks


def _prototypes(vectors: Vectors, scoring: PrototypeScoring) -> Vectors:
    """One vector per cluster of near-duplicates. With `max_prototypes`, those that best cover the rest."""
    cosines = vectors @ vectors.T
    covered = np.full(len(vectors), -1.0)
    kept: list[int] = []
    is_open = np.ones(len(vectors), bool)
    for index in np.argsort(-cosines.sum(axis=1)):
        if is_open[index]:
            kept.append(int(index))
            is_open &= cosines[index] < scoring.cluster_similarity_threshold
    chosen: list[int] = []
    while scoring.max_prototypes and kept and len(chosen) < scoring.max_prototypes:
        chosen.append(kept.pop(int(np.maximum(cosines[kept], covered).sum(axis=1).argmax())))
        covered = np.maximum(covered, cosines[chosen[-1]])
    return vectors[chosen or kept]
