"""Results go to standard output, and remarks on them to standard error."""

import json
import re
import sys
from collections.abc import Iterable, Iterator, Sequence

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(*aligned([header, *rows]), sep="\n")


def aligned(rows: Iterable[Sequence[object]]) -> Iterator[str]:
    """A line for each row. A column that is empty throughout takes no room."""
    table = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for row in table:
        yield "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True) if width).rstrip()


def remark(*lines: object) -> None:
    for line in lines:
        print(printable(str(line)), file=sys.stderr)


def printable_lines(text: str) -> str:
    """As `printable`, for prose: lines stay apart, and emoji and scripts keep their joiners."""
    return _CONTROLS.sub("", text)


def printable(text: str) -> str:
    """Replaces control characters, so that text from a model file or a client cannot control the terminal."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() or each == "\t" else " " for each in text)
