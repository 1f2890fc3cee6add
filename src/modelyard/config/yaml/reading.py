"""From YAML text to a tree with lines, within limits that keep a hostile file cheap."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml
from yaml import events
from yaml.reader import ReaderError

from modelyard.base.problems import InvalidFile, Problem
from modelyard.config.yaml.tree import Mapping, Place, Sequence, YamlNode

MAX_BYTES = 8 << 20
_MAX_DEPTH = 100
_MAX_ALIASED_VALUES = 100_000
_WORDS: dict[str, bool | None] = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
}
_RETYPE_SPACES = "Retype the spaces here and on the line above: some are no-break spaces, as web pages have."
_SINGLE_QUOTES = "Write a value that has backslashes in single quotes."
_CHECK = "Check the indentation and the space after each colon, and quote values that hold punctuation."
# Each sign is looked for in the parser's complaint, followed by the two lines up to the fault.
_REMEDIES = (
    ("\N{NO-BREAK SPACE}", _RETYPE_SPACES),
    ("```", "Remove the ``` lines."),
    (r"\n *\t", "Use spaces, not tabs."),
    (r"\A.*(escape|hexdecimal)", _SINGLE_QUOTES),
    (
        r"\A.*(anchor|alias)",
        "Quote a value that starts with * or &. Name anchors with letters, digits, - and _.",
    ),
    (r"(?s)\A[^\n]*flow node.*[\[,] *:", 'In [ ], quote a value that starts with a colon, such as "::1".'),
    (r"\A.*incompatible", "Remove the %YAML line."),
    (r"\A.*nesting", "Flatten it."),
)
_SURROGATE_ESCAPE = re.compile(rb"\\u[dD][89a-fA-F]")
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")
_FRACTION = re.compile(r"[-+]?([0-9]+\.[0-9]*|\.[0-9]+|[0-9]+(?=[eE]))([eE][-+]?[0-9]{1,2})?")


def _parse_events(data: bytes) -> Iterator[Any]:
    """libyaml is ten times as quick, but refuses JSON's escaped surrogate pairs."""
    is_for_libyaml = yaml.__with_libyaml__ and not _SURROGATE_ESCAPE.search(data)
    yield from yaml.parse(data, yaml.CBaseLoader if is_for_libyaml else yaml.BaseLoader)


def read_yaml(text: str | bytes, file: Path | None, problems: list[Problem], offset: int = 0) -> list[Any]:
    """The text's documents that are not empty. `offset` counts the lines of the file before the text."""
    return [root.value for root in read_nodes(text, file, problems, offset)]


def read_nodes(
    text: str | bytes, file: Path | None, problems: list[Problem], offset: int = 0
) -> list[YamlNode]:
    """As `read_yaml`, with the position of each value."""
    reader = _Reader(file, problems, offset)
    data = text.encode(errors="surrogatepass") if isinstance(text, str) else text
    if len(data) > MAX_BYTES:
        raise reader.refusal(None, f"the file is larger than {MAX_BYTES >> 20} MB", "Is it the right file?")
    try:
        return reader.documents(_parse_events(data))
    except ReaderError as error:
        line = data.count(b"\n", 0, error.position)
        raise reader.refusal(line, "this is not plain UTF-8 text", "Save the file as UTF-8.") from None
    except yaml.MarkedYAMLError as error:
        # The error's own text quotes the line, which may hold a secret.
        problem = " ".join(filter(None, (error.context, error.problem)))
        is_left_open = re.search("quoted scalar|simple key", error.context or "")
        mark = error.context_mark if is_left_open else error.problem_mark
        line = mark.line if mark else 0
        raise reader.refusal(
            line, f"this is not valid YAML: {problem}", _remedy(problem, data, line)
        ) from None
    except (ValueError, OverflowError):  # from the slower parser, with no place
        raise reader.refusal(None, "a \\U escape names no character", _SINGLE_QUOTES) from None


def _remedy(problem: str, data: bytes, line: int) -> str:
    so_far = [each for each in data.split(b"\n")[: line + 1] if not re.fullmatch(rb" *(#.*)?\r?", each)]
    evidence = b"\n".join([problem.encode(), *so_far[-2:]]).decode(errors="replace")
    return next((remedy for sign, remedy in _REMEDIES if re.search(sign, evidence)), _CHECK)


