"""A file that is being imported. A converter takes what it understands, and the rest is reported.

No report quotes a value other than a name, since values may be secrets.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from modelyard.base.problems import Problem
from modelyard.config.yaml.tree import Mapping, Sequence, place_in


@dataclass
class Import:
    """What all the settings of one import share."""

    read: Callable[[Path], Mapping]
    problems: list[Problem] = field(default_factory=list)
    unneeded: dict[str, None] = field(default_factory=dict)  # names of settings, in order
    opened: list["Settings"] = field(default_factory=list)


class Settings:
    """One mapping of the file."""

    def __init__(self, values: Mapping, file: Path, shared: Import, path: str = "") -> None:
        self._values, self.file, self._shared, self._path = values, file, shared, path
        self._taken: set[str] = set()
        shared.opened.append(self)

    def __contains__(self, key: str) -> bool:
        return key in self._values

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def take(self, key: str) -> Any:
        self._taken.add(key)
        return self._values.get(key)

    def text(self, key: str) -> str | None:
        """As it was written, so that a name such as 3.10 stays whole."""
        value = self.take(key)
        if isinstance(value, dict | list):
            self.error(key, "this must be one value", "Quote it if it holds brackets.")
        elif value is not None:
            return _as_written(self._values, key).strip() or None
        return None

    def texts(self, key: str) -> list[str]:
        """A list of names, or one name."""
        values = self.take(key)
        if not isinstance(values, list):
            return [name] if (name := self.text(key)) else []
        if any(isinstance(each, dict | list) for each in values):
            self.lose(key, "only the plain names in this list are carried over")
        return [
            _as_written(values, at) for at, each in enumerate(values) if isinstance(each, str | int | float)
        ]

    def number(self, key: str) -> float | None:
        return self.as_number(key, self.text(key))

    def as_number(self, key: str, text: str | None) -> float | None:
        if text is None:
            return None
        try:
            number = float(text)
        except ValueError:
            number = math.nan
        if math.isfinite(number) and number >= 0:
            return number
        self.lose(key, "this is not a plain number", "Write one, and import again.")
        return None

    def is_on(self, key: str) -> bool:
        return (self.text(key) or "").lower() in ("true", "yes", "on", "1")

    def section(self, key: str) -> "Settings":
        value = self.take(key)
        if value is not None and not isinstance(value, Mapping):
            self.error(key, "this must be a mapping of keys to values", "Check its indentation.")
        return Settings(
            value if isinstance(value, Mapping) else Mapping(), self.file, self._shared, self._key(key)
        )

    def sections(self, key: str) -> list["Settings"]:
        values = self.take(key) or []
        if not isinstance(values, list) or not all(isinstance(each, Mapping) for each in values):
            self.error(key, "this must be a list of mappings", "Start each entry with a dash.")
            return []
        return [
            Settings(each, self.file, self._shared, f"{self._key(key)}[{at}]")
            for at, each in enumerate(values)
        ]

    def beside(self, name: str) -> "Settings":
        """Another file, named relative to this one."""
        file = self.file.parent / name
        return Settings(self._shared.read(file), file, self._shared)

    def not_needed(self, *keys: str) -> None:
        """For settings whose purpose is served here without any."""
        for key in keys:
            if key not in self._taken and self.take(key) is not None:
                self._shared.unneeded[key] = None

    def discard(self) -> None:
        """Reports nothing further of this mapping, whose loss as a whole was reported."""
        self._taken.update(self._values)

    def lose(self, key: str, message: str, remedy: str = "") -> None:
        self._report("warning", key, message, remedy)

    def error(self, key: str, message: str, remedy: str) -> None:
        self._report("error", key, message, remedy)

    def leftovers(self) -> list[str]:
        """Keys that nothing took. One that is empty or switched off asks for nothing."""
        untaken = ((key, value) for key, value in self._values.items() if key not in self._taken)
        return [key for key, value in untaken if value is not False and value not in ("", [], {})]

    def _key(self, key: str) -> str:
        # What follows a colon is a value whose space was forgotten, and may be a secret.
        return f"{self._path}.{key.partition(':')[0]}".strip(".")

    def _report(self, severity: Literal["error", "warning"], key: str, message: str, remedy: str) -> None:
        self._taken.add(key)
        place = self._values.places.get(key) or next(iter(self._values.places.values()), None)
        line = place.line if place else None
        self._shared.problems.append(Problem(severity, message, remedy, self.file, line, self._key(key)))


def _as_written(node: Mapping | Sequence | list[Any], key: Any) -> str:
    place = place_in(node, key)
    return place.text if place and place.text is not None else str(node[key])
