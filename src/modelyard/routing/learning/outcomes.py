"""Outcomes files: JSON Lines that say how well each model answered each prompt, and at what cost."""

import gzip
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Literal, TypeVar

import msgspec

from modelyard.base.problems import InvalidFile, Problem

_GZIP_MAGIC = b"\x1f\x8b"
_MOST_PROBLEMS = 10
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
    values, problems = [], []
    for number, line in numbered_lines(file):
        try:
            values.append(decode(line))
        except msgspec.DecodeError as error:
            problems.append(Problem("error", str(error).replace("`$.", "`"), remedy, file, number))
            if len(problems) == _MOST_PROBLEMS:
                break
    if problems:
        raise InvalidFile(problems)
    return values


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
