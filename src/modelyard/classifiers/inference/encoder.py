"""A transformer encoder on onnxruntime, with its tokenizer. Everything here blocks."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from tokenizers import BertWordPieceTokenizer, Encoding, Tokenizer

from modelyard.classifiers.inference.model_files import EncoderFiles
from modelyard.classifiers.interfaces import Vectors


class Encoder:
    def __init__(self, files: EncoderFiles, max_tokens: int | None = None) -> None:
        self.config: dict[str, Any] = json.loads(files.config.read_text("utf-8-sig"))
        self.labels = [
            label
            for _, label in sorted((int(n), label) for n, label in self.config.get("id2label", {}).items())
        ]
        self.max_tokens = min(max_tokens or 512, self.config.get("max_position_embeddings", 512))
        self._tokenizer = _read_tokenizer(files.tokenizer)
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(self.max_tokens, stride=self.max_tokens // 8)
        weights = files.weights
        if weights.suffix == ".safetensors":
            from modelyard.classifiers.inference.bert import converted

            weights = converted(weights, self.config)
        options = onnxruntime.SessionOptions()
        # The queue's threads give the parallelism; onnxruntime's own would spin against the event loop.
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = 4
        self._session = onnxruntime.InferenceSession(weights, options, ["CPUExecutionProvider"])
        self._inputs = {
            each.name: np.int32 if each.type == "tensor(int32)" else np.int64
            for each in self._session.get_inputs()
        }
        outputs = [each.name for each in self._session.get_outputs()]
        self._output = "sentence_embedding" if "sentence_embedding" in outputs else outputs[0]

    def vocabulary(self) -> list[str]:
        return list(self._tokenizer.get_vocab())

    def tokenize(self, text: str) -> list[Encoding]:
        """One encoding, or several that overlap if the text is more than the model can take."""
        first = self._tokenizer.encode(text.encode(errors="replace").decode())
        return [first, *first.overflowing]

    def forward(self, encoding: Encoding) -> Vectors:
        """Returns one vector, or one row per token.

        Texts are never batched. An 8-bit model quantizes per tensor, so one request's scores would depend on
        the others in its batch. Batching gains little on a CPU anyway.
        """
        known = {"input_ids": encoding.ids, "attention_mask": encoding.attention_mask}
        feed = {
            name: np.array([known.get(name, encoding.type_ids)], kind) for name, kind in self._inputs.items()
        }
        output: Vectors = self._session.run([self._output], feed)[0][0]
        return output

    def read(self, text: str) -> list[tuple[Encoding, Vectors]]:
        """Every part of the text, with its output."""
        return [(part, self.forward(part)) for part in self.tokenize(text)]


def _read_tokenizer(file: Path) -> Any:
    if file.suffix == ".json":
        return Tokenizer.from_file(str(file))
    return BertWordPieceTokenizer(str(file), lowercase="The" not in file.read_text("utf-8").split())


def softmax(logits: Vectors) -> Vectors:
    powers = np.exp(logits - logits.max(axis=-1, keepdims=True))
    shares: Vectors = powers / powers.sum(axis=-1, keepdims=True)
    return shares
