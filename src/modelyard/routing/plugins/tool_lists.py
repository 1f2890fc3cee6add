"""The tools in a backend's request, in each dialect that has any."""

from collections.abc import Callable, Collection, Iterable
from typing import Any

from modelyard.protocols.body import Body
from modelyard.protocols.exchange import Exchange
from modelyard.protocols.json_fields import LONGEST_TOOL_NAME, portable, raw_member
from modelyard.protocols.neutral.request import Tool
from modelyard.routing.as_sent import names_of
from modelyard.routing.plugins.members import fields, is_list, items

Keeps = Callable[[str, str], bool]  # by a tool's namespace on the wire, or "", and its name there


def judged_by_names(tools: Iterable[Tool], judge: Callable[[set[str]], bool]) -> Keeps:
    """`judge` is given every name of a tool, since translation flattens and respells some."""
    known: dict[tuple[str, str], set[str]] = {}
    for tool in tools:
        short, respelt = tool.short_name or tool.name, portable(tool.name, LONGEST_TOOL_NAME)
        for on_the_wire in (("", tool.name), ("", respelt), (tool.namespace or "", short)):
            known[on_the_wire] = names_of(tool)
    return lambda namespace, name: judge(known.get((namespace, name), {name}))


def keeps_none(namespace: str, name: str) -> bool:
    return False


def name_of(tool: Any) -> str:
    """A provider's own tool, such as `web_search`, may have only a type."""
    members = fields(tool)
    inner = fields(members.get("function") or members.get("custom"))
    return str(inner.get("name") or members.get("name") or members.get("type"))


def keep_tools(exchange: Exchange, keeps: Keeps) -> None:
    body = exchange.body
    assert body is not None
    # Each list of tools, and the member that may force one of them.
    for key, choice in (("tools", "tool_choice"), ("functions", "function_call"), ("mcp_servers", "")):
        if key in body:
            body[key] = kept = _kept(items(body, key), keeps)
            if not kept:
                body.remove(key)
            if not kept or not all(keeps("", name) for name in _forced(body.get(choice))):
                body.remove(choice)
    if "tools" not in body:
        body.remove("parallel_tool_calls")
    if not keeps("", "web_search"):
        body.remove("web_search_options")
    if exchange.dialect.name == "responses":
        _keep_in_items(body, keeps)


def _kept(tools: Collection[Any], keeps: Keeps, namespace: str = "") -> list[Any]:
    kept = []
    for tool in tools:
        members = fields(tool)
        if members.get("type") == "namespace" and isinstance(members.get("tools"), list):
            if inner := _kept(members["tools"], keeps, name_of(members)):
                kept.append(members | {"tools": inner})
        elif keeps(namespace, name_of(members)):
            kept.append(tool)
    return kept


def _forced(choice: Any) -> list[str]:
    members = fields(choice)
    if members.get("type") == "allowed_tools":
        listed = fields(members.get("allowed_tools") or members).get("tools")
        return list(map(name_of, listed)) if isinstance(listed, list) else []
    return [name_of(members)] if members and members.get("type") not in ("auto", "any", "none") else []


def _keep_in_items(body: Body, keeps: Keeps) -> None:
    """Responses also offers tools in the middle of its input."""
    if is_list(body, "input") and any(
        mark in bytes(raw_member(body, "input")) for mark in (b'"tools"', b"\\u")
    ):
        edited: list[Any] = []
        for item in items(body, "input"):
            members = fields(item)
            has_tools = isinstance(members.get("tools"), list)
            edited.append(members | {"tools": _kept(members["tools"], keeps)} if has_tools else item)
        body["input"] = edited
