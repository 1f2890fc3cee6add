"""What every type of signal provides.

One `Signal` holds all the rules of one type in one recipe, and is read at most once for a request.
The names that conditions may use are the schema's business (`config.schema.signals`), since a
document is checked without compiling it.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, IntEnum, auto
from typing import Any, Literal, Self

from modelyard.config.schema.routing.recipes import RecipeRouting
from modelyard.config.specs import Config
from modelyard.delivery.model import ModelSource
from modelyard.routing.resources import Resources
from modelyard.routing.signals.view import View

# Only a model's scores can rank decisions against each other, and only scores of one kind.
ScoreKind = Literal["rule", "probability", "similarity"]


class Cost(IntEnum):
    """Cheap signals are read first, and may make dear ones needless."""

    LOOKUP = 0
    SCAN = 1
    STATISTICS = 2
    EMBEDDING = 3
    CLASSIFIER = 4
    REMOTE = 5


class SignalScope(Enum):
    """What a signal looks at, which tells a private decision how to have it read a whole request."""

    REQUEST = auto()  # the request as a whole, whichever turn is the latest
    TEXTS = auto()  # all of the texts that its view gives it
    SAMPLE = auto()  # a few hundred characters


@dataclass(slots=True)
class Reading:
    """What one type of signal found, by the names that conditions use (`NAME:hard` for complexity)."""

    matches: dict[str, float] = field(default_factory=dict)  # with their confidence, from 0 to 1
    kind: ScoreKind = "rule"
    values: dict[str, float] = field(default_factory=dict)  # measured, matched or not; also `NAME:margin`
    labels: dict[str, Mapping[str, float]] = field(default_factory=dict)  # a rule's score for each label
    metrics: dict[tuple[str, str], float] = field(default_factory=dict)  # by knowledge base and metric
    unknown: dict[str, str] = field(default_factory=dict)  # names that could not be judged, and why
    abstains: bool = False  # they are unknown only because the model cannot read the language


@dataclass(frozen=True)
class SignalSetup:
    """What a recipe's signals and selectors are compiled from."""

    config: Config
    models: ModelSource
    recipe: str
    routing: RecipeRouting  # its `signals` and `model_bindings`
    resources: Resources
    # By condition type, the names that decisions and projections refer to. `kb_metric` holds knowledge bases.
    used: Mapping[str, Collection[str]]
    used_for_privacy: Mapping[str, Collection[str]] = field(default_factory=dict)  # by `private_only` ones
    measured: Collection[tuple[str, str]] = ()  # types and names whose scores are read, not only their match
    compared: Mapping[str, Collection[str]] = field(default_factory=dict)  # whose scores may rank decisions
    used_to_refuse: Mapping[str, Collection[str]] = field(default_factory=dict)  # by `fast_response` ones


class Signal(ABC):
    cost: Cost = Cost.LOOKUP
    # A guard reads all of its text, and its failure refuses the request unless the document says otherwise.
    guards: bool = False
    unavailable: str = ""  # why its model could not be loaded, which was logged then

    @property
    def scope(self) -> SignalScope:
        return SignalScope.SAMPLE

    def matches_by_finding(self, name: str) -> bool:
        """Whether a rule that matches one text also matches any set of texts that holds it."""
        return False

    @classmethod
    @abstractmethod
    async def compile(cls, rules: Sequence[Any], setup: SignalSetup) -> Self:
        """`rules` is the recipe's list for this type. Raises UserError."""

    @abstractmethod
    async def read(self, view: View) -> Reading:
        """Raising GatewayError makes every name unknown. A rule's `composer` is applied by the caller."""
