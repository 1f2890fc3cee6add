"""The models that a caller may ask for, where a listener, a team and a key may each list some."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from modelyard.base.patterns import matches


@dataclass(frozen=True, slots=True)
class AllowedNames:
    """The names that fit every one of several lists, each of names and patterns."""

    _lists: tuple[tuple[frozenset[str], tuple[str, ...]], ...] = ()  # each list, and the patterns in it

    @staticmethod
    def of(names: Iterable[str]) -> "AllowedNames":
        return AllowedNames().narrowed(names)

    def narrowed(self, names: Iterable[str]) -> "AllowedNames":
        listed = frozenset(names)
        return AllowedNames((*self._lists, (listed, tuple(sorted(name for name in listed if "*" in name)))))

    def __contains__(self, name: str | None) -> bool:
        for listed, patterns in self._lists:
            if name not in listed and not (name and any(matches(name, each) for each in patterns)):
                return False
        return True

    def __iter__(self) -> Iterator[str]:
        """For showing: the names and patterns that no other list rules out."""
        return iter(sorted({name for listed, _ in self._lists for name in listed if name in self}))
