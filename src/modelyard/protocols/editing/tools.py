"""Tools and past tool calls, in the shapes that OpenAI's and Anthropic's APIs give them."""

from collections.abc import Collection, Iterable, Iterator
from itertools import groupby
from typing import Any

from modelyard.protocols.editing.editor import ToolFilter
from modelyard.protocols.editing.members import fields

# How the types of Responses' items and Messages' blocks end, where they hold a call or its result.
_TOOL_TYPES = ("_call", "_call_output", "tool_search_output", "tool_use", "tool_result")


def name_of(tool: Any) -> str:
    """A provider's own tool, such as `web_search`, may have only a type."""
    members = fields(tool)
    inner = fields(members.get("function") or members.get("custom"))
    return str(inner.get("name") or members.get("name") or members.get("type"))


def kept_tools(tools: Collection[Any], keeps: ToolFilter, namespace: str = "") -> list[Any]:
    kept = []
    for tool in tools:
        members = fields(tool)
        if members.get("type") == "namespace" and isinstance(members.get("tools"), list):
            if inner := kept_tools(members["tools"], keeps, name_of(members)):
                kept.append(members | {"tools": inner})
        elif keeps(namespace, name_of(members)):
            kept.append(tool)
    return kept


def forced_names(choice: Any) -> list[str]:
    members = fields(choice)
    if members.get("type") == "allowed_tools":
        listed = fields(members.get("allowed_tools") or members).get("tools")
        return list(map(name_of, listed)) if isinstance(listed, list) else []
    return [name_of(members)] if members and members.get("type") not in ("auto", "any", "none") else []


def without_tool_history(messages: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
    kept: list[dict[str, Any]] = []
    for message in messages:
        if message.get("role") in ("tool", "function") or _is_tool_part(message):
            while kept and kept[-1].get("type") == "reasoning":
                kept.pop()  # Responses refuses reasoning without the item that it led to
            continue
        had_tools = any([message.pop(key, None) for key in ("tool_calls", "function_call")])  # noqa: C419
        content = message.get("content")
        if isinstance(content, list) and any(map(_is_tool_part, content)):
            rest = (part for part in content if not _is_tool_part(part))
            message["content"] = [it for it in rest if not str(fields(it).get("type")).endswith("thinking")]
            had_tools = True
        if message.get("content") or not had_tools:
            kept.append(message)
    return list(_joined(kept))


def _is_tool_part(part: Any) -> bool:
    return str(fields(part).get("type")).endswith(_TOOL_TYPES)


def _joined(messages: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """Chat templates refuse two turns of one role in a row."""
    for role, turns in groupby(messages, lambda it: isinstance(it.get("content"), str) and it.get("role")):
        run = list(turns)
        yield from [run[0] | {"content": "\n\n".join(each["content"] for each in run)}] if role else run
