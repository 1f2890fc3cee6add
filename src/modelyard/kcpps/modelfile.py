"""The `SYSTEM` and `PARAMETER` lines of an Ollama Modelfile, as `.kcpps` values. None names a file."""

from collections.abc import Mapping
from typing import Annotated, Any

import msgspec
from msgspec import Meta

SYSTEM_PROMPT_KEY = "router_system_prompt"

_KEY_OF = {"num_ctx": "contextsize", "num_gpu": "gpulayers", "num_thread": "threads"}


class _Parameters(msgspec.Struct, omit_defaults=True):
    """Ollama's names for the samplers are llama-server's too."""

    num_ctx: Annotated[int, Meta(le=2**24)] | None = None
    num_gpu: Annotated[int, Meta(le=2**16)] | None = None
    num_thread: Annotated[int, Meta(le=1024)] | None = None
    num_predict: Annotated[int, Meta(le=2**24)] | None = None
    stop: list[str] | str | None = None
    seed: int | None = None
    temperature: float | None = None
    top_k: int | None = None
    top_p: float | None = None
    min_p: float | None = None
    typical_p: float | None = None
    repeat_penalty: float | None = None
    repeat_last_n: int | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    mirostat: int | None = None
    mirostat_tau: float | None = None
    mirostat_eta: float | None = None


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


def ignored_parameters(parameters: Mapping[str, Any]) -> list[str]:
    return [name for name in parameters if name not in _Parameters.__struct_fields__]


def modelfile_parameters(context: int | None, gendefaults: Mapping[str, Any]) -> list[tuple[str, Any]]:
    """The other way round. Each stop sequence has a line of its own."""
    values = {**gendefaults, "num_ctx": context, "num_predict": gendefaults.get("max_length")}
    return [
        (name, each)
        for name in _Parameters.__struct_fields__
        if (value := values.get(name)) is not None
        for each in (value if isinstance(value, list) else [value])
    ]
