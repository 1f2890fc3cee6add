"""What the document's sections share: the base class and the value types."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Annotated, Any, ClassVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    GetPydanticSchema,
    ValidationInfo,
    WithJsonSchema,
)
from pydantic_core import core_schema

from modelyard.config.report import Report

_SECONDS_PER = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1.0, "m": 60.0, "h": 3600.0}
_AMOUNT = r"([0-9]+(?:\.[0-9]*)?|\.[0-9]+)(ns|us|µs|ms|s|m|h)"
DURATION_PATTERN = f"^(0|({_AMOUNT})+)$"
_MAX_SECONDS = 5 * 365 * 86400.0  # timers and Envoy refuse much longer durations

# The default of a section: an empty mapping. A default_factory would build a second
# validator for each section, which doubles the time and memory that loading a small document takes.
EMPTY: Any = Field(default={}, validate_default=True)


class Section(BaseModel):
    """A mapping in the document. Unknown keys are kept, so that they can be reported with their lines.

    The docstring under a field is its description for users, in editors and in the reference.
    """

    # Otherwise each section would get a validator of its own, beside its part of the document's.
    model_config = ConfigDict(frozen=True, extra="allow", allow_inf_nan=False, defer_build=True)

    # True where a misspelt key would leave the gateway less guarded than its author meant.
    refuses_unknown_keys: ClassVar[bool] = False
    # The keys whose misspelling is an error, in a section that otherwise only warns.
    guarding_keys: ClassVar[tuple[str, ...]] = ()

    def check(self, report: Report) -> None:
        """Report what types cannot say: broken references, bad mixtures, features that are not built."""


_CONTAINERS = (dict, tuple, list, Section)


class PartlyBuilt(Section):
    """A section of which some keys are understood, but do nothing here."""

    unbuilt: ClassVar[tuple[str, ...]] = ()

    def check(self, report: Report) -> None:
        if in_use := [key for key in self.unbuilt if key in self.model_fields_set and getattr(self, key)]:
            report.at(in_use[0]).not_built(f"Setting {', '.join(in_use)}")


@dataclass(frozen=True)
class NoEffect:
    """Marks a field that nothing reads. Any value but its default gives a warning."""

    remedy: str = "Remove it."


class Unread(Section):
    """A block whose other keys nothing here acts on. They are neither kept nor reported one by one."""

    model_config = ConfigDict(extra="ignore")


class Switch(Unread):
    """A feature that is not built, and is off unless the block says otherwise."""

    enabled: bool = False
    """Not supported: setting it to true gives a warning."""

    def check(self, report: Report) -> None:
        if self.enabled:
            report.not_built(str(report.location[-1]))


def children_of(section: Section) -> dict[str, Any]:
    return {key: getattr(section, name) for key, name in field_names(type(section)).items()}


@cache
def field_names(kind: type[Section]) -> dict[str, str]:
    """Each field's name, by its key in the document."""
    return {info.alias or name: name for name, info in kind.model_fields.items()}


def check_effects(section: Section, report: Report) -> None:
    """One warning for all of a section's `NoEffect` settings that are in use."""
    in_use = {
        key: mark
        for key, name, default, mark in _without_effect(type(section))
        if getattr(section, name) != default
    }
    if in_use:
        first = next(iter(in_use))
        report.at(first).warning(
            f"Setting {', '.join(in_use)} is not supported and has no effect", in_use[first].remedy
        )


@cache
def _without_effect(kind: type[Section]) -> list[tuple[str, str, Any, NoEffect]]:
    return [
        (info.alias or name, name, info.get_default(call_default_factory=True), mark)
        for name, info in kind.model_fields.items()
        for mark in info.metadata
        if isinstance(mark, NoEffect)
    ]


def walk(value: Any, report: Report) -> Iterator[tuple[Section, Report]]:
    """Every section in `value`, itself included, with its place."""
    if isinstance(value, Section):
        yield value, report
        value = children_of(value)
    for key, child in value.items() if isinstance(value, dict) else enumerate(value):
        if child and isinstance(child, _CONTAINERS):
            yield from walk(child, report.at(key))


def shaped(pattern: str, fault: str) -> GetPydanticSchema:
    """Text that must match `pattern`. `fault` is the error message, and its second sentence the remedy."""
    text = core_schema.str_schema(pattern=pattern)
    return GetPydanticSchema(
        lambda *_: core_schema.custom_error_schema(text, "shape", custom_error_message=fault)
    )


def check_unique(names: Sequence[str], report: Report) -> None:
    seen: set[str] = set()
    for index, name in enumerate(names):
        if name in seen:
            report.at(index, "name").error(f'the name "{name}" is used twice', "Rename or remove one.")
        seen.add(name)


def parse_duration(value: object) -> float:
    text = str(value).strip()
    if not re.match(DURATION_PATTERN, text):
        raise ValueError(
            f'"{text}" is not a duration. Write a number and a unit, such as 250ms, 30s or 1h30m'
        )
    seconds = sum((float(amount) * _SECONDS_PER[unit] for amount, unit in re.findall(_AMOUNT, text)), 0.0)
    return min(seconds, _MAX_SECONDS)


def _name(text: str) -> str:
    if not text.strip() or not text.isprintable():
        raise ValueError("a name cannot be blank or hold control characters. Write it on one line")
    return text


def _resolve_path(path: Path, info: ValidationInfo) -> Path:
    folder: Path = (info.context or {}).get("folder", Path.cwd())
    if "\0" in str(path):
        raise ValueError("a path cannot hold a NUL. Write backslashes in single quotes")
    try:
        return folder / path.expanduser()
    except RuntimeError:
        raise ValueError(f"{path.parts[0]} is nobody's home folder. Write ~/ or a full path") from None


LowerCase = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
UpperCase = BeforeValidator(lambda value: value.strip().upper() if isinstance(value, str) else value)
Fraction = Annotated[float, Field(ge=0, le=1)]
Url = Annotated[
    str, shaped(r"^(https?://[^/\s]+\S*)?$", "this is not a URL. Start it with http:// or https://")
]
# Safe to send in a header.
Name = Annotated[str, AfterValidator(_name)]
# In seconds.
Duration = Annotated[
    float, BeforeValidator(parse_duration), WithJsonSchema({"type": "string", "pattern": DURATION_PATTERN})
]
# Absolute once loaded: a relative path starts at the document's folder.
DocumentPath = Annotated[Path, AfterValidator(_resolve_path)]
