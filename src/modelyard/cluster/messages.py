"""What nodes say to each other. Every field is bounded, since nodes are not trusted."""

import math
from typing import Annotated, Literal, TypeVar, get_args
from urllib.parse import quote

import msgspec
from msgspec import Meta, Struct

from modelyard.base.task import Task
from modelyard.cluster.naming.public_ids import ModelIdentity
from modelyard.config.specs import Card
from modelyard.delivery.backend import Contract, LoadState
from modelyard.kcpps.unload_policy import LANES, Lane
from modelyard.local.engines import routes
from modelyard.protocols.quirks.target import Traits

T = TypeVar("T")

PREFIX = "/router/v1/node/"
MOST_MODELS = 5000  # on one node
LARGEST_MESSAGE = 8 * 1024 * 1024
# A client's own x-vsr- headers are never passed on, so only a master can set these.
MODEL_HEADER = b"x-vsr-node-model"
IF_LOADED_HEADER = b"x-vsr-node-if-loaded"
EXPECTS_HEADER = b"x-vsr-node-expects"  # the hashes of the model that the master means
CHANGED_HEADER = b"x-vsr-node-model-changed"  # on the refusal, if the model has other hashes by now
LONGEST_PROBLEM = 1000

# Where a node takes each dialect that an engine speaks, under `inference`. "" is the call's own path.
INFERENCE_PATHS = {
    **routes.EVERY_ENGINE,
    "vllm_tokenize": "/vllm/tokenize",  # llama.cpp has the same paths, with other members
    "vllm_detokenize": "/vllm/detokenize",
}
_IS_ENGINE = "raw_prompt"  # not a dialect, but every release reads it among an offer's

Name = Annotated[str, Meta(min_length=1, max_length=512, pattern=r"\A[^\x00-\x1f\x7f-\x9f]*\Z")]
Word = Annotated[str, Meta(max_length=64)]
Digest = Annotated[str, Meta(pattern=r"\A[0-9a-f]{64}\Z")]
Count = Annotated[int, Meta(ge=0, le=2**50)]
Seconds = Annotated[float, Meta(ge=0, le=1e9)]


class ModelOffer(Struct, frozen=True, gc=False, omit_defaults=True):
    """One model on one machine. Loads and unloads change nothing in it, unless its files were replaced."""

    local_id: Name
    backend_mode: Word
    # By task, the main one first: the dialects that its engine speaks, with spaces between.
    dialects: dict[Task, Annotated[str, Meta(max_length=2000)]]
    config_hash: Word
    model_hash: Word | None = None  # None until its files have been hashed
    revision: Word = ""  # changes with its config, command or files
    asset_state: Word = "ready"
    problem: Annotated[str, Meta(max_length=LONGEST_PROBLEM)] | None = None  # a bad config, or a missing file
    filename: Name | None = None
    created: Annotated[int, Meta(ge=0, le=2**35)] = 0
    size: Count = 0
    image_id: Name | None = None
    image_filename: Name | None = None
    served_names: Annotated[tuple[Name, ...], Meta(max_length=256)] = ()
    is_listed_as_text: bool = True
    lists_image_unloaded: bool = True
    merges_kwargs: bool = False
    context: Count | None = None
    max_output_tokens: Count | None = None
    capabilities: Annotated[frozenset[Word], Meta(max_length=64)] = frozenset()
    labels: Annotated[frozenset[Name], Meta(max_length=256)] = frozenset()
    billions_of_parameters: Annotated[float, Meta(ge=0, le=1e9)] | None = None
    loras: Annotated[tuple[Name, ...], Meta(max_length=256)] = ()

    @property
    def identity(self) -> ModelIdentity:
        return ModelIdentity(self.config_hash, self.model_hash)

    @property
    def tasks(self) -> list[Task]:
        """A config that cannot be read is asked for anything, and says what is wrong."""
        return list(self.dialects or (get_args(Task) if self.problem else ()))

    def card(self) -> Card:
        return Card(
            stated_window=self.context,
            max_output_tokens=self.max_output_tokens,
            capabilities=self.capabilities,
            labels=self.labels,
            billions_of_parameters=self.billions_of_parameters,
            loras=self.loras,
        )

    def main_task(self, name: str) -> Task:
        return "image" if name == self.image_id else next(iter(self.dialects), "text")


