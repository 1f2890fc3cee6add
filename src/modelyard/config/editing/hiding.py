"""Takes the secrets out of a document that is about to be shown.

It goes by the names of keys rather than by the schema, so that it also covers misspelt keys, sections
that nothing here reads, and lines that were commented out.
"""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from modelyard.config.editing.spans import Unreadable, parse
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
    # A generated password may hold a "/" or an "@" that nobody escaped.
    r"://([^\s/@:\[]*:(?!\d+[/,?])[^\s\"']{1,200}|[^\s/@]+)(?=@)"
    r"|(?:\A|(?:endpoint|url|address)[\"']?: *[\"']?)([^\s/@\"':]{1,200}:[^\s/]{1,200})(?=@)"
    # Unquoted, one that starts like this is a comment or a mapping to YAML.
    rf"|(?im:(?<![a-z])(?:{_WORDS}): +(?:#(\S{{6,}})|(\{{[^\s:]{{6,}}\}}))(?=[ \r]*$))"
    r"|\b((?:sk|gsk|hf|xai|nvapi|my-admin)[-_](?=[\w-]{0,40}\d)[\w-]{16,}|AIza[\w-]{20,})"
    rf"|(?i:(?:{_WORDS})(?:=|:-)|--(?:\w+-){{0,4}}(?:{_WORDS})[\s,\"']+(?:- +)?)"
    r"[\"']?(\$\{\w+\}|[^\s&\"'},\]]+)"
)
_IN_A_COMMENT = re.compile(
    rf"(?i)(?<![a-z])(?:{_WORDS})[\"']?\s*[:=]\s*([^\s#].*\S)|(?<![\w$])((?=\w{{0,40}}\d)[a-z0-9]{{24,}})"
)
_COMMENTED_OUT_BLOCK = re.compile(
    rf"(?im)^ *#( *)(?:- )?[\w-]*(?:{_WORDS}|headers): *(?:[|>][-+]? *)?\r?\n((?: *#\1[ -].*\n?)+)"
)
_COMMENTED_OUT_VALUE = re.compile(r"#[ -]*(?:[\w-]+: +)?(.*\S)")
_COMMENT = re.compile(r"(?<!\S)#[^\r\n]*")
_LINE = re.compile(
    r"""(?m)^(?P<indent>[^\S\n]*+)(?P<dashes>(?>(?:- +)*))(?![#\r\n])"""
    r"""(?:["']?(?P<key>[\w.-]+)["']? *:[^\S\r\n]*)?(?P<value>[^\r\n]*)"""
)
_NAME_IN_A_LINE = re.compile(r"""(?<![\w-])([\w-]++)["']?(?: *[:=] *| +)""")
_ANCHOR = re.compile(r"&([\w-]+)")
_ALIAS = re.compile(r"\*([\w-]+)")
_SHORTEST_TO_SEARCH_FOR = 8


@lru_cache(maxsize=256)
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


class HiddenSpan(NamedTuple):
    start: int
    end: int
    is_quoted: bool  # whether its placeholder needs quotes


def hide_text(
    text: str,
    other_secrets: frozenset[str] = frozenset(),
    placeholder_for: Callable[[HiddenSpan], str] = lambda span: HIDDEN,
) -> str:
    """`text` with its secrets hidden, and `other_secrets` too. Line numbers do not change."""
    pieces, position = [], 0
    for span in hidden_spans(text, other_secrets):
        (start, end, is_quoted), placeholder = span, placeholder_for(span)
        breaks = re.findall(r"\r?\n", text[start:end])
        pieces += [text[position:start], f'"{placeholder}"' if is_quoted else placeholder, *breaks]
        position = end
    return "".join([*pieces, text[position:]])


