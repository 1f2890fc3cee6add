"""Collects everything that is wrong with a document, each with its place.

Every section of the schema imports this module, so it imports none of them. A check that depends on another
part of the document imports that part's class, and asks for it with `Report.section` or `Report.sections`.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any, Literal, TypeVar

from modelyard.base.patterns import closest_pattern
from modelyard.base.problems import Problem, nearest
from modelyard.config.stored_keys import ProviderKey
from modelyard.config.yaml.tree import Location

T = TypeVar("T")
GatewayMode = Literal["standalone", "extproc"]
_MAX_GUESSES = 50


def choices(word: str, known: Collection[str]) -> str:
    """A remedy for a name that is not among the known ones."""
    if near := nearest(word, known):
        return f'Did you mean "{near}"?'
    if not known:
        return "Remove it."
    listed = list(known)
    return f"Use one of: {', '.join(listed[:12])}{'...' if len(listed) > 12 else '.'}"


@dataclass
class Findings:
    """The problems so far, and what a check may need to know of the whole document."""

    file: Path | None
    describe: Callable[[Location], tuple[str, int | None]]  # a location's key as written, and its line
    gateway: GatewayMode = "standalone"
    is_older_shape: bool = False
    problems: list[Problem] = field(default_factory=list)
    sections: dict[type, list[tuple[Any, Report]]] = field(default_factory=dict)  # by exact class
    models: dict[str, tuple[str, ...]] = field(default_factory=dict)  # each provider model's LoRAs, by alias
    loras: dict[str, str] = field(default_factory=dict)  # each with the alias of a model that lists it
    local_ids: frozenset[str] = frozenset()
    named_models: set[str] = field(default_factory=set)  # becomes `Config.named_models`
    models_folder: Path = field(default_factory=Path)
    new_keys: dict[str, ProviderKey] = field(default_factory=dict)  # those that an edit would store
    has_nodes: bool = False  # if so, an unknown name may be that of a model on another machine

    def add_model(self, alias: str, loras: tuple[str, ...]) -> None:
        self.models[alias] = loras
        self.loras |= dict.fromkeys(loras, alias)

    def find_alias(self, name: str) -> str | None:
        """The provider model that an alias, a LoRA's name or a match of a pattern alias stands for."""
        if name in self.models:
            return name
        return None if name in self.local_ids else self.loras.get(name) or closest_pattern(name, self.models)


@dataclass(frozen=True)
class Report:
    """A place in the document at which to report."""

    findings: Findings
    location: Location = ()

    def at(self, *keys: str | int) -> Report:
        return Report(self.findings, self.location + keys)

    def section(self, kind: type[T]) -> T:
        """The section of a class that every document has exactly once."""
        [only] = self.sections(kind)
        return only

    def sections(self, kind: type[T]) -> list[T]:
        """The document's sections of exactly this class, in order."""
        return [section for section, _ in self.findings.sections.get(kind, ())]

    def error(self, message: str, remedy: str = "") -> None:
        self._add("error", message, remedy)

    def warning(self, message: str, remedy: str = "") -> None:
        self._add("warning", message, remedy)

    def strict(self, message: str, remedy: str = "") -> None:
        """An error, but only a warning for documents of the older shape, which never had this rule."""
        self._add("warning" if self.findings.is_older_shape else "error", message, remedy)

    def not_built(self, feature: str, *, guards: bool = False) -> None:
        """A feature that is on but missing here. Skipping one that `guards` would let things through."""
        if guards:
            self.error(
                f"{feature} is not supported, and skipping it would let through what it blocks", "Remove it."
            )
        else:
            self.warning(f"{feature} is not supported and has no effect", "Remove it.")

    def check_model_name(self, name: str) -> bool:
        """Whether `name` is an alias, a LoRA's name or a `.kcpps` ID. An error if not."""
        findings = self.findings
        findings.named_models.add(name)
        if name in findings.local_ids or findings.find_alias(name):
            return True
        if findings.has_nodes:
            if guess := self.guess(name, chain(findings.models, findings.loras, findings.local_ids)):
                self.warning(f'there is no model "{name}" unless a node has it', guess)
            return True
        self.error(
            f'there is no model "{name}"',
            self.guess(name, chain(findings.models, findings.loras, findings.local_ids))
            or f"Add it to providers.models, or put its .kcpps file in {findings.models_folder}.",
        )
        return False

    def guess(self, name: str, known: Iterable[str]) -> str:
        """A remedy that names the nearest of the document's own names, or "" if none is near."""
        # Guessing for each of thousands of names among thousands would take minutes.
        near = nearest(name, known) if len(self.findings.problems) < _MAX_GUESSES else None
        return f'Did you mean "{near}"?' if near else ""

    def _add(self, severity: Literal["error", "warning"], message: str, remedy: str) -> None:
        key, line = self.findings.describe(self.location)
        self.findings.problems.append(Problem(severity, message, remedy, self.findings.file, line, key))
