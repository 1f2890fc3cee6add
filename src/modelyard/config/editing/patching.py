"""Makes a text read as a new tree by changing as little of it as possible.

A YAML dumper would re-indent and re-wrap the whole file. This splices the text instead, and then reads the
result: an edit that would change anything else, as one to an anchor does, is refused.
"""

import re
from itertools import pairwise
from typing import Any

from modelyard.base.problems import UserError
from modelyard.config.editing.pairing import origins, unmoved
from modelyard.config.editing.spans import Unreadable, parse
from modelyard.config.editing.writing import entry_lines, inline, item_lines, member, value_lines
from modelyard.config.yaml.tree import YamlNode

_DASH = re.compile(r" *-(?=\s)")
_AFTER_FLOW_ITEM = re.compile(r"[ \t]*(,?)[ \t]*(?:#.*|\r)?$", re.MULTILINE)
_COMMENT_LINE = re.compile(r"\r?\n( *)#[^\r\n]*")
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


def _renamed_keys(old: dict[str, Any], new: dict[str, Any]) -> dict[str, str]:
    """A mapping that gives way to another in the same place, as a renamed group does, keeps its lines."""
    pairs = zip(old, new, strict=True) if len(old) == len(new) else ()
    return {
        was: now
        for was, now in pairs
        if was not in new and now not in old and isinstance(old[was], dict) and isinstance(new[now], dict)
        if old[was].keys() & new[now].keys()
    }


