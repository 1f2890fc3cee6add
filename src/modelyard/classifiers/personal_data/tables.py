"""Pairs each table cell with its column heading, so that patterns which need a label can match it."""

import csv
import re
from collections.abc import Callable, Iterator
from functools import cache

_DELIMITERS = ",\t|;"
_HEADING = re.compile(r"(?!self\.)[^\W\d][\w.'/#-]{0,39}(?: [\w.'/#()-]{1,20}){0,3}")
_CODE = re.compile(r"^\s*(?:def|return|import|from|if|for) |\w=[\w(]|\):$")
_BEFORE_HEADINGS = re.compile(r'["(\[→\t]|: ')
_WRAPPING = " \"'`*[](){};\r"
_BORDER = re.compile("[│┃║]|</t[dh]>")
_TAG = re.compile(r"\s{0,40}<t[dh]\b[^<>]{0,80}>|</?(?:thead|tbody|table)\b[^<>]{0,80}>|<tr\b[^<>]{0,80}>")
# Besides a line's end: that of a row in JSON, SQL or HTML, and either end of a JSON string.
_ROW_ENDS = re.compile(
    r'[\])],(?: ?"\w{1,40}": ?)?|\) ?(?:VALUES|values)|</tr>|"(?:, ?"\w{1,40}")?: ?["\[]?|"}'
)
_GAP = re.compile(r" {2,}")
_HAS_CONTENT = re.compile(r"[^\W_]")
_CODE_SHOWS_WITHIN = 120
_MOST_ODD_LINES = 2
_MOST_TABLES = 4  # tracked at once, since a row of words may be new headings or just another row

Headings = list[str]


def labelled_cells(text: str, is_label: Callable[[str], bool]) -> str:
    """`heading: cell` lines for CSV, TSV, Markdown, HTML, SQL, lists of rows and columns set with spaces.

    Only columns whose heading `is_label` are read.
    """
    is_label = cache(is_label)
    text = _BORDER.sub("|", _TAG.sub("", text) if "</t" in text else text)
    lines = [line.strip(" \r") for line in _ROW_ENDS.sub("\n", text).split("\n")]
    lines = list(filter(_HAS_CONTENT.search, lines))
    tables = [(lines, delimiter) for delimiter in _DELIMITERS if delimiter in text]
    tables.append(([_GAP.sub("\t", line) if "  " in line else line for line in lines], "\t"))
    pairs = dict.fromkeys(pair for table in tables for pair in _pairs(*table, is_label))
    # The digit keeps a label from reaching the next line.
    return "".join(f"{heading}: {cell}, 0\n" for heading, cell in pairs)


def _pairs(lines: list[str], delimiter: str, is_label: Callable[[str], bool]) -> Iterator[tuple[str, str]]:
    tables: list[Headings] = []
    odd_lines = 0
    for line in lines:
        is_row = delimiter in line
        may_head = is_row and _may_be_headings(line, delimiter) and is_label(line)
        cells = _cells(line, delimiter) if may_head or (is_row and tables) else []
        fitting = [each for each in tables if cells and abs(len(each) - len(cells)) <= 1]
        for headings in fitting:
            yield from filter(all, zip(headings, cells, strict=False))
            if len(headings) != len(cells):  # one of them may start with an index, or with other text
                yield from filter(all, zip(reversed(headings), reversed(cells), strict=False))
        odd_lines = 0 if fitting else odd_lines + 1
        if odd_lines > _MOST_ODD_LINES:
            tables = []
        if may_head and any(headings := _headings(cells, is_label)):
            tables, odd_lines = [headings, *tables][:_MOST_TABLES], 0 if fitting else _MOST_ODD_LINES


def _may_be_headings(line: str, delimiter: str) -> bool:
    """A quick way to rule out most prose and code."""
    words = len(line.partition(delimiter)[2].split())
    return words <= 5 * line.count(delimiter) and not _CODE.search(line, 0, _CODE_SHOWS_WITHIN)


def _cells(line: str, delimiter: str) -> list[str]:
    line = line.strip("|").replace("\r", " ")
    if line.count('"') % 2:
        line = line.replace('"', "")
    try:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    except csv.Error:  # a cell is longer than it takes
        cells = line.split(delimiter)
    return [cell.strip(_WRAPPING) for cell in cells]


def _headings(cells: list[str], is_label: Callable[[str], bool]) -> Headings:
    if len(cells) < 2:
        return []
    cells = [_BEFORE_HEADINGS.split(cells[0])[-1].strip(_WRAPPING), *cells[1:]]
    names = [cell if _HEADING.fullmatch(cell) else "" for cell in cells]
    return (
        [name if name and is_label(name) else "" for name in names]
        if names.count("") <= 1 + len(names) // 4
        else []
    )
