"""Edits to a Responses request."""

from itertools import dropwhile
from typing import Any

from modelyard.protocols.editing.editor import ToolFilter
from modelyard.protocols.editing.flat import FlatEditor
from modelyard.protocols.editing.members import fields, is_instruction, is_list, items, prepended
from modelyard.protocols.editing.tools import kept_tools
from modelyard.protocols.json_fields import raw_member
from modelyard.protocols.quirks.reasoning import Fields, ReasoningSetting, member_without


class ResponsesEditor(FlatEditor):
    history = "input"
    cap_names = ("max_output_tokens",)

    def prepend_system(self, prompt: str, *, replaces: bool) -> None:
        body = self.body
        body["instructions"] = prepended(prompt, None if replaces else body.get("instructions"))
        if replaces and is_list(body, "input"):
            body["input"] = list(dropwhile(is_instruction, items(body, "input")))

    def keep_tools(self, keeps: ToolFilter) -> None:
        """Tools are also offered among the input's items, under a key that may be escaped."""
        super().keep_tools(keeps)
        body = self.body
        if is_list(body, "input") and any(
            mark in bytes(raw_member(body, "input")) for mark in (b'"tools"', b"\\u")
        ):
            edited: list[Any] = []
            for item in items(body, "input"):
                members = fields(item)
                has_tools = isinstance(members.get("tools"), list)
                edited.append(members | {"tools": kept_tools(members["tools"], keeps)} if has_tools else item)
            body["input"] = edited

    def _write_tool(self, about: Fields, schema: Any) -> Fields:
        return {"type": "function", **about, "parameters": schema, "strict": False}

    def _own_reasoning_controls(self, setting: ReasoningSetting) -> Fields | None:
        if not (setting.family.has_efforts or setting.transport == "standard_effort"):
            return None
        if not setting.is_on:
            return {"reasoning": {"effort": setting.family.disabled or "none"}}
        # The client's request for a summary does not compete with the effort.
        reasoning = member_without(self.body, "reasoning", "effort", "enabled", "max_tokens")
        reasoning |= {"effort": setting.effort} if setting.effort else {}
        return {"reasoning": reasoning} if reasoning else {}