class _Splicer:
    def __init__(self, text: str) -> None:
        self._text = text
        self._newline = "\r\n" if "\r\n" in text else "\n"
        self._quote = '"' if text.lstrip().startswith("{") else ""
        nested = re.search(r"^\w+: *\r?\n( +)\w", text, re.MULTILINE)
        self._step = len(nested[1]) if nested else 2
        self._splices: list[tuple[int, int, str]] = []

    def result(self, position: int = 0, until: int | None = None) -> str:
        pieces = []
        for start, end, text in sorted(self._splices, key=lambda splice: splice[:2]):
            pieces += [self._text[position:start], text]
            position = max(position, end)
        return "".join([*pieces, self._text[position:until]])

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
        self._put(key.end, self._line_end(node.end) if node.style == "block" else node.end, f":{head}")
        self._add_lines(node.end, rest, self._column(key.start))

    def _change_mapping(self, node: YamlNode, new: dict[str, Any]) -> None:
        is_flow, own = node.style == "flow", {key.value for key in node.keys}
        removed, renamed = set(), _renamed_keys(node.value, new)
        for index, (key, child) in enumerate(zip(node.keys, node.children, strict=True)):
            if name := renamed.get(key.value):
                self._put(key.start, key.end, inline(name, self._quote, is_in_flow=is_flow))
                self.change(child, new[name], key, is_in_flow=is_flow)
                own.add(name)
            elif key.value in new:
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
        is_flow, order = node.style == "flow", origins(node.value, new)
        staying = unmoved(order)
        is_rearranged = order[: len(node.children)] != list(range(len(node.children)))
        if is_rearranged and (blocks := self._lines_of_items(node)):
            self._rearrange(node, blocks, [*zip(order, new, strict=True)], staying)
            return
        removed = set(range(len(node.children))) - staying
        added: dict[int, list[Any]] = {}  # by the index that they go before
        before = 0
        for origin, value in zip(order, new, strict=True):
            if origin is not None and origin in staying:
                self.change(node.children[origin], value, None, is_in_flow=is_flow)
                before = origin + 1
            else:
                added.setdefault(before, []).append(value)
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

    def _lines_of_items(self, node: YamlNode) -> list[tuple[int, int]] | None:
        """Each item's lines, with its comments and the line break before them. None if items share lines."""
        blocks: list[tuple[int, int]] = []
        for child in node.children:
            start = child.start if node.style == "flow" else self._dash_of(child)
            column = self._column(start)
            if start == column or self._text[start - column : start].strip():
                return None
            if node.style == "flow" and not _AFTER_FLOW_ITEM.match(self._text, child.end):
                return None
            first = self._start_with_comments(start, blocks[-1][1] if blocks else 0)
            blocks.append((first, self._end_with_comments(child.end, column)))
        return blocks

    def _rearrange(
        self,
        node: YamlNode,
        blocks: list[tuple[int, int]],
        items: list[tuple[int | None, Any]],
        staying: set[int],
    ) -> None:
        """Rewrites a list from its items' own lines. A comment that stands apart keeps its place."""
        is_flow, first = node.style == "flow", node.children[0]
        indent = self._newline + " " * self._column(first.start if is_flow else self._dash_of(first))
        gaps = ["", *(self._text[end:start] for (_, end), (start, _) in pairwise(blocks))]
        ends_in_comma = is_flow and self._comma_after(node.children[-1]) is not None
        pieces, passed = [], 0
        for number, (origin, value) in enumerate(items, 1):
            comma = "," if is_flow and (number < len(items) or ends_in_comma) else ""
            if origin is None:
                lines = (
                    [inline(value, self._quote, is_in_flow=True)]
                    if is_flow
                    else item_lines(value, self._step)
                )
                pieces += [*(indent + line for line in lines), comma]
                continue
            if origin in staying:
                pieces += [gap for gap in gaps[passed : origin + 1] if gap.strip()]
                passed = origin + 1
            if pieces and not gaps[origin or 1 % len(gaps)].strip():
                pieces.append(gaps[origin or 1 % len(gaps)])
            child, outer, self._splices = node.children[origin], self._splices, []
            self.change(child, value, None, is_in_flow=is_flow)
            if is_flow:
                at = self._comma_after(child)
                self._put(child.end, child.end if at is None else at + 1, comma)
            pieces.append(self.result(*blocks[origin]))
            self._splices = outer
        self._put(blocks[0][0], blocks[-1][1], "".join([*pieces, *filter(str.strip, gaps[passed:])]))

    def _comma_after(self, item: YamlNode) -> int | None:
        rest = _AFTER_FLOW_ITEM.match(self._text, item.end)
        return rest.start(1) if rest and rest[1] else None

    def _start_with_comments(self, position: int, earliest: int) -> int:
        """The line break before this line, or before the comments directly above it."""
        start = self._break_before(position)
        while (above := self._break_before(start)) >= earliest and above < start:
            comment = _COMMENT_LINE.match(self._text, above)
            if not comment or len(comment[1]) > self._column(position):
                break
            start = above
        return start

    def _end_with_comments(self, position: int, column: int) -> int:
        """The end of this line, or of the comments below it that are indented beyond `column`."""
        end = self._line_end(position)
        while (comment := _COMMENT_LINE.match(self._text, end)) and len(comment[1]) > column:
            end = comment.end()
        return end

    def _break_before(self, position: int) -> int:
        start = max(self._text.rfind("\n", 0, position), 0)
        return start - 1 if self._text.endswith("\r", 0, start) else start

    def _change_block(
        self, node: YamlNode, starts: list[int], removed: set[int], added: dict[int, list[str]]
    ) -> None:
        column = self._column(starts[0])
        for before, lines in added.items():
            if before:
                self._add_lines(self._end_with_comments(node.children[before - 1].end, column), lines, column)
            else:
                self._put(
                    starts[0], starts[0], "".join(line + self._newline + " " * column for line in lines)
                )
        for index in removed:
            start, end = starts[index], self._end_with_comments(node.children[index].end, column)
            line_start = start - self._column(start)
            if line_start and not self._text[line_start:start].strip():
                # What stands above the document's first key is about the whole file.
                earliest = node.children[index - 1].end if index else 0 if column else start
                start = self._start_with_comments(start, earliest)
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
