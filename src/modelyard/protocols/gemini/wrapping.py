"""Gemini answers with a list or a bare word. Hosted APIs give only objects, so one is put around it."""

from typing import Any

from msgspec import Raw

from modelyard.protocols.body import BAD_JSON, Body, decode_json
from modelyard.protocols.editing.members import fields
from modelyard.protocols.neutral.request import OutputFormat, Request

# The schema's name says how the answer is taken out again.
_AS_JSON, _AS_WORD = "wrapped_value", "wrapped_word"


def needs_wrapping(output: OutputFormat) -> bool:
    schema = fields(output.schema)
    return bool(schema) and schema.get("type") != "object" and "properties" not in schema


def wrapped(schema: Any, *, as_word: bool = False) -> OutputFormat:
    inner = fields(schema)
    outer: dict[str, Any] = {
        key: inner.pop(key) for key in ("$schema", "$defs", "definitions") if key in inner
    }
    outer |= {"type": "object", "properties": {"value": inner}, "required": ["value"]}
    return OutputFormat(outer | {"additionalProperties": False}, _AS_WORD if as_word else _AS_JSON)


def is_wrapped(request: Request) -> bool:
    return request.output_format is not None and request.output_format.name in (_AS_JSON, _AS_WORD)


def unwrapped(text: str, request: Request) -> str:
    """An answer that is not the object that was asked for, such as a refusal, stays as it is."""
    if request.output_format is None or not is_wrapped(request):
        return text
    try:
        value: Raw = Body.parse(text.encode()).members["value"]
        word = decode_json(value) if request.output_format.name == _AS_WORD else None
    except (*BAD_JSON, KeyError):
        return text
    return word if isinstance(word, str) else str(value, "utf-8")
