"""`tool_selection`: tools chosen by how near their descriptions are to what the user asked."""

import asyncio
import logging
from pathlib import Path
from typing import Any

from msgspec import Struct, json

from modelyard.base.problems import UserError
from modelyard.classifiers.interfaces import ModelFailed
from modelyard.classifiers.windows import sample
from modelyard.config.schema.routing import plugins
from modelyard.protocols.call import Call
from modelyard.protocols.editing.edits import REMOVE_TOOLS, AddTools, KeepTools, RequestEdit
from modelyard.protocols.neutral.request import Tool, ToolCall
from modelyard.routing.plugins.plugin import Plugin
from modelyard.routing.signals.view import View

log = logging.getLogger(__name__)


class _Function(Struct):
    name: str
    description: str | None = None
    parameters: dict[str, Any] | None = None


class _Definition(Struct):
    function: _Function


class _Listed(Struct):
    tool: _Definition
    description: str = ""  # matched in setup of the function's own


class ToolSelection(Plugin[plugins.ToolSelectionSettings]):
    async def load(self) -> None:
        setup = self.setup
        self._usual = setup.config.document.global_.integrations.tools
        file = self.settings.tools_db_path or self._usual.tools_db_path
        self._listed = await asyncio.to_thread(_read, file) if file and self.settings.mode == "add" else []
        runtime = setup.resources.classifiers
        self._embedder = await runtime.embedder(setup.routing.model_bindings)

    async def edits(self, view: View, so_far: Call) -> list[RequestEdit]:
        try:
            return await (self._add(view) if self.settings.mode == "add" else self._filter(view))
        except ModelFailed as failure:
            log.warning("Tools were not selected: %.500s", failure.message)
            return []

    async def _add(self, view: View) -> list[RequestEdit]:
        settings, usual, choice = self.settings, self._usual, view.call.request.tool_choice
        if choice is not None and choice.mode != "auto":
            return []
        functions = [each.tool.function for each in self._listed]
        texts = [each.description or _about(each.tool.function) for each in self._listed]
        least = _either(settings.similarity_threshold, usual.similarity_threshold)
        ranked = [functions[index] for index, score in await self._ranked(view, texts) if score >= least]
        if best := ranked[: settings.top_k or usual.top_k]:
            return [AddTools([Tool(it.name, it.description, it.parameters) for it in best])]
        return [REMOVE_TOOLS] if _either(settings.fallback_to_empty, usual.fallback_to_empty) else []

    async def _filter(self, view: View) -> list[RequestEdit]:
        settings, request = self.settings, view.call.request
        if len(request.tools) <= settings.preserve_count:
            return []
        # A tool that is forced, or that the conversation has used, stays.
        needed = {part.name for each in request.messages for part in each.parts if type(part) is ToolCall}
        choice, ranked = request.tool_choice, await self._ranked(view, list(map(_about, request.tools)))
        fewest = max(settings.preserve_count, int(choice is not None and choice.mode == "required"))
        unwanted = {
            request.tools[index].name
            for index, score in ranked[fewest:]
            if score < settings.relevance_threshold
        }
        unwanted -= needed | {choice and choice.name}
        return [KeepTools(unwanted.isdisjoint, request.tools)]

    async def _ranked(self, view: View, texts: list[str]) -> list[tuple[int, float]]:
        """Each text's index and cosine, nearest first."""
        vectors = await self._embedder.embed(list(map(sample, [view.ranking_text, *texts])), view.caller)
        return sorted(enumerate((vectors[1:] @ vectors[0]).tolist()), key=lambda each: -each[1])


def _either(own: Any, usual: Any) -> Any:
    return usual if own is None else own


def _about(tool: Tool | _Function) -> str:
    return f"{tool.name.replace('_', ' ')}: {tool.description or ''}"


def _read(file: Path) -> list[_Listed]:
    try:
        return json.decode(file.read_text(encoding="utf-8-sig"), type=list[_Listed])
    except (OSError, ValueError) as error:
        shape = '[{"tool": {"type": "function", "function": {"name": ...}}, "description": ...}]'
        raise UserError(f"{file} cannot be read: {error}. Write it as {shape}.") from error
