"""LiteLLM's `os.environ/NAME`, as this document refers to variables."""

import re

from modelyard.config.importing.source import Settings

_REFERENCE = re.compile(r"os\.environ/(\w+)|\$\{(\w+)\}", re.ASCII)


class Variables:
    def __init__(self, defined: dict[str, str]) -> None:
        self.defined = defined  # by the file's `environment_variables`, which win over the environment
        self.used: set[str] = set()

    def value(self, settings: Settings, key: str) -> str | None:
        text = settings.text(key)
        if text and (reference := _REFERENCE.fullmatch(text)):
            return self.named(reference[1] or reference[2])
        return text and escaped(text)

    def named(self, name: str, default: str = "") -> str:
        self.used.add(name)
        if (text := self.defined.get(name)) is None:
            return f"${{{name}:-{default}}}" if default else f"${{{name}}}"
        reference = _REFERENCE.fullmatch(text)
        return f"${{{reference[1] or reference[2]}}}" if reference else escaped(text)


def escaped(text: str) -> str:
    """`${NAME}` stays a variable: such a file is a template, which something fills in for LiteLLM."""
    return re.sub(r"\$(?!\{\w+(:?-[^}]*)?\})", "$$", text)


def variable_in(value: str | None) -> str | None:
    """The variable's name, if the value is one variable and nothing else."""
    match = re.fullmatch(r"\$\{(\w+)\}", value or "")
    return match[1] if match else None
