"""What each transport writes into a request to turn reasoning on or off."""

from collections.abc import Callable
from typing import Any, NamedTuple

from modelyard.config.catalog import Family, Mode, Transport
from modelyard.protocols.body import Body

_KWARGS = "chat_template_kwargs"
_Fields = dict[str, Any]
# What clients write for any model, at the top level or among the template's arguments.
_USUAL_CONTROLS = (
    *("reasoning", "reasoning_effort", "thinking", "think", "enable_thinking"),
    *("thinking_budget", "thinking_budget_tokens", "reasoning_budget_tokens"),
)


class Wish(NamedTuple):
    mode: Mode
    effort: str | None

    @property
    def is_on(self) -> bool:
        return self.mode != "disabled"


def has_controls(member: Callable[[str], Any], family: Family) -> bool:
    """Whether a request, whose members this gives by name, says anything about reasoning."""
    names = [*_USUAL_CONTROLS, *_own_names(family)]
    values = [member(name) for name in names]
    for holder, keys in ((_KWARGS, names), ("output_config", ["effort"])):
        if isinstance(held := member(holder), dict):
            values += map(held.get, keys)
    return any(value not in (None, {}) for value in values)


def write_controls(body: Body, dialect: str, transport: Transport, family: Family, wish: Wish) -> None:
    """The decision's controls replace the client's. Only conversations have any."""
    is_template_switch = transport == _KWARGS and not family.has_efforts
    if dialect == "messages" and not is_template_switch:
        fields = _messages(body, wish)
    elif dialect == "responses" and (family.has_efforts or transport == "standard_effort"):
        fields = _responses(body, family, wish)
    elif dialect in ("chat", "responses", "messages"):
        fields = chat_controls(transport, family, wish)
    else:
        return
    ours = _own_names(family)
    if _KWARGS in fields:
        fields[_KWARGS] = _without(body, _KWARGS, *ours) | fields[_KWARGS]
    if output_config := _without(body, "output_config", "effort") | fields.get("output_config", {}):
        fields["output_config"] = output_config
    for key in ("reasoning_effort", "reasoning", "thinking", "output_config", _KWARGS, *ours):
        body.remove(key)
    for key, value in fields.items():
        body[key] = value


def chat_controls(transport: Transport, family: Family, wish: Wish) -> _Fields:
    return _TRANSPORTS[transport](family, wish)


def _own_names(family: Family) -> list[str]:
    return list(filter(None, (family.parameter, family.activation_parameter, *family.effort_flags.values())))


def _without(body: Body, member: str, *keys: str) -> _Fields:
    value = body.get(member)
    return {key: each for key, each in value.items() if key not in keys} if isinstance(value, dict) else {}


def _parameter(family: Family, wish: Wish) -> _Fields:
    if family.type == "chat_template_kwargs":
        return {family.parameter: wish.is_on}
    if family.type == "reasoning_mode":
        return {family.parameter: wish.mode if wish.is_on else family.disabled or "disabled"}
    effort = wish.effort if wish.is_on else family.disabled or "none"
    return {family.parameter: effort} if effort else {}


def _switched(family: Family, wish: Wish) -> tuple[_Fields, _Fields]:
    """The parameter and the separate switch. Where there is a switch, it alone says "off"."""
    if family.activation_parameter is None:
        return _parameter(family, wish), {}
    return _parameter(family, wish) if wish.is_on else {}, {family.activation_parameter: wish.is_on}


def _template(family: Family, wish: Wish) -> _Fields:
    if family.type == "top_level_reasoning_effort":
        return _template_switch(family, wish)
    parameter, switch = _switched(family, wish)
    if family.effort_flags:
        flag = family.effort_flags.get(wish.effort or "")
        parameter = {flag: True} if flag else {}
    return {_KWARGS: parameter | switch}


def _template_switch(family: Family, wish: Wish) -> _Fields:
    parameter, switch = _switched(family, wish)
    return parameter | {_KWARGS: switch} if switch else parameter


def _boolean_switch(family: Family, wish: Wish) -> _Fields:
    parameter, switch = _switched(family, wish)
    return parameter | switch


def _standard_effort(family: Family, wish: Wish) -> _Fields:
    """The provider knows each model's own parameter, and takes only OpenAI's."""
    effort = wish.effort if wish.is_on else "none"
    return {"reasoning_effort": effort} if effort else {}


def _reasoning_object(family: Family, wish: Wish) -> _Fields:
    if wish.effort:
        return {"reasoning": {"effort": wish.effort}}
    return {} if wish.mode == "adaptive" else {"reasoning": {"enabled": wish.is_on}}


def _thinking_object(family: Family, wish: Wish) -> _Fields:
    return {"thinking": {"type": wish.mode}, **({"reasoning_effort": wish.effort} if wish.effort else {})}


def _responses(body: Body, family: Family, wish: Wish) -> _Fields:
    if not wish.is_on:
        return {"reasoning": {"effort": family.disabled or "none"}}
    # The client's wish for a summary does not compete with the effort.
    reasoning = _without(body, "reasoning", "effort", "enabled", "max_tokens")
    reasoning |= {"effort": wish.effort} if wish.effort else {}
    return {"reasoning": reasoning} if reasoning else {}


def _messages(body: Body, wish: Wish) -> _Fields:
    # Anthropic wants a budget with `enabled`, and refuses one with any other mode.
    competing = ("type",) if wish.mode == "enabled" else ("type", "budget_tokens")
    kept = _without(body, "thinking", *competing) if wish.is_on else {}
    effort = {"output_config": {"effort": wish.effort}} if wish.effort else {}
    return {"thinking": {"type": wish.mode} | kept, **effort}


_TRANSPORTS: dict[Transport, Callable[[Family, Wish], _Fields]] = {
    "chat_template_kwargs": _template,
    "top_level_effort": _parameter,
    "top_level_boolean": _parameter,
    "standard_effort": _standard_effort,
    "top_level_effort_template_switch": _template_switch,
    "top_level_effort_boolean_switch": _boolean_switch,
    "reasoning_object": _reasoning_object,
    "thinking_object": _thinking_object,
    "thinking_object_effort": _thinking_object,
    "deepseek_thinking": _thinking_object,
    "output_config_effort": _thinking_object,  # on Messages, `_messages` writes it
}
