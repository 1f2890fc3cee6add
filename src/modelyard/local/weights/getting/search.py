"""Searches the hub for GGUF models, and says which quant of each suits this machine. Blocks."""

import contextlib
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Literal

from modelyard.base.problems import UserError
from modelyard.local.machine.hardware import USABLE_RAM, Hardware, detect_hardware
from modelyard.local.weights.footprint import usable_vram
from modelyard.local.weights.getting.hub import ListedRepository, file_sizes, list_repositories
from modelyard.local.weights.quants import (
    by_quality,
    choose_model,
    choose_projector,
    gguf_models,
    quant_of,
    shard_names,
)

Fit = Literal["gpu", "split", "cpu"]

# The header is not at hand, so the KV cache and buffers are taken as a share of the weights.
_BESIDE_WEIGHTS, _ENGINE_ITSELF = 1.15, 2**29
_AT_ONCE = 10


@dataclass(frozen=True)
class SearchResult:
    reference: str  # what to pull
    repository: str
    quant: str
    size: int  # of the download, with shards and projector
    downloads: int
    fits: Fit | None
    is_gated: bool


def search_hub(words: str, limit: int = 10, hardware: Hardware | None = None) -> list[SearchResult]:
    """The most downloaded first."""
    machine = hardware or detect_hardware()
    # No repository has a colon in its name, but people type `qwen3:8b`.
    listed = list_repositories(" ".join(words.replace(":", " ").split()), limit=limit)
    with ThreadPoolExecutor(_AT_ONCE) as threads:
        described = threads.map(lambda each: _describe(each, file_sizes(each.name), machine), listed)
        return list(filter(None, described))


def _describe(
    repository: ListedRepository, sizes: Mapping[str, int], hardware: Hardware
) -> SearchResult | None:
    files, models = list(sizes), gguf_models(sizes)
    if not models:
        return None

    def size_of(model: str) -> int:
        return sum(sizes.get(name or "", 0) for name in (*shard_names(model), choose_projector(files, model)))

    model, fits = _best({model: size_of(model) for model in models}, hardware)
    wanted = model
    with contextlib.suppress(UserError):  # several models have that quant, so the file must be named
        if quant_of(model) and choose_model(repository.name, models, quant_of(model)) == model:
            wanted = quant_of(model)
    reference = f"{repository.name}:{wanted}"
    return SearchResult(
        reference,
        repository.name,
        quant_of(model),
        size_of(model),
        repository.downloads,
        fits,
        repository.is_gated,
    )


def _best(sizes: Mapping[str, int], hardware: Hardware) -> tuple[str, Fit | None]:
    """The most exact quant that runs at full speed. On a CPU, that is the usual one: larger is slower."""
    good, usual = by_quality(sizes)
    on_gpus = usable_vram(hardware)
    anywhere = hardware.ram_total * USABLE_RAM + (on_gpus if hardware.vram_total else 0)
    choices: list[tuple[list[str], float, Fit]] = [
        (good, on_gpus, "gpu"),
        (usual, on_gpus if not good else 0, "gpu"),
        (usual, anywhere, "split" if on_gpus else "cpu"),
    ]
    for models, room, fit in choices:
        for model in models:
            if sizes[model] * _BESIDE_WEIGHTS + _ENGINE_ITSELF <= room:
                return model, fit
    return min(sizes, key=sizes.__getitem__), None
