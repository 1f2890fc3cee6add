"""Writes a `.kcpps` for a model's files. A file that is already in the folder is never edited."""

import itertools
import json
import math
import os
import re
import struct
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from modelyard.base.folders import state_folder
from modelyard.base.problems import UserError
from modelyard.base.sizes import readable_size
from modelyard.config.schema.document import Document
from modelyard.kcpps.config import MODEL_KEYS, Kcpps
from modelyard.kcpps.discovery import list_ids, read_folder
from modelyard.kcpps.names import file_name_for, id_of, is_tagged_name
from modelyard.kcpps.unload_policy import Family
from modelyard.local.assets.sources import note_config_folder
from modelyard.local.machine.hardware import Hardware, detect_hardware
from modelyard.local.modelfile import is_from_ollama, is_ollama_blob
from modelyard.local.variants import remove_config
from modelyard.local.weights.footprint import AGENT_CONTEXT, choose_context, fits_at_all
from modelyard.local.weights.header import GgufHeader, read_header

ModelKind = Literal["chat", "embedding", "reranking", "transcription", "speech"]

RERANKER_SUFFIX = ".reranker.onnx"

_RUNS_BESIDE_OTHERS = {"router_run_separate": True}
_SMALL_EMBEDDING_MODEL = 2**30
_WHISPER_AUDIO_CONTEXT = struct.pack("<i", 1500)


@dataclass(frozen=True)
class ModelFiles:
    name: str
    """The ID to give it, if that is free."""
    model: Path
    projector: Path | None = None
    adapter: Path | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    """Settings that override the generated ones."""
    notes: tuple[str, ...] = ()
    needs_own_config: bool = False
    """Whether it gets a config although another name has the same files, as Ollama's derived models do."""

    def named(self, name: str | None) -> "ModelFiles":
        """Under a name that the user chose, which must work even if the files are here under another."""
        return replace(self, name=name, needs_own_config=True) if name else self


@dataclass(frozen=True)
class Added:
    id: str
    file: Path
    kind: ModelKind
    is_new: bool
    """False if a config for this model was there already."""
    context: int | None = None
    notes: tuple[str, ...] = ()


def is_whisper_model(path: Path) -> bool:
    """Old text models have the same first bytes, so the audio context tells them apart."""
    with path.open("rb") as file:
        start = file.read(12)
    return start[:4] == b"lmgg" and start[8:] == _WHISPER_AUDIO_CONTEXT


def is_voice(path: Path) -> bool:
    """A Piper voice has its settings beside it."""
    return path.suffix.lower() == ".onnx" and Path(f"{path}.json").is_file()


