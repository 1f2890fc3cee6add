"""Combines two edits of one text, line by line."""

from difflib import SequenceMatcher
from typing import NamedTuple


class _Change(NamedTuple):
    start: int
    end: int
    lines: list[str]
    is_typed: bool


def merge(opened: str, typed: str, current: str) -> tuple[str, int]:
    """The text, and how many places both changed. Each of those has both versions, between markers."""
    base = opened.split("\n")
    changes = [
        _Change(start, end, lines[first:last], is_typed)
        for lines, is_typed in ((typed.split("\n"), True), (current.split("\n"), False))
        for kind, start, end, first, last in SequenceMatcher(None, base, lines).get_opcodes()
        if kind != "equal"
    ]
    groups: list[list[_Change]] = []  # of changes that overlap or touch
    for change in sorted(changes):
        if groups and change.start <= max(each.end for each in groups[-1]):
            groups[-1].append(change)
        else:
            groups.append([change])
    merged, position, conflicts = [], 0, 0
    for group in groups:
        start, end = group[0].start, max(each.end for each in group)
        sides = [[each for each in group if each.is_typed == side] for side in (True, False)]
        mine, *others = (_changed(base, start, end, side) for side in sides if side)
        if others and others != [mine]:
            mine = ["<<<<<<< yours", *mine, "=======", *others[0], ">>>>>>> the file's"]
            conflicts += 1
        merged += base[position:start] + mine
        position = end
    return "\n".join(merged + base[position:]), conflicts


def _changed(base: list[str], start: int, end: int, changes: list[_Change]) -> list[str]:
    lines = []
    for change in changes:
        lines += base[start : change.start] + change.lines
        start = change.end
    return lines + base[start:end]
