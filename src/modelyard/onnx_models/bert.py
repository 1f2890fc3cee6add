"""Builds an ONNX graph from a BERT model's safetensors."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray


class BertGraph:
    """Labels each token of one text, in 8 bits."""

    inputs: tuple[str, ...] = ("input_ids", "attention_mask")

    def __init__(self, weights: Path) -> None:
        from safetensors.numpy import load_file

        self._weights = {name.removeprefix("bert."): it for name, it in load_file(weights).items()}
        self._nodes: list[tuple[str, tuple[str, ...], str, dict[str, Any]]] = []
        self._constants: dict[str, NDArray[Any]] = {}

    def build(self, config: dict[str, Any], metadata: Mapping[str, str] | None = None) -> bytes:
        mask = self._op("Cast", "attention_mask", to=6)
        states = self._embeddings()
        for number in range(config["num_hidden_layers"]):
            states = self._layer(states, mask, f"encoder.layer.{number}", config["num_attention_heads"])
        return self._serialize(self._head(states), metadata or {})

    def _head(self, states: str) -> str:
        return self._exact_dense(states, "classifier")

    def _exact_dense(self, states: str, name: str) -> str:
        product = self._op("MatMul", states, self._floats(self._weights[f"{name}.weight"].T))
        return self._op("Add", product, self._floats(self._weights[f"{name}.bias"]))

    def _embeddings(self) -> str:
        table = self._constant(self._weights["embeddings.word_embeddings.weight"].astype(np.float16))
        words = self._op("Cast", self._op("Gather", table, "input_ids"), to=1)
        first_segment = self._weights["embeddings.token_type_embeddings.weight"][0]
        all_places = self._floats(self._weights["embeddings.position_embeddings.weight"] + first_segment)
        return self._norm(words, self._up_to_length(all_places), "embeddings.LayerNorm")

    def _up_to_length(self, rows: str) -> str:
        return self._op("Slice", rows, self._constant(np.array([0])), self._op("Shape", "input_ids", start=1))

    def _layer(self, states: str, mask: str, name: str, heads: int) -> str:
        query, key, value = (
            self._dense(states, f"{name}.attention.self.{part}") for part in ("query", "key", "value")
        )
        attended = self._op(
            "MultiHeadAttention", query, key, value, "", mask, num_heads=heads, domain="com.microsoft"
        )
        states = self._output(attended, states, f"{name}.attention.output")
        widened = self._op("Gelu", self._dense(states, f"{name}.intermediate.dense"), domain="com.microsoft")
        return self._output(widened, states, f"{name}.output")

    def _output(self, states: str, residual: str, name: str) -> str:
        return self._norm(self._dense(states, f"{name}.dense"), residual, f"{name}.LayerNorm")

    def _dense(self, states: str, name: str) -> str:
        weight = self._weights[f"{name}.weight"].astype(np.float32).T
        # Seven bits: with eight, processors that lack VNNI overflow their 16-bit sums.
        scale = np.abs(weight).max(axis=0) / 63 + 1e-12
        steps = self._constant(np.round(weight / scale).astype(np.int8))
        bias = self._floats(self._weights[f"{name}.bias"])
        return self._op(
            "DynamicQuantizeMatMul", states, steps, self._floats(scale), "", bias, domain="com.microsoft"
        )

    def _norm(self, states: str, residual: str, name: str) -> str:
        scale, bias = (self._floats(self._weights[f"{name}.{part}"]) for part in ("weight", "bias"))
        return self._op("LayerNormalization", self._op("Add", states, residual), scale, bias, epsilon=1e-12)

    def _floats(self, values: NDArray[Any]) -> str:
        return self._constant(values.astype(np.float32))

    def _constant(self, values: NDArray[Any]) -> str:
        name = f"constant{len(self._constants)}"
        self._constants[name] = values
        return name

    def _op(self, kind: str, *inputs: str, **attributes: Any) -> str:
        output = f"value{len(self._nodes)}"
        self._nodes.append((kind, inputs, output, attributes))
        return output

    def _serialize(self, logits: str, metadata: Mapping[str, str]) -> bytes:
        from onnx import TensorProto, helper, numpy_helper

        graph = helper.make_graph(
            [helper.make_node(kind, ins, [out], **more) for kind, ins, out, more in self._nodes],
            "bert",
            [
                helper.make_tensor_value_info(name, TensorProto.INT64, ["batch", "tokens"])
                for name in self.inputs
            ],
            [helper.make_tensor_value_info(logits, TensorProto.FLOAT, None)],
            [numpy_helper.from_array(values, name) for name, values in self._constants.items()],
        )
        versions = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
        model = helper.make_model(graph, opset_imports=versions, ir_version=8)
        helper.set_model_props(model, dict(metadata))
        return bytes(model.SerializeToString())
