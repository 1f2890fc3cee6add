"""Answers Ollama's routes. Listing starts nothing."""

import asyncio
import contextlib
from datetime import UTC, datetime, timedelta
from typing import Any

from msgspec import Raw

from modelyard.delivery.model import Model
from modelyard.delivery.replies.sink import Sink
from modelyard.gateway.loading import is_loaded_on_a_node, local_names, unload
from modelyard.protocols.call import Call
from modelyard.protocols.errors import GatewayError
from modelyard.protocols.ollama.dialect import OLLAMA, OllamaDialect
from modelyard.protocols.ollama.embeddings import OLLAMA_EMBED, OLLAMA_EMBEDDINGS, OllamaEmbeddings
from modelyard.protocols.ollama.generation import OLLAMA_CHAT, OLLAMA_GENERATE
from modelyard.protocols.ollama.keep_alive import keep_alive_seconds
from modelyard.server.route import HttpRequest, Need, Route, send_json
from modelyard.server.routes.choosing import chosen_model, load_chosen_model
from modelyard.server.routes.embedding import embed
from modelyard.server.routes.models import in_batches, json_list, text_and_embedding_models
from modelyard.server.routes.ollama.calls import read_call
from modelyard.server.routes.ollama.descriptions import Description

# Clients refuse to work with an Ollama that seems too old for what they need.
_OLLAMA_VERSION = "0.24.0"
_NEVER = timedelta(days=36500)


def _inference(path: str, dialect: OllamaDialect) -> Route:
    async def answer(incoming: HttpRequest, sink: Sink) -> None:
        call = read_call(incoming)
        if (seconds := keep_alive_seconds(call)) is not None:
            # Many clients always send one, so it is ignored for a caller who may not unload models.
            with contextlib.suppress(GatewayError):
                incoming.require(Need.OPERATE)
                call.idle_unload = seconds
        if dialect.is_empty(call):
            reason = await _load_or_unload(incoming, call, unloads=seconds == 0)
            await send_json(sink, dialect.acknowledgement(call, reason))
        elif isinstance(dialect, OllamaEmbeddings):
            await embed(incoming.gateway, dialect, call, sink)
        else:
            await incoming.gateway.pipeline.handle(call, sink)

    return Route("POST", path, dialect, answer)


async def _load_or_unload(incoming: HttpRequest, call: Call, *, unloads: bool) -> str:
    if unloads:
        incoming.require(Need.OPERATE)
        await unload(incoming.gateway, chosen_model(incoming, call))
        return "unload"
    await load_chosen_model(incoming, call)
    return "load"


def _describe(incoming: HttpRequest, name: str, model: Model | None) -> Description:
    entries = (incoming.gateway.yard.catalog.names.get(each) for each in local_names(model))
    return Description(name, model, next(entries, None), incoming.gateway.snapshot.config.file)


async def _descriptions(incoming: HttpRequest) -> list[Description]:
    models = await text_and_embedding_models(incoming)
    described = (_describe(incoming, name, models[name]) for name in sorted(models))
    return [each async for batch in in_batches(described) for each in batch]


async def _tags(incoming: HttpRequest, sink: Sink) -> None:
    summaries = await asyncio.to_thread(list, map(Description.summary, await _descriptions(incoming)))
    await send_json(sink, {"models": Raw(await json_list(iter(summaries)))})


async def _running(incoming: HttpRequest, sink: Sink) -> None:
    runtimes = {runtime.model: runtime for runtime in (await incoming.gateway.yard.status()).runtimes}
    models: list[dict[str, Any]] = []
    for description in await _descriptions(incoming):
        entry = description.entry
        parts = entry.processes if entry else ()
        is_loaded = any(incoming.gateway.yard.state_of(part) == "loaded" for part in parts)
        if is_loaded or is_loaded_on_a_node(description.model):
            summary = await asyncio.to_thread(description.summary)
            summary |= {"size_vram": 0, "expires_at": datetime.now(UTC) + _NEVER}
            summary["context_length"] = description.card.context_window or 0
            if entry and (runtime := runtimes.get(entry.id)):
                summary |= {"size": runtime.ram + runtime.vram, "size_vram": runtime.vram}
                if runtime.unloads_in_seconds is not None:
                    summary["expires_at"] = datetime.now(UTC) + timedelta(seconds=runtime.unloads_in_seconds)
            models.append(summary)
    await send_json(sink, {"models": models})


async def _show(incoming: HttpRequest, sink: Sink) -> None:
    call = read_call(incoming)
    model = chosen_model(incoming, call)
    await send_json(sink, await asyncio.to_thread(_describe(incoming, call.model or "", model).in_full))


async def _version(incoming: HttpRequest, sink: Sink) -> None:
    await send_json(sink, {"version": _OLLAMA_VERSION})


ROUTES = [
    _inference("/api/chat", OLLAMA_CHAT),
    _inference("/api/generate", OLLAMA_GENERATE),
    _inference("/api/embed", OLLAMA_EMBED),
    _inference("/api/embeddings", OLLAMA_EMBEDDINGS),
    Route("GET", "/api/tags", OLLAMA, _tags),
    Route("GET", "/api/ps", OLLAMA, _running),
    Route("POST", "/api/show", OLLAMA, _show),
    Route("GET", "/api/version", OLLAMA, _version),
]
