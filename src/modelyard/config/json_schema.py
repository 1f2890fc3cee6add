"""The document's JSON Schema, with each setting's description and the catalog's names for completion.

A setting is described by the docstring under its field. Those are read from the source here, when the schema
is asked for: pydantic's `use_attribute_docstrings` would parse the source at every start.
"""

import ast
import inspect
import sys
from functools import cache
from itertools import pairwise
from typing import Any, Literal, get_args, get_origin

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from modelyard.config import catalog
from modelyard.config.schema.document import Document
from modelyard.config.schema.models.providers import BackendRef, ProviderModel
from modelyard.config.schema.models.reasoning import ReasoningSettings
from modelyard.config.schema.models.reliability import Reliability
from modelyard.config.schema.section import DURATION_PATTERN, Section, field_names

_DURATION_UNITS = {"h": 3600, "m": 60, "s": 1}
_SIZE_UNITS = {"GB": 2**30, "MB": 2**20, "KB": 2**10}


class _ForEditors(GenerateJsonSchema):
    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        # A default is stored parsed (a duration as seconds, a size as bytes), so it is written out again.
        described = super().default_schema(schema)
        if described.get("type") == "string" and not isinstance(described.get("default"), str):
            units = _DURATION_UNITS if described.get("pattern") == DURATION_PATTERN else _SIZE_UNITS
            if (amount := described.pop("default", None)) is not None:
                described["default"] = _with_unit(amount, units)
        return described

    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        described = super().model_schema(schema)
        described.pop("description", None)  # a class's own docstring is for developers
        section: type[Section] = schema["cls"]
        docstrings: dict[str, str] = {}
        for kind in reversed(section.__mro__):
            if issubclass(kind, Section):
                docstrings |= _field_docstrings(kind.__module__)[kind.__name__]
        for key, name in field_names(section).items():
            if name in docstrings:
                described["properties"][key]["description"] = docstrings[name]
        return described

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def _with_unit(amount: float, units: dict[str, int]) -> str:
    """In the largest unit that gives a whole number, else the smallest."""
    unit = next((unit for unit, size in units.items() if amount % size == 0), [*units][-1])
    return f"{amount / units[unit]:g}{unit}" if amount else "0"


@cache
def _field_docstrings(module: str) -> dict[str, dict[str, str]]:
    """By class and field, each on one line."""
    found: dict[str, dict[str, str]] = {}
    for kind in ast.parse(inspect.getsource(sys.modules[module])).body:
        if isinstance(kind, ast.ClassDef):
            fields = found[kind.name] = {}
            for statements in pairwise(kind.body):
                match statements:
                    case ast.AnnAssign(target=ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                        fields[name] = " ".join(text.split())
    return found


def json_schema() -> dict[str, Any]:
    schema = Document.model_json_schema(schema_generator=_ForEditors)
    definitions = schema["$defs"]
    for definition in definitions.values():
        if definition.get("additionalProperties") is True:
            definition["additionalProperties"] = False  # kept by the loader only in order to report them
    for section, key, names in (
        ("BackendRef", "provider", ["local", *catalog.providers()]),
        ("ProviderModel", "catalog", [*catalog.models()]),
        ("ReasoningSettings", "family", [*catalog.families()]),
    ):
        definitions[section]["properties"][key]["enum"] = names
    closed = {"additionalProperties": False, "patternProperties": {"^x-": True}}
    return {"$schema": _ForEditors.schema_dialect, **schema, **closed, "title": "modelyard configuration"}


def form_choices() -> dict[str, dict[str, list[str]]]:
    """For each section that the dashboard has a form for, the values of its fields that take one of a few."""
    sections: dict[str, type[Section]] = {
        "model": ProviderModel,
        "backend": BackendRef,
        "reasoning": ReasoningSettings,
        "reliability": Reliability,
    }
    return {
        name: {
            key: values
            for key, field in section.model_fields.items()
            if (values := _literals(field.annotation))
        }
        for name, section in sections.items()
    }


def _literals(annotation: Any) -> list[str]:
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return [value for member in get_args(annotation) for value in _literals(member)]
