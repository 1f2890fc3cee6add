"""Makes a text read as a new tree by changing as little of it as possible.

A YAML dumper would re-indent and re-wrap the whole file. This splices the text instead, and then reads the
result: an edit that would change anything else, as one to an anchor does, is refused.
"""

import re
from difflib import SequenceMatcher
from typing import Any

from modelyard.base.problems import UserError
from modelyard.config.editing.spans import Unreadable, parse
from modelyard.config.editing.writing import entry_lines, inline, item_lines, member, value_lines
from modelyard.config.yaml.tree import YamlNode

_DASH = re.compile(r" *-(?=\s)")
_REST_OF_LINE = re.compile(r"[^\r\n]*")


def patch(text: str, wanted: dict[str, Any]) -> str:
    splicer = _Splicer(text)
    if roots := parse(text):
        splicer.change(roots[0], wanted, None)
    else:
        splicer.append(wanted)
    result = splicer.result()
    try:
        if [root.value for root in parse(result)] == [wanted]:
            return result
    except Unreadable:
        pass
    raise UserError(
        "This edit would also change other settings, which share these lines through a YAML anchor (&name). "
        "Make it in the file itself."
    )


class _Splicer:
    def __init__(self, text: str) -> None:
        self._text = text
        self._newline = "\r\n" if "\r\n" in text else "\n"
        self._quote = '"' if text.lstrip().startswith("{") else ""
        nested = re.search(r"^\w+: *\r?\n( +)\w", text, re.MULTILINE)
        self._step = len(nested[1]) if nested else 2
        self._splices: list[tuple[int, int, str]] = []

    def result(self) -> str:
        pieces, position = [], 0
        for start, end, text in sorted(self._splices, key=lambda splice: splice[:2]):
            pieces += [self._text[position:start], text]
            position = max(position, end)
        return "".join([*pieces, self._text[position:]])

    def append(self, wanted: dict[str, Any]) -> None:
        lines = [line for key, value in wanted.items() for line in entry_lines(key, value, self._step)]
        gap = "" if self._text.endswith("\n") or not self._text else self._newline
        self._put(len(self._text), len(self._text), gap + self._newline.join([*lines, ""]))

    def change(self, node: YamlNode, new: Any, key: YamlNode | None, *, is_in_flow: bool = False) -> None:
        if node.value == new:
            return
        is_alike = (
            node.style in ("block", "flow")
            and new
            and isinstance(new, dict if isinstance(node.value, dict) else list)
        )
        if is_alike and (node.children or key is None or is_in_flow):
            (self._change_mapping if isinstance(new, dict) else self._change_sequence)(node, new)
            return
        quote = node.style if node.style in ("'", '"') else self._quote
        is_one_line = len(value_lines(new, self._step)) == 1 and node.style != "block"
        if is_in_flow or key is None or (is_one_line and node.start < node.end):
            gap = " " if node.start == node.end else ""
            self._put(node.start, node.end, gap + inline(new, quote, is_in_flow=is_in_flow))
            return
        head, *rest = value_lines(new, self._step)
        self._put(key.end, node.end, f":{head}")
        self._add_lines(node.end, rest, self._column(key.start))

    def _change_mapping(self, node: YamlNode, new: dict[str, Any]) -> None:
        is_flow, own = node.style == "flow", {key.value for key in node.keys}
        removed = set()
        for index, (key, child) in enumerate(zip(node.keys, node.children, strict=True)):
            if key.value in new:
                self.change(child, new[key.value], key, is_in_flow=is_flow)
            elif key.value in node.value:
                if "<<" in own:  # without its line, a merged value would come back
                    self.change(child, None, key, is_in_flow=is_flow)
                else:
                    removed.add(index)
        added = {
            name: new.get(name)
            for name in (*new, *node.value)
            if name not in own and new.get(name) != node.value.get(name)
        }
        starts = [key.start for key in node.keys]
        if is_flow:
            members = [member(name, value, self._quote) for name, value in added.items()]
            self._change_flow(node, starts, removed, {len(starts): members})
        else:
            lines = [line for name, value in added.items() for line in entry_lines(name, value, self._step)]
            self._change_block(node, starts, removed, {len(starts): lines})

    def _change_sequence(self, node: YamlNode, new: list[Any]) -> None:
        is_flow = node.style == "flow"
        removed: set[int] = set()
        added: dict[int, list[Any]] = {}  # by the index that they go before
        matcher = SequenceMatcher(None, list(map(repr, node.value)), list(map(repr, new)), autojunk=False)
        for _, old_start, old_end, new_start, new_end in matcher.get_opcodes():
            paired = min(old_end - old_start, new_end - new_start)
            for child, value in zip(node.children[old_start:old_end], new[new_start:new_end], strict=False):
                self.change(child, value, None, is_in_flow=is_flow)
            removed.update(range(old_start + paired, old_end))
            added[old_end] = new[new_start + paired : new_end]
        if is_flow:
            items = {
                at: [inline(it, self._quote, is_in_flow=True) for it in each] for at, each in added.items()
            }
            self._change_flow(node, [child.start for child in node.children], removed, items)
        else:
            lines = {
                at: [line for it in each for line in item_lines(it, self._step)] for at, each in added.items()
            }
            self._change_block(node, [self._dash_of(child) for child in node.children], removed, lines)

    def _change_block(
        self, node: YamlNode, starts: list[int], removed: set[int], added: dict[int, list[str]]
    ) -> None:
        column = self._column(starts[0])
        for before, lines in added.items():
            if before:
                self._add_lines(node.children[before - 1].end, lines, column)
            else:
                self._put(
                    starts[0], starts[0], "".join(line + self._newline + " " * column for line in lines)
                )
        for index in removed:
            start, end = starts[index], self._line_end(node.children[index].end)
            line_start = start - self._column(start)
            if line_start and not self._text[line_start:start].strip():
                start = line_start - (2 if self._text.endswith("\r\n", 0, line_start) else 1)
            elif index + 1 < len(starts) and index + 1 not in removed:
                # It shares its line with a dash, which the next entry takes over if nothing lies between.
                end = end if self._text[end : starts[index + 1]].strip() else starts[index + 1]
            self._put(start, end, "")

    def _change_flow(
        self, node: YamlNode, starts: list[int], removed: set[int], added: dict[int, list[str]]
    ) -> None:
        ends = [child.end for child in node.children]
        comma = ", "
        if starts and "\n" in self._text[node.start : starts[0]]:
            comma = "," + self._newline + " " * self._column(starts[0])
        kept = [index for index in range(len(starts)) if index not in removed]
        if not kept:
            inside = comma.join(each for members in added.values() for each in members)
            self._put(starts[0] if starts else node.end - 1, ends[-1] if ends else node.end - 1, inside)
            return
        for index in removed:
            if index < kept[-1]:
                self._put(starts[index], starts[index + 1], "")
            else:
                self._put(ends[index - 1], ends[index], "")
        for before, members in added.items():
            if before > kept[-1]:
                self._put(ends[before - 1], ends[before - 1], "".join(comma + each for each in members))
            else:
                self._put(starts[before], starts[before], "".join(each + comma for each in members))

    def _add_lines(self, after: int, lines: list[str], column: int) -> None:
        end = self._line_end(after)
        self._put(end, end, "".join(self._newline + " " * column + line for line in lines))

    def _put(self, start: int, end: int, text: str) -> None:
        if text or start < end:
            self._splices.append((start, end, text))

    def _dash_of(self, item: YamlNode) -> int:
        line_start = item.start - self._column(item.start)
        while not (dash := _DASH.match(self._text, line_start)) and line_start:
            line_start -= 1 + self._column(line_start - 1)
        return dash.end() - 1 if dash else item.start

    def _column(self, position: int) -> int:
        return position - self._text.rfind("\n", 0, position) - 1

    def _line_end(self, position: int) -> int:
        rest = _REST_OF_LINE.match(self._text, position)
        return rest.end() if rest else position
