"""Whisper's published weights in whisper.cpp's format: header, mel filters, vocabulary, tensors."""

import struct

import numpy as np

from modelyard.local.weights.convert.source import SourceModel

FILES = ["config.json", "vocab.json", "preprocessor_config.json", "model.safetensors"]

# Replacements, applied in order, that turn a published tensor name into whisper.cpp's.
NAMES = {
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
HEADER = """vocab_size max_source_positions d_model encoder_attention_heads encoder_layers
    max_target_positions d_model decoder_attention_heads decoder_layers num_mel_bins"""


def int32s(*values):
    return struct.pack(f"<{len(values)}i", *values)


def convert_whisper(folder, target):
    source = SourceModel(folder)
    config, vocab = source.json("config.json"), source.json("vocab.json")
    mel = np.array(source.json("preprocessor_config.json")["mel_filters"], np.float32)
    # The vocabulary spells each unprintable byte as a character from U+0100 upwards.
    unprintable = [*range(33), *range(127, 161), 173]
    to_bytes = dict(enumerate(unprintable, start=0x100))
    tokens = sorted(vocab, key=vocab.get)[: config["eos_token_id"]]
    with target.open("wb") as out:
        out.write(b"lmgg" + int32s(*(config[key] for key in HEADER.split()), 1))  # 1: 16-bit
        out.write(int32s(*mel.shape) + mel.tobytes() + int32s(len(tokens)))
        for token in tokens:
            raw = token.translate(to_bytes).encode("latin-1")
            out.write(int32s(len(raw)) + raw)
        for tensor in source.tensors():
            name, data = tensor.name, np.concatenate(list(tensor.blocks()))
            for old, new in NAMES.items():
                name = name.replace(old, new)
            half = data.ndim > 1 and "positional" not in name
            if name.endswith(("conv1.bias", "conv2.bias")):
                data = data[:, None]
            out.write(int32s(data.ndim, len(name), half, *reversed(data.shape)) + name.encode())
            out.write(data.astype("<f2" if half else "<f4").tobytes())
