"""The backend that a request is being written for: what it takes, and what was changed to suit it."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any, Literal
from urllib.parse import quote

from msgspec import Struct

from modelyard.protocols.errors import Headers
from modelyard.protocols.quirks import model_names

Quirk = Literal[
    "openai_fields",  # refuses what OpenAI's API lacks, and wants `max_completion_tokens`
    "openai_tokens",  # its embedding models read OpenAI's token IDs, whatever they are called
    "refuses_past_reasoning",  # `reasoning_content` in a Chat history
    "refuses_stream_options",  # and reports a stream's usage unasked
    "needs_past_reasoning",  # on every assistant message there
    "renames_past_reasoning",  # reads it as `reasoning`
    "renames_seed",  # reads it as `random_seed`
    "stops_thinking_by_effort",  # "none" suits any model, and `chat_template_kwargs` are ignored
    "lacks_named_tool_choice",  # refuses or ignores an object, but obeys "required"
    "lacks_json_object",  # but takes a schema
    "gemini_fields",  # signs its tool calls, and takes a PDF as it takes an image
    "reasoning_details",  # where OpenRouter puts Gemini's signatures
    "reads_billing_header",  # Claude Code's first system block
]

_EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
_COMMON_EFFORTS = ("none", "low", "medium", "high")
_MOST_WARNINGS = 24
_LONGEST_FIELD = 64


@dataclass(frozen=True, slots=True)
class Traits:
    """What is known of a backend, beyond the dialects that it speaks."""

    quirks: Collection[Quirk] = ()
    known_as: str = ""  # the maker's name for the model, since a deployment's may be anything
    lacks_reasoning: bool = False  # its card lists capabilities, and not that one
    efforts: tuple[str, ...] = ()  # all that it takes, "none" included; empty if unknown
    reasoning_off: Mapping[str, Any] | None = None  # the Chat members that say so, if it can be and is known
    optional_fields: Collection[str] | None = None  # see the catalog's `Provider`
    # It continues a prompt with no chat template, and takes llama.cpp's extensions or ignores them.
    is_engine: bool = False
    is_koboldcpp: bool = False


def calls_tools_on_responses(model: str) -> bool:
    """On Chat Completions these refuse tools, unless they are told not to reason."""
    return model_names.is_recent_gpt(model) is not None


class Target(Struct):
    """Made for one exchange, since it collects what was dropped or adjusted on the way."""

    model: str  # what the backend calls it
    dialects: Collection[str]  # those that the backend speaks, its favourite first
    traits: Traits
    # `BACKEND_DIALECTS`, to translate to. It is passed in because those dialects are built on this module.
    conversations: Mapping[str, Any]
    dropped: list[str] = []
    adjusted: list[str] = []

    def has(self, quirk: Quirk) -> bool:
        return quirk in self.traits.quirks

    @property
    def known_as(self) -> str:
        return self.traits.known_as or self.model.lower()

    @property
    def is_engine(self) -> bool:
        return self.traits.is_engine

    @property
    def is_openai(self) -> bool:
        return self.has("openai_fields") or self._is_named(model_names.is_openai)

    @property
    def is_gemini(self) -> bool:
        is_named = self._is_named(model_names.is_gemini)
        return self.has("gemini_fields") or (is_named and not self.has("reasoning_details"))

    @property
    def is_claude(self) -> bool:
        return "claude" in self.known_as and not self.is_engine

    @property
    def takes_past_reasoning(self) -> bool:
        return not (self.is_openai or self.has("refuses_past_reasoning"))

    @property
    def needs_past_reasoning(self) -> bool:
        is_named = model_names.needs_past_reasoning(self.known_as) is not None and not self.is_engine
        return self.has("needs_past_reasoning") or (is_named and self.takes_past_reasoning)

    @property
    def reasons(self) -> bool:
        """Coding agents send an effort to every model, and one that cannot reason refuses it."""
        name = self.known_as
        if model_names.never_reasons(name):
            return False
        return not self.traits.lacks_reasoning or self.is_claude or model_names.is_openai(name) is not None

    @property
    def takes_effort(self) -> bool:
        """On Messages. Claude's older models think only within a budget."""
        return self.reasons and not (self.is_claude and model_names.lacks_effort(self.known_as))

    @property
    def refused_thinking(self) -> tuple[str, ...]:
        return model_names.refused_thinking(self.known_as) if self.is_claude else ()

    @property
    def takes_stop(self) -> bool:
        """On Chat Completions. OpenAI's and xAI's reasoning models refuse stop sequences."""
        is_openai_reasoner = self.is_openai and model_names.is_openai(self.known_as) and self.reasons
        return not is_openai_reasoner and not self._is_named(model_names.is_reasoning_grok)

    def takes_samplers(self, effort: str | None) -> bool:
        """Recent models refuse a temperature: Claude always, and OpenAI's while they reason."""
        if self.is_engine:
            return True
        if model_names.is_openai(self.known_as):
            return effort == "none" or not self.reasons
        return model_names.is_recent_claude(self.known_as) is None

    def nearest_effort(self, effort: str, usual: tuple[str, ...] = _COMMON_EFFORTS) -> str:
        """The least that the model takes and that is no less than was asked; failing that, its most."""
        taken = self.traits.efforts or model_names.efforts_of(self.known_as) or usual
        ranked = [each for each in _EFFORTS if each in taken]
        if effort in taken or effort not in _EFFORTS or not ranked:
            return effort
        self.adjusted.append("effort")
        return next((each for each in ranked if _EFFORTS.index(each) > _EFFORTS.index(effort)), ranked[-1])

    def warnings(self, also_dropped: Collection[str] = ()) -> Headers:
        changes = dict.fromkeys(self.adjusted, "adjusted")
        changes |= dict.fromkeys([*also_dropped, *self.dropped], "dropped")
        first = list(changes.items())[:_MOST_WARNINGS]
        listed = ",".join(f"warning;{reason};{quote(name[:_LONGEST_FIELD])}" for name, reason in first)
        return [(b"x-vsr-protocol-warnings", listed.encode())] if listed else []

    def _is_named(self, matches: Callable[[str], object]) -> bool:
        """An engine's model may be given any name."""
        return not self.is_engine and bool(matches(self.model))
