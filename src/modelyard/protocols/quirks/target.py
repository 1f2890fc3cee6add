"""The backend that a request is being written for: what it takes, and what was changed to suit it."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote

from msgspec import Struct

from modelyard.protocols.errors import Headers
from modelyard.protocols.quirks import model_names
from modelyard.protocols.quirks.kinds import Quirk

_EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
_COMMON_EFFORTS = ("none", "low", "medium", "high")
_MOST_WARNINGS = 24
_LONGEST_FIELD = 64
_MOST_PROFILES = 256  # a client may choose the name that is sent
_OPENAI_STOPS = 4
_OPENAI_FIELDS = (
    *("temperature", "top_p", "seed", "frequency_penalty", "presence_penalty", "logit_bias"),
    *("user", "prompt_cache_key"),
)
_IMPLIED: dict[Quirk, tuple[Quirk, ...]] = {
    "openai_model": ("refuses_past_reasoning", "needs_json_mentioned", "lists_optional_fields"),
}


class Profile(Struct):
    """All that follows from a backend's traits and its model's name. It is worked out once."""

    quirks: frozenset[Quirk]
    efforts: tuple[str, ...]
    refused_thinking: tuple[str, ...]
    repairs: dict[str, tuple[Any, ...]] = {}  # by dialect, filled in by `rules`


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
    most_stops: int | None = None  # None if it takes any number, or that is unknown
    _profiles: dict[str, Profile] = field(default_factory=dict, init=False, repr=False, compare=False)

    def profile(self, model: str) -> Profile:
        if (profile := self._profiles.get(model)) is None:
            if len(self._profiles) >= _MOST_PROFILES:
                self._profiles.clear()
            profile = self._profiles[model] = _profile(self, model)
        return profile


def _profile(traits: Traits, model: str) -> Profile:
    name = traits.known_as or model.lower()
    quirks = set(traits.quirks)
    if not traits.is_engine:  # an engine's model may be given any name
        quirks |= model_names.quirks_in(model_names.API_QUIRKS, model)
        quirks |= model_names.quirks_in(model_names.MODEL_QUIRKS, name)
        if "openai_fields" in quirks and model_names.is_openai(name):  # a deployment's name says nothing
            quirks |= model_names.quirks_in(model_names.API_QUIRKS, name)
        if model_names.is_gemini(model) and "reasoning_details" not in quirks:
            quirks.add("gemini_fields")
    quirks.update(*(implied for quirk, implied in _IMPLIED.items() if quirk in quirks))
    if "refuses_past_reasoning" in quirks:
        quirks.discard("needs_past_reasoning")
    efforts = traits.efforts or model_names.efforts_of(name)
    is_known_reasoner = "claude" in quirks or model_names.is_openai(name)
    facts: dict[Quirk, object] = {
        "lacks_reasoning": model_names.never_reasons(name)
        or (traits.lacks_reasoning and not is_known_reasoner),
        "lists_efforts": efforts,
        "lists_optional_fields": traits.optional_fields is not None,
        "lacks_late_system": model_names.refuses_late_system(name),
        "mistral_template": model_names.is_mistral(name),
    }
    quirks.update(quirk for quirk, holds in facts.items() if holds)
    return Profile(
        frozenset(quirks), efforts, model_names.refused_thinking(name) if "claude" in quirks else ()
    )


class Target(Struct):
    """Made for one exchange, since it collects what was dropped or adjusted on the way."""

    model: str  # what the backend calls it
    dialects: Collection[str]  # those that the backend speaks, its favourite first
    traits: Traits
    # `BACKEND_DIALECTS`, to translate to. It is passed in because those dialects are built on this module.
    conversations: Mapping[str, Any]
    profile: Profile  # `traits.profile(model)`
    dropped: list[str] = []
    adjusted: list[str] = []

    def has(self, quirk: Quirk) -> bool:
        return quirk in self.profile.quirks

    @property
    def known_as(self) -> str:
        return self.traits.known_as or self.model.lower()

    @property
    def is_engine(self) -> bool:
        return self.traits.is_engine

    @property
    def is_openai(self) -> bool:
        return self.has("openai_fields")

    @property
    def is_gemini(self) -> bool:
        return self.has("gemini_fields")

    @property
    def is_resold_gemini(self) -> bool:
        return self.has("reasoning_details") and "gemini" in self.known_as

    @property
    def is_claude(self) -> bool:
        return self.has("claude")

    @property
    def reasons(self) -> bool:
        """Coding agents send an effort to every model, and one that cannot reason refuses it."""
        return not self.has("lacks_reasoning")

    @property
    def optional_fields(self) -> Collection[str] | None:
        """The samplers and the like that its Chat Completions takes. None if it takes or ignores any."""
        return _OPENAI_FIELDS if self.is_openai else self.traits.optional_fields

    @property
    def limits_stops(self) -> bool:
        quirks = self.profile.quirks
        return bool(self.traits.most_stops) or not quirks.isdisjoint(
            ("refuses_stop", "openai_model", "claude")
        )

    def stops_taken(self, stops: list[str], most_if_unknown: int | None = None) -> list[str]:
        """Those that the backend can apply."""
        if self.has("refuses_stop"):
            return []
        most = _OPENAI_STOPS if self.has("openai_model") else self.traits.most_stops or most_if_unknown
        return [stop for stop in stops if not (self.is_claude and stop.isspace())][:most]

    def nearest_effort(self, effort: str, usual: tuple[str, ...] = _COMMON_EFFORTS) -> str:
        """The least that the model takes and that is no less than was asked; failing that, its most."""
        taken = self.profile.efforts or usual
        ranked = [each for each in _EFFORTS if each in taken]
        if effort in taken or effort not in _EFFORTS or not ranked:
            return effort
        self.adjusted.append("effort")
        return next((each for each in ranked if _EFFORTS.index(each) > _EFFORTS.index(effort)), ranked[-1])

    def warnings(self, also_dropped: Collection[str] = ()) -> Headers:
        if not (self.adjusted or self.dropped or also_dropped):
            return []
        changes = dict.fromkeys(self.adjusted, "adjusted")
        changes |= dict.fromkeys([*also_dropped, *self.dropped], "dropped")
        first = list(changes.items())[:_MOST_WARNINGS]
        listed = ",".join(f"warning;{reason};{quote(name[:_LONGEST_FIELD])}" for name, reason in first)
        return [(b"x-vsr-protocol-warnings", listed.encode())]
