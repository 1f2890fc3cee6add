"""New values as YAML text."""

import json
import re
from typing import Any

from modelyard.config.yaml.reading import typed_scalar

_PLAIN = re.compile(r"[\w/$][\w ./:@+${},-]*(?<![ :])")
_PLAIN_IN_FLOW = re.compile(r"[\w/][\w./@+-]*")
_YAML_1_1_BOOLEANS = {"y", "n", "yes", "no", "on", "off"}  # Helm, for one, reads these as booleans


def inline(value: Any, quote: str = "", *, is_in_flow: bool = False) -> str:
    """On one line. With the quote `"` it is also JSON."""
    if isinstance(value, dict):
        return "{" + ", ".join(member(key, each, quote) for key, each in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(inline(each, quote, is_in_flow=True) for each in value) + "]"
    if not isinstance(value, str):
        return json.dumps(value)
    if not value.isprintable():
        return "".join(map(_visible, json.dumps(value, ensure_ascii=False)))
    if quote == "'":
        return "'" + value.replace("'", "''") + "'"
    is_plain = (_PLAIN_IN_FLOW if is_in_flow else _PLAIN).fullmatch(value) and ": " not in value
    if is_plain and not quote and typed_scalar(value) == value and value.lower() not in _YAML_1_1_BOOLEANS:
        return value
    return json.dumps(value, ensure_ascii=False)


def _visible(character: str) -> str:
    code = ord(character)
    return character if character.isprintable() else f"\\u{code:04x}" if code <= 0xFFFF else f"\\U{code:08x}"


def member(key: str, value: Any, quote: str) -> str:
    return f"{inline(key, quote, is_in_flow=True)}: {inline(value, quote, is_in_flow=True)}"


def entry_lines(key: str, value: Any, step: int) -> list[str]:
    head, *rest = value_lines(value, step)
    return [f"{inline(key)}:{head}", *rest]


def value_lines(value: Any, step: int) -> list[str]:
    """What follows a key's colon."""
    if isinstance(value, dict) and value:
        lines = [line for key, each in value.items() for line in entry_lines(key, each, step)]
    elif isinstance(value, list) and any(isinstance(each, dict) for each in value):
        lines = [line for each in value for line in item_lines(each, step)]
    else:
        return [f" {inline(value)}"]
    return ["", *(" " * step + line for line in lines)]


def item_lines(value: Any, step: int) -> list[str]:
    if not (isinstance(value, dict) and value):
        return [f"- {inline(value)}"]
    first, *rest = (line for key, each in value.items() for line in entry_lines(key, each, step))
    return [f"- {first}", *(f"  {line}" for line in rest)]
