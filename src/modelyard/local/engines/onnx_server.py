"""Our own engine, `onnx_models/server.py`: converted rerankers, and Piper's voices."""

from modelyard.delivery.backend import Contract
from modelyard.kcpps.config import MODEL_KEYS, Kcpps
from modelyard.local.engines import routes
from modelyard.local.engines.command import CommandLine, checking
from modelyard.local.engines.engine import ENGINE_KEY, KEY_HEADERS, Engine, Launch, Setup
from modelyard.protocols.call import Call


class OnnxReranker(Engine):
    name = "onnxruntime"
    scope = "embeddings"

    def launch(self, config: Kcpps, setup: Setup) -> Launch:
        with checking(config):
            command = CommandLine(config, setup, reads_help=False)
            command.serve(*MODEL_KEYS["embeddings"])
            command.counts({"threads": "--threads"})
            return command.finish(MODELYARD_ENGINE_KEY=ENGINE_KEY)

    def contract(self, config: Kcpps, call: Call, *, injects_defaults: bool = True) -> Contract:
        return Contract(config.id, _only("rerank"), KEY_HEADERS, secret=ENGINE_KEY)


class Piper(Engine):
    name = "piper"
    scope = "speech"

    def launch(self, config: Kcpps, setup: Setup) -> Launch:
        with checking(config):
            command = CommandLine(config, setup, reads_help=False)
            model = command.serve(*MODEL_KEYS["speech"])
            settings = command.file("ttswavtokenizer") or f"{model}.json"
            command.arguments += ["--voice-settings", str(settings)]
            return command.finish(MODELYARD_ENGINE_KEY=ENGINE_KEY)

    def contract(self, config: Kcpps, call: Call, *, injects_defaults: bool = True) -> Contract:
        return Contract(config.id, _only("speech"), KEY_HEADERS, secret=ENGINE_KEY)


def _only(dialect: str) -> routes.Routes:
    return {dialect: routes.OPENAI_COMPATIBLE[dialect]}
