"""JSON Schemas in the forms that backends take.

A keyword that one refuses moves to the description, where the model can still read it.
"""

import re
from collections.abc import Callable, Iterator
from typing import Any

from modelyard.protocols.body import encode_json

Schema = dict[str, Any]
# Changes the schema under a key of its holder, which may also say `strict`. Returns the changed keywords.
Fitter = Callable[[Schema, str], list[str]]

_NAMED = ("properties", "$defs", "definitions", "patternProperties")
_COMBINED = ("allOf", "anyOf", "oneOf")
_NESTED = (*_COMBINED, "items", "prefixItems", "additionalProperties")
_BEYOND_STRICT = ("not", "if", "then", "else", "dependentRequired", "dependentSchemas")
_BEYOND_CLAUDE = (
    *_BEYOND_STRICT,
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "minLength", "maxLength"),
    *("maxItems", "uniqueItems", "contains", "minContains", "maxContains", "prefixItems", "discriminator"),
    *("minProperties", "maxProperties", "patternProperties", "propertyNames", "unevaluatedProperties"),
)
_CLAUDE_FORMATS = (
    "date-time",
    "time",
    "date",
    "duration",
    "email",
    "hostname",
    "uri",
    "ipv4",
    "ipv6",
    "uuid",
)
_TYPED_BY = ("type", "enum", "const", "$ref", *_COMBINED)
_has_assertion = re.compile(r"\(\?[^:]|\\[1-9bBk]").search

_REPETITIONS = ("minLength", "maxLength", "minItems", "maxItems")
_MOST_REPETITIONS = 1000  # llama.cpp refuses a grammar whose repetitions come to 2,000
_CLASSES = {r"\d": "0-9", r"\w": "A-Za-z0-9_"}
_CLASS_OR_ESCAPE = re.compile(r"\[(?:[^\]\\]|\\.)*+\]?|\\.")
_ESCAPE = re.compile(r"\\.")
# What every llama.cpp turns into a grammar: anchors at the ends alone, plain groups, and few escapes.
_is_grammar = re.compile(
    r"\^(?>(?:\[(?:[^\]\\]|\\[\\\[\]nrt])++\]|\\[.^$()\[\]{}|*+?nrt]|(?:[*+?]|\{\d{1,3}(?:,\d{0,3})?\})(?![?+])"
    r"|\((?!\?)|[^\\\[\](^${}*+?\"])+)\$"
).fullmatch


def subschemas(schema: Any) -> Iterator[Schema]:
    """The schema and those within it. Each may be changed before its own are visited."""
    waiting = [schema]
    while waiting:
        if type(each := waiting.pop()) is list:
            waiting += each
        elif type(each) is dict:
            yield each
            waiting += (each[key] for key in _NESTED if key in each)
            waiting += (list(each[key].values()) for key in _NAMED if type(each.get(key)) is dict)


def as_one_object(holder: Schema, key: str) -> list[str]:
    """A tool's parameters as one object with every property that its alternatives have."""
    root = holder[key]
    combined = [word for word in (*_COMBINED, "$ref") if word in root]
    if combined:
        properties, required = _merged(root, root, set())
        _describe(root, {word: root.pop(word) for word in combined})
        root |= {"properties": properties, "required": required}
    moved = _loosen(root, [word for word in ("not", "enum", "const") if word in root])
    untyped = [] if root.get("type") == "object" else ["type"]
    root["type"] = "object"
    return combined + moved + untyped


def for_openai(holder: Schema, key: str) -> list[str]:
    changed = []
    for each in subschemas(holder[key]):
        if _is_a(each, "array") and "items" not in each:
            each["items"] = {}
            changed.append("items")
    if holder.get("strict") and not all(map(_is_strict, subschemas(holder[key]))):
        holder["strict"] = False
        changed.append("strict")
    return changed


def tool_for_openai(holder: Schema, key: str) -> list[str]:
    return as_one_object(holder, key) + for_openai(holder, key)


def can_claude_enforce(schema: Schema) -> bool:
    """It takes only closed objects, and a map that was closed could hold nothing."""
    for each in subschemas(schema):
        is_map = not each.get("properties") or type(each.get("additionalProperties")) is dict
        if _is_a(each, "object") and is_map and each.get("additionalProperties") is not False:
            return False
        if "properties" not in each and not any(word in each for word in _TYPED_BY):
            return False
    return not _is_recursive(schema, schema, {})


def for_claude(holder: Schema, key: str) -> list[str]:
    """For a schema that it can enforce."""
    changed = []
    for each in subschemas(holder[key]):
        refused = [word for word in _BEYOND_CLAUDE if word in each]
        refused += ["minItems"] * (each.get("minItems", 0) not in (0, 1))
        refused += ["format"] * (each.get("format", "date") not in _CLAUDE_FORMATS)
        refused += ["pattern"] * bool(_has_assertion(str(each.get("pattern"))))
        changed += _loosen(each, refused)
        if "oneOf" in each:
            each["anyOf"] = each.pop("oneOf")
            changed.append("oneOf")
        if _is_a(each, "object") and each.get("additionalProperties") is not False:
            each |= {"type": each.get("type", "object"), "additionalProperties": False}
            changed.append("additionalProperties")
    return changed