class Holdings(Struct):
    node_id: Name
    revision: Word
    models: Annotated[list[ModelOffer], Meta(max_length=MOST_MODELS)]


class Resident(Struct, frozen=True):
    """A model that is loaded, or soon will be."""

    states: dict[Task, LoadState]
    idle_seconds: Seconds = 0.0


class Failure(Struct, frozen=True):
    """Why a model's last load failed, or its engine died."""

    kind: Word
    at: Annotated[float, Meta(ge=0, le=1e11)]  # Unix time
    message: Annotated[str, Meta(max_length=LONGEST_PROBLEM)]


class Heartbeat(Struct):
    """A node's current activity. It names the holdings by their revision, and so stays small."""

    node_id: Name
    revision: Word
    running: Count = 0
    queued: Count = 0
    residents: Annotated[dict[Name, Resident], Meta(max_length=MOST_MODELS)] = {}
    # How long a request for each model would wait, in the order of the holdings.
    waits: Annotated[list[Seconds], Meta(max_length=MOST_MODELS)] = []
    failures: Annotated[dict[Name, Failure], Meta(max_length=MOST_MODELS)] = {}


class Registration(Struct):
    node_id: Name
    node_url: Name


class Order(Struct, omit_defaults=True):
    """A load or an unload."""

    model: Name | None = None
    target: list[Lane] | Literal[Lane, "all"] | None = None
    task: Task | None = None  # load only the engine that serves this

    def lanes(self) -> list[Lane]:
        if self.target is None or isinstance(self.target, list):
            return self.target or []
        return [lane for lane in LANES if self.target in (lane, "all")]


class AssetQuery(Struct):
    hashes: Annotated[list[Digest], Meta(max_length=1000)]


class HeldAsset(Struct, omit_defaults=True):
    sha256: Digest
    size: Count
    filename: Name  # to be shown: a download is named by the config that needs it
    node_url: Annotated[str, Meta(max_length=512)] = ""  # empty for the machine that answers


class HeldAssets(Struct):
    assets: list[HeldAsset]


class Lacking(Struct):
    nodes: dict[Digest, Name]  # for each file, one machine that needs it


class LogQuery(Struct):
    model: Name
    after: Annotated[int, Meta(ge=0)] = 0


class LogLines(Struct):
    lines: list[str]
    next: int


def read(shape: type[T], data: bytes, largest: float = math.inf) -> T:
    """Raises ValueError."""
    if len(data) > largest:
        raise ValueError(f"it is over {largest} bytes")
    try:
        return msgspec.json.decode(data, type=shape)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def write_identity(identity: ModelIdentity) -> bytes:
    """A value of `EXPECTS_HEADER`."""
    return ":".join(quote(each) for each in identity if each is not None).encode()


def read_identity(header: bytes) -> ModelIdentity:
    config_hash, is_hashed, model_hash = header.decode("latin-1").partition(":")
    return ModelIdentity(config_hash, model_hash if is_hashed else None)


def write_dialects(contract: Contract) -> str:
    """A value of `ModelOffer.dialects`."""
    is_engine = contract.traits.is_engine and "completions" in contract.paths
    return " ".join([*contract.paths, _IS_ENGINE] if is_engine else contract.paths)


def read_traits(dialects: str) -> Traits:
    """An offer does not name its engine, but each engine has a dialect that no other speaks."""
    names = dialects.split()
    if "kobold_generate" in names:
        return routes.KOBOLDCPP_TRAITS
    return routes.LLAMA_TRAITS if "llama_completion" in names else Traits(is_engine=_IS_ENGINE in names)
