"""How many tokens a request is likely to take, without a tokenizer."""

from collections.abc import Iterable
from typing import Any

import msgspec

from modelyard.protocols.body import encode_json
from modelyard.protocols.neutral.request import Media, Part, Reasoning, Request, Text, ToolCall, ToolResult

_BYTES_PER_TOKEN = 4.0
_JSON_BYTES_PER_TOKEN = 3.5
_PER_MESSAGE = 4
_PER_TOOL = 8
_PER_IMAGE = 1200  # models scale pictures down, so the file's size says little
_BASE64_BYTES_PER_TOKEN = {"audio": 1500, "video": 1500, "file": 100}


def estimate_input_tokens(request: Request) -> int:
    """Counts system text, history, tools and the output schema."""
    tokens = sum(_PER_MESSAGE + _of_parts(message.parts) for message in request.messages)
    if request.suffix is not None:
        tokens += _of_text(request.suffix) + sum(_of_text(file.text) for file in request.related_files)
    for tool in request.tools:
        tokens += (
            _PER_TOOL + _of_text(tool.name) + _of_text(tool.description or "") + _of_schema(tool.parameters)
        )
    if request.output_format is not None:
        tokens += _of_schema(request.output_format.schema)
    return round(tokens)


def estimate_tokens(parts: Iterable[Part]) -> int:
    return round(_of_parts(parts))


def _of_parts(parts: Iterable[Part]) -> float:
    tokens = 0.0
    for part in parts:
        if type(part) is Text or type(part) is Reasoning:
            tokens += _of_text(part.text)
        elif type(part) is ToolCall:
            tokens += _PER_TOOL + _of_text(part.arguments, _JSON_BYTES_PER_TOKEN)
        elif type(part) is ToolResult:
            tokens += _PER_MESSAGE + _of_parts(part.parts)
        elif type(part) is Media:
            rate = _BASE64_BYTES_PER_TOKEN.get(part.kind)
            tokens += len(part.data) / rate if rate and part.data else _PER_IMAGE
    return tokens


def _of_text(text: str, bytes_per_token: float = _BYTES_PER_TOKEN) -> float:
    return (len(text) if text.isascii() else len(text.encode())) / bytes_per_token


def _of_schema(schema: Any) -> float:
    if schema is None:
        return 0.0
    return len(schema if type(schema) is msgspec.Raw else encode_json(schema)) / _JSON_BYTES_PER_TOKEN
