"""Which item of an edited list is which item of the old one, so that each keeps its own comments."""

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from typing import Any

WAS = "$was"  # in an edit, an item's index in the list as it was read; -1 for a new item
_MOST_COMPARED = 10_000


class ListItem(dict[str, Any]):
    """A mapping that knows where in its list it came from."""

    def __init__(self, entries: dict[str, Any], was: int) -> None:
        super().__init__(entries)
        self.was = was


def tracked_copy(value: Any) -> Any:
    """A deep copy, in which each mapping in a list remembers its index."""
    if isinstance(value, dict):
        return {name: tracked_copy(each) for name, each in value.items()}
    if isinstance(value, list):
        copies = enumerate(map(tracked_copy, value))
        return [ListItem(each, index) if isinstance(each, dict) else each for index, each in copies]
    return value


def as_edited(value: Any) -> Any:
    """A value that a client sent: without its nulls, and with each `$was` taken out of the entries."""
    if isinstance(value, dict):
        entries = {name: as_edited(each) for name, each in value.items() if each is not None and name != WAS}
        return ListItem(entries, value[WAS]) if type(value.get(WAS)) is int else entries
    return list(map(as_edited, value)) if isinstance(value, list) else value


def origins(old: Sequence[Any], new: Sequence[Any]) -> list[int | None]:
    """For each new item, its index in `old`, or None if it was added."""
    found: dict[int, int | None] = {}
    free = dict.fromkeys(range(len(old)))

    def pair(index: int, origin: int) -> None:
        if index not in found and origin in free:
            found[index] = origin
            del free[origin]

    for index, item in enumerate(new):
        if isinstance(item, ListItem):
            pair(index, item.was)
            found.setdefault(index, None)
    equals: dict[str, deque[int]] = defaultdict(deque)
    for origin in free:
        equals[repr(old[origin])].append(origin)
    for index, item in enumerate(new):
        if index not in found and (same := equals.get(repr(item))):
            pair(index, same.popleft())
    rest = [index for index in range(len(new)) if index not in found]
    for index, origin in _most_alike_first({at: old[at] for at in free}, {at: new[at] for at in rest}):
        pair(index, origin)
    if len(old) == len(new):  # what is left was retyped in its place
        for index in rest:
            pair(index, index)
    return [found.get(index) for index in range(len(new))]


def unmoved(order: Sequence[int | None]) -> set[int]:
    """Of the `origins`, those that can stay where they are while the others move round them."""
    kept = [origin for origin in order if origin is not None]
    blocks = SequenceMatcher(None, sorted(kept), kept, autojunk=False).get_matching_blocks()
    return {origin for _, start, size in blocks for origin in kept[start : start + size]}


def _most_alike_first(old: dict[int, Any], new: dict[int, Any]) -> list[tuple[int, int]]:
    """Each new index with each old one whose item has something in common with it."""
    if len(old) * len(new) > _MOST_COMPARED:
        return []
    ranked = sorted((-_likeness(old[at], new[it]), abs(at - it), it, at) for it in new for at in old)
    return [(index, origin) for unlikeness, _, index, origin in ranked if unlikeness]


def _likeness(old: Any, new: Any) -> float:
    ours, theirs = set(_leaves(old)), set(_leaves(new))
    shared = ours & theirs
    has_same_name = any(path in (".name", ".model") for path, _ in shared)
    return has_same_name + len(shared) / (len(ours | theirs) or 1)


def _leaves(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for name, each in value.items():
            yield from _leaves(each, f"{path}.{name}")
    elif isinstance(value, list):
        for each in value:
            yield from _leaves(each, path)
    else:
        yield path, value
