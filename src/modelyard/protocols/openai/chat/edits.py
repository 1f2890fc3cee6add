"""Edits to a Chat Completions request."""

from itertools import dropwhile
from typing import Any

from modelyard.protocols.editing.flat import FlatEditor
from modelyard.protocols.editing.members import fields, is_instruction, items, prepended
from modelyard.protocols.quirks.reasoning import Fields


class ChatEditor(FlatEditor):
    cap_names = ("max_completion_tokens", "max_tokens")

    def prepend_system(self, prompt: str, *, replaces: bool) -> None:
        messages = items(self.body, "messages")
        if replaces:
            messages = list(dropwhile(is_instruction, messages))
        first = fields(messages.pop(0)) if messages and is_instruction(messages[0]) else {"role": "system"}
        self.body["messages"] = [first | {"content": prepended(prompt, first.get("content"))}, *messages]

    def _write_tool(self, about: Fields, schema: Any) -> Fields:
        return {"type": "function", "function": about | {"parameters": schema}}

    def _usual_cap_names(self) -> tuple[str, ...]:
        return ("max_completion_tokens" if self.exchange.target.is_openai else "max_tokens",)
