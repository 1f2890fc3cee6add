"""Sentence embeddings, computed in this process."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from modelyard.classifiers.calibration import Scale
from modelyard.classifiers.inference.batching import BatchQueue
from modelyard.classifiers.inference.encoder import Encoder
from modelyard.classifiers.interfaces import Vectors
from modelyard.config.schema.services.model_catalog import Admission
from modelyard.protocols.call import Caller


class Embedded(NamedTuple):
    vector: Vectors
    tokens: NDArray[np.int32]


def unit_length(vectors: Vectors) -> Vectors:
    scaled: Vectors = vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-9)
    return scaled


class LocalEmbedder:
    is_remote = False

    def __init__(self, name: str, encoder: Encoder, admission: Admission, scale: Scale) -> None:
        self.scale = scale
        self._encoder = encoder
        self.queue = BatchQueue(name, self.compute, admission)

    def compute(self, text: str) -> Embedded:
        encoding = self._encoder.tokenize(text)[0]
        output = self._encoder.forward(encoding)
        vector = unit_length(output if output.ndim == 1 else output.mean(axis=0))
        return Embedded(vector, np.array(encoding.ids, np.int32))

    async def embed(self, texts: Sequence[str], caller: Caller) -> Vectors:
        return np.array([each.vector for each in await self.queue.run(texts)])
