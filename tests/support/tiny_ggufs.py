"""GGUF files with random weights that llama-server loads, one for each way of keeping a cache."""

import gguf
import numpy as np

WIDTH, INNER, HEADS, KV_HEADS, HEAD, LAYERS, EXPERTS = 128, 64, 4, 2, 32, 8, 4
_TOKENS = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
_PRINTABLE = ["▁", *map(chr, range(33, 127))]
_TEMPLATE = "{% for m in messages %}[{{ m.role }}]{{ m.content }}{% endfor %}[assistant]"
_COMMON = {
    "block_count": LAYERS,
    "context_length": 8192,
    "embedding_length": WIDTH,
    "feed_forward_length": INNER,
    "attention.head_count": HEADS,
    "attention.head_count_kv": KV_HEADS,
    "attention.layer_norm_rms_epsilon": 1e-5,
}
_MIXTURE = {"expert_count": EXPERTS, "expert_used_count": 2, "expert_feed_forward_length": INNER}
_SSM = {"conv_kernel": 4, "inner_size": 256, "state_size": 64, "time_step_rank": 4, "group_count": 2}
_STATE = {f"ssm.{key}": value for key, value in _SSM.items()}
_CONVOLVED = 256 + 2 * 2 * 64
_EVERY_FOURTH = [0, 0, 0, KV_HEADS] * 2

# Shapes are in GGML's order.
_DENSE = {"ffn_gate": (WIDTH, INNER), "ffn_up": (WIDTH, INNER), "ffn_down": (INNER, WIDTH)}
_EXPERTS = {f"{name}_exps": (*shape, EXPERTS) for name, shape in _DENSE.items()}
_EXPERTS["ffn_gate_inp"] = (WIDTH, EXPERTS)


def _norms(*names):
    return dict.fromkeys((f"{name}_norm" for name in names), (WIDTH,))


def _attention(head=HEAD, *, has_norms=True):
    cached = (WIDTH, head * KV_HEADS)
    shapes = {"attn_q": (WIDTH, head * HEADS), "attn_k": cached, "attn_v": cached}
    norms = {"attn_q_norm": (head,), "attn_k_norm": (head,)} if has_norms else {}
    return shapes | norms | {"attn_output": (head * HEADS, WIDTH)}


def _llama():
    return {"block_count": 2}, [_norms("attn", "ffn") | _attention(has_norms=False) | _DENSE] * 2, {}


def _gemma3():
    layer = _norms("attn", "ffn", "post_attention", "post_ffw") | _attention() | _DENSE
    return {"attention.sliding_window": 64}, [layer] * LAYERS, {}


def _gemma4():
    """Heads of two sizes, and layers that share a cache."""
    slides = [True, False] * 4
    metadata = {
        "attention.sliding_window": 512,
        "attention.sliding_window_pattern": slides,
        "attention.shared_kv_layers": 2,
        "rope.dimension_count": 2 * HEAD,
        "rope.dimension_count_swa": HEAD,
        "embedding_length_per_layer_input": 0,
        **{f"attention.{part}_length": 2 * HEAD for part in ("key", "value")},
        **{f"attention.{part}_length_swa": HEAD for part in ("key", "value")},
    }
    rest = _norms("attn", "ffn", "post_attention", "post_ffw") | _DENSE
    layers = [rest | _attention(HEAD if each else 2 * HEAD) for each in slides]
    return metadata, layers, {"rope_freqs": (HEAD,)}


def _lfm2():
    convolution = {
        "shortconv.conv": (3, WIDTH),
        "shortconv.in_proj": (WIDTH, 3 * WIDTH),
        "shortconv.out_proj": (WIDTH, WIDTH),
    }
    rest = _norms("attn", "ffn") | _DENSE
    layers = [rest | (_attention() if heads else convolution) for heads in _EVERY_FOURTH]
    metadata = {"attention.head_count_kv": _EVERY_FOURTH, "shortconv.l_cache": 3}
    return metadata, layers, {"output_norm": None, "token_embd_norm": (WIDTH,)}


