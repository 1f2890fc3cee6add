"""Chooses the converter, and refuses a model before its weights are downloaded where it can."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import gguf
from safetensors import SafetensorError

from modelyard.base.files import write_atomically
from modelyard.base.problems import UserError
from modelyard.base.progress import Progress
from modelyard.local.weights.configs import RERANKER_SUFFIX
from modelyard.local.weights.convert import bert, llama
from modelyard.local.weights.convert.output import QUANTS, PlannedTensor, write_gguf
from modelyard.local.weights.convert.source import SourceModel, Unconvertible
from modelyard.local.weights.convert.whisper import write_whisper
from modelyard.local.weights.disk import require_space
from modelyard.local.weights.getting.hub import Repository
from modelyard.onnx_models.reranker import build_reranker

_WEIGHTS = {"model.safetensors", "model.safetensors.index.json"}
_SETTINGS_FILES = re.compile(
    r"(\d+_\w+/)?config\.json|chat_template\.(jinja|json)|model\.safetensors\.index\.json"
    r"|(generation_config|modules|special_tokens_map|tokenizer|tokenizer_config)\.json"
)


WriteModel = Callable[[str, Path, Progress], None]  # given the quant and the target


@dataclass(frozen=True)
class _Converter:
    prepare: Callable[[SourceModel, str], WriteModel]  # raises Unconvertible if the settings show a reason
    quants: tuple[str, ...]  # the usual one first
    suffix: str = ".gguf"


def _to_gguf(
    describe: Callable[[SourceModel], gguf.GGUFWriter],
    tensors: Callable[[SourceModel], Iterator[PlannedTensor]],
    usual_quant: str,
) -> _Converter:
    def prepare(source: SourceModel, name: str) -> WriteModel:
        writer = describe(source)
        writer.add_name(name)
        return lambda quant, target, progress: write_gguf(
            writer, list(tensors(source)), quant, target, progress
        )

    return _Converter(prepare, tuple(dict.fromkeys((usual_quant, *QUANTS))))


def _prepare_whisper(source: SourceModel, name: str) -> WriteModel:
    _ = source.tokenizer
    return lambda quant, target, progress: write_whisper(source, target, progress)


def _prepare_reranker(source: SourceModel, name: str) -> WriteModel:
    if (labels := len(source.config.get("id2label", "01"))) != 1:
        raise Unconvertible(f"it is a classifier with {labels} labels, and a reranker has one")
    source.require(hidden_act="gelu", position_embedding_type="absolute", layer_norm_eps=1e-12)
    tokenizer, (weights,) = json.dumps(source.tokenizer), source.weight_files()

    def write(quant: str, target: Path, progress: Progress) -> None:
        progress("Converting to ONNX", 0, None)
        content = build_reranker(source.folder / weights, source.config, tokenizer)
        require_space(target.parent, len(content), target.name, "MODELYARD_HOME")
        write_atomically(target, content)
        progress("Converting to ONNX", len(content), len(content))

    return write


_BERT = _to_gguf(bert.describe, bert.tensors, "F16")
_CONVERTERS = {
    "LlamaForCausalLM": _to_gguf(llama.describe, llama.tensors, "Q8_0"),
    "BertModel": _BERT,
    "BertForMaskedLM": _BERT,
    "BertForPreTraining": _BERT,
    "BertForSequenceClassification": _Converter(_prepare_reranker, ("F32",), RERANKER_SUFFIX),
    "WhisperForConditionalGeneration": _Converter(_prepare_whisper, ("F16",), ".bin"),
}


class Conversion:
    """Needs only the config and tokenizer files at first. Download `weight_files` before calling `run`."""

    def __init__(self, folder: Path, name: str, quant: str | None = None) -> None:
        source, self._name = SourceModel(folder), name
        with self._explained():
            config = source.config
            architecture = (config.get("architectures") or [config.get("model_type", "unnamed")])[0]
            if architecture not in _CONVERTERS:
                raise Unconvertible(
                    f"it is a {architecture} model, and only Llama, BERT and Whisper are converted"
                )
            if packed := config.get("quantization_config"):
                raise Unconvertible(f"its weights are quantized with {packed.get('quant_method')}")
            converter = _CONVERTERS[architecture]
            self._write = converter.prepare(source, name.rpartition("/")[2])
            self.weight_files = source.weight_files()
        self.quant, self.suffix = (quant or converter.quants[0]).upper(), converter.suffix
        if self.quant not in converter.quants:
            raise UserError(
                f"{name} has no GGUF files, and can be converted to {', '.join(converter.quants)} but not to "
                f"{quant}. Choose one of those, or pull a GGUF repository of this model."
            )

    def run(self, target: Path, progress: Progress) -> None:
        with self._explained():
            self._write(self.quant, target, progress)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (Unconvertible, SafetensorError, KeyError, TypeError, ValueError, AttributeError) as error:
            reason = (
                error if isinstance(error, Unconvertible) else f"its files are not as expected ({error!r})"
            )
            raise UserError(
                f"{self._name} cannot be converted: {reason}. Pull a GGUF repository of this model instead; "
                f"such a one is usually named {self._name.rpartition('/')[2]}-GGUF."
            ) from error


def settings_files(repository: Repository) -> list[str]:
    """The small files, which are enough to refuse most models."""
    if "config.json" not in repository.files or not _WEIGHTS & set(repository.files):
        suffixes = ", ".join(sorted({Path(name).suffix for name in repository.files} - {""})) or "no"
        raise UserError(
            f"{repository.name} has neither a GGUF nor a config.json with model.safetensors"
            f" (it has {suffixes} files). Pull a GGUF repository of this model."
        )
    return list(filter(_SETTINGS_FILES.fullmatch, repository.files))
