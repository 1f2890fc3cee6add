"""Finds personal data by its shape. One pass of RE2 picks the few shapes that a text could hold."""

import re
from collections.abc import Iterable
from typing import Any

import re2

from modelyard.classifiers.interfaces import Scores
from modelyard.classifiers.personal_data import addresses, credentials, identifiers
from modelyard.classifiers.personal_data.tables import labelled_cells


def _search_set(patterns: Iterable[str]) -> Any:
    options = re2.Options()
    options.max_mem = 32 << 20
    compiled = re2.Set.SearchSet(options)
    for pattern in patterns:
        compiled.Add(pattern)
    compiled.Compile()
    return compiled


_SHAPES = (*credentials.SHAPES, *identifiers.SHAPES, *addresses.SHAPES)
# ASCII, or a number that touches Chinese or Japanese text would count as part of a word.
_PATTERNS = [re.compile(shape.pattern, re.ASCII) for shape in _SHAPES]
_HINTS = _search_set(f"(?i){hint}" for shape in _SHAPES for hint in (shape.hint, shape.second_hint or "^"))
_LABELS = _search_set(f"(?:^|[^A-Za-z])(?i:{shape.hint})" for shape in _SHAPES if shape.is_labelled)
_LINE_NUMBER = re.compile(r"\n {0,8}\d{1,6}(?:→|\t|[:|] )")  # as coding agents show a file
_HUMP = re.compile("[A-Z](?<=[a-z].)")  # of camelCase
_TYPESET_DASH = re.compile(r"[\u2010-\u2013\u2212](?<=\d.)(?=\d)")  # word processors put these in numbers
_URL_ESCAPE = re.compile("%(20|2B|40)", re.I)


def find_shapes(text: str) -> Scores:
    """The highest confidence for each type of personal data that the text holds."""
    found: dict[str, float] = {}
    if not text.isascii():
        text = _TYPESET_DASH.sub("-", text)
    if "%" in text:
        text += "".join(f"\n;{_unquoted(line)}" for line in text.split("\n") if _URL_ESCAPE.search(line))
    _search(text, found)
    unnumbered = _LINE_NUMBER.sub("\n", f"\n{text}")
    if len(unnumbered) < len(text):
        _search(unnumbered, found)
    if _is_label(text) and (cells := labelled_cells(text, _is_label)):
        _search(cells, found)
    return found


def _is_label(text: str) -> bool:
    return bool(_LABELS.Match(_HUMP.sub(r" \g<0>", text).encode(errors="replace")))


def _unquoted(line: str) -> str:
    return _URL_ESCAPE.sub(lambda match: chr(int(match[1], 16)), line)


def _search(text: str, found: dict[str, float]) -> None:
    hinted = set(_HINTS.Match(text.encode(errors="replace")))
    for index in (hint // 2 for hint in hinted if hint % 2 == 0 and hint + 1 in hinted):
        shape = _SHAPES[index]
        if shape.score > found.get(shape.type, 0) and any(
            shape.confirm(*match.groupdict("").values() or [match[0]])
            for match in _PATTERNS[index].finditer(text)
        ):
            found[shape.type] = shape.score