def _qwen35():
    full = _attention() | {"attn_q": (WIDTH, 2 * HEAD * HEADS)}
    recurrent = {
        "attn_qkv": (WIDTH, _CONVOLVED),
        "attn_gate": (WIDTH, 256),
        "ssm_conv1d": (4, _CONVOLVED),
        "ssm_dt.bias": (4,),
        "ssm_a": (4,),
        "ssm_beta": (WIDTH, 4),
        "ssm_alpha": (WIDTH, 4),
        "ssm_norm": (64,),
        "ssm_out": (256, WIDTH),
    }
    rest = _norms("attn", "post_attention") | _DENSE
    layers = [rest | (full if heads else recurrent) for heads in _EVERY_FOURTH]
    return _STATE | {"rope.dimension_sections": [6, 5, 5, 0]}, layers, {}


def _granitehybrid():
    mamba = {
        "ssm_in": (WIDTH, 256 + _CONVOLVED + 4),
        "ssm_conv1d": (4, _CONVOLVED),
        "ssm_dt.bias": (4,),
        "ssm_conv1d.bias": (_CONVOLVED,),
        "ssm_a": (1, 4),
        "ssm_d": (1, 4),
        "ssm_norm": (128, 2),
        "ssm_out": (256, WIDTH),
    }
    rest = _norms("attn", "ffn") | _DENSE
    layers = [rest | (_attention(has_norms=False) if heads else mamba) for heads in _EVERY_FOURTH]
    return _STATE | {"attention.head_count_kv": _EVERY_FOURTH}, layers, {}


def _deepseek2():
    rank, rotated = 64, 32
    metadata = {
        **_MIXTURE,
        "expert_shared_count": 1,
        "leading_dense_block_count": 0,
        "rope.dimension_count": rotated,
        "attention.head_count_kv": 1,
        "attention.q_lora_rank": rank,
        "attention.kv_lora_rank": rank,
        "attention.key_length": rank + rotated,
        "attention.value_length": rank,
        "attention.key_length_mla": HEAD + rotated,
        "attention.value_length_mla": HEAD,
    }
    layer = {
        **_norms("attn", "ffn"),
        "attn_q_a_norm": (rank,),
        "attn_kv_a_norm": (rank,),
        "attn_q_a": (WIDTH, rank),
        "attn_q_b": (rank, HEADS * (HEAD + rotated)),
        "attn_kv_a_mqa": (WIDTH, rank + rotated),
        "attn_k_b": (HEAD, rank, HEADS),
        "attn_v_b": (rank, HEAD, HEADS),
        "attn_output": (HEADS * HEAD, WIDTH),
        **_EXPERTS,
        **{f"{name}_shexp": shape for name, shape in _DENSE.items()},
    }
    return metadata, [layer] * LAYERS, {}


def _qwen3moe():
    return _MIXTURE, [_norms("attn", "ffn") | _attention() | _EXPERTS] * LAYERS, {}


ARCHITECTURES = {
    build.__name__[1:]: build
    for build in (_llama, _gemma3, _gemma4, _lfm2, _qwen35, _granitehybrid, _deepseek2, _qwen3moe)
}


def write_tiny_gguf(path, architecture="llama"):
    """A character is a token. At temperature 0 it writes printable ones, and never ends by itself."""
    metadata, layers, others = ARCHITECTURES[architecture]()
    writer = gguf.GGUFWriter(path, architecture)
    for key, value in (_COMMON | metadata).items():
        kind = gguf.GGUFValueType.UINT32 if type(value) is int else gguf.GGUFValueType.get_type(value)
        writer.add_key_value(f"{architecture}.{key}", value, kind)
    writer.add_tokenizer_model("llama")
    writer.add_token_list(_TOKENS + _PRINTABLE)
    writer.add_token_types([2, 3, 3, *[6] * 256, *[1] * len(_PRINTABLE)])
    writer.add_chat_template(_TEMPLATE)
    shapes = dict.fromkeys(("token_embd", "output"), (WIDTH, len(_TOKENS) + len(_PRINTABLE)))
    shapes |= {"output_norm": (WIDTH,), **others}
    shapes |= {f"blk.{n}.{name}": shape for n, layer in enumerate(layers) for name, shape in layer.items()}
    random = np.random.default_rng(1)
    for name, shape in shapes.items():
        if shape:
            suffix = "" if name.endswith((".bias", "ssm_a", "ssm_d")) else ".weight"
            weights = random.normal(name.endswith("norm"), 0.2, shape[::-1]).astype(np.float32)
            if name == "output":
                weights[: len(_TOKENS)] = 0
            writer.add_tensor(name + suffix, weights)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
