"""The `SYSTEM` and `PARAMETER` lines of an Ollama Modelfile, as `.kcpps` values. None names a file."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from modelyard.kcpps.config import SYSTEM_PROMPT_KEY, Kcpps
from modelyard.protocols.ollama.read_request import Options

_KEY_OF = {"num_ctx": "contextsize", "num_gpu": "gpulayers", "num_thread": "threads"}


class _Parameters(Options, omit_defaults=True):
    """A request's options, whose names are llama-server's too, and those that apply to a load."""

    num_ctx: Annotated[int, Meta(le=2**24)] | None = None
    num_gpu: Annotated[int, Meta(le=2**16)] | None = None
    num_thread: Annotated[int, Meta(le=1024)] | None = None
    num_predict: Annotated[int, Meta(le=2**24)] | None = None


def modelfile_values(system: str | None, parameters: Mapping[str, Any]) -> dict[str, Any]:
    """Raises msgspec.ValidationError."""
    defaults = msgspec.to_builtins(msgspec.convert(parameters, _Parameters))
    values: dict[str, Any] = {} if system is None else {SYSTEM_PROMPT_KEY: system}
    for name, key in _KEY_OF.items():
        number = defaults.pop(name, -1)
        if number > 0 or (number == 0 and name == "num_gpu"):
            values[key] = number
    if (longest := defaults.pop("num_predict", 0)) > 0:
        defaults["max_length"] = longest
    return {**values, "gendefaults": defaults} if defaults else values


def is_from_ollama(config: Kcpps) -> bool:
    """Whether its weights are a blob in Ollama's folder."""
    files = filter(None, map(config.model_for, config.tasks))
    return any(is_ollama_blob(file.path) for file in files)


def is_ollama_blob(path: Path) -> bool:
    return path.parent.name == "blobs" and path.name.startswith("sha256-")


def ignored_parameters(parameters: Mapping[str, Any]) -> list[str]:
    return [name for name in parameters if name not in _Parameters.__struct_fields__]


def modelfile_parameters(context: int | None, gendefaults: Mapping[str, Any]) -> list[tuple[str, Any]]:
    """The other way round. Each stop sequence has a line of its own."""
    values = {**gendefaults, "num_ctx": context, "num_predict": gendefaults.get("max_length")}
    return [
        (name, each)
        for name in (*_KEY_OF, *Options.__struct_fields__)
        if (value := values.get(name)) is not None
        for each in (value if isinstance(value, list) else [value])
    ]
