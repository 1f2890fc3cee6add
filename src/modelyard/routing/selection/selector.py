"""What every selection algorithm provides."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from modelyard.config.schema.routing.decisions import Decision
from modelyard.delivery.model import Model
from modelyard.delivery.plan import Candidate, Stage
from modelyard.delivery.replicas.breaker import Breaker
from modelyard.protocols.errors import GatewayError
from modelyard.routing.signals.signal import SignalSetup
from modelyard.routing.signals.view import View


class Prediction(NamedTuple):
    score: float
    cost: float  # dollars


@dataclass(slots=True, eq=False)
class Option:
    """One of a decision's models, with the outcome of qualifying and ranking it."""

    name: str
    candidate: Candidate | None  # None if it did not qualify
    note: str = ""
    tier: int = 0
    detail: str = ""  # follows the note in a preview. It may quote the prompt, so no record has it.
    score: float | None = None
    prediction: Prediction | None = None  # a fitted router's, in a preview
    share: float | None = None  # of the requests, by weight, in a preview
    stage: Stage | None = None  # wraps the delivery if this option is ranked first

    @property
    def model(self) -> Model:
        assert self.candidate is not None, "selectors see only qualified models"
        return self.candidate.model

    @property
    def breaker(self) -> Breaker:
        assert self.candidate is not None, "selectors see only qualified models"
        return self.candidate.breaker


class Selector(ABC):
    drops_models = False  # if so, it runs even when there is only one option
    reaches_out = False  # it calls or starts a model, so it is not run just to order fallbacks

    def __init__(self, decision: Decision, setup: SignalSetup) -> None:
        self.decision = decision

    @classmethod
    async def compile(cls, decision: Decision, setup: SignalSetup) -> Self:
        """Raises UserError."""
        return cls(decision, setup)

    @abstractmethod
    async def rank(self, options: list[Option], view: View) -> list[Option]:
        """Best first, and at least one. Ties and missing data keep the document's order."""

    async def order_fallbacks(self, options: list[Option], view: View) -> list[Option]:
        """As `rank`, for a request whose first model is settled already."""
        return options if self.reaches_out else await self.rank(options, view)

    def mean_score(self, option: Option) -> float | None:
        """How well the model did on the outcomes that this selector was fitted on, if any."""
        return None

    def give_up(self, options: list[Option], reason: str) -> list[Option]:
        if self.decision.algorithm.on_error == "fail":
            message = f'Decision "{self.decision.name}" could not select a model: {reason.rstrip(".")}.'
            raise GatewayError(503, "no_eligible_model", message)
        options[0].note, options[0].detail = "first in the list, as selection failed", f": {reason}"
        return options


def by_score(options: Sequence[Option], scores: Sequence[float | None]) -> list[Option]:
    """Highest first, and those with no score last."""
    for option, score in zip(options, scores, strict=True):
        option.score = score
    return sorted(options, key=lambda option: (option.score is None, -(option.score or 0)))
