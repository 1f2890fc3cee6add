"""llama-swap's macros, which are written out in full, and its `${env.NAME}`, which stays a variable."""

import re
from collections.abc import Mapping
from typing import Any

from modelyard.config.importing.source import Settings

_MACRO = re.compile(r"\$\{([\w-]+)\}", re.ASCII)
_DOLLAR = re.compile(r"\$\{(?:env\.)?(\w+)\}|\$", re.ASCII)
_FILLED_LATER = ("PORT", "PID")
_LONGEST = 1 << 20
_DEEPEST = 50


class _Endless(Exception):
    pass


class Macros:
    def __init__(self, values: Mapping[str, Any]) -> None:
        self._values = values
        self._expanded: dict[str, str] = {}

    def with_those_of(self, owner: Settings, **more: str) -> "Macros":
        section = owner.section("macros")
        return Macros({**self._values, **{name: section.take(name) for name in section}, **more})

    def text(self, settings: Settings, key: str) -> str | None:
        return self.fill(settings.text(key) or "", settings, key) or None

    def texts(self, settings: Settings, key: str) -> list[str]:
        return [self.fill(each, settings, key) for each in settings.texts(key)]

    def number(self, settings: Settings, key: str) -> int | None:
        if (text := self.text(settings, key)) is None:
            return None
        if re.fullmatch(r"-?[0-9]{1,12}", text):
            return int(text)
        settings.lose(key, "this is not a whole number", "Write one, and import again.")
        return None

    def value(self, value: Any, settings: Settings, key: str) -> Any:
        """Ready for the document. A macro that stands alone keeps its type."""
        if isinstance(value, dict):
            return {name: self.value(each, settings, key) for name, each in value.items()}
        if isinstance(value, list):
            return [self.value(each, settings, key) for each in value]
        if not isinstance(value, str):
            return value
        if (whole := _MACRO.fullmatch(value)) and isinstance(self._values.get(whole[1]), int | float):
            return self._values[whole[1]]
        return escaped(self.fill(value, settings, key))

    def fill(self, text: str, settings: Settings, key: str) -> str:
        """Problems are reported at the key. The result still needs `escaped`."""
        try:
            text = self._expand(text, 0)
        except _Endless:
            settings.error(key, "a macro here refers to itself, or is too long", "Correct it.")
            return ""
        for name in dict.fromkeys(_MACRO.findall(text)):
            if name not in _FILLED_LATER:
                message = f"there is no macro {name}, so it is taken for an environment variable"
                settings.lose(key, message, "If it is not one, define it and import again.")
        if "${env.PORT}" in text:
            settings.lose(key, "${PORT} is the engine's own port here", "Rename the variable.")
        return text

    def _expand(self, text: str, depth: int) -> str:
        size = len(text)

        def replace(match: re.Match[str]) -> str:
            nonlocal size
            if (name := match[1]) not in self._values:
                return match[0]
            if depth > _DEEPEST or size > _LONGEST:
                raise _Endless
            if name not in self._expanded:
                self._expanded[name] = self._expand(_as_text(self._values[name]), depth + 1)
            size += len(self._expanded[name])
            return self._expanded[name]

        return _MACRO.sub(replace, text)


def escaped(text: str) -> str:
    """With variables as the document writes them, and every other dollar sign doubled."""
    return _DOLLAR.sub(lambda match: f"${{{match[1]}}}" if match[1] else "$$", text)


def _as_text(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return "" if value is None else str(value)
