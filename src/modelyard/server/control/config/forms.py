"""What the forms for decisions and groups start from: the file's own entries, and each field's choices."""

from functools import cache
from typing import Any, get_args

from modelyard.config.compat.older_shape import entries, section
from modelyard.config.editing.hiding import hide_values
from modelyard.config.editing.routing import DocumentEditor
from modelyard.config.json_schema import json_schema
from modelyard.config.schema.routing.algorithms import SELECTORS
from modelyard.config.schema.routing.recipes import DEFAULT_RECIPE, RecipeRouting
from modelyard.config.schema.routing.signals import SIGNAL_LISTS, Signals, UnbuiltRule
from modelyard.gateway.gateway import Gateway

_KINDS = {"string": "text", "integer": "number", "number": "number", "boolean": "switch"}


def routing_form(tree: dict[str, Any], gateway: Gateway) -> dict[str, Any]:
    snapshot, owners = gateway.snapshot, DocumentEditor(tree).recipes()
    document = snapshot.config.document
    running = {DEFAULT_RECIPE: document.routing, **{each.name: each.routing for each in document.recipes}}
    listed = (each.name for task in ("text", "embeddings") for each in snapshot.models.listed(task))
    return {
        "recipes": {
            name: _recipe(section(owner, "routing"), running.get(name)) for name, owner in owners.items()
        },
        "groups": hide_values(section(tree, "model_groups")),
        "models": [*dict.fromkeys([*snapshot.config.models, *listed])],
        "choices": _choices(),
    }


def _recipe(routing: dict[str, Any], running: RecipeRouting | None) -> dict[str, Any]:
    names = {kind: running.signals.names(kind) for kind in SIGNAL_LISTS} if running else {}
    return {
        "decisions": hide_values(entries(routing, "decisions")),
        "signals": {
            kind: hide_values(entries(section(routing, "signals"), key)) for kind, key in SIGNAL_LISTS.items()
        },
        "names": names | {"projection": list(running.projections.mapping_of) if running else []},
    }


@cache
def _choices() -> dict[str, Any]:
    definitions = json_schema()["$defs"]
    rules = {kind: get_args(Signals.model_fields[key].annotation)[0] for kind, key in SIGNAL_LISTS.items()}
    conditions = {it["key"]: it.get("choices") for it in _fields(definitions["Rules"])}
    return {
        "algorithms": SELECTORS,
        "on_unknown": conditions["on_unknown"],
        "on_error": conditions["on_error"],
        "operators": conditions["operator"],
        "bounds": list(definitions["Predicate"]["properties"]),
        "rules": {
            kind: fields
            for kind, rule in rules.items()
            if rule is not UnbuiltRule and kind != "complexity"  # which a condition names with a level
            if (fields := _fields(definitions[rule.__name__]))
        },
    }


def _fields(definition: dict[str, Any]) -> list[dict[str, Any]]:
    """Those that one input can hold. Empty if a required field is not among them."""
    fields, required = [], definition.get("required", ())
    for key, field in definition["properties"].items():
        shape = field.get("anyOf", [field])[0]
        is_list = shape.get("items", {}).get("type") == "string"
        kinds = shape.get("type") if isinstance(shape.get("type"), list) else [shape.get("type")]
        if "image" in key:  # comparing images is not built
            continue
        if kind := "list" if is_list else _KINDS.get(kinds[0]):
            described = {"key": key, "kind": kind, "required": key in required, "choices": shape.get("enum")}
            fields.append(described | {"default": field.get("default"), "hint": field.get("description")})
        elif key in required:
            return []
    return fields
