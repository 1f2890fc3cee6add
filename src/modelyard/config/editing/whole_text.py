"""Editing the document as text. Each secret goes out as a numbered placeholder, and is put back on saving."""

import re
from dataclasses import dataclass
from typing import Any

from modelyard.base.problems import InvalidFile, Problem
from modelyard.config.editing.hiding import HIDDEN, HiddenSpan, hidden_spans, hide_text, hide_values
from modelyard.config.editing.spans import Unreadable, parse
from modelyard.config.yaml.reading import read_nodes
from modelyard.config.yaml.tree import YamlNode

_PLACEHOLDER = re.compile(r"""(["']?)(\$\{HIDDEN(?:_(\d{1,9}))?\})\1""")
_ADDRESS_KEYS = ("provider", "endpoint", "base_url", "protocol", "region", "url", "address", "host", "port")


@dataclass(frozen=True)
class WholeText:
    text: str
    other_secrets: frozenset[str] = frozenset()  # as for `hide_text`

    def shown(self) -> str:
        return hide_text(self.text, self.other_secrets, is_numbered=True).replace("\r\n", "\n")

    def with_secrets(self, typed: str) -> str:
        """`typed`, an edit of what was shown, as it is to be saved.

        Raises InvalidFile unless it is YAML in which each secret is still what it was, for the same address.
        """
        newline = "\r\n" if "\r\n" in self.text else "\n"
        text, placed = self._put_back(re.sub(r"\r?\n", newline, typed), newline)
        if not read_nodes(text, None, []):
            raise InvalidFile([Problem("error", "the document is empty", "Keep at least `version: v0.3`.")])
        hidden = hidden_spans(text, self.other_secrets)
        misplaced = [
            _problem(text, at, f"{name} was moved, or its address was changed")
            for name, span, at in placed
            if not self._is_in_place(span, text, at, hidden)
        ]
        if misplaced:
            raise InvalidFile(misplaced)
        return text

    def _put_back(self, typed: str, newline: str) -> tuple[str, list[tuple[str, HiddenSpan, int]]]:
        """Also each placeholder, with its secret's place in the old text and its start in the new."""
        spans = dict(enumerate(hidden_spans(self.text, self.other_secrets), 1))
        text, position, placed = "", 0, []
        for match in _PLACEHOLDER.finditer(typed):
            name, span = match[2], spans.get(int(match[3] or 0))
            if span is None:
                if name == HIDDEN and HIDDEN in self.text:
                    continue
                raise InvalidFile([_problem(typed, match.start(), f"{name} stands for nothing in this file")])
            start, end = match.span(0 if span.is_quoted else 2)
            secret = self.text[span.start : span.end]
            text += typed[position:start]
            placed.append((name, span, len(text)))
            text += secret
            # A secret of several lines was shown with blank ones, which kept the line numbers.
            padding = newline * secret.count("\n")
            position = end + len(padding) if typed.startswith(padding, end) else end
        return text + typed[position:], placed

    def _is_in_place(self, span: HiddenSpan, text: str, at: int, hidden: list[HiddenSpan]) -> bool:
        is_hidden = any(it.start <= at and at + span.end - span.start <= it.end for it in hidden)
        try:
            before = _surroundings(parse(self.text), span.start)
        except Unreadable:  # then more was hidden than proves to be secret
            return is_hidden or _line_at(text, at).strip() == _line_at(self.text, span.start).strip()
        return is_hidden and before == _surroundings(parse(text), at)


def _surroundings(nodes: tuple[YamlNode, ...], position: int) -> Any:
    """The addresses in the mappings round a value, its key, and the value. None in a comment."""
    addresses, key = [], ""
    node = next((each for each in nodes if each.start <= position < each.end), None)
    while node and node.style in ("block", "flow"):
        if node.keys and (address := {it: node.value[it] for it in _ADDRESS_KEYS if it in node.value}):
            addresses.append(hide_values(address))
        index = next((at for at, it in enumerate(node.children) if it.start <= position < it.end), None)
        if index is not None and node.keys:
            key = node.keys[index].value
        node = None if index is None else node.children[index]
    return node and (addresses, key, node.value)


def _line_at(text: str, position: int) -> str:
    return text[text.rfind("\n", 0, position) + 1 :].partition("\n")[0]


def _problem(text: str, position: int, message: str) -> Problem:
    return Problem("error", message, "Type the value itself.", line=text.count("\n", 0, position) + 1)
