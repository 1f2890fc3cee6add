"""The built-in classifiers: linear heads over a text's embedding and its tokens. `fitting/` makes them."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from modelyard.classifiers.embedding import Embedded, LocalEmbedder
from modelyard.classifiers.inference.encoder import softmax
from modelyard.classifiers.interfaces import Scores
from modelyard.classifiers.windows import sentences
from modelyard.protocols.call import Caller

FORMAT = 1
BUCKETS = 1 << 15
FOLDER = Path(__file__).with_name("data")


def token_buckets(tokens: NDArray[np.int32]) -> NDArray[np.int64]:
    """The distinct tokens and pairs of neighbouring tokens, hashed."""
    ids = tokens.astype(np.int64)
    pairs = (ids[:-1] * 40_503 + ids[1:]) * 2_654_435_761 >> 13
    return np.unique(np.concatenate([ids, pairs]) % BUCKETS)


class Head:
    def __init__(self, name: str, embedder: LocalEmbedder) -> None:
        self._embedder = embedder
        with np.load(FOLDER / f"{name}.v{FORMAT}.npz") as stored:
            self.labels: Sequence[str] = stored["labels"].tolist()
            self._meaning, self._bias = stored["meaning"], stored["bias"]
            self._wording = stored["wording"] * stored["wording_step"]

    def windows(self, text: str) -> list[str]:
        return sentences(text)

    async def classify(self, texts: Sequence[str], caller: Caller) -> list[Scores]:
        return [self.score(each) for each in await self._embedder.queue.run(texts)]

    def score(self, text: Embedded) -> Scores:
        buckets = token_buckets(text.tokens)
        wording = self._wording[buckets].sum(axis=0) / len(buckets) ** 0.5
        shares = softmax(text.vector @ self._meaning + wording + self._bias)
        return dict(zip(self.labels, shares.tolist(), strict=True))
