"""Chooses the converter, and refuses a model before its weights are downloaded where it can."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import gguf
from safetensors import SafetensorError

from modelyard.base.problems import UserError
from modelyard.base.progress import Progress
from modelyard.local.weights.convert import bert, llama
from modelyard.local.weights.convert.output import QUANTS, PlannedTensor, write_gguf
from modelyard.local.weights.convert.source import SourceModel, Unconvertible
from modelyard.local.weights.hub import Repository

_WEIGHTS = {"model.safetensors", "model.safetensors.index.json"}
_SETTINGS_FILES = re.compile(
    r"(\d+_\w+/)?config\.json|chat_template\.(jinja|json)|model\.safetensors\.index\.json"
    r"|(generation_config|modules|special_tokens_map|tokenizer|tokenizer_config)\.json"
)


@dataclass(frozen=True)
class _Converter:
    describe: Callable[[SourceModel], gguf.GGUFWriter]
    tensors: Callable[[SourceModel], Iterator[PlannedTensor]]
    usual_quant: str


_BERT = _Converter(bert.describe, bert.tensors, "F16")
_CONVERTERS = {
    "LlamaForCausalLM": _Converter(llama.describe, llama.tensors, "Q8_0"),
    "BertModel": _BERT,
    "BertForMaskedLM": _BERT,
    "BertForPreTraining": _BERT,
}


class Conversion:
    """Needs only the config and tokenizer files at first. Download `weight_files` before calling `run`."""

    def __init__(self, folder: Path, name: str, quant: str | None = None) -> None:
        self._source, self._name = SourceModel(folder), name
        with self._explained():
            config = self._source.config
            architecture = (config.get("architectures") or [config.get("model_type", "unnamed")])[0]
            if architecture not in _CONVERTERS:
                raise Unconvertible(f"it is a {architecture} model, and only Llama and BERT are converted")
            if packed := config.get("quantization_config"):
                raise Unconvertible(f"its weights are quantized with {packed.get('quant_method')}")
            self._converter = _CONVERTERS[architecture]
            self._writer = self._converter.describe(self._source)
            self.weight_files = self._source.weight_files()
        self.quant = (quant or self._converter.usual_quant).upper()
        if self.quant not in QUANTS:
            raise UserError(
                f"{name} has no GGUF files, and can be converted to {', '.join(QUANTS)} but not to {quant}. "
                "Choose one of those, or pull a GGUF repository of this model."
            )

    def run(self, target: Path, progress: Progress) -> None:
        self._writer.add_name(self._name.rpartition("/")[2])
        with self._explained():
            write_gguf(
                self._writer, list(self._converter.tensors(self._source)), self.quant, target, progress
            )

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