class _Reader:
    def __init__(self, file: Path | None, problems: list[Problem], offset: int) -> None:
        self._file, self._problems, self._offset = file, problems, offset
        self._anchors: dict[str, YamlNode] = {}
        self._aliased_values = 0

    def documents(self, stream: Iterator[Any]) -> list[YamlNode]:
        self._stream = stream
        starts = (event for event in stream if isinstance(event, events.DocumentStartEvent))
        return [root for _ in starts if (root := self._node(next(stream), 0)).value is not None]

    def refusal(self, line: int | None, message: str, remedy: str) -> InvalidFile:
        number = None if line is None else line + 1 + self._offset
        return InvalidFile([*self._problems, Problem("error", message, remedy, self._file, number)])

    def _node(self, event: Any, depth: int) -> YamlNode:
        line, (start, end) = event.start_mark.line, _span(event)
        self._check_depth(depth, line)
        if isinstance(event, events.AliasEvent):
            if event.anchor not in self._anchors:
                raise self.refusal(line, "this *alias has no &anchor before it", "Define one, or add quotes.")
            target = self._anchors[event.anchor]
            return YamlNode(start, end, self._copy(target.value, depth, line), "alias", children=(target,))
        if event.tag is not None and not str(event.tag).startswith("tag:yaml.org,2002:"):
            raise self.refusal(line, "YAML !tags are not supported", "Quote the value, or use ${VARIABLE}.")
        if isinstance(event, events.ScalarEvent):
            is_text = event.style or str(event.tag).endswith(":str")
            value = self._text(event) if is_text else typed_scalar(event.value)
            node = YamlNode(start, end, value, event.style or "")
        else:
            node = YamlNode(start, end, None, "flow" if event.flow_style else "block")
            (self._fill_mapping if isinstance(event, events.MappingStartEvent) else self._fill_sequence)(
                node, depth
            )
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _text(self, event: Any) -> str:
        """Joins escaped surrogate pairs, which the parser leaves apart."""
        text: str = event.value
        try:
            return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16")
        except UnicodeDecodeError:
            message = "a \\u escape here is only half of a character"
            raise self.refusal(event.start_mark.line, message, _SINGLE_QUOTES) from None

    def _fill_sequence(self, node: YamlNode, depth: int) -> None:
        sequence, children = Sequence(), []
        while not isinstance(event := next(self._stream), events.SequenceEndEvent):
            sequence.places[len(sequence)] = self._place(len(sequence), event, event)
            children.append(self._node(event, depth + 1))
            sequence.append(children[-1].value)
        node.value, node.children, node.end = sequence, tuple(children), _span(event)[1]

    def _fill_mapping(self, node: YamlNode, depth: int) -> None:
        mapping, merged, keys, children = Mapping(), [], [], []
        while not isinstance(key := next(self._stream), events.MappingEndEvent):
            line = key.start_mark.line
            if not isinstance(key, events.ScalarEvent):
                raise self.refusal(line, "a key must be plain text", "Quote the value.")
            if key.value.startswith("\N{NO-BREAK SPACE}"):
                raise self.refusal(line, "this is not indented as it looks", _RETYPE_SPACES)
            key.value, event = self._text(key), next(self._stream)
            keys.append(YamlNode(*_span(key), key.value, key.style or ""))
            children.append(self._node(event, depth + 1))
            place, value = self._place(key.value, key, event), children[-1].value
            if key.value == "<<":
                merged += value if isinstance(value, list) else [value]
                if not all(isinstance(each, Mapping) for each in merged):
                    raise self.refusal(line, "<< takes mappings only", "Merge a mapping.")
            elif first := mapping.places.get(key.value):
                message = f"this key is written twice, first on line {first.line}"
                self._problems.append(
                    Problem("error", message, "Keep one.", self._file, place.line, key.value)
                )
            else:
                mapping.places[key.value] = place
                if value is not None:  # `key:` with nothing after it says no more than leaving it out
                    mapping[key.value] = value
        for other in merged:
            for name in (name for name in other if name not in mapping.places):
                mapping[name], mapping.places[name] = other[name], other.places[name]
        node.value, node.keys, node.children, node.end = (
            mapping,
            tuple(keys),
            tuple(children),
            _span(key)[1],
        )

    def _place(self, label: str | int, start: Any, value: Any) -> Place:
        return Place(label, start.start_mark.line + 1 + self._offset, getattr(value, "value", None))

    def _copy(self, value: Any, depth: int, line: int) -> Any:
        self._check_depth(depth, line)
        self._aliased_values += 1 + (len(value) // 100 if isinstance(value, str) else 0)
        if self._aliased_values > _MAX_ALIASED_VALUES:
            message = f"the aliases expand to more than {_MAX_ALIASED_VALUES:,} values"
            raise self.refusal(line, message, "Nest fewer aliases inside one another.")
        if isinstance(value, Mapping):
            mapping = Mapping()
            mapping.update({key: self._copy(each, depth + 1, line) for key, each in value.items()})
            mapping.places.update(value.places)
            return mapping
        if isinstance(value, Sequence):
            sequence = Sequence()
            sequence.extend([self._copy(each, depth + 1, line) for each in value])
            sequence.places.update(value.places)
            return sequence
        return value

    def _check_depth(self, depth: int, line: int) -> None:
        if depth > _MAX_DEPTH:
            raise self.refusal(line, f"this is nested more than {_MAX_DEPTH} levels deep", "Flatten it.")


def _span(event: Any) -> tuple[int, int]:
    return event.start_mark.index, event.end_mark.index


def typed_scalar(text: str) -> Any:
    """Dates, `007` and `yes` stay text: the field that receives one knows what it means."""
    if text in _WORDS:
        return _WORDS[text]
    if _INTEGER.fullmatch(text):
        return int(text)
    return float(text) if len(text) < 32 and _FRACTION.fullmatch(text) else text
