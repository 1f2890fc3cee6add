"""The members that turn reasoning on or off, which depend on the model's family and on its provider."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from msgspec import Struct

from modelyard.protocols.body import Body

Mode = Literal["enabled", "disabled", "adaptive"]
FamilyType = Literal[
    "chat_template_kwargs", "reasoning_effort", "reasoning_mode", "top_level_reasoning_effort"
]
Transport = Literal[
    "chat_template_kwargs",
    "top_level_effort",
    "top_level_boolean",
    "standard_effort",
    "top_level_effort_template_switch",
    "top_level_effort_boolean_switch",
    "reasoning_object",
    "thinking_object",
    "thinking_object_effort",
    "deepseek_thinking",
    "output_config_effort",
]
Fields = dict[str, Any]

TEMPLATE_ARGUMENTS = "chat_template_kwargs"
# What clients write for any model, at the top level or among the template's arguments.
_USUAL_CONTROLS = (
    *("reasoning", "reasoning_effort", "thinking", "think", "enable_thinking"),
    *("thinking_budget", "thinking_budget_tokens", "reasoning_budget_tokens"),
)


class Family(Struct, frozen=True, forbid_unknown_fields=True):
    """Models that take the same reasoning controls."""

    type: FamilyType
    parameter: str
    levels: tuple[str, ...] = ()
    default: str | None = None
    modes: tuple[Mode, ...] = ()
    default_mode: Mode | None = None
    disabled: str | None = None
    activation_parameter: str | None = None
    effort_flags: dict[str, str] = {}

    @property
    def has_efforts(self) -> bool:
        return self.type in ("reasoning_effort", "top_level_reasoning_effort")

    @property
    def is_always_on(self) -> bool:
        if self.modes:
            return "disabled" not in self.modes
        return self.has_efforts and not (self.activation_parameter or self.disabled)


class ReasoningSetting(NamedTuple):
    """What a decision wants of a model, and how the backend takes it."""

    family: Family
    transport: Transport
    mode: Mode
    effort: str | None = None
    is_for_template: bool = False  # the backend hands every dialect to the same chat template

    @property
    def is_on(self) -> bool:
        return self.mode != "disabled"


def has_controls(member: Callable[[str], Any], family: Family) -> bool:
    """Whether a request, whose members this gives by name, says anything about reasoning."""
    names = [*_USUAL_CONTROLS, *_own_names(family)]
    values = [member(name) for name in names]
    for holder, keys in ((TEMPLATE_ARGUMENTS, names), ("output_config", ["effort"])):
        if isinstance(held := member(holder), dict):
            values += map(held.get, keys)
    return any(value not in (None, {}) for value in values)


def replace_controls(body: Body, family: Family, fields: Fields) -> None:
    """Put `fields` in place of the client's controls."""
    ours = _own_names(family)
    if TEMPLATE_ARGUMENTS in fields:
        fields[TEMPLATE_ARGUMENTS] = (
            member_without(body, TEMPLATE_ARGUMENTS, *ours) | fields[TEMPLATE_ARGUMENTS]
        )
    if output_config := member_without(body, "output_config", "effort") | fields.get("output_config", {}):
        fields["output_config"] = output_config
    for key in ("reasoning_effort", "reasoning", "thinking", "output_config", TEMPLATE_ARGUMENTS, *ours):
        body.remove(key)
    for key, value in fields.items():
        body[key] = value


def chat_controls(setting: ReasoningSetting) -> Fields:
    return _TRANSPORTS[setting.transport](setting)


def _own_names(family: Family) -> list[str]:
    return list(filter(None, (family.parameter, family.activation_parameter, *family.effort_flags.values())))


def member_without(body: Body, member: str, *keys: str) -> Fields:
    value = body.get(member)
    return {key: each for key, each in value.items() if key not in keys} if isinstance(value, dict) else {}


def _parameter(setting: ReasoningSetting) -> Fields:
    family = setting.family
    if family.type == "chat_template_kwargs":
        return {family.parameter: setting.is_on}
    if family.type == "reasoning_mode":
        return {family.parameter: setting.mode if setting.is_on else family.disabled or "disabled"}
    effort = setting.effort if setting.is_on else family.disabled or "none"
    return {family.parameter: effort} if effort else {}


def _switched(setting: ReasoningSetting) -> tuple[Fields, Fields]:
    """The parameter and the separate switch. Where there is a switch, it alone says "off"."""
    if setting.family.activation_parameter is None:
        return _parameter(setting), {}
    return _parameter(setting) if setting.is_on else {}, {setting.family.activation_parameter: setting.is_on}


def _template(setting: ReasoningSetting) -> Fields:
    if setting.family.type == "top_level_reasoning_effort":
        return _template_switch(setting)
    parameter, switch = _switched(setting)
    if setting.family.effort_flags:
        flag = setting.family.effort_flags.get(setting.effort or "")
        parameter = {flag: True} if flag else {}
    return {TEMPLATE_ARGUMENTS: parameter | switch}


def _template_switch(setting: ReasoningSetting) -> Fields:
    parameter, switch = _switched(setting)
    return parameter | {TEMPLATE_ARGUMENTS: switch} if switch else parameter


def _boolean_switch(setting: ReasoningSetting) -> Fields:
    parameter, switch = _switched(setting)
    return parameter | switch


def _standard_effort(setting: ReasoningSetting) -> Fields:
    """The provider knows each model's own parameter, and takes only OpenAI's."""
    effort = setting.effort if setting.is_on else "none"
    return {"reasoning_effort": effort} if effort else {}


def _reasoning_object(setting: ReasoningSetting) -> Fields:
    if setting.effort:
        return {"reasoning": {"effort": setting.effort}}
    return {} if setting.mode == "adaptive" else {"reasoning": {"enabled": setting.is_on}}


def _thinking_object(setting: ReasoningSetting) -> Fields:
    effort = {"reasoning_effort": setting.effort} if setting.effort else {}
    return {"thinking": {"type": setting.mode}, **effort}


_TRANSPORTS: dict[Transport, Callable[[ReasoningSetting], Fields]] = {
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
    "output_config_effort": _thinking_object,  # on Messages, the dialect's editor writes it
}
