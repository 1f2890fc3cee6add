"""Whisper's published weights in whisper.cpp's format: header, mel filters, vocabulary, tensors."""

import math
import struct
from pathlib import Path

import numpy as np

from modelyard.base.files import replacing
from modelyard.base.progress import Progress
from modelyard.local.weights.convert.source import Floats, SourceModel
from modelyard.local.weights.disk import require_space

# Replacements, applied in order, that turn a published tensor name into whisper.cpp's.
_NAMES = {
    "model.": "",
    "layers.": "blocks.",
    "encoder.layer_norm": "encoder.ln_post",
    "decoder.layer_norm": "decoder.ln",
    "final_layer_norm": "mlp_ln",
    "_layer_norm": "_ln",
    "self_attn": "attn",
    "encoder_attn": "cross_attn",
    "q_proj": "query",
    "k_proj": "key",
    "v_proj": "value",
    "out_proj": "out",
    "fc1": "mlp.0",
    "fc2": "mlp.2",
    "embed_positions.weight": "positional_embedding",
    "embed_tokens": "token_embedding",
}
_HEADER = (
    *("vocab_size", "max_source_positions", "d_model", "encoder_attention_heads", "encoder_layers"),
    *("max_target_positions", "d_model", "decoder_attention_heads", "decoder_layers", "num_mel_bins"),
)
_IS_16_BIT = 1
# The vocabulary spells each unprintable byte as a character from U+0100 upwards.
_TO_BYTES = dict(enumerate([*range(33), *range(127, 161), 173], start=0x100))
_HIGHEST_HERTZ, _FREQUENCIES = 8000, 201


def write_whisper(source: SourceModel, target: Path, progress: Progress) -> None:
    config, vocabulary = source.config, source.tokenizer["model"]["vocab"]
    tokens = sorted(vocabulary, key=vocabulary.get)[: config["eos_token_id"]]
    filters = mel_filters(config["num_mel_bins"])
    tensors = [
        each for each in source.tensors() if each.name != "proj_out.weight"
    ]  # a copy of the embeddings
    total, done = sum(math.prod(each.shape) * 2 for each in tensors), 0
    require_space(target.parent, total, target.name, "MODELYARD_HOME")
    with replacing(target) as partial, partial.open("wb") as file:
        file.write(b"lmgg" + _int32s(*(config[key] for key in _HEADER), _IS_16_BIT))
        file.write(_int32s(*filters.shape) + filters.tobytes() + _int32s(len(tokens)))
        for token in tokens:
            raw = token.translate(_TO_BYTES).encode("latin-1")
            file.write(_int32s(len(raw)) + raw)
        for tensor in tensors:
            name = tensor.name
            for old, new in _NAMES.items():
                name = name.replace(old, new)
            is_half = len(tensor.shape) > 1 and "positional" not in name
            shape = (*tensor.shape, 1) if name.endswith(("conv1.bias", "conv2.bias")) else tensor.shape
            file.write(_int32s(len(shape), len(name), is_half, *reversed(shape)) + name.encode())
            for block in tensor.blocks():
                file.write(block.astype("<f2" if is_half else "<f4").tobytes())
                done += block.size * 2
                progress("Converting to F16", done, total)


def mel_filters(count: int) -> Floats:
    """Triangles of equal area on Slaney's scale, which is linear up to 1 kHz (15 mels), then logarithmic."""
    step = math.log(6.4) / 27
    mels = np.linspace(0, 15 + math.log(_HIGHEST_HERTZ / 1000) / step, count + 2)
    edges = np.where(mels < 15, mels * 1000 / 15, 1000 * np.exp((mels - 15) * step))[:, None]
    low, middle, high = edges[:-2], edges[1:-1], edges[2:]
    hertz = np.linspace(0, _HIGHEST_HERTZ, _FREQUENCIES)
    triangles = np.minimum((hertz - low) / (middle - low), (high - hertz) / (high - middle)).clip(0)
    filters: Floats = (triangles * 2 / (high - low)).astype("<f4")
    return filters


def _int32s(*values: int) -> bytes:
    return struct.pack(f"<{len(values)}i", *values)