class ConfigFolder:
    """Adds configs to a folder. It reads the folder once, so use a new one for each command."""

    def __init__(
        self,
        folder: Path,
        family: Family | None = None,
        hardware: Hardware | None = None,
        budget: float = math.inf,
    ) -> None:
        self._folder, self._family, self._hardware, self._budget = folder, family, hardware, budget

    @classmethod
    def of(cls, document: Document) -> "ConfigFolder":
        budget = document.models.memory_budget
        stated = budget if budget and budget != "auto" else math.inf
        return cls(document.models.folder_for_new(), document.backend.mode, budget=stated)

    def add(self, files: ModelFiles, context: int | None = None) -> Added:
        """Raises UserError for a file that is not a model to be served.

        A model that has a config gets another only for a `context` that none of its configs has.
        """
        kind, values, header = _examine(files.model.absolute())
        identity = _identity(files.model, files.adapter)
        if context:
            _check_context(context, files.model, header)
            files = replace(files, settings={**files.settings, "contextsize": context})
        note_config_folder(state_folder(), self._folder)  # so that `rm` and `prune` spare its files
        stale = self._outdated_by_ollama(files)
        siblings = self._known.setdefault(identity, {})
        known = [each for each in siblings if not files.needs_own_config or self._is_named(each, files.name)]
        file = next((each for each in known if not context or siblings[each] == context), None)
        if file and not stale:
            notes_of_known = (*files.notes, *self._differences(file, files))
            return Added(id_of(file), file, kind, is_new=False, notes=notes_of_known)
        if context and known and not stale and files.name.casefold() in self._taken:
            files = replace(
                files, name=f"{files.name}-{f'{context // 1024}k' if context % 1024 == 0 else context}"
            )
        context, notes = None, list(files.notes)
        if header is not None:
            self._hardware = hardware = self._hardware or detect_hardware()
            beside = _projector(files.projector).size if files.projector else 0
            if not (context := files.settings.get("contextsize")):
                context = choose_context(header, hardware, beside, self._budget)
                is_short = kind == "chat" and context < min(AGENT_CONTEXT, header.trained_context)
                if is_short and fits_at_all(header, hardware, AGENT_CONTEXT, beside):
                    notes.append(
                        "A longer context would cost speed here. For a coding agent, add --context 32k."
                    )
            values = (_embedding_values if header.is_embedding else _chat_values)(files, header, context)
            notes += _cautions(header, hardware, context, beside)
        # vLLM takes no GGUF. KoboldCpp neither reranks nor runs Piper's voices.
        if self._family == "vllm" or kind in ("reranking", "speech"):
            values["backend_mode"] = "llama_sdcpp"
        if stale:
            remove_config(self._configs.pop(stale.id))
            self._taken.discard(files.name.casefold())
            notes.append("Ollama has replaced its weights, so its earlier config was set aside.")
        file = self._write(_free_names(files.name, header), values)
        siblings[file] = context
        return Added(id_of(file), file, kind, True, context, tuple(notes))

    def _outdated_by_ollama(self, files: ModelFiles) -> Kcpps | None:
        """Ollama deletes a model's old weights on an update. The name that apps use must follow."""
        config = self._configs.get(files.name)
        if config is None or not (is_ollama_blob(files.model) and is_from_ollama(config)):
            return None
        weights = filter(None, map(config.model_for, config.tasks))
        return None if all(each.path.exists() for each in weights) else config

    def _differences(self, file: Path, files: ModelFiles) -> Iterator[str]:
        config = self._configs.get(id_of(file))
        if config is None or "text" not in config.tasks:
            return
        if keys := [key for key, value in files.settings.items() if config.raw.get(key) != value]:
            yield f"It keeps its own {', '.join(keys)}. To take the new, remove it and add it again."

    def _is_named(self, file: Path, name: str) -> bool:
        """Also if `name` was taken, and the config got a longer one."""
        return id_of(file) == name or (name.casefold() in self._taken and id_of(file).startswith(f"{name}-"))

    @cached_property
    def _configs(self) -> dict[str, Kcpps]:
        return dict(read_folder(self._folder).configs)

    @cached_property
    def _known(self) -> dict[tuple[str, ...], dict[Path, int | None]]:
        """Configs with their contexts, by their model's files."""
        known: dict[tuple[str, ...], dict[Path, int | None]] = {}
        for config in self._configs.values():
            adapter = config.asset("lora")
            for task in MODEL_KEYS:
                if model := config.model_for(task):
                    context = config.values.positive(
                        "embeddingsmaxctx" if task == "embeddings" else "contextsize"
                    )
                    configs = known.setdefault(_identity(model.path, adapter.path if adapter else None), {})
                    configs.setdefault(config.file, context)
        return known

    @cached_property
    def _taken(self) -> set[str]:
        """The IDs in use, case-folded because the folder may be copied to a case-insensitive system."""
        return {name.casefold() for name in list_ids(self._folder)}

    def _write(self, names: Iterator[str], values: dict[str, Any]) -> Path:
        # A path that is not valid Unicode is written with JSON's own escapes.
        content = f"{json.dumps(values, indent=2, ensure_ascii=False)}\n".encode(errors="backslashreplace")
        self._folder.mkdir(parents=True, exist_ok=True)
        while True:
            name = next(name for name in names if name.casefold() not in self._taken)
            self._taken.add(name.casefold())
            file = self._folder / file_name_for(name)
            try:
                with file.open("xb") as stream:
                    stream.write(content)
            except FileExistsError:
                continue
            except OSError as error:
                file.unlink(missing_ok=True)
                raise OSError(error.errno, error.strerror, str(file)) from error
            return file


def _identity(*files: Path | None) -> tuple[str, ...]:
    return tuple(os.path.realpath(file) for file in files if file)


