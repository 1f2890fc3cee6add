"""The settings, from the JSON Schema that `modelyard config schema` prints."""

import json
import re
from collections.abc import Iterator

from docgen.markdown import code_list, page, table
from docgen.shapes import PAGES, Json, Shape, Shapes, definition_name
from modelyard.config.json_schema import json_schema
from modelyard.config.schema.section import DURATION_PATTERN

_INTRODUCTION = """\
Every key of the [configuration file](../../running/configuration.md). In a path, `[]` stands for each
item of a list, and `NAME` for a key that you choose. A key with no default is optional unless it is marked
as required.

A **duration** is a number and a unit, such as `250ms`, `30s` or `1h30m`. A relative **path** starts at the
file's folder. In a size such as `8GB`, a GB is 1024 MB. Top-level keys that start with `x-` are ignored, so
they can hold YAML anchors."""
_TYPE_NAMES = {"string": "text", "boolean": "true or false", "integer": "integer", "number": "number"}
_BOUNDS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤"}
_INTEGER_LIMIT = 2**31 - 1  # a bound this high only keeps a number within 32 bits
_MOST_CHOICES = 20  # only the names from the catalog are more

_FEWEST_SHARED_KEYS = 4
_DOES_NOTHING = re.compile("Accepted for compatibility|Not supported|Has no effect|For reference only")


def reference() -> dict[str, str]:
    """Each page's text, by its file name."""
    shapes = Shapes(json_schema())
    ordered = sorted(shapes.by_name.values(), key=lambda shape: [*PAGES].index(shape.page))
    contents = [
        (f"[{title}]({name})", code_list(_outermost(paths)))
        for name, (title, paths) in PAGES.items()
        if name != "README.md"
    ]
    blocks: dict[str, list[str]] = {name: [] for name in PAGES}
    blocks["README.md"] = [_INTRODUCTION, table(("Page", "Covers"), contents), "## Top level"]
    blocks["README.md"].append(_table(shapes, shapes.root, [*shapes.root.properties]))
    for place, shape in enumerate(ordered):
        blocks[shape.page] += _describe(shapes, shape, ordered[:place])
    return {
        name: page(title if name == "README.md" else f"Settings: {title.lower()}", *blocks[name])
        for name, (title, _) in PAGES.items()
    }


def _outermost(paths: tuple[str, ...]) -> list[str]:
    return [path for path in paths if not any(path.startswith(f"{other}.") for other in paths)]


def _describe(shapes: Shapes, shape: Shape, earlier: list[Shape]) -> Iterator[str]:
    yield f"## {shape.heading}"
    uses = [holder.link(f"`{holder.label(key)}`", shape.page) for holder, key in shape.uses]
    if uses and not shape.heading.startswith("`type:"):  # a step can stand in any list of steps
        yield f"At `{shape.path}`. Also at {', '.join(uses)}."
    elif shape.heading != f"`{shape.path}`":
        yield f"At `{shape.path}`."
    like = max(earlier, key=lambda other: len(_same_keys(shape, other)), default=None)
    shared = _same_keys(shape, like) if like else []
    if like is None or len(shared) < _FEWEST_SHARED_KEYS:
        yield _table(shapes, shape, [*shape.properties])
    else:
        yield f"These keys are as in {like.link(like.heading, shape.page)}: {code_list(shared)}."
        yield _table(shapes, shape, [key for key in shape.properties if key not in shared])


def _same_keys(shape: Shape, other: Shape) -> list[str]:
    return [key for key, setting in shape.properties.items() if other.properties.get(key) == setting]


def _table(shapes: Shapes, shape: Shape, keys: list[str]) -> str:
    def rank(key: str) -> tuple[bool, bool]:
        return bool(_DOES_NOTHING.search(shape.properties[key]["description"])), key not in shape.required

    rows = [
        (
            f"`{key}`",
            _type(shapes, setting := shape.properties[key], shape.page),
            "required" if key in shape.required else _default(setting),
            setting["description"],
        )
        for key in sorted(keys, key=rank)
    ]
    return table(("Key", "Type", "Default", "Meaning"), rows)


def _default(setting: Json) -> str:
    default = setting.get("default")
    if default is None or default in ("", [], {}):
        return ""
    if isinstance(default, list):
        return f"`[{', '.join(map(_as_yaml, default))}]`"
    return f"`{_as_yaml(default)}`"


def _as_yaml(value: object) -> str:
    if isinstance(value, str) and value and value.isprintable():
        return value
    return json.dumps(value).removesuffix(".0")


def _type(shapes: Shapes, schema: Json, on_page: str) -> str:
    if "$ref" in schema:
        name = definition_name(schema)
        shape, variant = shapes.by_name.get(name), shapes.variant(name)
        if shape is None:
            return "anything" if name == "JsonValue" else "mapping"
        return shape.link(f"`{variant}`" if variant else "mapping", on_page)
    if choices := schema.get("enum") or ([schema["const"]] if "const" in schema else None):
        is_from_catalog = len(choices) > _MOST_CHOICES
        return "a name in `modelyard catalog`" if is_from_catalog else code_list(map(_as_yaml, choices))
    if members := schema.get("anyOf") or schema.get("oneOf"):
        types = [_type(shapes, it, on_page) for it in members if it.get("type") != "null"]
        return (", " if len(types) > 2 else " or ").join(dict.fromkeys(types))
    if schema.get("type") == "array":
        return f"list of {_type(shapes, schema['items'], on_page)}" if schema.get("items") else "list"
    if schema.get("type") == "object":
        values = schema.get("additionalProperties")
        if isinstance(values, dict) and values:
            return f"mapping of names to {_type(shapes, values, on_page)}"
        return "mapping"
    return _scalar_type(schema)


def _scalar_type(schema: Json) -> str:
    if schema.get("pattern") == DURATION_PATTERN:
        return "duration"
    if special := {"path": "path", "ipvanynetwork": "IP network"}.get(schema.get("format", "")):
        return special
    kinds = schema.get("type", [])
    name = (
        " or ".join(_TYPE_NAMES[kind] for kind in ([kinds] if isinstance(kinds, str) else kinds))
        or "anything"
    )
    bounds = [
        f"{sign} {_as_yaml(schema[key])}"
        for key, sign in _BOUNDS.items()
        if schema.get(key, _INTEGER_LIMIT) < _INTEGER_LIMIT
    ]
    return f"{name} {', '.join(bounds)}".strip()
