"""A model as `/api/tags`, `/api/ps` and `/api/show` describe it."""

import hashlib
import json
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from msgspec import Raw

from modelyard.base.task import Task

# Clients refuse to work with an Ollama that seems too old for what they need.
VERSION_REPLY = {"version": "0.24.0"}
_NEVER = timedelta(days=36500)


@dataclass
class ModelDescription:
    name: str
    modified_at: datetime
    size: int
    tasks: Collection[Task]
    declared_capabilities: Collection[str]
    context_window: int | None
    billions_of_parameters: float | None
    # From the header of its GGUF, if that is on this machine.
    family: str | None = None
    quantization: str = ""
    template: str = ""
    parameter_count: int = 0
    embedding_length: int = 0

    def summary(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "model": self.name,
            "modified_at": self.modified_at,
            "size": self.size,
            "digest": hashlib.sha256(f"{self.name} {self.modified_at}".encode()).hexdigest(),
            "details": self._details(),
            "capabilities": self._capabilities(),
        }

    def running(
        self, size: int | None = None, vram: int = 0, seconds_left: float | None = None
    ) -> dict[str, Any]:
        left = _NEVER if seconds_left is None else timedelta(seconds=seconds_left)
        return self.summary() | {
            "size": self.size if size is None else size,
            "size_vram": vram,
            "expires_at": datetime.now(UTC) + left,
            "context_length": self.context_window or 0,
        }

    def in_full(self, system: str, parameters: Iterable[tuple[str, Any]]) -> dict[str, Any]:
        family = self.family or "unknown"
        facts = {
            "general.architecture": family,
            "general.basename": self.name,
            "general.parameter_count": self.parameter_count,
            f"{family}.context_length": self.context_window,
            f"{family}.embedding_length": self.embedding_length,
        }
        lines = [f"{name} {json.dumps(value, ensure_ascii=False)}" for name, value in parameters]
        modelfile = [f"FROM {self.name}", *(f"PARAMETER {line}" for line in lines)]
        return {
            "details": self._details(),
            "model_info": {key: value for key, value in facts.items() if value},
            "capabilities": self._capabilities(),
            "modified_at": self.modified_at,
            "template": self.template,
            "system": system,
            "parameters": "\n".join(lines),
            "modelfile": "\n".join([*modelfile, f'SYSTEM """{system}"""\n' if system else ""]),
        }

    def _details(self) -> dict[str, Any]:
        billions = self.billions_of_parameters
        size = "" if not billions else f"{billions:.1f}B" if billions >= 1 else f"{billions * 1000:.0f}M"
        return {
            "parent_model": "",
            "format": "" if self.family is None else "gguf",
            "family": self.family or "",
            "families": [] if self.family is None else [self.family],
            "parameter_size": size,
            "quantization_level": self.quantization,
            "context_length": self.context_window or 0,
        }

    def _capabilities(self) -> list[str]:
        declared, template, is_text = self.declared_capabilities, self.template, "text" in self.tasks
        has = {
            "completion": is_text,
            # Agents hide a model that lacks this, so only a template that never mentions tools loses it.
            "tools": is_text and ("tools" in declared or "tools" in template or not template),
            "thinking": "reasoning" in declared or "think" in template,
            "vision": "image_input" in declared,
            "embedding": "embeddings" in self.tasks,
            "image": "image" in self.tasks,
        }
        return [name for name, is_there in has.items() if is_there]


def model_list(entries: bytes) -> dict[str, Raw]:
    return {"models": Raw(entries)}
