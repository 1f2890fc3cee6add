"""camelCase and snake_case field names, and the base class of the custom resources' fields."""

import re
from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel, ConfigDict

from modelyard.base.problems import Problem
from modelyard.config.report import choices


def camel(name: str) -> str:
    return re.sub(r"_([a-z])", lambda match: match[1].upper(), name)


def snake(name: str) -> str:
    return re.sub(r"[A-Z]", lambda match: f"_{match[0].lower()}", name)


class Fields(BaseModel):
    model_config = ConfigDict(frozen=True, extra="allow", alias_generator=camel, defer_build=True)


def unknown_fields(value: Any, path: str = "spec") -> Iterator[Problem]:
    if isinstance(value, Fields):
        known = {str(info.alias): name for name, info in type(value).model_fields.items()}
        for key in value.model_extra or ():
            yield unknown_field(path, key, list(known))
        for key, name in known.items():
            yield from unknown_fields(getattr(value, name), f"{path}.{key}")
    elif isinstance(value, list):
        for index, each in enumerate(value):
            yield from unknown_fields(each, f"{path}[{index}]")


def unknown_field(path: str, key: str, known: list[str]) -> Problem:
    return Problem("warning", "unknown field, which has no effect", choices(key, known), key=f"{path}.{key}")
