"""The prompts to ask: from a file, or from kept traffic."""

import hashlib
from collections.abc import Iterable
from pathlib import Path

import msgspec

from modelyard.base.problems import UserError, nearest
from modelyard.routing.learning.outcomes import numbered_lines, read_json_lines
from modelyard.stores.prompts import PromptStore

Expected = str | int | float | bool

_SHAPE = 'Each line is like {"prompt": "...", "expected": "42"}. A .txt file has one plain prompt a line.'


class PromptToCollect(msgspec.Struct):
    text: str = msgspec.field(name="prompt")
    expected: Expected | list[Expected] | None = None  # any one of a list is right
    system: str | None = None
    group: str | int | None = None
    is_private: bool = msgspec.field(name="private", default=False)

    @property
    def right_answers(self) -> list[str]:
        given = self.expected if isinstance(self.expected, list) else [self.expected]
        return [text for each in given if each is not None and (text := str(each).strip())]


def read_prompts(file: Path) -> list[PromptToCollect]:
    """Raises InvalidFile."""
    if ".txt" in map(str.lower, file.suffixes[-2:]):
        return [PromptToCollect(line.strip()) for _, line in numbered_lines(file)]
    return read_json_lines(file, _read_prompt, _SHAPE)


def _read_prompt(line: str) -> PromptToCollect:
    members = msgspec.json.decode(line, type=dict[str, object])
    for name in members.keys() - {"private"}:
        if "private" in name.lower() or (name.lower().startswith("pri") and nearest(name, ["private"])):
            raise msgspec.ValidationError(f'"{name}" would not keep this prompt private, but "private" would')
    return msgspec.convert({"expected": members.get("answer")} | members, PromptToCollect)


async def kept_prompts(decision: str | None) -> list[PromptToCollect]:
    store = PromptStore()
    try:
        kept = await store.newest_first()
    finally:
        await store.close()
    if not kept:
        raise UserError(
            "No prompts are kept on this machine. Set `logging: {prompts: {enabled: true}}` and let the "
            "gateway serve for a while, or name a file of prompts."
        )
    prompts = [
        PromptToCollect(each.text, None, each.system, each.decision or None, each.is_private)
        for each in kept
        if decision in (None, each.decision)
    ]
    if not prompts:
        raise UserError(
            f'None of the {len(kept):,} kept prompts went to "{decision}". '
            "To ask them all, give --model in place of --decision."
        )
    return prompts


def in_asking_order(prompts: Iterable[PromptToCollect]) -> list[PromptToCollect]:
    """Each text once, shuffled the same way every time, so that a run that stops has a fair sample."""
    distinct: dict[str, PromptToCollect] = {}
    for each in prompts:
        if each.text.strip():
            distinct.setdefault(each.text, each).is_private |= each.is_private
    return sorted(distinct.values(), key=lambda each: hashlib.sha256(each.text.encode()).digest())
