"""YAML text as nodes that know where they start and end."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from yaml import YAMLError, events

from modelyard.base.problems import UserError
from modelyard.config.yaml.reading import parse_events, typed_scalar


@dataclass(eq=False)
class YamlNode:
    start: int
    end: int
    value: Any  # as the loader reads it, before variables are expanded
    style: str  # "block", "flow", "alias", or a scalar's: "", a quote, "|" or ">"
    keys: list["YamlNode"] = field(default_factory=list)
    children: list["YamlNode"] = field(default_factory=list)  # an alias has its anchor's node


class Unreadable(UserError):
    pass


@lru_cache(maxsize=4)
def parse(text: str) -> tuple[YamlNode, ...]:
    """The documents that are not empty. They are shared: copy a value before changing it."""
    # libyaml would not count a byte order mark among the characters.
    stream = parse_events(re.sub("^\ufeff", "\n", text).encode(errors="surrogatepass"))
    starts = (event for event in stream if isinstance(event, events.DocumentStartEvent))
    try:
        roots = [_node(next(stream), stream, text, {}) for _ in starts]
    except (YAMLError, KeyError, TypeError, ValueError, RecursionError):
        # The error's own text quotes the line, which may hold a secret.
        raise Unreadable("The file is not valid YAML. `modelyard config validate` names the line.") from None
    return tuple(root for root in roots if root.value is not None)


def _node(event: Any, stream: Iterator[Any], text: str, anchors: dict[str, YamlNode]) -> YamlNode:
    start, end = event.start_mark.index, event.end_mark.index
    if isinstance(event, events.AliasEvent):
        target = anchors[str(event.anchor)]
        return YamlNode(start, end, target.value, "alias", children=[target])
    if isinstance(event, events.ScalarEvent):
        is_text = event.style or str(event.tag).endswith(":str")
        end = start + len(text[start:end].rstrip())
        node = YamlNode(start, end, event.value if is_text else typed_scalar(event.value), event.style or "")
    else:
        node = _collection(event, stream, text, anchors)
    if event.anchor:
        anchors[event.anchor] = node
    return node


def _collection(opening: Any, stream: Iterator[Any], text: str, anchors: dict[str, YamlNode]) -> YamlNode:
    is_mapping = isinstance(opening, events.MappingStartEvent)
    node = YamlNode(opening.start_mark.index, 0, None, "flow" if opening.flow_style else "block")
    while not isinstance(event := next(stream), events.CollectionEndEvent):
        child = _node(event, stream, text, anchors)
        if is_mapping:
            key, child = child, _node(next(stream), stream, text, anchors)
            key.value = getattr(event, "value", "")
            node.keys.append(key)
            if child.start == child.end:  # the parser puts an empty value at whatever comes next
                child.start = child.end = key.end + text.startswith(":", key.end)
        node.children.append(child)
    closing: Any = event
    node.end = closing.end_mark.index if opening.flow_style else node.children[-1].end
    node.value = _members(node) if is_mapping else [child.value for child in node.children]
    return node


def _members(node: YamlNode) -> dict[str, Any]:
    members = {key.value: child.value for key, child in zip(node.keys, node.children, strict=True)}
    merged = members.pop("<<", [])
    for other in merged if isinstance(merged, list) else [merged]:
        members |= {name: value for name, value in dict(other or {}).items() if name not in members}
    return {name: value for name, value in members.items() if value is not None}
