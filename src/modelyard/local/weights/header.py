"""What a GGUF model says about itself."""

import functools
import hashlib
from dataclasses import dataclass
from pathlib import Path

from modelyard.base.folders import cache_folder
from modelyard.base.stored import recall, remember
from modelyard.kcpps.assets import shards
from modelyard.local.weights.cache_layout import CacheLayout, cache_layout, number
from modelyard.local.weights.gguf_file import BadGguf, GgufFile, read_gguf

__all__ = ["BadGguf", "GgufHeader", "read_header"]

_CACHE_VERSION = 2
_MOST_LAYERS = 4096
_POOLING = {1: "mean", 2: "cls", 3: "last", 4: "rank"}
_FILE_TYPE_RUNS = {
    0: "F32 F16 Q4_0 Q4_1",
    7: "Q8_0 Q5_0 Q5_1 Q2_K Q3_K_S Q3_K_M Q3_K_L Q4_K_S Q4_K_M Q5_K_S Q5_K_M Q6_K IQ2_XXS IQ2_XS Q2_K_S",
    22: "IQ3_XS IQ3_XXS IQ1_S IQ4_NL IQ3_S IQ3_M IQ2_S IQ2_M IQ4_XS IQ1_M BF16",
    36: "TQ1_0 TQ2_0 MXFP4_MOE NVFP4 Q1_0",
}
_FILE_TYPES = {n: name for first, run in _FILE_TYPE_RUNS.items() for n, name in enumerate(run.split(), first)}


@dataclass(frozen=True)
class GgufHeader:
    """A model's metadata. Numbers that the file lacks are 0, and strings are empty."""

    architecture: str
    name: str
    trained_context: int
    layers: int
    embedding_length: int
    vocabulary_size: int
    cache: CacheLayout
    pooling: str
    """`mean`, `cls`, `last` or `rank`."""
    is_embedding: bool
    """True of rerankers too."""
    is_reranker: bool
    is_projector: bool
    is_adapter: bool
    has_vision_inside: bool
    """Whether the vision encoder is embedded, as Ollama packs it. llama.cpp expects a separate projector."""
    projected_length: int
    """For a projector, the `embedding_length` of the models that it fits."""
    chat_template: str
    file_type: str
    """Such as `Q4_K_M`."""
    parameters: int
    size: int
    """In bytes, over all shards."""
    expert_size: int
    """The bytes of `size` that are mixture-of-experts weights, estimated from parameter counts."""


def read_header(path: Path) -> GgufHeader:
    """Raises BadGguf, also for a missing shard. Answers are remembered until a file changes."""
    files = shards(path.absolute())
    try:
        stamps = tuple((stat.st_size, stat.st_mtime_ns) for stat in map(Path.stat, files))
    except OSError as error:
        raise BadGguf(f"{error.filename} cannot be read: {error.strerror}.") from error
    return _remembered(files, stamps)


@functools.lru_cache(maxsize=4096)
def _remembered(files: tuple[Path, ...], stamps: tuple[tuple[int, int], ...]) -> GgufHeader:
    """Caches headers on disk, because skipping a large vocabulary takes tens of milliseconds per model."""
    key = hashlib.sha256(ascii((files, stamps)).encode()).hexdigest()
    saved = cache_folder() / f"headers-v{_CACHE_VERSION}" / f"{key}.json"
    if (header := recall(saved, GgufHeader)) is None:
        header = _summarise([read_gguf(file) for file in files])
        remember(saved, header)
    return header


def _summarise(files: list[GgufFile]) -> GgufHeader:
    metadata = files[0].metadata
    tensors = {name: size for file in files for name, size in file.tensor_sizes.items()}
    architecture = _text(metadata.get("general.architecture"))
    own = {key.removeprefix(f"{architecture}."): value for key, value in metadata.items()}
    layers = min(number(own.get("block_count")), _MOST_LAYERS)
    width = number(own.get("embedding_length"))
    pooling = _POOLING.get(number(own.get("pooling_type")), "")
    is_reranker = pooling == "rank" or "cls.output.weight" in tensors or "cls.weight" in tensors
    is_encoder = own.get("attention.causal") is False
    tokens = metadata.get("tokenizer.ggml.tokens")
    size, parameters = sum(file.size for file in files), sum(tensors.values())
    in_experts = sum(count for name, count in tensors.items() if "_exps." in name)
    return GgufHeader(
        architecture=architecture,
        name=_text(metadata.get("general.name")),
        trained_context=number(own.get("context_length")),
        layers=layers,
        embedding_length=width,
        vocabulary_size=len(tokens) if isinstance(tokens, list | range) else 0,
        cache=CacheLayout() if is_encoder else cache_layout(own, architecture, layers),
        pooling=pooling,
        is_embedding=bool(pooling) or is_reranker or is_encoder,
        is_reranker=is_reranker,
        is_projector=architecture == "clip" or metadata.get("general.type") == "mmproj",
        is_adapter=metadata.get("general.type") == "adapter",
        has_vision_inside=layers > 0 and "vision.block_count" in own,
        projected_length=number(own.get("vision.projection_dim") or own.get("audio.projection_dim")),
        chat_template=_text(metadata.get("tokenizer.chat_template")),
        file_type=_FILE_TYPES.get(number(metadata["general.file_type"]), "")
        if "general.file_type" in metadata
        else "",
        parameters=parameters,
        size=size,
        expert_size=size * in_experts // (parameters or 1),
    )


def _text(value: object) -> str:
    return value if isinstance(value, str) else ""
