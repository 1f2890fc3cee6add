"""From a tree to a Document, reporting every value that has the wrong form.

A bad value is reported and taken out, and the rest is validated again. That way the checks that need a
whole Document run too, and the user learns of every fault at once.
"""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from modelyard.base.problems import Problem, nearest
from modelyard.config.report import Report, choices
from modelyard.config.schema.document import Document
from modelyard.config.yaml.tree import Location, Mapping, Sequence, describe, holds, place_in

_EXPECTED_TYPES = {
    **dict.fromkeys(("tuple_type", "list_type", "frozen_set_type"), ("a list", 'Start each item with "- ".')),
    **dict.fromkeys(
        ("model_type", "dict_type", "model_attributes_type"),
        ("a mapping", 'Indent "key: value" lines under it.'),
    ),
    **dict.fromkeys(("string_type", "path_type"), ("text", "Put it in quotes.")),
    **dict.fromkeys(("int_type", "int_parsing", "int_from_float"), ("a whole number", "Write digits only.")),
    **dict.fromkeys(("float_type", "float_parsing", "finite_number"), ("a number", "Write one such as 0.5.")),
    "ip_any_network": (
        "a network",
        "Write an address, or a range from its first one, such as 192.168.1.0/24.",
    ),
    **dict.fromkeys(("bool_type", "bool_parsing"), ("true or false", "Write one of the two.")),
}


@dataclass
class Omissions:
    """What was taken out of the tree, so that its absence is not reported as a second fault."""

    keys: set[str] = field(default_factory=set)
    names: set[str] = field(default_factory=set)

    def add(self, key: str, value: Any) -> None:
        self.keys |= {key, re.sub(r"(^|\.)[^.\[]*$|\[\d+\]$", "", key)}
        self._add_names(value)

    def explain(self, problem: Problem) -> bool:
        return problem.key in self.keys or not self.names.isdisjoint(
            re.findall(r'"([^"]+)"', problem.message)
        )

    def _add_names(self, value: Any) -> None:
        if isinstance(value, dict):
            self.names |= {str(value[key]) for key in ("name", "role", "id") if key in value}
        if isinstance(value, dict | list):
            for each in value.values() if isinstance(value, dict) else value:
                self._add_names(each)


def build_document(tree: Mapping, folder: Path, report: Report) -> tuple[Document, Omissions]:
    omissions = Omissions()
    while True:
        try:
            return Document.model_validate(tree, context={"folder": folder}), omissions
        except ValidationError as invalid:
            errors: dict[Location, list[ErrorDetails]] = defaultdict(list)
            for error in invalid.errors(include_url=False):
                if error["type"] == "too_short" and len(error["input"]) >= error["ctx"]["min_length"]:
                    continue  # it counts only the valid items, and the others are reported
                errors[_path_in_tree(tree, error["loc"])].append(error)
        if () in errors:
            raise AssertionError(f"the document's defaults are invalid: {errors[()][0]['loc']}")
        if not any([_retype_as_text(tree, location, each) for location, each in errors.items()]):  # noqa: C419
            for location, each in errors.items():
                _report(tree, location, each, report, omissions)
            _remove_invalid(tree, list(errors), omissions)


def _path_in_tree(node: Any, location: Location) -> Location:
    """The steps of a pydantic location that are in the tree. Others name union members or missing keys."""
    steps = []
    for step in location:
        if holds(node, step):
            steps.append(step)
            node = node[step]
    return tuple(steps)


def _at(node: Any, location: Location) -> Any:
    for step in location:
        node = node[step]
    return node


def _retype_as_text(tree: Mapping, location: Location, errors: list[ErrorDetails]) -> bool:
    parent, key = _at(tree, location[:-1]), location[-1]
    wants_text = any(error["type"] in ("string_type", "path_type") for error in errors)
    if not (wants_text and isinstance(parent[key], int | float)):
        return False
    place = place_in(parent, key)
    parent[key] = (place and place.text) or str(parent[key])
    return True


def _report(
    tree: Mapping, location: Location, errors: list[ErrorDetails], report: Report, omissions: Omissions
) -> None:
    node = _at(tree, location)
    missing = [str(error["loc"][-1]) for error in errors if error["type"] == "missing"]
    for key in dict.fromkeys(missing):
        if describe(tree, (*location, key))[0] not in omissions.keys:
            typo = nearest(key, node) if isinstance(node, dict) else None
            is_typo = typo and len(set(typo) ^ set(key)) <= 2
            report.at(*location, key).error(
                "this is required", f'Is "{typo}" a slip for it?' if is_typo else "Add it."
            )
    if not missing and describe(tree, location)[0] not in omissions.keys:
        report.at(*location).error(*_message_and_remedy(errors[0]))


def _message_and_remedy(error: ErrorDetails) -> tuple[str, str]:
    """Quotes the value only where it must be one of a few words: elsewhere it may be a secret."""
    kind, context = error["type"], error.get("ctx", {})
    if kind in _EXPECTED_TYPES:
        wanted, remedy = _EXPECTED_TYPES[kind]
        return f"this must be {wanted}", remedy
    if kind in ("literal_error", "union_tag_invalid"):
        expected = context.get("expected") or context["expected_tags"]
        word = context.get("tag", error["input"])
        shown = f'"{word}"' if isinstance(word, str | int | float) else "this"
        return f"{shown} is not allowed here", choices(
            str(word), re.findall(r"[^' ,]+", expected.replace(" or ", ","))
        )
    if kind == "union_tag_not_found":
        return f"this needs the key {context['discriminator']}", "Add it."
    if kind in ("value_error", "shape"):
        message, _, remedy = str(context.get("error", error["msg"])).partition(". ")
        return message, f"{remedy.rstrip('.')}." if remedy and remedy[-1] != "?" else remedy or "Correct it."
    return re.sub(r"^\w+ should", "this must", error["msg"]).replace(" after validation", ""), "Correct it."


def _remove_invalid(tree: Mapping, locations: list[Location], omissions: Omissions) -> None:
    removals: dict[int, tuple[Any, set[Any]]] = {}
    for location in locations:
        parent, key = _at(tree, location[:-1]), location[-1]
        omissions.add(describe(tree, location)[0], parent[key])
        if key == "name":
            omissions.names.add(str(parent[key]))
        removals.setdefault(id(parent), (parent, set()))[1].add(key)
    for parent, keys in removals.values():
        if isinstance(parent, Sequence):
            parent.drop(keys)
        else:
            for key in sorted(keys, reverse=True):
                del parent[key]