def tool_for_claude(holder: Schema, key: str) -> list[str]:
    changed = as_one_object(holder, key)
    if not holder.get("strict"):
        return changed
    if can_claude_enforce(holder[key]):
        return changed + for_claude(holder, key)
    del holder["strict"]
    return [*changed, "strict"]


def for_grammar(holder: Schema, key: str) -> list[str]:
    changed = []
    for each in subschemas(holder[key]):
        refused = [
            word for word in _REPETITIONS if type(n := each.get(word)) is int and n > _MOST_REPETITIONS
        ]
        if type(pattern := each.get("pattern")) is str and not _is_grammar(pattern):
            if _is_grammar(spelt_out := _CLASS_OR_ESCAPE.sub(_spell_out, pattern).replace("(?:", "(")):
                each["pattern"] = spelt_out
                changed.append("pattern")
            else:
                refused.append("pattern")
        if "$ref" in each and _resolve(holder[key], each["$ref"]) is None:
            refused.append("$ref")
        changed += _loosen(each, refused + ["not"] * ("not" in each))
    return changed


def _spell_out(match: re.Match[str]) -> str:
    if match[0].startswith("["):
        return _ESCAPE.sub(lambda escape: _CLASSES.get(escape[0], escape[0]), match[0])
    return f"[{_CLASSES[match[0]]}]" if match[0] in _CLASSES else match[0]


def _is_a(schema: Schema, kind: str) -> bool:
    types = schema.get("type", "object" if "properties" in schema else None)
    return types == kind or (type(types) is list and kind in types)


def _is_strict(schema: Schema) -> bool:
    """By OpenAI's rules: every object is closed, and requires all of its properties."""
    if any(word in schema for word in (*_BEYOND_STRICT, "oneOf")) or not any(w in schema for w in _TYPED_BY):
        return False
    if not _is_a(schema, "object"):
        return True
    is_closed = schema.get("additionalProperties") is False
    return is_closed and set(schema.get("properties", ())) <= set(schema.get("required", ()))


def _loosen(schema: Schema, keywords: list[str]) -> list[str]:
    _describe(schema, {word: schema.pop(word) for word in keywords})
    return keywords


def _describe(schema: Schema, constraints: Schema) -> None:
    if constraints:
        words = f"Must also satisfy: {encode_json(constraints).decode()}"
        schema["description"] = f"{schema.get('description') or ''}\n{words}".lstrip()


def _resolve(root: Schema, reference: Any) -> Schema | None:
    if type(reference) is not str or not reference.startswith("#"):
        return None
    found: Any = root
    for step in reference.split("/")[1:]:
        members = {str(n): each for n, each in enumerate(found)} if type(found) is list else found
        found = members.get(step.replace("~1", "/").replace("~0", "~")) if type(members) is dict else None
    return found if type(found) is dict else None


def _is_recursive(root: Schema, schema: Schema, is_open: dict[int, bool]) -> bool:
    """A reference that leads nowhere counts too, since it is refused as well."""
    if id(schema) in is_open:
        return is_open[id(schema)]
    is_open[id(schema)] = True
    for each in subschemas(
        {key: value for key, value in schema.items() if key not in ("$defs", "definitions")}
    ):
        if "$ref" in each:
            found = _resolve(root, each["$ref"])
            if found is None or _is_recursive(root, found, is_open):
                return True
    is_open[id(schema)] = False
    return False


def _merged(root: Schema, schema: Any, seen: set[int]) -> tuple[Schema, list[str]]:
    """The properties of a schema and of all its alternatives, and the names that all of them require."""
    if type(schema) is not dict or id(schema) in seen:
        return {}, []
    seen.add(id(schema))
    properties, required = dict(schema.get("properties", {})), list(schema.get("required", ()))
    groups = {word: schema.get(word, ()) for word in _COMBINED} | {
        "$ref": [_resolve(root, schema.get("$ref"))]
    }
    for word, group in groups.items():
        branches = [_merged(root, each, seen) for each in group]
        for theirs, names in branches:
            for name, shape in theirs.items():
                properties[name] = _either(properties[name], shape) if name in properties else shape
            is_choice = word in ("anyOf", "oneOf")
            required += (n for n in names if not is_choice or all(n in other for _, other in branches))
    return properties, list(dict.fromkeys(required))


def _either(one: Any, other: Any) -> Any:
    shapes = one["anyOf"] if type(one) is dict and one.keys() == {"anyOf"} else [one]
    return one if other in shapes else {"anyOf": [*shapes, other]}
