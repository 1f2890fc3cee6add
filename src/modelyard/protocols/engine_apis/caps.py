"""The cap on an answer's length, under each name that engines know it by."""

from modelyard.protocols.body import Body
from modelyard.protocols.dialect import Dialect
from modelyard.protocols.model_field import member

CAP_NAMES = ("max_completion_tokens", "max_tokens", "max_length", "n_predict")
_CAP_NAME_OF = {
    "chat": "max_tokens",
    "completions": "max_tokens",
    "llama_completion": "n_predict",
    "llama_infill": "n_predict",
    "kobold_generate": "max_length",
    "kobold_stream": "max_length",
}


def generates_text(dialect: Dialect) -> bool:
    return dialect.name in _CAP_NAME_OF


def read_cap(body: Body) -> int | None:
    caps = (member(body, key) for key in CAP_NAMES if key in body)
    return next((int(cap) for cap in caps if isinstance(cap, int | float)), None)


def remove_cap(body: Body) -> None:
    for key in CAP_NAMES:
        body.remove(key)


def set_cap(dialect: Dialect, body: Body, cap: int) -> None:
    remove_cap(body)
    body[_CAP_NAME_OF[dialect.name]] = cap
