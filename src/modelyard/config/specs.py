"""A document's models, merged with the catalog's defaults into all that a request needs."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from modelyard.base.problems import Problem
from modelyard.config.identity import CloudSpec
from modelyard.config.origin import Origin
from modelyard.config.prices.model_pricing import ModelPricing
from modelyard.config.resolve.reasoning import ReasoningControls
from modelyard.config.schema.document import Document
from modelyard.config.schema.models.parameters import ModelParameters
from modelyard.config.schema.models.reliability import Reliability
from modelyard.protocols.quirks.target import Traits


@dataclass(frozen=True)
class Card:
    """What routing knows of a model. None means unknown."""

    description: str = ""
    stated_window: int | None = None  # by the document, the catalog or the model's own files
    max_output_tokens: int | None = None
    # Recognized names only, with aliases resolved. Empty for an unannotated model.
    capabilities: frozenset[str] = frozenset()
    labels: frozenset[str] = frozenset()  # descriptive capability names, and tags
    billions_of_parameters: float | None = None
    loras: tuple[str, ...] = ()
    # By reasoning effort ("" for none; "enabled" and "disabled" are efforts too), then by index ID, from
    # 0 to 100 unless the index has a scale of its own. An operator's rating is under its benchmark's ID.
    quality: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    truncate_inputs: bool = False  # of a text that is too long to embed
    # The price table's. It refuses no request, since a provider may grant an account more.
    listed_window: int | None = None
    trained_window: int | None = None  # the most that a local model's context can be set to

    @property
    def context_window(self) -> int | None:
        return self.stated_window or self.listed_window

    def under(self, written: "Card | None") -> "Card":
        """This card, overridden by the fields that the document sets."""
        return replace(self, **{key: it for key, it in vars(written).items() if it}) if written else self


@dataclass(frozen=True)
class BackendSpec:
    name: str
    provider: str
    origin: Origin | None  # None for `provider: local`
    model: str  # what the backend calls the model; a `.kcpps` ID for `provider: local`
    paths: Mapping[str, str]  # dialect name to path and query, the preferred dialect first
    headers: Mapping[bytes, bytes] = field(
        default_factory=dict, repr=False
    )  # lower case, credential included
    secret: str | None = field(default=None, repr=False)  # the key alone, to keep it out of replies
    weight: int = 1
    reasoning: ReasoningControls | None = None
    auth: tuple[str, str] = ("authorization", "Bearer")  # the header for a key, and the word before it
    url: str = ""  # the API's root
    traits: Traits = field(default_factory=Traits)
    forwarded_headers: frozenset[bytes] = frozenset()  # the client's, beyond the usual ones
    key_address: str = ""  # what a stored key is tied to: `url`, before a cloud fits its path to the model
    cloud: CloudSpec | None = None


@dataclass(frozen=True)
class ModelSpec:
    """Compares equal across reloads for as long as nothing about the model changes."""

    name: str
    backends: tuple[BackendSpec, ...]
    card: Card
    reliability: Reliability
    pricing: ModelPricing | None = None  # None for a model that is free
    is_private: bool = False
    parameters: ModelParameters | None = None
    is_listed: bool = True


@dataclass(frozen=True)
class Config:
    file: Path | None
    document: Document
    models: Mapping[str, ModelSpec]
    # The document's cards for `.kcpps` IDs. They override what the files say.
    local_cards: Mapping[str, Card] = field(default_factory=dict)
    warnings: tuple[Problem, ...] = ()
    is_older_shape: bool = False
    is_wrapped: bool = False  # in a ConfigMap or Helm values
    named_models: frozenset[str] = frozenset()  # every name that routing or a classifier may call
    content: bytes = field(default=b"", repr=False, compare=False)  # the file, as it was read
