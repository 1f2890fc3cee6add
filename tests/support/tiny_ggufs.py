"""GGUF models with random weights that llama-server runs in milliseconds, one for each kind of memory."""

import gguf
import numpy as np

_WIDTH, _LAYERS, _HEADS = 64, 2, 2
_PIECES = [
    "<unk>",
    "<s>",
    "</s>",
    *(f"<0x{byte:02X}>" for byte in range(256)),
    "▁",
    *map(chr, range(33, 127)),
]
_TEMPLATE = "{% for m in messages %}[{{ m.role }}]{{ m.content }}{% endfor %}[assistant]"
_SQUARE, _ROW = (_WIDTH, _WIDTH), (_WIDTH,)
_FEED_FORWARD = dict.fromkeys(("ffn_gate", "ffn_up", "ffn_down"), _SQUARE) | {
    "attn_norm": _ROW,
    "ffn_norm": _ROW,
}
_ATTENTION = dict.fromkeys(("attn_q", "attn_k", "attn_v", "attn_output"), _SQUARE)
_NORMED_ATTENTION = _ATTENTION | dict.fromkeys(("attn_q_norm", "attn_k_norm"), (_WIDTH // _HEADS,))
_CONVOLUTION = {
    "shortconv.conv": (_WIDTH, 3),
    "shortconv.in_proj": (3 * _WIDTH, _WIDTH),
    "shortconv.out_proj": _SQUARE,
}
_GEMMA = _NORMED_ATTENTION | dict.fromkeys(("post_attention_norm", "post_ffw_norm"), _ROW)
_KINDS = {
    "plain": ("llama", [_ATTENTION] * 2),
    "hybrid": ("lfm2", [_CONVOLUTION, _NORMED_ATTENTION]),
    "sliding": ("gemma3", [_GEMMA] * 2),
}


def write_tiny_gguf(path, kind="plain"):
    """A character is a token. At temperature 0 it writes printable ones, and never ends by itself."""
    architecture, layers = _KINDS[kind]
    writer, random = gguf.GGUFWriter(path, architecture), np.random.default_rng(1)
    writer.add_context_length(8192)
    writer.add_embedding_length(_WIDTH)
    writer.add_feed_forward_length(_WIDTH)
    writer.add_block_count(_LAYERS)
    writer.add_head_count(_HEADS)
    writer.add_head_count_kv([0, _HEADS] if kind == "hybrid" else _HEADS)
    writer.add_layer_norm_rms_eps(1e-5)
    if kind == "hybrid":
        writer.add_shortconv_l_cache(3)
    if kind == "sliding":
        writer.add_sliding_window(64)
        writer.add_sliding_window_pattern(2)
    writer.add_tokenizer_model("llama")
    writer.add_token_list(_PIECES)
    writer.add_token_scores([0.0] * len(_PIECES))
    writer.add_token_types([2, 3, 3, *[6] * 256, *[1] * 95])
    writer.add_chat_template(_TEMPLATE)
    shapes = {"token_embd": (len(_PIECES), _WIDTH), "output": (len(_PIECES), _WIDTH)}
    shapes["token_embd_norm" if kind == "hybrid" else "output_norm"] = _ROW
    for number, layer in enumerate(layers):
        shapes |= {f"blk.{number}.{name}": shape for name, shape in (layer | _FEED_FORWARD).items()}
    for name, shape in shapes.items():
        weights = (random.normal(size=shape) * 0.2 + name.endswith("norm")).astype(np.float32)
        if name == "output":
            weights[:259] = 0
        writer.add_tensor(f"{name}.weight", weights)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
