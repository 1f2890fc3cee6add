"""A document as a person would lay it out: short things on one line, and nothing empty."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from modelyard.base.yaml_output import to_yaml

_WIDTH = 110
_PLAIN = re.compile(r"(?:--?(?=[A-Za-z]))?[\w/][\w./:@+-]*(?<!:)", re.ASCII)


class Shared(dict[str, Any]):
    """A mapping that is written out once, under an anchor, however often it occurs."""

    def __init__(self, anchor: str, values: dict[str, Any]) -> None:
        super().__init__(values)
        self.anchor = anchor


class Verbatim(dict[str, Any]):
    """A mapping of the user's own values, of which the empty ones are kept too."""


class _Written(str):
    """YAML that is ready."""


def variable_in(value: str | None) -> str | None:
    """The variable's name, if the value is one variable and nothing else."""
    match = re.fullmatch(r"\$\{(\w+)\}", value or "")
    return match[1] if match else None


def render(document: dict[str, Any]) -> str:
    occurrences = Counter(map(repr, _shared_in(document)))
    sections = _prepared(document, occurrences, {})
    return "\n".join(
        "".join(f"{line}\n" for line in _lines({key: value}, 0)) for key, value in sections.items()
    )


def _shared_in(value: Any) -> Iterator[Shared]:
    if isinstance(value, Shared):
        yield value
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _shared_in(each)


def _prepared(value: Any, occurrences: Counter[str], anchors: dict[str, str]) -> Any:
    """Without empty entries, and with anchors and aliases in place."""
    if isinstance(value, list):
        return [_prepared(each, occurrences, anchors) for each in value]
    if not isinstance(value, dict) or isinstance(value, Verbatim):
        return value
    entries = ((key, _prepared(each, occurrences, anchors)) for key, each in value.items())
    kept = {key: each for key, each in entries if each not in (None, [], {})}
    if not (kept and isinstance(value, Shared) and occurrences[repr(value)] > 1):
        return kept
    if (text := _flow(kept)) in anchors:
        return _Written(f"*{anchors[text]}")
    anchors[text] = f"{value.anchor}{len(anchors) + 1 if anchors else ''}"
    return _Written(f"&{anchors[text]} {text}")


def _flow(value: Any) -> str:
    if isinstance(value, _Written):
        return value
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_flow(key)}: {_flow(each)}" for key, each in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_flow, value)) + "]"
    if isinstance(value, float):
        return f"{value:.9f}".rstrip("0").rstrip(".")
    if isinstance(value, str) and _needs_no_quotes(value):
        return value
    # JSON's own escapes would split an emoji into surrogates, which YAML refuses.
    text = json.dumps(value, ensure_ascii=False)
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else f"\\U{ord(each):08x}" for each in text)


@lru_cache(maxsize=4096)
def _needs_no_quotes(text: str) -> bool:
    return _PLAIN.fullmatch(text) is not None and to_yaml([text]) == f"- {text}\n"


def _lines(value: dict[str, Any] | list[Any], indent: int) -> Iterator[str]:
    margin = " " * indent
    entries = value.items() if isinstance(value, dict) else ((None, each) for each in value)
    for key, each in entries:
        start = f"{margin}-" if key is None else f"{margin}{_flow(key)}:"
        line = f"{start} {_flow(each)}"
        is_short = indent > 0 and len(line) <= _WIDTH and not _is_list_of_models(key, indent)
        if not isinstance(each, dict | list) or is_short or not each:
            yield line
        elif key == "command" and isinstance(each, list):
            yield from (f"{start} [", *_arguments(each, indent + 2), f"{margin}  ]")
        elif key is None:
            first, *rest = _lines(each, indent + 2)
            yield from (f"{start} {first.lstrip()}", *rest)
        else:
            yield from (start, *_lines(each, indent + 2))


def _arguments(arguments: list[Any], indent: int) -> Iterator[str]:
    """A line for each flag, with its values."""
    line = " " * indent
    for argument in arguments:
        if line.strip() and str(argument).startswith("-"):
            yield line.rstrip()
            line = " " * indent
        line += f"{_flow(argument)}, "
    yield line.rstrip()


def _is_list_of_models(key: str | None, indent: int) -> bool:
    """It gets a line for each entry, since that is where people add more."""
    return key == "models" and indent == 2
