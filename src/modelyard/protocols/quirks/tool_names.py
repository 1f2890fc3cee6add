"""Tool names that a backend would refuse, in a request that is otherwise passed on as it is."""

from collections.abc import Callable
from typing import Any

from msgspec import Struct

from modelyard.protocols.body import BAD_JSON, Body, decode_json
from modelyard.protocols.json_fields import LONGEST_TOOL_NAME, decoder, portable, raw_member
from modelyard.protocols.quirks.target import Target

_LONGEST_FOR_CLAUDE = 128
_CALLS = ("function", "function_call", "tool_use", "tool")


class _Named(Struct, gc=False):
    name: str = ""


class _Tool(_Named, gc=False):
    function: _Named | None = None


def has_refused_names(body: Body, target: Target) -> bool:
    if not (target.has("needs_plain_tool_names") or target.is_claude):
        return False
    longest = _LONGEST_FOR_CLAUDE if target.is_claude else LONGEST_TOOL_NAME
    try:
        tools = decoder(list[_Tool]).decode(raw_member(body, "tools"))
    except BAD_JSON:
        return False  # the backend will say what is wrong
    names = ((tool.function or tool).name for tool in tools)
    return any(name and portable(name, longest) != name for name in names)


def respell_names(body: Body) -> None:
    """As a translated request has them, so that the reply's reader gives the client's own back."""

    def in_turn(turn: Any) -> None:
        _respell_call(turn)
        for key in ("tool_calls", "content"):
            _each(turn.get(key), _respell_call)

    def in_choice(choice: Any) -> None:
        _respell_call(choice)
        _each(choice.get("allowed_tools", choice).get("tools"), _respell)

    places = {"tools": _respell, "tool_choice": in_choice, "messages": in_turn, "input": in_turn}
    for key in places.keys() & body.members:
        value = decode_json(raw_member(body, key))
        _each(value if type(value) is list else [value], places[key])
        body[key] = value


def _each(items: Any, change: Callable[[Any], None]) -> None:
    for item in items if type(items) is list else ():
        if type(item) is dict:
            change(item)


def _respell_call(item: dict[str, Any]) -> None:
    if "function" in item or item.get("type") in _CALLS:
        _respell(item)


def _respell(item: dict[str, Any]) -> None:
    named = item.get("function", item)
    if type(named) is dict and type(name := named.get("name")) is str:
        named["name"] = portable(name, LONGEST_TOOL_NAME)
