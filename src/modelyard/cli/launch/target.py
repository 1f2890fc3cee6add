"""What an agent is pointed at, and what starting it takes."""

import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from modelyard.base.folders import cache_folder

_MOST_OUTPUT = 32000  # what Claude Code and opencode ask for by themselves


class AgentTarget(NamedTuple):
    url: str
    key: str
    model: str
    side_model: str
    context: int | None  # None if unknown

    @property
    def output_limit(self) -> int:
        """Agents set this much of the context aside, so it must leave room for the prompt."""
        return min(_MOST_OUTPUT, self.context // 4) if self.context else _MOST_OUTPUT

    def aider_file(self) -> Path:
        """Each target has its own, since several agents may be starting."""
        name = hashlib.sha256(repr((self.model, self.side_model, self.context)).encode()).hexdigest()[:16]
        return cache_folder() / "agents" / f"{name}.aider.json"


class AgentSetUp(NamedTuple):
    arguments: Sequence[str]  # never the key: other users can read these
    variables: Mapping[str, str | None]  # None removes one