@lru_cache(maxsize=2)
def hidden_spans(text: str, other_secrets: frozenset[str]) -> list[HiddenSpan]:
    """In order, and not overlapping."""
    spans = _secret_values(text)
    found = [*_IN_ANY_TEXT.finditer(text)]
    for comment in _COMMENT.finditer(text):
        found += _IN_A_COMMENT.finditer(text, *comment.span())
    for block in _COMMENTED_OUT_BLOCK.finditer(text):
        found += _COMMENTED_OUT_VALUE.finditer(text, *block.span(2))
    for match in found:
        if is_literal(match[match.lastindex or 0].strip("[]\"'")):
            start, end = match.span(match.lastindex or 0)
            is_in_flow_list = text[max(start - 2, 0) : start].strip().endswith((",", "["))
            spans.append(HiddenSpan(start, end, is_in_flow_list))
    spans += _occurrences(secrets_in(text) | other_secrets, text)
    joined: list[HiddenSpan] = []
    for span in sorted(spans, key=lambda span: (span.start, -span.end, not span.is_quoted)):
        if joined and span.start < joined[-1].end:
            joined[-1] = joined[-1]._replace(end=max(joined[-1].end, span.end))
        else:
            joined.append(span)
    return joined


def _occurrences(secrets: frozenset[str], text: str) -> Iterator[HiddenSpan]:
    """One pass over the text: a search for each secret is quadratic in a file of many models."""
    lengths: defaultdict[str, set[int]] = defaultdict(set)
    width = min(map(len, secrets), default=0)
    for secret in secrets:
        lengths[secret[:width]].add(len(secret))
    for start in range(len(text) if secrets else 0):
        for length in lengths.get(text[start : start + width], ()):
            if start + length <= len(text) and text[start : start + length] in secrets:
                yield HiddenSpan(start, start + length, False)


@lru_cache(maxsize=4)
def secrets_in(text: str) -> frozenset[str]:
    """Those that are long enough to be recognised elsewhere."""
    try:
        values = {str(node.value).strip() for node in _secrets_of(text)}
    except Unreadable:
        values = {text[start:end].strip("\"'") for start, end, _ in _secret_lines(text)}
    return frozenset(value for value in values if len(value) >= _SHORTEST_TO_SEARCH_FOR)


def scrub(message: str, text: str) -> str:
    """`message` without the secrets that the document `text` holds."""
    for value in sorted(secrets_in(text), key=len, reverse=True):
        message = message.replace(value, HIDDEN + "\n" * value.count("\n"))
    return _IN_ANY_TEXT.sub(lambda match: _without_secret(match, text), message)


def _without_secret(match: re.Match[str], text: str) -> str:
    """Such as the password in a URL that a message quotes."""
    secret = match[match.lastindex or 0]
    return match[0].replace(secret, HIDDEN) if is_literal(secret) and secret in text else match[0]


def _secret_values(text: str) -> list[HiddenSpan]:
    try:
        return [_whole_value(node, text) for node in _secrets_of(text)]
    except Unreadable:
        return list(_secret_lines(text))


def _secret_lines(text: str) -> list[HiddenSpan]:
    """For text that is not YAML. An alias in a secret's place makes a secret of its anchor's value."""
    anchors: set[str] = set()
    while True:
        spans = list(_named_lines(text, anchors))
        aliased = {name for start, end, _ in spans for name in _ALIAS.findall(text, start, end)}
        if aliased <= anchors:
            return spans
        anchors |= aliased


def _named_lines(text: str, anchors: set[str]) -> Iterator[HiddenSpan]:
    """Whatever follows a secret's name or one of the anchors, on its line and in the lines under it."""
    secret_indent: int | None = None
    for line in _LINE.finditer(text):
        indent, key = len(line["indent"]), line["key"] or ""
        # A list may start in its key's own column.
        if secret_indent is not None and key and indent + bool(line["dashes"]) <= secret_indent:
            secret_indent = None
        start, end = line.span("value")
        is_anchored = not anchors.isdisjoint(_ANCHOR.findall(line["value"]))
        is_named = key == "value" or _holds_secret(key, {key: line["value"]})
        if secret_indent is None and (is_named or is_anchored):
            secret_indent = indent + len(line["dashes"])
        elif secret_indent is None and (key or line["dashes"] or " " in line["value"]):
            names = _NAME_IN_A_LINE.finditer(text, start, end)
            start = next((it.end() for it in names if it[1] == "value" or names_a_secret(it[1])), end)
        if is_literal(text[start:end].strip("[]{} \"'")):
            yield HiddenSpan(start, end, False)


def _whole_value(node: YamlNode, text: str) -> HiddenSpan:
    anchor = re.match(r"&\S+\s+", text[node.start : node.end])
    return HiddenSpan(node.start + (anchor.end() if anchor else 0), node.end, True)


@lru_cache(maxsize=4)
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
