"""How many bytes a model takes: estimated from its files at first, then corrected by measurement."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from modelyard.base.sizes import readable_size
from modelyard.base.task import Task
from modelyard.kcpps.assets import shards
from modelyard.kcpps.config import ASSET_PREFIXES, MODEL_KEYS, Kcpps
from modelyard.kcpps.values import Values
from modelyard.local.engines.llama.server import llama_values
from modelyard.local.engines.model_files import embedding_context, find_file, header_of
from modelyard.local.machine.hardware import USABLE_RAM, USABLE_VRAM, Hardware, MemoryUse
from modelyard.local.scheduling.state import MemoryBudget
from modelyard.local.weights.footprint import CacheSettings, estimate_footprint
from modelyard.local.weights.header import GgufHeader

_WORKING_SHARE = 0.25  # overhead as a share of the weights, for models with no usable header
_VLLM_CLAIM = 0.92
_LEFT_FREE_BY_ENGINES = 2**30  # on each GPU
# llama-server's flags that change its size, by the config key that each overrides.
_SIZE_FLAGS = {
    "contextsize": ("-c", "--ctx-size"),
    "parallel": ("-np", "--parallel"),
    "ubatchsize": ("-ub", "--ubatch-size"),
    "gpulayers": ("-ngl", "--gpu-layers", "--n-gpu-layers"),
    "moecpu": ("-ncmoe", "--n-cpu-moe"),
    "cache_type_k": ("-ctk", "--cache-type-k"),
    "cache_type_v": ("-ctv", "--cache-type-v"),
}


@dataclass(frozen=True)
class Estimate:
    total: int
    weights: int = 0
    gpu_share: float = 1.0
    vram_claim: float = 0.0  # the share of VRAM that the engine preallocates, as vLLM does
    cache_per_token: int = 0
    is_stated: bool = False  # set explicitly in the config, so measurements do not override it
    visible_vram: int | None = None  # set if the model's own environment selects the GPUs
    can_spill: bool = False  # the engine chooses how many layers go to the GPU, and runs the rest on the CPU

    def on(self, hardware: Hardware) -> MemoryUse:
        there_is = hardware.vram_total if self.visible_vram is None else self.visible_vram
        vram = min(int(self.total * self.gpu_share), int(there_is * USABLE_VRAM))
        return MemoryUse(self.total - vram, max(vram, int(there_is * self.vram_claim)))

    def corrected(self, hardware: Hardware, measured: MemoryUse | None) -> MemoryUse:
        guess = self.on(hardware)
        if measured is None or self.is_stated:
            return guess
        vram = measured.vram or guess.vram  # not every driver reports VRAM per process
        # Mapped weights count as resident only once they have been read.
        return MemoryUse(max(measured.ram, self.weights - vram), vram)


def budget_for(setting: Literal["auto"] | int, hardware: Hardware) -> MemoryBudget:
    vram = hardware.vram_total * USABLE_VRAM
    if setting != "auto":
        return MemoryBudget(setting, vram=vram, is_stated=True)
    ram = hardware.ram_total * USABLE_RAM
    return MemoryBudget(ram + vram, ram, vram)


def vram_for_models(hardware: Hardware, held_by_models: int) -> float:
    """What other programs leave. Past it, llama-server does not fail, but runs layers on the CPU."""
    free = sum(gpu.free - _LEFT_FREE_BY_ENGINES for gpu in hardware.gpus if gpu.kind != "apple" and gpu.total)
    return max(min(free + held_by_models, hardware.vram_total * USABLE_VRAM), 0)


@dataclass(frozen=True)
class VramShortage:
    needed: int
    free: int
    is_held_by_others: bool  # it would fit if nothing else used the GPUs

    def __str__(self) -> str:
        remedy = (
            "Close other programs or unload other models on the GPU, and load it again."
            if self.is_held_by_others
            else "A smaller quant or a lower contextsize would need less."
        )
        return (
            f"It needs about {readable_size(self.needed)} of VRAM, and {readable_size(self.free)} was free. "
            f"{remedy}"
        )


def vram_shortage(estimate: Estimate, hardware: Hardware) -> VramShortage | None:
    """What a load would lack now. None for a model whose size on the GPU is not known from its header."""
    cards = [gpu for gpu in hardware.gpus if gpu.kind != "apple" and gpu.total]
    total = hardware.vram_total if estimate.visible_vram is None else estimate.visible_vram
    free = min(sum(gpu.free for gpu in cards), total)
    needed = int(estimate.total * estimate.gpu_share)
    if not (total and needed and estimate.cache_per_token):
        return None
    if estimate.can_spill:
        needed += _LEFT_FREE_BY_ENGINES
    return VramShortage(needed, free, needed <= total * USABLE_VRAM) if needed > free else None


def model_header(config: Kcpps, task: Task) -> GgufHeader | None:
    """Blocks."""
    asset = config.model_for(task)
    path = find_file(config, asset) if asset else None
    return header_of(path) if path else None


def estimate_config(
    config: Kcpps,
    tasks: Iterable[Task],
    context: int | None,
    engine: str = "llama.cpp",
    extra_args: Sequence[str] = (),
) -> Estimate:
    """Blocks."""
    if config.vllm:
        weights = _size_of(config.vllm.snapshot.glob("*"))
        claim = config.vllm.settings.get("gpu_memory_utilization", _VLLM_CLAIM)
        return Estimate(int(weights * (1 + _WORKING_SHARE)), weights, vram_claim=claim)
    values = config.values
    if engine == "llama.cpp":
        overrides = _settings_in(extra_args)
        values = Values({**llama_values(config), **overrides})
        context = values.positive("contextsize") if "contextsize" in overrides else context
    parts = [_estimate_task(config, values, task, context, engine) for task in tasks]
    total = sum(part.total for part in parts)
    return Estimate(
        total,
        sum(part.weights for part in parts),
        sum(part.total * part.gpu_share for part in parts) / (total or 1),
        cache_per_token=max(part.cache_per_token for part in parts),
        can_spill=any(part.can_spill for part in parts),
    )


def _settings_in(arguments: Sequence[str]) -> dict[str, object]:
    settings: dict[str, object] = {"swa_full": True} if "--swa-full" in arguments else {}
    for flag, value in itertools.pairwise(arguments):
        for key in (key for key, flags in _SIZE_FLAGS.items() if flag in flags):
            # In place of a number, words such as "auto" and "all" leave it to the engine.
            settings[key] = (
                value if key.startswith("cache_type") else int(value) if value.isdecimal() else None
            )
    return settings


def _estimate_task(config: Kcpps, values: Values, task: Task, context: int | None, engine: str) -> Estimate:
    assets = [config.model_for(task)] + [
        asset
        for key, group in config.assets.items()
        if key.startswith(ASSET_PREFIXES[task]) and key not in MODEL_KEYS["text"]
        for asset in group
    ]
    paths = filter(None, (find_file(config, asset) for asset in assets if asset))
    weights = _size_of({shard for path in paths for shard in shards(path)})
    is_on_cpu = values.flag("usecpu") or (task == "embeddings" and not values.flag("embeddingsgpu"))
    header = model_header(config, task) if task in ("text", "embeddings") else None
    if header is None:
        return Estimate(int(weights * (1 + _WORKING_SHARE)), weights, 0.0 if is_on_cpu else 1.0)
    if task == "embeddings":
        context = embedding_context(values, header)
    context = context or header.trained_context or 1
    footprint = estimate_footprint(header, context, _cache_settings(values, engine))
    total = weights + footprint.kv_cache + footprint.overhead
    layers = values.integer("gpulayers") if task == "text" else None
    share = 1.0 if layers is None or layers < 0 else min(layers / (header.layers + 1), 1.0)
    experts_in_ram = header.expert_size * min((values.positive("moecpu") or 0) / (header.layers or 1), 1.0)
    return Estimate(
        total,
        weights,
        0.0 if is_on_cpu else min(share, 1 - experts_in_ram / total),
        cache_per_token=footprint.kv_cache // context,
        can_spill=not is_on_cpu and (layers is None or layers < 0),
    )


def _cache_settings(values: Values, engine: str) -> CacheSettings:
    both, slots = (
        values.text("quantkv") or "f16",
        values.positive("parallel") or values.positive("parallelrequests"),
    )
    return CacheSettings(
        values.text("cache_type_k") or both,
        values.text("cache_type_v") or both,
        slots or (CacheSettings.slots if engine == "llama.cpp" else 1),
        values.positive("ubatchsize") or values.positive("batchsize") or CacheSettings.batch,
        keeps_whole_windows=bool(values.flag("swa_full" if values.has("swa_full") else "noswa")),
    )


def _size_of(files: Iterable[Path]) -> int:
    return sum(file.stat().st_size for file in files if file.is_file())
