"""A text's nodes, each spanning exactly the characters that an edit of it replaces."""

import re
from functools import lru_cache

from modelyard.base.problems import InvalidFile, UserError
from modelyard.config.yaml.reading import read_nodes
from modelyard.config.yaml.tree import YamlNode


class Unreadable(UserError):
    pass


@lru_cache(maxsize=4)
def parse(text: str) -> tuple[YamlNode, ...]:
    """The documents that are not empty. They are shared: copy a value before changing it."""
    try:
        # libyaml would not count a byte order mark among the characters.
        roots = read_nodes(re.sub("^\ufeff", "\n", text), None, [])
    except InvalidFile:
        raise Unreadable("The file is not valid YAML. `modelyard config validate` names the line.") from None
    for root in roots:
        _tighten(root, text)
    return tuple(roots)


def _tighten(node: YamlNode, text: str) -> None:
    """The parser ends a block where the next token starts, and puts an empty value there too."""
    if node.style not in ("block", "flow"):
        node.end = node.start + len(text[node.start : node.end].rstrip())
        return
    for child in (*node.keys, *node.children):
        _tighten(child, text)
    for key, child in zip(node.keys, node.children, strict=False):
        if child.start == child.end:
            child.start = child.end = key.end + text.startswith(":", key.end)
    if node.style == "block":
        node.end = node.children[-1].end
