"""Gemini's own `Schema`, a subset of OpenAPI's, as JSON Schema."""

from typing import Any

from msgspec import Raw

from modelyard.protocols.body import BAD_JSON, decode_json
from modelyard.protocols.errors import invalid_request
from modelyard.protocols.gemini.shapes import camel_case
from modelyard.protocols.json_fields import raw_or_none

_RENAMED = {"ref": "$ref", "defs": "$defs"}
_NAMED_SCHEMAS = ("properties", "$defs")
_INNER_SCHEMAS = ("items", "anyOf", "additionalProperties")
# Protocol Buffers write a 64-bit integer as a string.
_COUNTS = ("minItems", "maxItems", "minLength", "maxLength", "minProperties", "maxProperties")


def json_schema_of(schema: Raw) -> Any:
    """None if there is no schema."""
    try:
        return raw_or_none(schema) and (_converted(decode_json(schema)) or None)
    except (*BAD_JSON, TypeError, AttributeError) as error:
        raise invalid_request(f"A schema is not valid: {error}.") from error


def _converted(written: Any) -> Any:
    if type(written) is not dict:
        return list(map(_converted, written)) if type(written) is list else written
    schema: dict[str, Any] = {}
    for spelt, value in written.items():
        key = _RENAMED.get(spelt) or camel_case(spelt)
        if value is None:
            continue
        if key == "type":
            if value != "TYPE_UNSPECIFIED":
                schema[key] = value.lower() if type(value) is str else [each.lower() for each in value]
        elif key in _NAMED_SCHEMAS:
            schema[key] = {name: _converted(each) for name, each in value.items()}
        elif key in _INNER_SCHEMAS:
            schema[key] = _converted(value)
        else:
            schema[key] = int(value) if key in _COUNTS else value
    return schema if len(schema) == 1 and "type" in schema else _in_standard_terms(schema)


def _in_standard_terms(schema: dict[str, Any]) -> dict[str, Any]:
    if (order := schema.pop("propertyOrdering", None)) and (properties := schema.get("properties")):
        schema["properties"] = {name: properties[name] for name in order if name in properties} | properties
    if "$ref" in schema:
        schema["$ref"] = schema["$ref"].replace("#/defs/", "#/$defs/")
    if "example" in schema:
        schema["examples"] = [schema.pop("example")]
    if "enum" in schema:
        if schema.get("format") == "enum":
            del schema["format"]
        if schema.get("type") in ("integer", "number"):  # Gemini's enums hold only strings
            schema["enum"] = [decode_json(each) if type(each) is str else each for each in schema["enum"]]
    if not schema.pop("nullable", False):
        return schema
    about: dict[str, Any] = {key: schema.pop(key) for key in ("description", "$defs") if key in schema}
    return {"anyOf": [schema, {"type": "null"}], **about}
