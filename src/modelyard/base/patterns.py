"""Name patterns such as `claude-*`. `*` is the only wildcard."""

from collections.abc import Iterable
from fnmatch import fnmatchcase


def matches(name: str, pattern: str) -> bool:
    if "*" not in pattern:
        return name == pattern
    return fnmatchcase(name, pattern.replace("[", "[[]").replace("?", "[?]"))  # as in `sonnet[1m]`


def closest_pattern(name: str, patterns: Iterable[str]) -> str | None:
    """The matching pattern with the most literal characters. The first one wins a tie."""
    matching = (pattern for pattern in patterns if matches(name, pattern))
    return max(matching, key=lambda pattern: len(pattern.replace("*", "")), default=None)
