"""BERT cross-encoders, as one ONNX file that also holds the tokenizer.

llama.cpp gives every token the first segment's embedding. These models were trained with the document in the
second segment, and rank wrongly without it.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from modelyard.onnx_models.bert import BertGraph

_INPUTS = ("input_ids", "attention_mask", "token_type_ids")


class RerankerGraph(BertGraph):
    """In 32-bit floats, since people compare its scores with thresholds."""

    inputs = _INPUTS

    def _embeddings(self) -> str:
        words, places, segments = (
            self._floats(self._weights[f"embeddings.{name}_embeddings.weight"])
            for name in ("word", "position", "token_type")
        )
        looked_up = self._op("Gather", words, "input_ids"), self._op("Gather", segments, "token_type_ids")
        return self._norm(self._op("Add", *looked_up), self._up_to_length(places), "embeddings.LayerNorm")

    def _head(self, states: str) -> str:
        first = self._op("Gather", states, self._constant(np.array(0)), axis=1)
        return self._dense(self._op("Tanh", self._dense(first, "pooler.dense")), "classifier")

    def _dense(self, states: str, name: str) -> str:
        return self._exact_dense(states, name)


def build_reranker(weights: Path, config: dict[str, Any], tokenizer: str) -> bytes:
    metadata = {"tokenizer": tokenizer, "context": str(config["max_position_embeddings"])}
    return RerankerGraph(weights).build(config, metadata)


class Reranker:
    def __init__(self, model: Path, threads: int) -> None:
        import onnxruntime
        from tokenizers import Tokenizer

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        self._session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
        metadata = self._session.get_modelmeta().custom_metadata_map
        if "tokenizer" not in metadata:
            raise SystemExit(f"error: {model} is not a reranker that `modelyard pull` converted.")
        self._tokenizer = Tokenizer.from_str(metadata["tokenizer"])
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(int(metadata["context"]))

    def score(self, query: str, documents: Sequence[str]) -> tuple[list[float], int]:
        """And the tokens read. One pair at a time, as on a CPU a padded batch is no faster."""
        scores, tokens = [], 0
        for document in documents:
            pair = self._tokenizer.encode(query, document)
            rows = (np.array([row], np.int64) for row in (pair.ids, pair.attention_mask, pair.type_ids))
            scores.append(self._session.run(None, dict(zip(_INPUTS, rows, strict=True)))[0].item())
            tokens += len(pair.ids)
        return scores, tokens
