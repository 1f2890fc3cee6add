"""Editing the document as text. Each secret goes out as its own placeholder, and is put back on saving."""

import hmac
import re
from bisect import bisect
from collections import defaultdict
from dataclasses import dataclass

from modelyard.base.problems import InvalidFile, Problem
from modelyard.config.editing.hiding import HIDDEN, HiddenSpan, hidden_spans, hide_text, hide_values
from modelyard.config.editing.spans import Unreadable, parse
from modelyard.config.yaml.reading import read_nodes
from modelyard.config.yaml.tree import YamlNode

_PLACEHOLDER = re.compile(r"""(["']?)(\$\{HIDDEN(?:_\w+)?\})\1""")
_HOST = re.compile(r"(?:://|@)([^\s/?@]*+)(?!@)")
_ADDRESS_KEYS = ("provider", "endpoint", "base_url", "protocol", "region", "url", "address", "host", "port")


@dataclass(frozen=True)
class WholeText:
    text: str
    salt: bytes  # without it, a weak secret could be guessed from its placeholder
    other_secrets: frozenset[str] = frozenset()  # as for `hide_text`

    def shown(self) -> str:
        return hide_text(self.text, self.other_secrets, self._placeholder).replace("\r\n", "\n")

    def with_secrets(self, typed: str) -> str:
        """`typed`, an edit of what was shown, as it is to be saved.

        Raises InvalidFile unless it is YAML in which each secret is still what it was, for the same address.
        """
        newline = "\r\n" if 2 * self.text.count("\r\n") > self.text.count("\n") else "\n"
        text, placed = self._put_back(re.sub(r"\r?\n", newline, typed), newline)
        try:
            roots = parse(text)
        except Unreadable:
            roots = tuple(read_nodes(text, None, []))  # raises the error that names the line
        if not roots:
            raise InvalidFile([Problem("error", "the document is empty", "Keep at least `version: v0.3`.")])
        hidden = hidden_spans(text, self.other_secrets)
        homes = self._homes({name: spans for name, spans, _ in placed})
        misplaced = [
            _problem(text, at, f"{name} was moved, or its address was changed")
            for name, spans, at in placed
            if not self._is_in_place(spans, homes.get(name), text, at, hidden)
        ]
        if misplaced:
            raise InvalidFile(misplaced)
        return text

    def _placeholder(self, span: HiddenSpan) -> str:
        """It goes by the secret and not by its place, so it stays true while others change the file."""
        secret = f"{span.is_quoted}{self.text[span.start : span.end]}"
        return f"${{HIDDEN_{hmac.digest(self.salt, secret.encode(), 'sha256').hex()[:10]}}}"

    def _put_back(self, typed: str, newline: str) -> tuple[str, list[tuple[str, list[HiddenSpan], int]]]:
        """Also each placeholder, with its secret's places in the old text and its start in the new."""
        spans = defaultdict(list)
        for span in hidden_spans(self.text, self.other_secrets):
            spans[self._placeholder(span)].append(span)
        pieces: list[str] = []
        length, position, placed = 0, 0, []
        for match in _PLACEHOLDER.finditer(typed):
            if (name := match[2]) not in spans:
                if name == HIDDEN and HIDDEN in self.text:
                    continue
                raise InvalidFile([_problem(typed, match.start(), f"{name} stands for nothing in this file")])
            span = spans[name][0]
            start, end = match.span(0 if span.is_quoted else 2)
            secret = self.text[span.start : span.end]
            pieces += [typed[position:start], secret]
            placed.append((name, spans[name], length + start - position))
            length += start - position + len(secret)
            # A secret of several lines was shown with blank ones, which kept the line numbers.
            padding = newline * secret.count("\n")
            position = end + len(padding) if typed.startswith(padding, end) else end
        return "".join([*pieces, typed[position:]]), placed

    def _homes(self, places: dict[str, list[HiddenSpan]]) -> dict[str, set[str]]:
        """The surroundings that each placeholder's secret has in the old text. Empty if that is not YAML."""
        try:
            old = parse(self.text)
        except Unreadable:
            return {}
        return {name: {_surroundings(old, it.start) for it in spans} for name, spans in places.items()}

    def _is_in_place(
        self, spans: list[HiddenSpan], homes: set[str] | None, text: str, at: int, hidden: list[HiddenSpan]
    ) -> bool:
        after = bisect(hidden, at, key=lambda it: it.start)
        is_hidden = after > 0 and at + spans[0].end - spans[0].start <= hidden[after - 1].end
        if homes is None:  # then more may have been hidden than proves to be secret
            return is_hidden or any(_line_at(text, at) == _line_at(self.text, it.start) for it in spans)
        return is_hidden and _surroundings(parse(text), at) in homes


def _surroundings(nodes: tuple[YamlNode, ...], position: int) -> str:
    """The addresses in the mappings round a value, its key, and the hosts in it. Empty in a comment."""
    addresses, key = [], ""
    node = None if (index := _index_at(nodes, position)) is None else nodes[index]
    while node and node.style in ("block", "flow"):
        if node.keys and (address := {it: node.value[it] for it in _ADDRESS_KEYS if it in node.value}):
            addresses.append(hide_values(address))
        index = _index_at(node.children, position)
        if index is not None and node.keys:
            key = node.keys[index].value
        node = None if index is None else node.children[index]
    return repr((addresses, key, _HOST.findall(str(node.value)))) if node else ""


def _index_at(nodes: tuple[YamlNode, ...], position: int) -> int | None:
    index = bisect(nodes, position, key=lambda each: each.start) - 1
    return index if index >= 0 and position < nodes[index].end else None


def _line_at(text: str, position: int) -> str:
    return text[text.rfind("\n", 0, position) + 1 :].partition("\n")[0].strip()


def _problem(text: str, position: int, message: str) -> Problem:
    return Problem("error", message, "Type the value itself.", line=text.count("\n", 0, position) + 1)
