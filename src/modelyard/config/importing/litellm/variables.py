"""LiteLLM's `os.environ/NAME`, as this document refers to variables."""

import re
from typing import Any

from modelyard.config.importing.rendering import variable_in
from modelyard.config.importing.source import Settings

_REFERENCE = re.compile(r"os\.environ/(\w+)|\$\{(\w+)\}", re.ASCII)


class Variables:
    def __init__(self, defined: dict[str, str]) -> None:
        self.defined = defined  # by the file's `environment_variables`, which win over the environment
        self.used: set[str] = set()

    def value(self, settings: Settings, key: str) -> str | None:
        text = settings.text(key)
        return text and self._text(text)

    def number(self, settings: Settings, key: str) -> float | None:
        if variable_in(text := self.value(settings, key)):
            remedy = "Write the number in its place, and import again."
            settings.lose(key, "a number in a variable is not carried over", remedy)
            return None
        return settings.as_number(key, text)

    def inside(self, value: Any) -> Any:
        """The same for every text in a value of any shape."""
        if isinstance(value, dict):
            return {key: self.inside(each) for key, each in value.items()}
        if isinstance(value, list):
            return [self.inside(each) for each in value]
        return self._text(value) if isinstance(value, str) else value

    def _text(self, text: str) -> str:
        reference = _REFERENCE.fullmatch(text)
        return self.named(reference[1] or reference[2]) if reference else escaped(text)

    def named(self, name: str, default: str = "") -> str:
        self.used.add(name)
        if (text := self.defined.get(name)) is None:
            return f"${{{name}:-{default}}}" if default else f"${{{name}}}"
        reference = _REFERENCE.fullmatch(text)
        return f"${{{reference[1] or reference[2]}}}" if reference else escaped(text)


def escaped(text: str) -> str:
    """`${NAME}` stays a variable: such a file is a template, which something fills in for LiteLLM."""
    return re.sub(r"\$(?!\{\w+(:?-[^}]*)?\})", "$$", text)
