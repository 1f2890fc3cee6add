"""BERT embedding models."""

from collections.abc import Iterator

import gguf

from modelyard.local.weights.convert.output import PlannedTensor, start_gguf, tensor_namer
from modelyard.local.weights.convert.source import SourceModel, Unconvertible
from modelyard.local.weights.convert.vocabulary import add_bert_vocabulary

_POOLING = {
    "mean": gguf.PoolingType.MEAN,
    "mean_tokens": gguf.PoolingType.MEAN,
    "cls": gguf.PoolingType.CLS,
    "cls_token": gguf.PoolingType.CLS,
    "lasttoken": gguf.PoolingType.LAST,
}


def describe(source: SourceModel) -> gguf.GGUFWriter:
    source.require(hidden_act="gelu", position_embedding_type="absolute", is_decoder=False)
    writer = start_gguf(source, gguf.MODEL_ARCH.BERT)
    writer.add_layer_norm_eps(source.config.get("layer_norm_eps", 1e-12))
    writer.add_causal_attention(False)
    writer.add_pooling_type(_pooling(source))
    writer.add_token_type_count(source.config.get("type_vocab_size", 2))
    add_bert_vocabulary(writer, source)
    return writer


def tensors(source: SourceModel) -> Iterator[PlannedTensor]:
    gguf_name = tensor_namer(source, gguf.MODEL_ARCH.BERT)
    for tensor in source.tensors():
        name = tensor.name.removeprefix("bert.").replace(".gamma", ".weight").replace(".beta", ".bias")
        if not name.startswith(("pooler.", "cls.")):  # heads that only training uses
            yield PlannedTensor(gguf_name(name), tensor.shape, tensor.blocks())


def _pooling(source: SourceModel) -> gguf.PoolingType:
    """As sentence-transformers would pool, which is by the mean unless the repository says otherwise."""
    modes = ["mean"]
    for module in source.json("modules.json"):
        kind = module["type"].rpartition(".")[2]
        if kind == "Pooling":
            settings = source.json(f"{module['path']}/config.json")
            chosen = [key for key, value in settings.items() if key.startswith("pooling_mode_") and value]
            modes = [key.removeprefix("pooling_mode_") for key in chosen] or [str(settings["pooling_mode"])]
        elif kind not in ("Transformer", "Normalize"):
            raise Unconvertible(f"its embeddings pass through a {kind} module")
    if len(modes) > 1 or modes[0] not in _POOLING:
        raise Unconvertible(f"it pools by {' and '.join(modes)}")
    return _POOLING[modes[0]]
