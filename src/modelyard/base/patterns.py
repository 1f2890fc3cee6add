"""Name patterns such as `claude-*`. `*` is the only wildcard."""

from collections.abc import Iterable
from fnmatch import fnmatchcase


def matches(name: str, pattern: str) -> bool:
    if "*" not in pattern:
        return name == pattern
    return fnmatchcase(name, pattern.replace("[", "[[]").replace("?", "[?]"))  # as in `sonnet[1m]`


def substitute(name: str, pattern: str, template: str) -> str:
    """`template`, with each `*` replaced by what that of `pattern` matches in `name`. It must match."""
    head, *middle, tail = pattern.split("*")
    rest = name[len(head) : len(name) - len(tail)]
    matched = []
    for literal in middle:
        part, _, rest = rest.partition(literal) if literal else ("", "", rest)
        matched.append(part)
    first, *others = template.split("*")
    # A template with fewer stars takes the last ones: `*/*` and `*` drop the first part of a name.
    return first + "".join(map(str.__add__, [*matched, rest][-len(others) :], others))


def closest_pattern(name: str, patterns: Iterable[str]) -> str | None:
    """The matching pattern with the most literal characters. The first one wins a tie."""
    matching = (pattern for pattern in patterns if matches(name, pattern))
    return max(matching, key=lambda pattern: len(pattern.replace("*", "")), default=None)
