"""Answers Ollama's routes. Listing starts nothing."""

import asyncio
import contextlib
from datetime import UTC, datetime

from modelyard.base.task import Task
from modelyard.config.specs import Card
from modelyard.delivery.model import Model
from modelyard.delivery.replies.sink import Sink
from modelyard.gateway.loading import first_on_a_node, is_loaded_on_a_node, local_names, unload
from modelyard.local.catalog import Entry
from modelyard.local.machine.memory import model_header
from modelyard.local.modelfile import is_from_ollama, modelfile_parameters
from modelyard.protocols.body import encode_json
from modelyard.protocols.call import Call
from modelyard.protocols.errors import ContextOverflow, GatewayError
from modelyard.protocols.ollama.dialect import OLLAMA
from modelyard.protocols.ollama.embeddings import OLLAMA_EMBED, OLLAMA_EMBEDDINGS, OllamaEmbeddings
from modelyard.protocols.ollama.generation import OLLAMA_CHAT, OLLAMA_GENERATE, OllamaGeneration
from modelyard.protocols.ollama.keep_alive import keep_alive_seconds
from modelyard.protocols.ollama.models import VERSION_REPLY, ModelDescription, model_list
from modelyard.server.route import HttpRequest, Need, Route, always, send_json
from modelyard.server.routes.choosing import chosen_model, load_chosen_model
from modelyard.server.routes.embedding import embed
from modelyard.server.routes.models import STARTED_AT, in_batches, json_list, text_and_embedding_models
from modelyard.server.routes.ollama.calls import read_call


def _inference(path: str, dialect: OllamaGeneration | OllamaEmbeddings) -> Route:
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
            await _generate(incoming, dialect, call, sink)

    return Route("POST", path, dialect, answer)


async def _generate(incoming: HttpRequest, dialect: OllamaGeneration, call: Call, sink: Sink) -> None:
    while True:
        try:
            return await incoming.gateway.pipeline.handle(call, sink)
        except ContextOverflow as refusal:
            if shorter := dialect.without_oldest_turns(call, refusal):
                call = shorter
                continue
            model = incoming.gateway.snapshot.models.find(call.trace.model or call.model or "", "text")
            if (entry := _entry_of(incoming, model)) and entry.config:
                remedy = (
                    f'For more room, raise contextsize in the .kcpps of "{entry.id}": num_ctx is ignored.'
                )
                refusal.message = f"{refusal.message.rstrip('.')}. {remedy}"
            raise


async def _load_or_unload(incoming: HttpRequest, call: Call, *, unloads: bool) -> str:
    if unloads:
        incoming.require(Need.OPERATE)
        await unload(incoming.gateway, chosen_model(incoming, call))
        return "unload"
    await load_chosen_model(incoming, call)
    return "load"


def _entry_of(incoming: HttpRequest, model: Model | None) -> Entry | None:
    return next(map(incoming.gateway.yard.catalog.names.get, local_names(model)), None)


def _describe(incoming: HttpRequest, name: str, model: Model | None) -> ModelDescription:
    """It may read the model's file, so call it off the event loop."""
    entry, card = _entry_of(incoming, model), model.card if model else Card()
    config = entry.config if entry else None
    tasks: frozenset[Task] = entry.tasks if entry else model.tasks if model else frozenset({"text"})
    header = model_header(config, "text" if "text" in tasks else "embeddings") if config else None
    weights = header or first_on_a_node(model)
    seconds = config.mtime if config else model and model.created
    if not seconds and (document := incoming.gateway.snapshot.config.file):
        with contextlib.suppress(OSError):
            seconds = document.stat().st_mtime
    # Apps look in the list for the name that they saved from Ollama, which always has a tag.
    if config and ":" not in name and is_from_ollama(config):
        name += ":latest"
    described = ModelDescription(
        name,
        datetime.fromtimestamp(seconds or STARTED_AT, UTC),
        weights.size if weights else 0,
        tasks,
        card.capabilities,
        card.context_window,
        card.billions_of_parameters,
    )
    if header:
        described.family, described.quantization = header.architecture, header.file_type
        described.parameter_count, described.embedding_length = header.parameters, header.embedding_length
        described.template = header.chat_template
    return described


async def _tags(incoming: HttpRequest, sink: Sink) -> None:
    models = await text_and_embedding_models(incoming)
    summaries = (_describe(incoming, name, models[name]).summary() for name in sorted(models))
    await send_json(sink, model_list(await json_list(iter(await asyncio.to_thread(list, summaries)))))


async def _running(incoming: HttpRequest, sink: Sink) -> None:
    yard, models = incoming.gateway.yard, await text_and_embedding_models(incoming)
    runtimes = {runtime.model: runtime for runtime in (await yard.status()).runtimes}
    running = []
    async for batch in in_batches(iter(sorted(models))):
        for name in batch:
            entry = _entry_of(incoming, model := models[name])
            loaded = [spec for spec in entry.processes if yard.state_of(spec) == "loaded"] if entry else []
            # Copies of a model share one process, which has the name of whichever started it.
            shared = yard.supervisor.runtime_of(loaded[0]) if loaded else None
            if loaded or is_loaded_on_a_node(model):
                described = await asyncio.to_thread(_describe, incoming, name, model)
                if shared and (it := runtimes.get(shared.footprint.config_id)):
                    running.append(described.running(it.ram + it.vram, it.vram, it.unloads_in_seconds))
                else:
                    running.append(described.running())
    await send_json(sink, model_list(encode_json(running)))


async def _show(incoming: HttpRequest, sink: Sink) -> None:
    call = read_call(incoming)
    entry = _entry_of(incoming, model := chosen_model(incoming, call))
    config = entry.config if entry else None
    described = await asyncio.to_thread(_describe, incoming, call.model or "", model)
    parameters = modelfile_parameters(described.context_window, config.gendefaults if config else {})
    await send_json(sink, described.in_full(config.system_prompt if config else "", parameters))


ROUTES = [
    _inference("/api/chat", OLLAMA_CHAT),
    _inference("/api/generate", OLLAMA_GENERATE),
    _inference("/api/embed", OLLAMA_EMBED),
    _inference("/api/embeddings", OLLAMA_EMBEDDINGS),
    Route("GET", "/api/tags", OLLAMA, _tags),
    Route("GET", "/api/ps", OLLAMA, _running),
    Route("POST", "/api/show", OLLAMA, _show),
    Route("GET", "/api/version", OLLAMA, always(VERSION_REPLY)),
]
