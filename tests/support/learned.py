"""Compiles one learned signal from a small document, and builds tiny ONNX classifiers with known answers."""

import json

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers

from modelyard.config.load import load_config
from modelyard.protocols.call import ANONYMOUS
from modelyard.protocols.openai.chat.dialect import CHAT
from modelyard.routing.resources import Resources
from modelyard.routing.signals.signal import SignalSetup
from modelyard.routing.signals.table import signal_class
from modelyard.routing.signals.view import View

_earlier = [None]  # kept, so that the tests of one process load each real model once


def view_of(*turns, caller=ANONYMOUS):
    """Plain strings are the user's and the assistant's turns by rotation."""
    messages = [
        {"role": ("user", "assistant")[number % 2], "content": turn} if isinstance(turn, str) else turn
        for number, turn in enumerate(turns)
    ]
    body = json.dumps({"model": "auto", "messages": messages}).encode()
    call = CHAT.read_call("POST", "/v1/chat/completions", {}, body)
    call.caller = caller
    return View(call)


@pytest.fixture
def signal(tmp_path):
    """Gives an async function from turns to the reading of these rules."""

    async def compile_signal(kind, key, rules, **catalog):
        file = tmp_path / "config.yaml"
        file.write_text(
            json.dumps({"routing": {"signals": {key: rules}}, "global": {"model_catalog": catalog}})
        )
        config = load_config(file)
        routing, resources = config.document.routing, Resources(config, None, _earlier[-1])
        setup = SignalSetup(
            config, None, "default", routing, resources, {kind: [rule["name"] for rule in rules]}
        )
        compiled = await signal_class(kind).compile(getattr(routing.signals, key), setup)
        _earlier.append(resources)
        return lambda *turns, **options: compiled.read(view_of(*turns, **options))

    return compile_signal


def word_spotter(folder, word, labels, *, per_token=False):
    """A model that gives its second label to `word`, or to a text that holds it, and else its first."""
    folder.mkdir(exist_ok=True)
    tokenizer = Tokenizer(models.WordLevel({"[UNK]": 0, word: 1}, "[UNK]"))
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizers.Lowercase(), pre_tokenizers.Whitespace()
    tokenizer.save(str(folder / "tokenizer.json"))
    config = {"id2label": dict(enumerate(labels)), "max_position_embeddings": 32}
    (folder / "config.json").write_text(json.dumps(config))
    nodes = [helper.make_node("Gather", ["table", "input_ids"], ["tokens"])]
    if not per_token:
        nodes.append(helper.make_node("ReduceMax", ["tokens"], ["logits"], axes=[1], keepdims=0))
    graph = helper.make_graph(
        nodes,
        "spotter",
        [helper.make_tensor_value_info("input_ids", TensorProto.INT64, ["batch", "length"])],
        [helper.make_tensor_value_info(nodes[-1].output[0], TensorProto.FLOAT, None)],
        [numpy_helper.from_array(np.array([[5, 0], [0, 10]], np.float32), "table")],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    (folder / "model.onnx").write_bytes(model.SerializeToString())
