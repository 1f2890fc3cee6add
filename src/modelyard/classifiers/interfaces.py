"""The interfaces of embedders and classifiers, whether they run locally or remotely."""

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


class Abstained(ModelFailed):
    """A built-in model was given a language that it cannot read. Nothing is broken."""


@dataclass(frozen=True)
class ClassifierQuery:
    """What a chat model is asked about a text."""

    labels: tuple[str, ...]
    instructions: str


class Embedder(Protocol):
    scale: Scale
    is_remote: bool

    async def embed(self, texts: Sequence[str], caller: Caller) -> Vectors:
        """One unit vector per text. No text may be longer than SAMPLE_CHARACTERS."""


class Classifier(Protocol):
    labels: Sequence[str]  # empty if they are known only from its answers

    def windows(self, text: str) -> list[str]:
        """Splits a text into overlapping windows of the size that suits this model."""

    async def classify(self, texts: Sequence[str], caller: Caller) -> list[Scores]: ...