def _language_model(path: Path) -> GgufHeader:
    header = read_header(path)
    if header.is_projector:
        raise UserError(f"{path} is a projector. Add its model, with `--mmproj` if the names differ.")
    if header.is_adapter:
        raise UserError(f'{path} is a LoRA adapter. Name it under "lora" in its model\'s .kcpps.')
    if not header.vocabulary_size or not header.layers or header.architecture == "t5encoder":
        raise UserError(
            f"{path} is not a chat or embedding model ({header.architecture or 'no architecture'}). "
            "Write its .kcpps by hand or with KoboldCpp."
        )
    return header


def _check_context(context: int, model: Path, header: GgufHeader | None) -> None:
    if header is None:
        raise UserError(f"{model} has no context to choose. Leave --context out.")
    if context > header.trained_context > 0:
        raise UserError(
            f"{model} was trained on {header.trained_context} tokens. Give --context that or less."
        )


def _projector(path: Path) -> GgufHeader:
    if not (header := read_header(path)).is_projector:
        raise UserError(f"{path} is not a projector. Such a file usually has mmproj in its name.")
    return header


def _examine(model: Path) -> tuple[ModelKind, dict[str, Any], GgufHeader | None]:
    """Its kind, and either its whole config or, for a GGUF, its header."""
    if is_voice(model):
        return (
            "speech",
            {"ttsmodel": str(model), "ttswavtokenizer": f"{model}.json", **_RUNS_BESIDE_OTHERS},
            None,
        )
    if model.name.endswith(RERANKER_SUFFIX):
        return "reranking", {"embeddingsmodel": str(model), "pooling": "rank", **_RUNS_BESIDE_OTHERS}, None
    if model.suffix.lower() == ".onnx":
        raise UserError(f"{model} is not a Piper voice: there is no {model.name}.json beside it.")
    if is_whisper_model(model):
        return "transcription", {"whispermodel": str(model)}, None
    header = _language_model(model)
    return "reranking" if header.is_reranker else "embedding" if header.is_embedding else "chat", {}, header


def _chat_values(files: ModelFiles, header: GgufHeader, context: int) -> dict[str, Any]:
    values: dict[str, Any] = {"model_param": str(files.model.absolute()), "contextsize": context}
    if files.projector:
        values["mmproj"] = str(files.projector.absolute())
    if files.adapter:
        values["lora"] = [str(files.adapter.absolute())]
    if header.chat_template:  # KoboldCpp guesses a template of its own unless told
        values |= {"jinja": True, "jinja_tools": True}
    return {**values, "gpulayers": -1, **files.settings}


def _embedding_values(files: ModelFiles, header: GgufHeader, context: int) -> dict[str, Any]:
    values: dict[str, Any] = {"embeddingsmodel": str(files.model.absolute()), "embeddingsmaxctx": context}
    if header.is_reranker or not header.pooling:
        values["pooling"] = "rank" if header.is_reranker else "mean"
    # A small one runs on the CPU beside the chat model, so that retrieval does not swap that out.
    if header.size >= _SMALL_EMBEDDING_MODEL:
        values["embeddingsgpu"] = True
    else:  # there is one place for a separate embedding model, and retrieval needs a reranker beside it
        values |= _RUNS_BESIDE_OTHERS if header.is_reranker else {"run_embed_separate": True}
    return values


def _cautions(header: GgufHeader, hardware: Hardware, context: int, beside: int) -> Iterator[str]:
    if not fits_at_all(header, hardware, context, beside):
        memory = readable_size(hardware.ram_total + hardware.vram_total)
        yield f"It needs more than this machine's {memory} of memory. A smaller quant may fit."
    if not header.is_embedding and not header.chat_template:
        yield 'It has no chat template, so chat may answer badly. Set "jinjatemplate" to a template file.'
    if header.has_vision_inside:
        yield "It is packed in Ollama's own way, which llama.cpp may refuse. If so, pull its GGUF repository."


def _free_names(name: str, header: GgufHeader | None) -> Iterator[str]:
    """Names that are legal on every system. A comma would split llama-server's alias in two."""
    if not is_tagged_name(name):
        name = (
            re.sub(r'[\x00-\x1f\ud800-\udfff\\/:*?"<>|,]', "-", name).encode()[:200].decode(errors="ignore")
        )
    name = name.strip(". ") or "model"
    yield name
    if header and header.file_type and header.file_type not in name.upper():
        yield f"{name}-{header.file_type}"
    yield from (f"{name}-{number}" for number in itertools.count(2))
