"""Outcomes files: JSON Lines that say how well each model answered each prompt, and at what cost."""

import gzip
import re
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Literal, TypeVar

import msgspec

from modelyard.base.problems import InvalidFile, Problem

_GZIP_MAGIC = b"\x1f\x8b"
_MOST_PROBLEMS = 10
_SPREADSHEETS = frozenset({".csv", ".tsv", ".xlsx", ".xls", ".ods"})
_NOT_FINITE = re.compile(r'(?<!\\)": ?(NaN|-?Infinity)[,}]')  # as Python writes them
_SHAPE = 'Each line is like {"prompt": "...", "outcomes": {"MODEL": {"score": 1, "cost": 0.002}}}.'

T = TypeVar("T")


class Outcome(msgspec.Struct, omit_defaults=True):
    """One model's answer to one prompt. Without a score, the model counts as not asked."""

    score: Annotated[float, msgspec.Meta(ge=0, le=1)] | bool | None = None
    cost: Annotated[float, msgspec.Meta(ge=0, le=1e6)] | None = None  # dollars


class GradedPrompt(msgspec.Struct, omit_defaults=True):
    """One line. Other members are ignored, and several lines may hold outcomes for one prompt."""

    prompt: str
    outcomes: dict[str, Outcome | None] | None = None  # by the model's name
    group: str | int | None = None  # for reports only
    version: Literal[1] = 1


def read_outcomes(file: Path) -> list[GradedPrompt]:
    """The lines of a plain or gzipped file. Raises InvalidFile, which names each faulty line."""
    return read_json_lines(file, msgspec.json.Decoder(GradedPrompt).decode, _SHAPE)


def read_json_lines(file: Path, decode: Callable[[str], T], remedy: str) -> list[T]:
    if not _SPREADSHEETS.isdisjoint(map(str.lower, file.suffixes[-2:])):
        message = "this is a spreadsheet, and only JSON Lines are read"
        raise InvalidFile([Problem("error", message, remedy, file)])
    values, problems = [], []
    for number, line in numbered_lines(file):
        try:
            values.append(decode(line))
        except (msgspec.DecodeError, RecursionError) as error:
            if number == 1 and line.strip().startswith("["):
                message = "this is a JSON array, and only JSON Lines are read"
                remedy = "Convert it with `jq -c '.[]'`."
                raise InvalidFile([Problem("error", message, remedy, file)]) from None
            problems.append(Problem("error", _cause(error, line), remedy, file, number))
            if len(problems) == _MOST_PROBLEMS:
                break
    if problems:
        raise InvalidFile(problems)
    return values


def _cause(error: Exception, line: str) -> str:
    if isinstance(error, RecursionError):
        return "this is nested too deeply"
    if not isinstance(error, msgspec.ValidationError) and (word := _NOT_FINITE.search(line)):
        return f"JSON has no {word[1]}: write null for a missing value"
    return str(error).replace("`$.", "`")


def numbered_lines(file: Path) -> Iterator[tuple[int, str]]:
    content = file.read_bytes()
    try:
        content = gzip.decompress(content) if content.startswith(_GZIP_MAGIC) else content
    except (OSError, EOFError, zlib.error) as error:
        problem = Problem("error", f"the gzip data is damaged ({error})", "Copy or pack it again.", file)
        raise InvalidFile([problem]) from error
    for number, line in enumerate(content.splitlines(), start=1):
        try:
            # Any line may start with a byte order mark, where files were joined.
            text = line.decode("utf-8-sig")
        except UnicodeDecodeError as error:
            problem = Problem("error", "this is not UTF-8", "Save the file as UTF-8.", file, number)
            raise InvalidFile([problem]) from error
        if text.strip():
            yield number, text
