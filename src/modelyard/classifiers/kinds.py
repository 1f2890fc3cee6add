"""What signals ask of a model, wherever it runs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

from modelyard.protocols.call import Caller
from modelyard.protocols.errors import GatewayError

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    from modelyard.classifiers.calibration import Scale

    Vectors = NDArray[np.float32]
else:
    Vectors = Any  # numpy is imported only once a model is needed

Scores = Mapping[str, float]  # by label, or by type of entity


class ModelFailed(GatewayError):
    """A signal's model gave no answer: it is overloaded, unreachable or broken."""

    def __init__(self, message: str) -> None:
        super().__init__(503, "classifier_unavailable", message)


@dataclass(frozen=True)
class ClassifierQuery:
    """What a chat model is asked about a text."""

    labels: tuple[str, ...]
    instructions: str


class Embedder(Protocol):
    scale: Scale
    is_remote: bool

    async def embed(self, texts: Sequence[str], caller: Caller) -> Vectors:
        """One row of length 1 for each text. Texts must be no longer than a sample."""


class Classifier(Protocol):
    labels: Sequence[str]  # empty if only its answers tell

    def windows(self, text: str) -> list[str]:
        """All of a text, in the overlapping parts that this model reads best."""

    async def classify(self, texts: Sequence[str], caller: Caller) -> list[Scores]: ...
