"""Prompt templates: `{{original}}` and its like, and the part of Go's template language that prompts use.

A template is parsed once, and rendering only joins strings, so nothing that is put into one is read again.
"""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from typing import Any

TemplateValues = dict[str, Any]
_Piece = Callable[[TemplateValues], Any]

_ACTION = re.compile(r'\{\{(-\s)?((?:"(?:[^"\\]|\\.)*"|.)*?)(\s-)?\}\}', re.S)
_WORD = re.compile(r'"(?:[^"\\]|\\.)*"|\S+')
_RANGE = re.compile(r"range\s+(?:(?:(\$\w+)\s*,\s*)?(\$\w+)\s*:=\s*)?\$?\.ReferenceResponses")
_NAMES = {
    "original": "original",
    "responses": "responses",
    "analysis": "analysis",
    ".OriginalContent": "original",
    ".ReferenceResponses": "references",
}
_FIELDS = ("Model", "Content", "Reasoning")
_REMEDY = "Use {{original}}, {{responses}}, {{analysis}}, or range and if over .ReferenceResponses"


class Template:
    """Raises ValueError, with a remedy as its second sentence."""

    def __init__(self, text: str) -> None:
        self.names: set[str] = set()  # of the values that it reads
        self._tokens = _tokens(text)
        self._body, closer = self._block({})
        if closer:
            raise ValueError(f"{{{{{closer}}}}} closes nothing. Remove it")

    def render(self, values: Mapping[str, Any]) -> str:
        return str(self._body(dict(values)))

    def _block(self, variables: dict[str, bool]) -> tuple[_Piece, str]:
        """Reads up to an `else` or `end`. `variables` says of each whether it is a response or a number."""
        pieces, closer = [], ""
        for is_action, text in self._tokens:
            if not is_action:
                pieces.append(_constant(text))
            elif text in ("else", "end"):
                closer = text
                break
            elif text.startswith("if "):
                pieces.append(self._condition(text[3:], variables))
            elif found := _RANGE.fullmatch(text):
                pieces.append(self._range(found[1] or "$#", found[2] or "", variables))
            elif not text.startswith("/*"):
                pieces.append(self._expression(text, variables))
        return lambda scope: "".join([str(piece(scope)) for piece in pieces]), closer

    def _arms(self, inner: dict[str, bool], outer: dict[str, bool]) -> tuple[_Piece, _Piece]:
        first, closer = self._block(inner)
        second, closer = self._block(outer) if closer == "else" else (_constant(""), closer)
        if closer != "end":
            raise ValueError("an if or range is never closed. Add {{end}}")
        return first, second

    def _condition(self, text: str, variables: dict[str, bool]) -> _Piece:
        test = self._expression(text, variables)
        then, otherwise = self._arms(variables, variables)
        return lambda scope: (then if test(scope) else otherwise)(scope)

    def _range(self, index: str, item: str, variables: dict[str, bool]) -> _Piece:
        self.names.add("references")
        body, if_empty = self._arms({**variables, index: False, item: True, "": True}, variables)

        def repeat(scope: TemplateValues) -> str:
            rounds = ({index: at, item: each, "": each} for at, each in enumerate(scope["references"]))
            return "".join([body(scope | own) for own in rounds] or [if_empty(scope)])

        return repeat

    def _expression(self, text: str, variables: dict[str, bool]) -> _Piece:
        match _WORD.findall(text):
            case ["add", *terms] if all(each.isdecimal() or variables.get(each) is False for each in terms):
                pieces = [self._expression(each, variables) for each in terms]
                return lambda scope: sum(piece(scope) for piece in pieces)
            case ["len", word] if word.removeprefix("$") in _NAMES:
                counted = self._expression(word, variables)
                return lambda scope: len(counted(scope))
            case [word] if word.isdecimal():
                return _constant(int(word))
            case [word] if len(word) > 1 and word[0] == word[-1] == '"':
                return _constant(json.loads(word))
            case [word] if variables.get(word) is False:
                return lambda scope: scope[word]
            case [word] if name := _NAMES.get(word.removeprefix("$")):
                self.names.add(name)
                return lambda scope: scope[name]
            case [word] if variables.get(word.partition(".")[0]) and word.partition(".")[2] in _FIELDS:
                owner, _, field = word.partition(".")
                return lambda scope: scope[owner][field]
        raise ValueError(f"{{{{{text[:60]}}}}} means nothing in a template. {_REMEDY}")


@lru_cache(maxsize=512)
def template(text: str) -> Template:
    return Template(text)


def _constant(value: object) -> _Piece:
    return lambda scope: value


def _tokens(text: str) -> Iterator[tuple[bool, str]]:
    position, trims = 0, False
    for action in _ACTION.finditer(text):
        before = text[position : action.start()]
        before = before.lstrip() if trims else before
        yield False, before.rstrip() if action[1] else before
        yield True, action[2].strip()
        position, trims = action.end(), bool(action[3])
    yield False, text[position:].lstrip() if trims else text[position:]
