"""What llama.cpp keeps for each layer of a model, worked out from its header's numbers."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

# Every Nth layer uses full attention, the others a sliding window. These architectures' files may omit N.
_FULL_LAYER_EVERY = {
    **dict.fromkeys(("gemma2", "gpt-oss"), 2),
    **dict.fromkeys(("afmoe", "cohere2", "exaone4", "exaone-moe", "llama4", "mellum", "olmo2"), 4),
    "gemma3n": 5,
    "gemma3": 6,
    "plamo3": 8,
}
_FULL_LAYER_COMES_FIRST = dict.fromkeys(("cohere2moe", "laguna", "smallthinker"), 4)
_USUAL_WINDOWS = {"gemma2": 4096, "llama4": 8192}
_RECURRENT_BETWEEN_FULL_LAYERS = ("qwen3next", "qwen35", "qwen35moe")
_GEMMA3N_CACHED_LAYERS = 20


@dataclass(frozen=True)
class CacheLayout:
    """Counts of cached elements, summed over the layers."""

    keys: int = 0  # for each token of the context
    values: int = 0
    window: int = 0  # in tokens
    window_keys: int = 0  # for each token of a sliding window
    window_values: int = 0
    state: int = 0  # of recurrent layers: for each slot, whatever the context


def number(value: object) -> int:
    """A metadata value as a count. For a per-layer list, the largest."""
    if isinstance(value, list):
        return max(map(number, value), default=0)
    return max(int(value), 0) if isinstance(value, int) else 0


def cache_layout(own: Mapping[str, Any], architecture: str, layers: int) -> CacheLayout:
    """`own` is the metadata, without the architecture's prefix."""
    layers -= number(own.get("nextn_predict_layers"))  # multi-token prediction layers, used only for drafting
    layers -= number(own.get("attention.shared_kv_layers"))  # these read an earlier layer's cache
    if architecture == "gemma3n":
        layers = _GEMMA3N_CACHED_LAYERS
    window = number(own.get("attention.sliding_window", _USUAL_WINDOWS.get(architecture)))
    totals = dict.fromkeys(("keys", "values", "window_keys", "window_values", "state"), 0)
    for layer in range(layers):
        heads = _kv_heads(own, architecture, layer)
        slides = bool(window) and _slides(own, architecture, layer)
        key_length, value_length = _head_lengths(own, slides=slides)
        totals["window_keys" if slides else "keys"] += heads * key_length
        totals["window_values" if slides else "values"] += heads * value_length
        is_feed_forward = architecture.startswith("nemotron_h") and _at(own.get("feed_forward_length"), layer)
        if (not heads and not is_feed_forward) or architecture == "falcon-h1":  # its layers have both kinds
            totals["state"] += _recurrent_state(own)
    return CacheLayout(window=window, **totals)


def _at(value: object, layer: int) -> int:
    return number(value[layer : layer + 1] if isinstance(value, list) else value)


def _kv_heads(own: Mapping[str, Any], architecture: str, layer: int) -> int:
    usual = 4 if architecture in _RECURRENT_BETWEEN_FULL_LAYERS else 1
    is_recurrent = (layer + 1) % (number(own.get("full_attention_interval")) or usual)
    if "attention.recurrent_layers" in own:
        is_recurrent = _at(own["attention.recurrent_layers"], layer)
    heads = own.get("attention.head_count_kv", own.get("attention.head_count"))
    return 0 if is_recurrent or "wkv.head_size" in own else _at(heads, layer)


def _slides(own: Mapping[str, Any], architecture: str, layer: int) -> bool:
    pattern = own.get("attention.sliding_window_pattern")
    if isinstance(pattern, list):
        return bool(_at(pattern, layer))
    if architecture in _FULL_LAYER_COMES_FIRST:
        return layer % (number(pattern) or _FULL_LAYER_COMES_FIRST[architecture]) > 0
    every = number(pattern) or _FULL_LAYER_EVERY.get(architecture, 1)
    return architecture == "lfm2" or (layer + 1) % every > 0


def _head_lengths(own: Mapping[str, Any], *, slides: bool) -> tuple[int, int]:
    usual = number(own.get("embedding_length")) // (number(own.get("attention.head_count")) or 1)
    key, value = (
        (slides and number(own.get(f"{name}_swa"))) or number(own.get(name)) or usual
        for name in ("attention.key_length", "attention.value_length")
    )
    # With latent attention (MLA), values are read from the keys.
    return key, 0 if "attention.key_length_mla" in own else value


def _recurrent_state(own: Mapping[str, Any]) -> int:
    width, history = number(own.get("embedding_length")), max(number(own.get("ssm.conv_kernel")) - 1, 0)
    if head := number(own.get("wkv.head_size")):  # RWKV
        return width * (number(own.get("token_shift_count", 2)) + head)
    if kernel := number(own.get("shortconv.l_cache")):  # LFM2
        return width * (kernel - 1)
    if head := number(own.get("kda.head_dim")):  # Kimi Linear
        return number(own.get("attention.head_count")) * head * (3 * (history or 3) + head)
    inner, size, groups = (
        number(own.get(f"ssm.{key}")) for key in ("inner_size", "state_size", "group_count")
    )
    return history * (inner + 2 * groups * size) + size * inner  # Mamba, and gated delta nets
