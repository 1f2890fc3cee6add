"""Takes the secrets out of a document that is about to be shown.

It goes by the names of keys rather than by the schema, so that it also covers misspelt keys, sections
that nothing here reads, and lines that were commented out.
"""

import os
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from modelyard.config.editing.spans import parse
from modelyard.config.resolve.credentials import looks_like_a_key
from modelyard.config.yaml.tree import YamlNode

# A variable, so that an export that is served as it is has no key rather than one that everyone knows.
HIDDEN = "${HIDDEN}"

_WORDS = r"keys?|apikeys?|token|secrets?|password|passwd|credentials?|authorization|cookie|dsn|webhook"
_SECRET_NAME = re.compile(rf"(?i:(?:.*[_ -])?(?:{_WORDS}|headers))|.*[a-z](?:Keys?|Token|Secret|Password)")
_HEADER_NAME = re.compile(r"(?i)x(?:-[a-z]{2,12})+")
_ONLY_A_VARIABLE = re.compile(r"(?:(?:Bearer|Basic) )?\$\{\w+\}|\$[A-Z_][A-Z_0-9]*")
# In each, the last group that takes part is the secret.
_IN_ANY_TEXT = re.compile(
    r"://([^\s/@]+)(?=@)"
    r"|\b((?:sk|gsk|hf|xai|nvapi|my-admin)[-_](?=[\w-]{0,40}\d)[\w-]{16,}|AIza[\w-]{20,})"
    rf"|(?i:(?:{_WORDS})(?:=|:-)|--(?:\w+-){{0,4}}(?:{_WORDS})[\s,\"']+(?:- +)?)"
    r"[\"']?(\$\{\w+\}|[^\s&\"'},\]]+)"
)
_IN_A_COMMENT = re.compile(
    rf"(?i)(?<![a-z])(?:{_WORDS})[\"']?\s*[:=]\s*([^\s#].*\S)|(?<![\w$])((?=\w{{0,40}}\d)[a-z0-9]{{24,}})"
)
_COMMENTED_OUT_BLOCK = re.compile(rf"(?im)^ *#( *)[\w-]*(?:{_WORDS}|headers): *\r?\n((?: *#\1[ -].*\n?)+)")
_COMMENTED_OUT_VALUE = re.compile(r"#[ -]*(?:[\w-]+: +)?(.*\S)")
_COMMENT = re.compile(r"(?<!\S)#[^\r\n]*")
_SHORTEST_TO_SEARCH_FOR = 8


def names_a_secret(name: str) -> bool:
    return _SECRET_NAME.fullmatch(name) is not None


def _holds_secret(name: str, siblings: Any) -> bool:
    if name == "forward_headers" or (name == "headers" and _names_headers(siblings.get(name))):
        return False
    if name == "key" and "predicate" in siblings:  # a signal's, into a request's metadata
        return False
    if name.endswith("_env") and names_a_secret(name.removesuffix("_env")):
        variable = str(siblings.get(name))  # a key may have been pasted in place of its variable's name
        return variable not in os.environ and looks_like_a_key(variable)
    return names_a_secret(name) or (name == "value" and "name" in siblings)  # the latter is a header


def _names_headers(value: Any) -> bool:
    """As `{session: x-session-id}` does: it says where to look, and holds nothing."""
    return isinstance(value, dict) and all(_HEADER_NAME.fullmatch(str(each)) for each in value.values())


def is_literal(value: Any) -> bool:
    return (
        not isinstance(value, bool) and value not in (None, "") and not _ONLY_A_VARIABLE.fullmatch(str(value))
    )


def hide_values(value: Any, *, is_secret: bool = False) -> Any:
    if isinstance(value, dict):
        return {
            name: hide_values(each, is_secret=is_secret or _holds_secret(name, value))
            for name, each in value.items()
        }
    if isinstance(value, list):
        return [hide_values(each, is_secret=is_secret) for each in value]
    return HIDDEN if is_literal(value) and (is_secret or _IN_ANY_TEXT.search(str(value))) else value


@lru_cache(maxsize=2)
def hide_text(text: str) -> str:
    """`text` with its secrets hidden. Line numbers do not change."""
    secrets = _secrets_of(text)
    spans = [_whole_value(node, text) for node in secrets]
    found = [*_IN_ANY_TEXT.finditer(text)]
    for comment in _COMMENT.finditer(text):
        found += _IN_A_COMMENT.finditer(text, *comment.span())
    for block in _COMMENTED_OUT_BLOCK.finditer(text):
        found += _COMMENTED_OUT_VALUE.finditer(text, *block.span(2))
    for match in found:
        if is_literal(match[match.lastindex or 0].strip("[]\"'")):
            start, end = match.span(match.lastindex or 0)
            is_in_flow_list = text[max(start - 2, 0) : start].strip().endswith((",", "["))
            spans.append((start, end, f'"{HIDDEN}"' if is_in_flow_list else HIDDEN))
    pieces, position = [], 0
    for start, end, replacement in sorted(spans, key=lambda span: (span[0], -span[1])):
        if end > position:
            breaks = "".join(re.findall(r"\r?\n", text[max(start, position) : end]))
            pieces += [text[position:start], replacement if start >= position else "", breaks]
            position = end
    return scrub("".join([*pieces, text[position:]]), text)


def scrub(message: str, text: str) -> str:
    """`message` without the secrets that the document `text` holds."""
    values = {str(node.value).strip() for node in _secrets_of(text)}
    for value in sorted(values, key=len, reverse=True):
        if len(value) >= _SHORTEST_TO_SEARCH_FOR:
            message = message.replace(value, HIDDEN + "\n" * value.count("\n"))
    return message


def _whole_value(node: YamlNode, text: str) -> tuple[int, int, str]:
    anchor = re.match(r"&\S+\s+", text[node.start : node.end])
    return node.start + (anchor.end() if anchor else 0), node.end, f'"{HIDDEN}"'


def _secrets_of(text: str) -> list[YamlNode]:
    return [node for root in parse(text) for node in _secret_nodes(root, is_secret=False)]


def _secret_nodes(node: YamlNode, *, is_secret: bool) -> Iterator[YamlNode]:
    if node.style not in ("block", "flow", "alias"):
        if is_secret and is_literal(node.value):
            yield node
    elif node.keys:
        for key, child in zip(node.keys, node.children, strict=True):
            yield from _secret_nodes(child, is_secret=is_secret or _holds_secret(key.value, node.value))
    elif is_secret or node.style != "alias":
        for child in node.children:
            yield from _secret_nodes(child, is_secret=is_secret)
