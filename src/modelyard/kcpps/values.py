"""Typed reading of a file that has no schema.

KoboldCpp accepts any key with any type. Unset is any of absent, null, "" and [], numbers and
booleans come quoted from hand edits, and one value may stand for a list of one.
"""

import json
import math
from collections.abc import Iterator, Mapping
from typing import Any


class BadValue(ValueError):
    """A key whose value cannot be read. The message follows the key's name in a report."""

    def __init__(self, key: str, message: str) -> None:
        super().__init__(message)
        self.key = key


class Repeated(dict[str, Any]):
    """A JSON object with duplicate keys. The last value wins."""

    repeated: list[str]


def parse_json(text: str | bytes) -> Any:
    """Like `json.loads`, but an object with a repeated key comes back as `Repeated`."""
    return json.loads(text, object_pairs_hook=_json_object)


def _json_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) == len(pairs):
        return members
    seen: set[str] = set()
    marked = Repeated(members)
    marked.repeated = []
    for key, _ in pairs:
        if key in seen:
            marked.repeated.append(key)
        seen.add(key)
    return marked


def is_unset(value: object) -> bool:
    return value is None or value == [] or (isinstance(value, str) and not value.strip())


class Values(Mapping[str, Any]):
    """The typed readers give None or nothing for an unset key, and raise BadValue for a wrong one."""

    def __init__(self, members: Mapping[str, Any]) -> None:
        self._members = members

    def __getitem__(self, key: str) -> Any:
        return self._members[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._members)

    def __len__(self) -> int:
        return len(self._members)

    def __repr__(self) -> str:
        return f"<{len(self)} values>"  # some are secrets

    def has(self, key: str) -> bool:
        return not is_unset(self._members.get(key))

    def items_of(self, key: str) -> list[Any]:
        value = self._members.get(key)
        if value is None or value is False:  # KoboldCpp saves retired options as false
            return []
        return [item for item in (value if isinstance(value, list) else [value]) if not is_unset(item)]

    def texts(self, key: str) -> list[str]:
        items = self.items_of(key)
        if any(type(item) not in (str, int, float) or "\0" in str(item) for item in items):
            raise BadValue(key, "must be text in double quotes")
        return [str(item).strip() for item in items]

    def text(self, key: str) -> str | None:
        return next(iter(self.texts(key)), None)

    def numbers(self, key: str) -> list[float]:
        try:
            numbers = [math.nan if item is True else float(item) for item in self.items_of(key)]
        except (TypeError, ValueError, OverflowError):
            numbers = [math.nan]
        if not all(map(math.isfinite, numbers)):
            raise BadValue(key, f"must be a plain number, not {self._shown(key)}")
        if any(abs(number) > 2**64 for number in numbers):
            raise BadValue(key, f"is too large at {self._shown(key)}")
        return numbers

    def number(self, key: str) -> float | None:
        return next(iter(self.numbers(key)), None)

    def integer(self, key: str) -> int | None:
        number = self.number(key)
        if number is not None and not number.is_integer():
            raise BadValue(key, f"must be a whole number, not {self._shown(key)}")
        return None if number is None else int(number)

    def positive(self, key: str) -> int | None:
        """None unless positive, because many keys use 0 or -1 for "automatic"."""
        number = self.integer(key)
        return number if number and number > 0 else None

    def flag(self, key: str) -> bool | None:
        value = self._members.get(key)
        if value is True or value is False:
            return value
        if is_unset(value):
            return None
        word = str(value).strip().lower()
        if word not in ("true", "1", "yes", "on", "false", "0", "no", "off"):
            raise BadValue(key, f"must be true or false, not {self._shown(key)}")
        return word in ("true", "1", "yes", "on")

    def choice(self, key: str, choices: tuple[Any, ...]) -> Any:
        word = self.text(key)
        if word is not None and word.lower() not in choices:
            raise BadValue(key, f"must be one of {', '.join(choices)}, not {self._shown(key)}")
        return word and word.lower()

    def mapping(self, key: str) -> dict[str, Any]:
        """An object, or a string that holds one. KoboldCpp lets that leave out the braces."""
        value = self._members.get(key)
        if isinstance(value, str) and value.strip():
            try:
                value = parse_json(f"{{{value}}}" if value.lstrip().startswith('"') else value)
            except (ValueError, RecursionError) as error:
                raise BadValue(key, f"does not hold valid JSON ({error})") from error
        if is_unset(value) or value is False:
            return {}
        if isinstance(value, Repeated):
            raise BadValue(key, f'has "{value.repeated[0]}" twice')
        if not isinstance(value, dict):
            raise BadValue(key, "must be a JSON object, or a string that holds one")
        return value

    def _shown(self, key: str) -> str:
        return json.dumps(self._members[key])[:60]
