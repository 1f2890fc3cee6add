"""Reasoning that a backend leaves in the content, as `<think>…</think>` before the answer."""

from typing import Literal

_OPENING, _CLOSING = "<think>", "</think>"
_MOST_LEADING_SPACE = 64


class ThinkTags:
    """Splits one answer's content, however it is cut. A tag anywhere but at the start is just text."""

    __slots__ = ("_held", "_stage")

    def __init__(self) -> None:
        self._stage: Literal["start", "opened", "thinking", "closed", "answer"] = "start"
        self._held = ""  # may turn out to be part of a tag

    @property
    def has_begun(self) -> bool:
        return self._stage != "start"

    @property
    def is_over(self) -> bool:
        """All content from here on is answer."""
        return self._stage == "answer"

    def split(self, content: str) -> tuple[str, str]:
        """The reasoning and the answer in one more piece, without the white space around the tags."""
        text, thought = self._held + content, ""
        self._held = ""
        if self._stage == "start":
            start = text.lstrip()
            if start.startswith(_OPENING):
                self._stage, text = "opened", start[len(_OPENING) :]
            elif _OPENING.startswith(start) and len(text) < _MOST_LEADING_SPACE:
                self._held = text
                return "", ""
            else:
                self._stage = "answer"
        if self._stage == "opened" and (text := text.lstrip()):
            self._stage = "thinking"
        if self._stage == "thinking":
            thought, closing, text = text.partition(_CLOSING)
            if not closing:
                at = thought.rfind("<")
                if at >= 0 and _CLOSING.startswith(thought[at:]):
                    thought, self._held = thought[:at], thought[at:]
                return thought, ""
            self._stage = "closed"
        if self._stage == "closed" and (text := text.lstrip()):
            self._stage = "answer"
        return thought, text

    def flush(self) -> tuple[str, str]:
        """What was held back, once no more of a tag can follow."""
        held, self._held = self._held, ""
        was_thinking, self._stage = self._stage == "thinking", "answer"
        return (held, "") if was_thinking else ("", held)
