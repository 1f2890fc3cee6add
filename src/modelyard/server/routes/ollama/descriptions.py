"""A model as Ollama's lists describe one."""

import contextlib
import hashlib
import json
import time
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any

from modelyard.config.specs import Card
from modelyard.delivery.model import Model
from modelyard.gateway.loading import first_on_a_node
from modelyard.kcpps.modelfile import modelfile_parameters
from modelyard.local.catalog import Entry
from modelyard.local.machine.memory import model_header
from modelyard.local.weights.header import GgufHeader

_STARTED_AT = time.time()


class Description:
    """Its methods may read the model's file, so call them off the event loop."""

    def __init__(self, name: str, model: Model | None, entry: Entry | None, document: Path | None) -> None:
        self.card = model.card if model else Card()
        self.model, self.entry = model, entry
        self._name = name
        self._tasks = entry.tasks if entry else model.tasks if model else frozenset({"text"})
        self._document = document

    def summary(self) -> dict[str, Any]:
        weights = self._header or first_on_a_node(self.model)
        return {
            "name": self._name,
            "model": self._name,
            "modified_at": self._modified_at,
            "size": weights.size if weights else 0,
            "digest": hashlib.sha256(f"{self._name} {self._modified_at}".encode()).hexdigest(),
            "details": self._details(),
            "capabilities": self._capabilities(),
        }

    def in_full(self) -> dict[str, Any]:
        header, details = self._header, self._details()
        family = details["family"] or "unknown"
        facts = {
            "general.architecture": family,
            "general.basename": self._name,
            "general.parameter_count": header and header.parameters,
            f"{family}.context_length": self.card.context_window,
            f"{family}.embedding_length": header and header.embedding_length,
        }
        config = self.entry and self.entry.config
        system = config.system_prompt if config else ""
        parameters = modelfile_parameters(self.card.context_window, config.gendefaults if config else {})
        lines = [f"{name} {json.dumps(value, ensure_ascii=False)}" for name, value in parameters]
        modelfile = [f"FROM {self._name}", *(f"PARAMETER {line}" for line in lines)]
        return {
            "details": details,
            "model_info": {key: value for key, value in facts.items() if value},
            "capabilities": self._capabilities(),
            "modified_at": self._modified_at,
            "template": header.chat_template if header else "",
            "system": system,
            "parameters": "\n".join(lines),
            "modelfile": "\n".join([*modelfile, f'SYSTEM """{system}"""\n' if system else ""]),
        }

    @cached_property
    def _modified_at(self) -> datetime:
        """Of its `.kcpps`, or else of the document that defines it."""
        config = self.entry and self.entry.config
        seconds = config.mtime if config else self.model and self.model.created
        if not seconds and self._document:
            with contextlib.suppress(OSError):
                seconds = self._document.stat().st_mtime
        return datetime.fromtimestamp(seconds or _STARTED_AT, UTC)

    @cached_property
    def _header(self) -> GgufHeader | None:
        config = self.entry and self.entry.config
        return model_header(config, "text" if "text" in self._tasks else "embeddings") if config else None

    def _details(self) -> dict[str, Any]:
        header, billions = self._header, self.card.billions_of_parameters
        size = "" if not billions else f"{billions:.1f}B" if billions >= 1 else f"{billions * 1000:.0f}M"
        return {
            "parent_model": "",
            "format": "gguf" if header else "",
            "family": header.architecture if header else "",
            "families": [header.architecture] if header else [],
            "parameter_size": size,
            "quantization_level": header.file_type if header else "",
            "context_length": self.card.context_window or 0,
        }

    def _capabilities(self) -> list[str]:
        declared, is_text = self.card.capabilities, "text" in self._tasks
        template = self._header.chat_template if self._header else ""
        has = {
            "completion": is_text,
            # Agents hide a model that lacks this, so only a template that never mentions tools loses it.
            "tools": is_text and ("tools" in declared or "tools" in template or not template),
            "thinking": "reasoning" in declared or "think" in template,
            "vision": "image_input" in declared,
            "embedding": "embeddings" in self._tasks,
            "image": "image" in self._tasks,
        }
        return [name for name, is_there in has.items() if is_there]
