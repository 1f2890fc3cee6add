"""The document's JSON Schema, with the catalog's names offered for completion."""

from typing import Any, Literal, get_args, get_origin

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from modelyard.config import catalog
from modelyard.config.schema.document import Document
from modelyard.config.schema.models.providers import BackendRef, ProviderModel
from modelyard.config.schema.models.reasoning import ReasoningSettings
from modelyard.config.schema.models.reliability import Reliability
from modelyard.config.schema.section import Section


class _ForEditors(GenerateJsonSchema):
    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        # A default is stored parsed (a duration as seconds), so it is not valid as document text.
        described = super().default_schema(schema)
        if described.get("type") == "string" and not isinstance(described.get("default"), str):
            described.pop("default", None)
        return described

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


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
