"""A document as plain mappings and lists that remember where each of their entries was written."""

from dataclasses import dataclass
from typing import Any, NamedTuple

Location = tuple[str | int, ...]


class Place(NamedTuple):
    label: str | int  # the key or index as written, which an edit of the tree may since have changed
    line: int
    text: str | None = None  # of a scalar: `3.10` is a number, unless text turns out to be wanted


class Mapping(dict[str, Any]):
    def __init__(self) -> None:
        self.places: dict[str, Place] = {}


class Sequence(list[Any]):
    def __init__(self) -> None:
        self.places: dict[int, Place] = {}

    def drop(self, indices: set[int]) -> None:
        kept = [index for index in range(len(self)) if index not in indices]
        self[:] = [self[index] for index in kept]
        self.places = {new: self.places[old] for new, old in enumerate(kept) if old in self.places}


@dataclass(slots=True, eq=False)
class YamlNode:
    """A value, with the characters of the text that it was read from."""

    start: int
    end: int
    value: Any  # before variables are expanded
    style: str  # "block", "flow", "alias", or a scalar's: "", a quote, "|" or ">"
    keys: tuple["YamlNode", ...] = ()  # as in the text: `<<` and repeated keys too
    children: tuple["YamlNode", ...] = ()  # an alias has its anchor's node


def holds(node: object, key: str | int) -> bool:
    if isinstance(node, list):
        return isinstance(key, int) and 0 <= key < len(node)
    return isinstance(node, dict) and key in node


def place_in(node: Any, key: str | int) -> Place | None:
    return node.places.get(key) if isinstance(node, Mapping | Sequence) else None  # type: ignore[arg-type]


def describe(tree: Any, location: Location) -> tuple[str, int | None]:
    """A location's key as the user wrote it, and its line or that of the nearest thing that holds it."""
    key, line = "", None
    for part in location:
        place = place_in(tree, part)
        label, line = (place.label, place.line) if place else (part, line)
        # What follows a colon is a value whose space was forgotten, and may be a secret.
        key += f"[{label}]" if isinstance(label, int) else f".{label.partition(':')[0]}"
        tree = tree[part] if holds(tree, part) else None
    return key.removeprefix("."), line
