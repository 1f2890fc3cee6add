"""From pydantic's JSON Schema to the structural schema that a CRD must have.

Unknown fields are kept, to be reported in the status. The API server would otherwise drop them, for most
clients silently, and a decision without its misspelt `conditions` matches every request.
"""

from collections.abc import Callable

from modelyard.kube.kinds import Json

ANYTHING: Json = {"x-kubernetes-preserve-unknown-fields": True}
_SHARED = (
    *("type", "enum", "pattern", "allOf", "minimum", "maximum"),
    *("minLength", "maxLength", "minItems", "maxItems"),
)


def structural(schema: Json, definitions: Json, within: tuple[str, ...] = ()) -> Json:
    if reference := schema.get("$ref"):
        if reference in within:  # a CRD cannot be recursive, so deeper levels are checked at load
            return {"type": "object", **ANYTHING}
        return structural(definitions[reference.rpartition("/")[2]], definitions, (*within, reference))
    if members := schema.get("anyOf"):
        only, *others = (each for each in members if each.get("type") != "null")
        return dict(ANYTHING) if others else structural(only, definitions, within)
    if not isinstance(schema.get("type"), str):
        return dict(ANYTHING)
    converted = {key: schema[key] for key in _SHARED if key in schema} | _limits(schema)
    if schema["type"] == "array":
        converted["items"] = structural(schema.get("items", {}), definitions, within)
    elif isinstance(values := schema.get("additionalProperties"), dict):
        converted["additionalProperties"] = structural(values, definitions, within)
    elif schema["type"] == "object":
        fields = schema.get("properties", {})
        properties = {key: structural(each, definitions, within) for key, each in fields.items()}
        parts = {"required": schema.get("required"), "properties": properties}
        converted |= ANYTHING | {key: part for key, part in parts.items() if part}
    return converted


def _limits(schema: Json) -> Json:
    """Translates the keywords that OpenAPI 3.0 spells differently."""
    limits: Json = {"enum": [schema["const"]]} if "const" in schema else {}
    for exclusive, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if exclusive in schema:
            limits |= {bound: schema[exclusive], exclusive: True}
    return limits


def renamed(schema: Json, rename: Callable[[str], str]) -> Json:
    """The schema with its top-level properties renamed."""
    changed = dict(schema)
    if "properties" in schema:
        changed["properties"] = {rename(key): each for key, each in schema["properties"].items()}
    if "required" in schema:
        changed["required"] = list(map(rename, schema["required"]))
    return changed


def throughout(schema: Json, change: Callable[[Json], Json]) -> Json:
    changed = dict(schema)
    if "properties" in schema:
        changed["properties"] = {key: throughout(each, change) for key, each in schema["properties"].items()}
    for key in schema.keys() & {"items", "additionalProperties"}:
        changed[key] = throughout(schema[key], change)
    return change(changed)


def field_at(schema: Json, path: str) -> Json:
    for key in path.split("."):
        schema = schema["properties"][key]
    return schema
