"""Writes a BERT model's safetensors as an 8-bit ONNX graph: a quarter of the size, and faster."""

import hashlib
from pathlib import Path
from typing import Any

from modelyard.base.files import write_atomically
from modelyard.base.folders import cache_folder
from modelyard.base.problems import UserError
from modelyard.onnx_models.bert import BertGraph

_FORMAT = 1


def converted(weights: Path, config: dict[str, Any]) -> Path:
    if config.get("architectures") not in (["BertForTokenClassification"], ["BertModel"]):
        raise UserError(f"{weights.parent} holds no ONNX file. Export it with `optimum-cli export onnx`.")
    stat = weights.stat()
    stamp = hashlib.sha256(repr((weights.resolve(), stat.st_size, int(stat.st_mtime))).encode()).hexdigest()
    target = cache_folder() / "classifiers" / f"bert-{_FORMAT}-{stamp[:16]}.onnx"
    if not target.exists():
        graph = _EmbeddingGraph if config["architectures"] == ["BertModel"] else BertGraph
        write_atomically(target, graph(weights).build(config))
    return target


class _EmbeddingGraph(BertGraph):
    """Gives each token's vector."""

    def _head(self, states: str) -> str:
        return states
