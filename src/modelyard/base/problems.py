"""Errors and warnings that are shown to the user as they are, without a traceback."""

from bisect import bisect
from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Literal

_MOST_COMPARED = 200


class UserError(Exception):
    """Something the user can put right. The message names the cause and the remedy."""


@dataclass(frozen=True)
class Problem:
    """A fault in one of the user's files."""

    severity: Literal["error", "warning"]
    message: str
    remedy: str = ""
    file: Path | None = None
    line: int | None = None
    key: str = ""

    def __str__(self) -> str:
        return self._describe(self.severity)

    @property
    def located(self) -> str:
        """The message without its severity, for a log line that already shows a level."""
        return self._describe("")

    def _describe(self, severity: str) -> str:
        place = ":".join(str(part) for part in (self.file, self.line) if part)
        text = ": ".join(part for part in (place, severity, self.key, self.message) if part)
        return f"{text.rstrip('.')}. {self.remedy}" if self.remedy else text


class InvalidFile(UserError):
    """A file that cannot be used, with everything that is wrong with it."""

    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = tuple(problems)
        super().__init__("\n".join(map(str, self.problems)))


def nearest(word: str, known: Iterable[str]) -> str | None:
    """The known name that `word` is most likely a typo of."""
    word, by_folded = word[:200].casefold(), {name.casefold(): name for name in known}
    names = list(by_folded)
    if len(names) > _MOST_COMPARED:
        # A typo usually leaves the start or the end intact, so compare only neighbours in sort order.
        endings = _sorted_beside(word[::-1], [name[::-1] for name in names])
        names = _sorted_beside(word, names) + [name[::-1] for name in endings]
    matches = get_close_matches(word, names, n=1, cutoff=0.5)
    return by_folded[matches[0]] if matches else None


def did_you_mean(word: str, known: Iterable[str], otherwise: str = "") -> str:
    """A remedy for a name that is not known."""
    guess = nearest(word, known)
    return f'Did you mean "{guess}"?' if guess else otherwise


def _sorted_beside(word: str, names: list[str]) -> list[str]:
    names.sort()
    at, reach = bisect(names, word), _MOST_COMPARED // 4
    return names[max(at - reach, 0) : at + reach]
