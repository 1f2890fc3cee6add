"""Llama models."""

from collections.abc import Iterator
from typing import Any

import gguf
import numpy as np

from modelyard.local.weights.convert.output import PlannedTensor, start_gguf, tensor_namer
from modelyard.local.weights.convert.source import Floats, SourceModel, Tensor, Unconvertible
from modelyard.local.weights.convert.vocabulary import add_llama_vocabulary

_ROTATED = ("attn_q.weight", "attn_k.weight", "attn_q.bias", "attn_k.bias")
# llama.cpp's YaRN has these values built in.
_YARN_DEFAULTS = {"beta_fast": 32, "beta_slow": 1, "attention_factor": None, "mscale": None, "truncate": True}


def describe(source: SourceModel) -> gguf.GGUFWriter:
    source.require(hidden_act="silu", partial_rotary_factor=1)
    config, writer = source.config, start_gguf(source, gguf.MODEL_ARCH.LLAMA)
    writer.add_vocab_size(config["vocab_size"])
    writer.add_head_count_kv(config.get("num_key_value_heads", config["num_attention_heads"]))
    writer.add_layer_norm_rms_eps(config.get("rms_norm_eps", 1e-6))
    for add in (writer.add_key_length, writer.add_value_length, writer.add_rope_dimension_count):
        add(_head_length(source))
    _add_rope(writer, _rope(source), config["max_position_embeddings"])
    add_llama_vocabulary(writer, source)
    return writer


def tensors(source: SourceModel) -> Iterator[PlannedTensor]:
    gguf_name, head_length = tensor_namer(source, gguf.MODEL_ARCH.LLAMA), _head_length(source)
    by_name = {gguf_name(tensor.name): tensor for tensor in source.tensors()}
    if source.config.get("tie_word_embeddings"):
        # Either of the pair may be the one that was saved. Without an output, llama.cpp ties them.
        if output := by_name.pop("output.weight", None):
            by_name.setdefault("token_embd.weight", output)
    elif "output.weight" not in by_name:
        raise Unconvertible("it has no lm_head.weight")
    for name, tensor in by_name.items():
        blocks = _interleaved(tensor, head_length) if name.endswith(_ROTATED) else tensor.blocks()
        yield PlannedTensor(name, tensor.shape, blocks)
    if (rope := _rope(source))["rope_type"] == "llama3":
        yield PlannedTensor("rope_freqs.weight", (head_length // 2,), [_llama_3_slowdowns(rope, head_length)])


def _head_length(source: SourceModel) -> int:
    config = source.config
    return int(config.get("head_dim", config["hidden_size"] // config["num_attention_heads"]))


def _interleaved(tensor: Tensor, head_length: int) -> Iterator[Floats]:
    """Permutes Q and K for RoPE: transformers pairs row i of a head with i + half, ggml adjacent rows."""
    for block in tensor.blocks(whole_rows=head_length):
        rows = np.arange(len(block)).reshape(-1, 2, head_length // 2)
        yield block[rows.transpose(0, 2, 1).ravel()]


def _rope(source: SourceModel) -> dict[str, Any]:
    """The RoPE parameters in the format of transformers 5, whichever version saved them."""
    given = source.config.get("rope_parameters") or source.config.get("rope_scaling") or {}
    base = source.config.get("rope_theta", 10000)
    return {"rope_type": given.get("type", "default"), "rope_theta": base, **given}


def _add_rope(writer: gguf.GGUFWriter, rope: dict[str, Any], context: int) -> None:
    writer.add_rope_freq_base(rope["rope_theta"])
    kind = rope["rope_type"]
    if kind in ("default", "llama3"):
        return
    if kind not in ("linear", "yarn"):
        raise Unconvertible(f"it uses {kind} rope scaling")
    writer.add_rope_scaling_type(gguf.RopeScalingType(kind))
    writer.add_rope_scaling_factor(rope["factor"])
    if kind == "yarn":
        if custom := [key for key, usual in _YARN_DEFAULTS.items() if rope.get(key) not in (None, usual)]:
            raise Unconvertible(f"its yarn rope scaling sets {custom[0]}")
        writer.add_rope_scaling_orig_ctx_len(rope.get("original_max_position_embeddings") or context)


def _llama_3_slowdowns(rope: dict[str, Any], head_length: int) -> Floats:
    """Llama 3's RoPE factors: low frequencies are scaled fully, high ones not at all, the rest in between."""
    frequencies = float(rope["rope_theta"]) ** -(np.arange(0, head_length, 2) / head_length)
    turns = rope["original_max_position_embeddings"] * frequencies / (2 * np.pi)
    kept = np.interp(turns, [rope["low_freq_factor"], rope["high_freq_factor"]], [0, 1])
    return np.asarray(1 / ((1 - kept) / rope["factor"] + kept), np.float32)
