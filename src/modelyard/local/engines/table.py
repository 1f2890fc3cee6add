"""Which engine serves which task in which family."""

from modelyard.base.task import Task
from modelyard.kcpps.config import MODEL_KEYS, Kcpps
from modelyard.kcpps.unload_policy import Family
from modelyard.local.engines.engine import Engine
from modelyard.local.engines.kobold.server import KoboldCpp
from modelyard.local.engines.llama.server import LlamaEmbeddings, LlamaText
from modelyard.local.engines.onnx_server import OnnxReranker, Piper
from modelyard.local.engines.sd.server import SdServer
from modelyard.local.engines.vllm import Vllm
from modelyard.local.engines.whisper_server import WhisperServer
from modelyard.protocols.errors import GatewayError

ENGINES_BY_TASK: dict[Family, dict[Task, Engine]] = {
    "kobold": dict.fromkeys(MODEL_KEYS, KoboldCpp("all")),
    "llama_sdcpp": {
        "text": LlamaText(),
        "embeddings": LlamaEmbeddings(),
        "image": SdServer(),
        "transcription": WhisperServer(),
    },
    "vllm": {"text": Vllm("text"), "embeddings": Vllm("embeddings"), "transcription": Vllm("transcription")},
}
# These run `.onnx` files, which no family's own engines read.
ONNX_ENGINES: dict[Task, Engine] = {"embeddings": OnnxReranker(), "speech": Piper()}
_KOBOLD_EMBEDDINGS = KoboldCpp("embeddings")


def engine_for(config: Kcpps, family: Family, task: Task) -> Engine:
    """Tasks that get the same object share a process. Raises GatewayError if the task cannot be served."""
    if task not in config.tasks:
        remedy = "" if config.vllm else f', or set "{MODEL_KEYS[task][0]}" in {config.file.name}'
        raise _unsupported(config, f"has no {task} model. Choose one that has{remedy}.")
    model = config.model_for(task)
    if task in ONNX_ENGINES and model and model.name.lower().endswith(".onnx"):
        return ONNX_ENGINES[task]
    if family == "vllm" and config.vllm is None:
        raise _unsupported(
            config, 'has no "vllm" object. Set its "backend_mode" to "kobold" or "llama_sdcpp".'
        )
    if family == "kobold" and task == "embeddings" and config.run_embed_separate:
        return _KOBOLD_EMBEDDINGS
    engine = ENGINES_BY_TASK[family].get(task)
    if engine is None:
        remedy = f'Install KoboldCpp and set "backend_mode": "kobold" in {config.file.name}.'
        raise _unsupported(config, f"runs on {family}, which has no engine for {task}. {remedy}")
    return engine


def _unsupported(config: Kcpps, reason: str) -> GatewayError:
    return GatewayError(400, "unsupported_capability", f'Model "{config.id}" {reason}')
