"""How much memory a model takes once loaded, and the context to give it. Sizes are in bytes."""

import bisect
import math
from dataclasses import dataclass

from modelyard.local.machine.hardware import USABLE_RAM, USABLE_VRAM, Hardware
from modelyard.local.weights.header import GgufHeader

_SMALLEST_USEFUL_CONTEXT = 4096
AGENT_CONTEXT = 32768  # a coding agent's instructions and tools, with room to work
_AMPLE_CONTEXT = 65536
_CHEAP_SHARE = 0.25  # a KV cache under this share of its device's memory costs no speed
_BITS_PER_VALUE = {"f32": 32, "q8_0": 8.5, "q5_1": 6, "q5_0": 5.5, "q4_1": 5, "q4_0": 4.5, "iq4_nl": 4.5}
_CACHE_PADDING = 256
_ENGINE_ITSELF = 100 * 2**20
_KEPT_FREE_PER_GPU = 1280 * 2**20  # the driver's share, and the 1 GiB that llama-server leaves
_CONTEXT_STEP = 1024
# An embedding input is processed in one batch, whose attention grows with the square of its length.
_LARGEST_EMBEDDING_CONTEXT = 8192


@dataclass(frozen=True)
class CacheSettings:
    """The defaults, and the names of types, are llama-server's."""

    key_type: str = "f16"
    value_type: str = "f16"
    slots: int = 4
    batch: int = 512  # the physical batch size (ubatch)
    keeps_whole_windows: bool = False  # --swa-full: sliding-window layers cache the whole context


@dataclass(frozen=True)
class MemoryFootprint:
    weights: int
    kv_cache: int  # with the state of recurrent layers
    overhead: int

    @property
    def total(self) -> int:
        return self.weights + self.kv_cache + self.overhead


_USUAL = CacheSettings()


def estimate_footprint(
    header: GgufHeader, context: int = 0, settings: CacheSettings = _USUAL
) -> MemoryFootprint:
    """A `context` of 0 means the model's trained context."""
    layout, context = header.cache, _padded(context or header.trained_context)
    window = min(context, _padded(layout.window * settings.slots + settings.batch))
    if settings.keeps_whole_windows:
        window = context
    keys = layout.keys * context + layout.window_keys * window
    values = layout.values * context + layout.window_values * window
    key_bits, value_bits = (
        _BITS_PER_VALUE.get(name, 16) for name in (settings.key_type, settings.value_type)
    )
    cache = int(keys * key_bits + values * value_bits) // 8 + layout.state * settings.slots * 4
    # One batch's logits, activations and attention mask, as 32-bit floats. An encoder has no logits.
    logits = 0 if header.is_embedding and not cache else header.vocabulary_size
    batch = context if header.is_embedding else settings.batch
    scratch = batch * 4 * (logits + 4 * header.embedding_length + context)
    return MemoryFootprint(header.size, cache, _ENGINE_ITSELF + scratch)


def choose_context(header: GgufHeader, hardware: Hardware, beside: int = 0, budget: float = math.inf) -> int:
    """The largest context that costs no speed and fits `budget`, with `beside` bytes for a projector.

    It uses total memory, not free memory, because the result is saved in the config.
    """
    most = min(
        header.trained_context or _SMALLEST_USEFUL_CONTEXT,
        _LARGEST_EMBEDDING_CONTEXT if header.is_embedding else _AMPLE_CONTEXT,
    )
    least = min(most, _SMALLEST_USEFUL_CONTEXT)
    on_gpus = usable_vram(hardware)
    anywhere = min(hardware.ram_total * USABLE_RAM + (on_gpus if hardware.vram_total else 0), budget)
    fits_on_gpus = estimate_footprint(header, least).total + beside <= on_gpus

    def costs_speed(context: int) -> bool:
        footprint = estimate_footprint(header, context)
        total = footprint.total + beside
        is_cheap = footprint.kv_cache <= _CHEAP_SHARE * (on_gpus or hardware.ram_total)
        if total > anywhere:
            return True
        if fits_on_gpus:
            return total > on_gpus or (context > AGENT_CONTEXT and not is_cheap)
        if context > AGENT_CONTEXT or not is_cheap:
            return True
        # Engines move a mixture's experts to RAM before they move any layer.
        return bool(on_gpus) and not header.is_embedding and total - header.expert_size > on_gpus

    steps = [*range(least, most, _CONTEXT_STEP), most]
    return steps[max(bisect.bisect_left(steps, True, key=costs_speed) - 1, 0)]


def usable_vram(hardware: Hardware) -> float:
    return sum(max(gpu.total * USABLE_VRAM - _KEPT_FREE_PER_GPU, 0) for gpu in hardware.gpus)


def fits_at_all(header: GgufHeader, hardware: Hardware, context: int, beside: int = 0) -> bool:
    return estimate_footprint(header, context).total + beside <= hardware.ram_total + hardware.vram_total


def _padded(tokens: int) -> int:
    return tokens + -tokens % _CACHE_PADDING
