"""`tool_selection`: tools chosen by how near their descriptions are to what the user asked."""

import asyncio
import logging
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from msgspec import Struct, json

from modelyard.base.problems import UserError
from modelyard.classifiers.kinds import ModelFailed
from modelyard.classifiers.runtime import ClassifierRuntime
from modelyard.classifiers.windows import sample
from modelyard.config.schema.routing import plugins
from modelyard.delivery.model import Model
from modelyard.protocols.call import Call
from modelyard.protocols.exchange import Edit, Exchange
from modelyard.protocols.json_fields import LONGEST_TOOL_NAME, NO_PARAMETERS, portable, present
from modelyard.protocols.neutral.request import Tool, ToolCall
from modelyard.routing.plugins.members import items
from modelyard.routing.plugins.plugin import Plugin
from modelyard.routing.plugins.tool_lists import judged_by_names, keep_tools, keeps_none, name_of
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
    description: str = ""  # matched in place of the function's own


class ToolSelection(Plugin[plugins.ToolSelectionSettings]):
    async def load(self) -> None:
        place = self.place
        self._usual = place.config.document.global_.integrations.tools
        file = self.settings.tools_db_path or self._usual.tools_db_path
        self._listed = await asyncio.to_thread(_read, file) if file and self.settings.mode == "add" else []
        runtime = await place.resources.get(ClassifierRuntime)
        self._embedder = await runtime.embedder(place.recipe.settings.model_bindings)

    async def edit(self, call: Call, model: Model) -> Edit | None:
        try:
            return await (self._add(call) if self.settings.mode == "add" else self._filter(call))
        except ModelFailed as failure:
            log.warning("Tools were not selected: %.500s", failure.message)
            return None

    async def _add(self, call: Call) -> Edit | None:
        settings, usual, choice = self.settings, self._usual, call.request.tool_choice
        if choice is not None and choice.mode != "auto":
            return None
        functions = [each.tool.function for each in self._listed]
        texts = [each.description or _about(each.tool.function) for each in self._listed]
        least = _either(settings.similarity_threshold, usual.similarity_threshold)
        ranked = [functions[index] for index, score in await self._ranked(call, texts) if score >= least]
        if ranked:
            return partial(_offer, ranked[: settings.top_k or usual.top_k])
        if _either(settings.fallback_to_empty, usual.fallback_to_empty):
            return partial(keep_tools, keeps=keeps_none)
        return None

    async def _filter(self, call: Call) -> Edit | None:
        settings, request = self.settings, call.request
        if len(request.tools) <= settings.preserve_count:
            return None
        # A tool that is forced, or that the conversation has used, stays.
        needed = {part.name for each in request.messages for part in each.parts if type(part) is ToolCall}
        choice, ranked = request.tool_choice, await self._ranked(call, list(map(_about, request.tools)))
        fewest = max(settings.preserve_count, int(choice is not None and choice.mode == "required"))
        unwanted = {
            request.tools[index].name
            for index, score in ranked[fewest:]
            if score < settings.relevance_threshold
        }
        unwanted -= needed | {choice and choice.name}
        return partial(keep_tools, keeps=judged_by_names(request.tools, unwanted.isdisjoint))

    async def _ranked(self, call: Call, texts: list[str]) -> list[tuple[int, float]]:
        """Each text's place and cosine, nearest first."""
        vectors = await self._embedder.embed(
            list(map(sample, [View(call).ranking_text, *texts])), call.caller
        )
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


def _offer(functions: Sequence[_Function], exchange: Exchange) -> None:
    body, dialect = exchange.body, exchange.dialect.name
    if body is None or dialect not in ("chat", "responses", "messages"):
        return
    tools: list[Any] = items(body, "tools")
    taken = set(map(name_of, tools))
    for function in functions:
        name, schema = portable(function.name, LONGEST_TOOL_NAME), function.parameters or NO_PARAMETERS
        if taken.isdisjoint((name, function.name)):
            about = present(name=name, description=function.description)
            forms = {
                "chat": {"type": "function", "function": about | {"parameters": schema}},
                "responses": {"type": "function", **about, "parameters": schema, "strict": False},
                "messages": about | {"input_schema": schema},
            }
            tools.append(forms[dialect])
    body["tools"] = tools
