"""The Kobold API."""

import asyncio
from collections.abc import Callable

from msgspec import Raw

from modelyard.delivery.model import Model
from modelyard.delivery.replies.sink import Sink
from modelyard.gateway.loading import ask_if_loaded, local_names
from modelyard.local.survey import koboldcpp_version_of
from modelyard.protocols.call import Call
from modelyard.protocols.engine_apis.tokenizing import KOBOLD_TOKENCOUNT
from modelyard.protocols.kobold import replies
from modelyard.protocols.kobold.dialect import KOBOLD, KOBOLD_ABORT, KOBOLD_CHECK, KOBOLD_PERF
from modelyard.protocols.kobold.generation import KOBOLD_GENERATE, KOBOLD_STREAM
from modelyard.protocols.media.speech import KOBOLD_SPEECH
from modelyard.protocols.media.transcription import KOBOLD_TRANSCRIBE
from modelyard.protocols.openai.embeddings import EMBEDDINGS
from modelyard.server.route import HttpRequest, Route, send_json
from modelyard.server.routes.choosing import chosen_model, drop_decoration, model_if_any
from modelyard.server.routes.embedding import answer_embeddings
from modelyard.server.routes.models import visible_models


def _read_call(incoming: HttpRequest) -> Call:
    """Some clients send back the name that `/api/v1/model` gave them."""
    call = incoming.call()
    drop_decoration(incoming, call, prefix=replies.NAME_PREFIX)
    return call


async def _generate(incoming: HttpRequest, sink: Sink) -> None:
    call = _read_call(incoming)
    chosen_model(incoming, call)
    await incoming.state.generations.generate(call, incoming.peer, sink)


async def _check(incoming: HttpRequest, sink: Sink) -> None:
    generation = incoming.state.generations.meant_by(incoming.call(), incoming.peer)
    await send_json(sink, replies.text_so_far(await generation.text_so_far() if generation else ""))


async def _abort(incoming: HttpRequest, sink: Sink) -> None:
    generation = incoming.state.generations.meant_by(incoming.call(), incoming.peer)
    if generation is not None:
        await generation.stop()
    await send_json(sink, replies.aborted(generation is not None))


async def _count_tokens(incoming: HttpRequest, sink: Sink) -> None:
    call = _read_call(incoming)
    model = model_if_any(incoming, call)
    backends = [replica.backend for replica in model.replicas] if model else []
    if backends and not any(
        call.dialect.inexpressible(call, each.contract(call).target()) for each in backends
    ):
        await incoming.gateway.pipeline.handle(call, sink)
    else:
        await send_json(sink, replies.estimated_count(call))


async def _performance(incoming: HttpRequest, sink: Sink) -> None:
    call = _read_call(incoming)
    model = model_if_any(incoming, call)
    reply = await ask_if_loaded(incoming.gateway, model, call)
    await send_json(sink, Raw(reply) if reply else replies.performance(model.in_flight if model else 0))


async def _version(incoming: HttpRequest, sink: Sink) -> None:
    model = model_if_any(incoming, _read_call(incoming))
    description = replies.version(
        await _version_behind(incoming, model),
        lambda task: any(visible_models(incoming, task)),
        has_keys=bool(incoming.caller.key_id),
        has_vision=model is not None and "image_input" in model.card.capabilities,
    )
    await send_json(sink, description)


async def _version_behind(incoming: HttpRequest, model: Model | None) -> str | None:
    """Asks the KoboldCpp that runs this model or, while none is chosen, any model."""
    entries = incoming.gateway.yard.catalog.names
    names = local_names(model) if model else entries
    entry = next((it for it in map(entries.get, names) if it and it.family == "kobold"), None)
    return await asyncio.to_thread(koboldcpp_version_of, entry.processes) if entry else None


def _context_size(name: str | None, model: Model | None) -> object:
    return replies.context_size(model.card.context_window if model else None)


def _fact(path: str, describe: Callable[[str | None, Model | None], object]) -> Route:
    """Something that front ends ask on connecting. It starts nothing."""

    async def answer(incoming: HttpRequest, sink: Sink) -> None:
        call = _read_call(incoming)
        model = model_if_any(incoming, call)
        await send_json(sink, describe(call.model, model))

    return Route("GET", path, KOBOLD, answer)


ROUTES = [
    Route("POST", "/api/v1/generate", KOBOLD_GENERATE, _generate),
    Route("POST", "/api/extra/generate/stream", KOBOLD_STREAM, _generate),
    Route("GET", "/api/extra/generate/check", KOBOLD_CHECK, _check),
    Route("POST", "/api/extra/generate/check", KOBOLD_CHECK, _check),
    Route("POST", "/api/extra/abort", KOBOLD_ABORT, _abort),
    Route("POST", "/api/extra/tokencount", KOBOLD_TOKENCOUNT, _count_tokens),
    Route("POST", "/api/extra/tokenize", KOBOLD_TOKENCOUNT, _count_tokens),
    Route("POST", "/api/extra/embeddings", EMBEDDINGS, answer_embeddings),
    Route("POST", "/api/extra/transcribe", KOBOLD_TRANSCRIBE),
    Route("POST", "/api/extra/tts", KOBOLD_SPEECH),
    Route("GET", "/api/extra/perf", KOBOLD_PERF, _performance),
    Route("GET", "/api/extra/version", KOBOLD, _version),
    _fact("/api/v1/info/version", lambda *_: replies.API_VERSION),
    _fact("/api/v1/model", lambda name, _: replies.model_name(name)),
    _fact("/api/v1/config/max_context_length", _context_size),
    _fact("/api/extra/true_max_context_length", _context_size),
    _fact("/api/v1/config/max_length", lambda *_: replies.MAX_LENGTH),
]
