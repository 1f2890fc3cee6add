"""Edits to the dialects that continue a finished prompt."""

from collections.abc import Sequence

from modelyard.protocols.editing.flat import FlatEditor
from modelyard.protocols.errors import invalid_request
from modelyard.protocols.neutral.request import Tool
from modelyard.protocols.quirks.reasoning import ReasoningSetting


class PromptEditor(FlatEditor):
    """For OpenAI's text completions."""

    leading_text = "prompt"

    def prepend_system(self, prompt: str, *, replaces: bool) -> None:
        """A finished prompt has no system part to replace."""
        key = self.leading_text
        text, lead = self.body.get(key) or "", f"{prompt}\n\n"
        if isinstance(text, str):
            self.body[key] = lead + text
        elif isinstance(text, list) and all(isinstance(each, str) for each in text):
            self.body[key] = [lead + each for each in text]
        else:
            raise invalid_request("This route adds a system prompt, so the prompt must be text.", key)

    def add_tools(self, tools: Sequence[Tool]) -> None:
        """Nothing is offered, since the client of a finished prompt cannot receive a tool call."""

    def set_reasoning(self, setting: ReasoningSetting) -> None:
        """Reasoning is switched in the chat template, which the client has already applied."""


class EnginePromptEditor(PromptEditor):
    cap_names = ("max_length", "n_predict", "max_tokens")

    def _usual_cap_names(self) -> tuple[str, ...]:
        return ("max_length", "n_predict")


class InfillEditor(EnginePromptEditor):
    leading_text = "input_prefix"


class KoboldEditor(EnginePromptEditor):
    leading_text = "memory"  # KoboldCpp never trims it away
