"""A model's reasoning family as one backend offers it: what a decision may ask, and what is then sent."""

from dataclasses import dataclass
from typing import Any

from modelyard.config.report import Report, choices
from modelyard.config.schema.routing.model_ref import ModelRef
from modelyard.protocols.call import Call
from modelyard.protocols.conversation import Conversation
from modelyard.protocols.editing.edits import editor_of, has_reasoning_controls
from modelyard.protocols.exchange import Exchange
from modelyard.protocols.quirks.reasoning import Family, Mode, ReasoningSetting, Transport, chat_controls


@dataclass(frozen=True)
class ReasoningControls:
    family: Family
    provider: str = ""
    transport: Transport = "chat_template_kwargs"
    usual_effort: str | None = None  # `providers.defaults.reasoning_effort`
    # What the provider narrows the family to. Empty if it does not.
    modes: tuple[Mode, ...] = ()
    efforts: tuple[str, ...] = ()

    @property
    def default_effort(self) -> str | None:
        offered = self.efforts or self.family.levels
        return next((each for each in (self.usual_effort, self.family.default) if each in offered), None)

    @property
    def default_mode(self) -> Mode:
        offered = self.modes or self.family.modes
        if self.family.default_mode in offered and self.family.default_mode not in (None, "disabled"):
            return self.family.default_mode
        return "adaptive" if "adaptive" in offered else "enabled"

    @property
    def efforts_taken(self) -> tuple[str, ...]:
        levels = (self.efforts or self.family.levels) if self.family.has_efforts else ()
        return ("none", *levels) if levels and self._can_be_off() else levels

    @property
    def off_on_chat(self) -> dict[str, Any] | None:
        return chat_controls(self._setting("disabled")) if self._can_be_off() else None

    def apply(self, choice: ModelRef, call: Call, exchange: Exchange) -> None:
        if not isinstance(call.dialect, Conversation):
            return
        if choice.use_reasoning:
            effort = (choice.reasoning_effort or self.default_effort) if self.family.has_efforts else None
            setting = self._setting(choice.reasoning_mode or self.default_mode, effort)
        elif self._can_be_off() and (
            choice.sets_reasoning or not has_reasoning_controls(call, exchange, self.family)
        ):
            setting = self._setting("disabled")
        else:
            return  # the client's own controls stay
        editor_of(exchange).set_reasoning(setting)

    def check(self, choice: ModelRef, report: Report) -> None:
        is_off_written = not choice.use_reasoning and "use_reasoning" in choice.model_fields_set
        if is_off_written and not self._can_be_off():
            where = "" if self.family.is_always_on else f" on {self.provider}"
            report.at("use_reasoning").strict(
                f'"{choice.model}" always reasons{where}, so this cannot be false',
                "Write true, or leave it out to keep what the client asks for.",
            )
        if choice.reasoning_mode is not None:
            self._check_mode(choice, choice.reasoning_mode, report.at("reasoning_mode"))
        if choice.reasoning_effort is not None:
            self._check_effort(choice, choice.reasoning_effort, report.at("reasoning_effort"))

    def _setting(self, mode: Mode, effort: str | None = None) -> ReasoningSetting:
        return ReasoningSetting(self.family, self.transport, mode, effort, self.provider == "local")

    def _can_be_off(self) -> bool:
        return "disabled" in self.modes if self.modes else not self.family.is_always_on

    def _check_mode(self, choice: ModelRef, mode: Mode, report: Report) -> None:
        modes = self.family.modes or (("enabled",) if self.family.is_always_on else ("enabled", "disabled"))
        if mode not in modes:
            report.strict(f'"{choice.model}" has no reasoning mode "{mode}"', _one_of(modes))
        elif self.modes and mode not in self.modes:
            report.strict(f'{self.provider} does not offer the mode "{mode}"', _one_of(self.modes))
        elif (mode != "disabled") != choice.use_reasoning:
            report.strict(
                f'the mode "{mode}" contradicts use_reasoning: {str(choice.use_reasoning).lower()}',
                f"Write use_reasoning: {str(not choice.use_reasoning).lower()}.",
            )

    def _check_effort(self, choice: ModelRef, effort: str, report: Report) -> None:
        if not self.family.has_efforts:
            report.strict(
                f'"{choice.model}" has no effort levels, so reasoning_effort has no effect', "Remove it."
            )
        elif not choice.use_reasoning:
            report.strict("an effort needs use_reasoning: true", "Write that, or remove the effort.")
        elif effort not in self.family.levels:
            report.strict(f'"{choice.model}" has no effort "{effort}"', _one_of(self.family.levels))
        elif self.efforts and effort not in self.efforts:
            report.strict(
                f'{self.provider} does not offer the effort "{effort}" in this api_format',
                _one_of(self.efforts),
            )


def _one_of(words: tuple[str, ...]) -> str:
    return choices("", words)
