"""What the dialects that keep their parameters and tools at the top level of the body have in common."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any

from modelyard.protocols.editing.editor import ToolFilter, WireEditor
from modelyard.protocols.editing.members import fields, is_list, items
from modelyard.protocols.editing.parameters import ANSWER_COUNTS, OUTPUT_CAPS
from modelyard.protocols.editing.tools import forced_names, kept_tools, name_of, without_tool_history
from modelyard.protocols.json_fields import LONGEST_TOOL_NAME, NO_PARAMETERS, portable, present
from modelyard.protocols.neutral.request import Tool
from modelyard.protocols.quirks.reasoning import (
    Family,
    Fields,
    ReasoningSetting,
    chat_controls,
    has_controls,
    replace_controls,
)

# Each list of tools, and the member that may force one of them.
_TOOL_LISTS = (("tools", "tool_choice"), ("functions", "function_call"), ("mcp_servers", ""))


class FlatEditor(WireEditor):
    """For OpenAI's, Anthropic's and the engines' APIs. A dialect of another shape extends `WireEditor`."""

    history = "messages"  # the member that holds the turns
    cap_names: tuple[str, ...] = ("max_tokens",)

    def keep_tools(self, keeps: ToolFilter) -> None:
        body = self.body
        for key, choice in _TOOL_LISTS:
            if key in body:
                body[key] = kept = kept_tools(items(body, key), keeps)
                if not kept:
                    body.remove(key)
                if not kept or not all(keeps("", name) for name in forced_names(body.get(choice))):
                    body.remove(choice)
        if "tools" not in body:
            body.remove("parallel_tool_calls")
        if not keeps("", "web_search"):
            body.remove("web_search_options")

    def add_tools(self, tools: Sequence[Tool]) -> None:
        listed: list[Any] = items(self.body, "tools")
        taken = set(map(name_of, listed))
        for tool in tools:
            name = portable(tool.name, LONGEST_TOOL_NAME)
            if taken.isdisjoint((name, tool.name)):
                about = present(name=name, description=tool.description)
                listed.append(self._write_tool(about, tool.parameters or NO_PARAMETERS))
        self.body["tools"] = listed

    def drop_tool_history(self) -> None:
        if is_list(self.body, self.history):
            self.body[self.history] = without_tool_history(map(fields, items(self.body, self.history)))

    def cap_output(self, limit: int) -> None:
        body = self.body
        for key in [key for key in self.cap_names if body.get(key) is not None] or self._usual_cap_names():
            asked = body.get(key)
            if not (isinstance(asked, int | float) and 0 <= asked <= limit):
                body[key] = limit

    def limit_output(self, limit: int, *, is_unset: bool) -> None:
        self.cap_output(limit)
        self._lower(OUTPUT_CAPS, limit)  # engines honour their own names on every route

    def remove_parameters(self, names: Collection[str]) -> None:
        for name in names:
            self.body.remove(name)

    def limit_answers(self, most: int) -> None:
        self._lower(ANSWER_COUNTS, most)

    def has_reasoning_controls(self, family: Family) -> bool:
        return has_controls(self.body.get, family)

    def set_reasoning(self, setting: ReasoningSetting) -> None:
        own = None if setting.is_for_template else self._own_reasoning_controls(setting)
        replace_controls(self.body, setting.family, chat_controls(setting) if own is None else own)

    def _write_tool(self, about: Fields, schema: Any) -> Fields:
        raise self._unsupported("tools added")

    def _usual_cap_names(self) -> tuple[str, ...]:
        """The members to set in a request that has no cap."""
        return self.cap_names

    def _own_reasoning_controls(self, setting: ReasoningSetting) -> Fields | None:
        """None where the dialect takes those of Chat Completions."""
        return None

    def _lower(self, names: Iterable[str], most: int) -> None:
        for name in names:
            asked = self.body.get(name)
            if asked is not None and not (isinstance(asked, int | float) and 0 < asked <= most):
                self.body[name] = most
