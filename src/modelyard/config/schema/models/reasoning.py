"""A provider model's `reasoning`: the name of a built-in family, or a family defined in place."""

from collections.abc import Iterator

from pydantic import Field

from modelyard.config import catalog
from modelyard.config.report import Report, choices
from modelyard.config.schema.section import Name, Section
from modelyard.protocols.quirks.reasoning import Family, FamilyType, Mode

_Fault = tuple[str, str, str]  # key, message, remedy


class ReasoningSettings(Section):
    family: str | None = None
    """A built-in reasoning family, such as `qwen3`. It cannot be combined with the other keys, which define a
    family in place."""
    type: FamilyType | None = None
    """The kind of control: an on/off flag in `chat_template_kwargs`, an effort level, a mode, or OpenAI's
    top-level `reasoning_effort`."""
    parameter: Name | None = None
    """The name of the request parameter that carries the flag, effort or mode."""
    levels: tuple[Name, ...] = ()
    """The efforts that the model accepts, such as `[low, medium, high]`. Required for an effort family."""
    default: str | None = None
    """The effort to use when neither the decision nor `providers.defaults` gives one. It must be among
    `levels`."""
    modes: tuple[Mode, ...] = ()
    """The reasoning modes that the model accepts."""
    default_mode: Mode | None = None
    """The mode to use when a decision names none. Required with `modes`."""
    disabled: str | None = None
    """The value of `parameter` that switches reasoning off. Default: `none` for an effort family."""
    activation_parameter: Name | None = None
    """The name of a separate on/off parameter, for an effort family that has one."""
    effort_flags: dict[str, Name] = Field(default_factory=dict)
    """Efforts that are sent as boolean flags, with each flag's name, such as `{low: low_effort}`. It needs
    `activation_parameter`."""

    def resolve(self) -> Family | None:
        """None if the block is empty or incomplete, or its family unknown."""
        if self.family is not None:
            return catalog.families().get(self.family)
        if self.type is None or self.parameter is None:
            return None
        return Family(**{key: getattr(self, key) for key in Family.__struct_fields__})

    def check(self, report: Report) -> None:
        inline = [key for key in Family.__struct_fields__ if key in self.model_fields_set]
        family = self.resolve()
        if self.family is not None and inline:
            report.at("family").error(
                f"family cannot be mixed with inline fields ({', '.join(inline)})", "Keep one or the other."
            )
        elif self.family is not None and family is None:
            report.at("family").strict(
                f'there is no reasoning family "{self.family}"', choices(self.family, catalog.families())
            )
        elif inline and family is None:
            report.at("parameter" if self.type else "type").error(
                "inline reasoning needs both type and parameter", "Add it, or name a built-in family."
            )
        elif inline and family is not None:
            for key, message, remedy in family_faults(family):
                report.at(key).strict(message, remedy)


def family_faults(family: Family) -> Iterator[_Fault]:
    yield from _mode_faults(family)
    if not family.has_efforts:
        for key in ("levels", "default", "activation_parameter", "effort_flags"):
            if getattr(family, key):
                yield key, f"a {family.type} family has no {key}", "Remove it, or use type: reasoning_effort."
        return
    if family.type == "top_level_reasoning_effort" and family.parameter != "reasoning_effort":
        yield "parameter", "top_level_reasoning_effort has a fixed parameter", "Write reasoning_effort."
    if not family.levels:
        yield "levels", "an effort family needs levels", "List them, such as [low, medium, high]."
    elif family.default is not None and family.default not in family.levels:
        yield "default", f'"{family.default}" is not among the levels', choices(family.default, family.levels)
    if family.activation_parameter == family.parameter:
        yield "activation_parameter", "it must differ from parameter", "Name the separate on/off switch."
    if family.effort_flags:
        yield from (("effort_flags", message, remedy) for message, remedy in _flag_faults(family))


def _mode_faults(family: Family) -> Iterator[_Fault]:
    if family.modes and family.default_mode is None:
        yield "default_mode", "modes needs a default_mode", f"Add one of: {', '.join(family.modes)}."
    elif family.default_mode is not None and family.default_mode not in family.modes:
        yield "default_mode", f'"{family.default_mode}" is not among the modes', "Add it to modes."
    if family.disabled is not None and family.modes and "disabled" not in family.modes:
        yield "disabled", "a disabled value needs the disabled mode", "Add disabled to modes."


def _flag_faults(family: Family) -> Iterator[tuple[str, str]]:
    flags = family.effort_flags
    if family.activation_parameter is None:
        yield "effort_flags needs an activation_parameter", "Add one."
    for level in flags:
        if level not in family.levels:
            yield f'"{level}" is not among the levels', choices(level, family.levels)
    if len({*flags.values(), family.activation_parameter}) <= len(flags):
        yield "a flag is used twice", "Give each level its own."
    if len(set(family.levels) - flags.keys()) > 1:
        yield "levels without a flag could not be told apart", "Leave at most one without."
