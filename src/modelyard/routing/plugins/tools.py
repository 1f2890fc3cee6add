"""`tools`: which of the client's tools a model is offered."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import groupby
from typing import Any

from modelyard.config.schema.routing import plugins
from modelyard.delivery.model import Model
from modelyard.protocols.call import Call
from modelyard.protocols.exchange import Edit, Exchange
from modelyard.routing.as_sent import permits
from modelyard.routing.plugins.members import fields, is_list, items
from modelyard.routing.plugins.plugin import Plugin
from modelyard.routing.plugins.tool_lists import judged_by_names, keep_tools, keeps_none

# How the types of Responses' items and Messages' blocks end, where they hold a call or its result.
_TOOL_TYPES = ("_call", "_call_output", "tool_search_output", "tool_use", "tool_result")


class Tools(Plugin[plugins.ToolsSettings]):
    async def edit(self, call: Call, model: Model) -> Edit | None:
        if self.settings.mode == "filtered":
            keeps = judged_by_names(call.request.tools, partial(permits, self.settings))
            return partial(keep_tools, keeps=keeps)
        return self._remove_all if self.settings.mode == "none" else None

    def _remove_all(self, exchange: Exchange) -> None:
        keep_tools(exchange, keeps_none)
        body, key = exchange.body, "input" if exchange.dialect.name == "responses" else "messages"
        if self.settings.strip_tool_history and body is not None and is_list(body, key):
            body[key] = list(_joined(_without_tool_history(map(fields, items(body, key)))))


def _without_tool_history(messages: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
    kept: list[dict[str, Any]] = []
    for message in messages:
        if message.get("role") in ("tool", "function") or _is_of_a_tool(message):
            while kept and kept[-1].get("type") == "reasoning":
                kept.pop()  # Responses refuses reasoning without the item that it led to
            continue
        had_tools = any([message.pop(key, None) for key in ("tool_calls", "function_call")])  # noqa: C419
        content = message.get("content")
        if isinstance(content, list) and any(map(_is_of_a_tool, content)):
            rest = (part for part in content if not _is_of_a_tool(part))
            message["content"] = [it for it in rest if not str(fields(it).get("type")).endswith("thinking")]
            had_tools = True
        if message.get("content") or not had_tools:
            kept.append(message)
    return kept


def _is_of_a_tool(part: Any) -> bool:
    return str(fields(part).get("type")).endswith(_TOOL_TYPES)


def _joined(messages: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """Chat templates refuse two turns of one role in a row."""
    for role, turns in groupby(messages, lambda it: isinstance(it.get("content"), str) and it.get("role")):
        run = list(turns)
        yield from [run[0] | {"content": "\n\n".join(each["content"] for each in run)}] if role else run
