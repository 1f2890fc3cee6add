"""Collects everything that is wrong with a document, each with its place."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from modelyard.base.patterns import closest_pattern
from modelyard.base.problems import Problem, nearest
from modelyard.config.yaml.tree import Location

if TYPE_CHECKING:
    from modelyard.config.resolve.reasoning import ReasoningControls
    from modelyard.config.schema.document import Document
    from modelyard.config.specs import ModelSpec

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
    document: Document = field(init=False)
    models: dict[str, ModelSpec] = field(default_factory=dict)
    loras: dict[str, ModelSpec] = field(default_factory=dict)  # each with a model that lists it
    reasoning: dict[str, list[ReasoningControls]] = field(default_factory=dict)  # of each backend, by model
    local_ids: frozenset[str] = frozenset()

    @property
    def usual_effort(self) -> str | None:
        return self.document.providers.defaults.reasoning_effort

    @property
    def has_nodes(self) -> bool:
        """Then a name that is not known here may be that of a model on another machine."""
        return self.document.cluster.role == "master"

    def add_model(self, model: ModelSpec) -> None:
        self.models[model.name] = model
        self.loras |= dict.fromkeys(model.card.loras, model)

    def find_model(self, name: str) -> ModelSpec | None:
        """The provider model that an alias, a LoRA's name or a match of a pattern alias stands for."""
        if name in self.local_ids:
            return self.models.get(name)
        exact = self.models.get(name) or self.loras.get(name)
        return exact or self.models.get(closest_pattern(name, self.models) or "")


@dataclass(frozen=True)
class Report:
    """A place in the document at which to report."""

    findings: Findings
    location: Location = ()

    def at(self, *keys: str | int) -> Report:
        return Report(self.findings, self.location + keys)

    def error(self, message: str, remedy: str = "") -> None:
        self._add("error", message, remedy)

    def warning(self, message: str, remedy: str = "") -> None:
        self._add("warning", message, remedy)

    def strict(self, message: str, remedy: str = "") -> None:
        """A rule that documents of the older shape broke and still worked: a warning for them."""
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
        if name in findings.local_ids or findings.find_model(name):
            return True
        if findings.has_nodes:
            if guess := self.guess(name, chain(findings.models, findings.loras, findings.local_ids)):
                self.warning(f'there is no model "{name}" unless a node has it', guess)
            return True
        folder = findings.document.models.config_dir
        self.error(
            f'there is no model "{name}"',
            self.guess(name, chain(findings.models, findings.loras, findings.local_ids))
            or f"Add it to providers.models, or put its .kcpps file in {folder}.",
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
