"""Google's Gemini API. Listing starts nothing."""

from collections.abc import Awaitable, Iterator
from itertools import starmap
from typing import Any

from modelyard.base.task import Task
from modelyard.delivery.model import Model
from modelyard.delivery.replies.sink import Sink
from modelyard.protocols.gemini.dialect import GEMINI
from modelyard.protocols.gemini.embeddings import GEMINI_BATCH_EMBED, GEMINI_EMBED
from modelyard.protocols.gemini.generation import GEMINI_COUNT_TOKENS, GEMINI_GENERATE
from modelyard.protocols.gemini.models import model_entry, model_list
from modelyard.protocols.gemini.write_reply import token_count_reply
from modelyard.routing.router import model_not_found
from modelyard.server.route import HttpRequest, Route, send_json
from modelyard.server.routes.conversation.token_count import count_tokens
from modelyard.server.routes.embedding import embed
from modelyard.server.routes.models import in_batches, json_list, visible_models

_TASKS: tuple[Task, ...] = ("text", "embeddings")

_Offer = tuple[Model | None, list[Task]]


def path_meant(path: str, query: str, headers: dict[bytes, bytes]) -> str:
    """OpenAI and Google both list models at `/v1/models`, so the client's kind decides."""
    is_googles = b"x-goog-api-key" in headers or b"x-goog-api-client" in headers or "&key=" in f"&{query}"
    return path.replace("/v1/", "/v1beta/", 1) if is_googles and path.startswith("/v1/models") else path


def _embed(incoming: HttpRequest, sink: Sink) -> Awaitable[None]:
    dialect = GEMINI_EMBED if incoming.dialect is GEMINI_EMBED else GEMINI_BATCH_EMBED
    return embed(incoming.gateway, dialect, incoming.call(), sink)


async def _count_tokens(incoming: HttpRequest, sink: Sink) -> None:
    call = incoming.call()
    incoming.latest_call = None  # counting uses no tokens, so it is not accounted
    await send_json(sink, token_count_reply(await count_tokens(incoming.gateway, call)))


async def _offers(incoming: HttpRequest) -> dict[str, _Offer]:
    offers: dict[str, _Offer] = {}
    for task in _TASKS:
        async for batch in in_batches(visible_models(incoming, task)):
            for name, model in batch:
                offers.setdefault(name, (model, []))[1].append(task)
    return offers


def _entry(name: str, offer: _Offer) -> dict[str, Any]:
    model, tasks = offer
    limits = (model.card.context_window, model.card.max_output_tokens) if model else (None, None)
    return model_entry(name, tasks, *limits)


async def _list_models(incoming: HttpRequest, sink: Sink) -> None:
    entries = await json_list(starmap(_entry, (await _offers(incoming)).items()))
    await send_json(sink, model_list(entries))


async def _show_model(incoming: HttpRequest, sink: Sink) -> None:
    name, offers = incoming.params["model"], await _offers(incoming)
    if name not in offers:
        raise model_not_found(name, offers)
    await send_json(sink, _entry(name, offers[name]))


def _routes(version: str) -> Iterator[Route]:
    model = f"/{version}/models/{{model*}}"
    yield Route("POST", f"{model}:generateContent", GEMINI_GENERATE, runs_in_workers=True)
    yield Route("POST", f"{model}:streamGenerateContent", GEMINI_GENERATE, runs_in_workers=True)
    yield Route("POST", f"{model}:embedContent", GEMINI_EMBED, _embed, runs_in_workers=True)
    yield Route("POST", f"{model}:batchEmbedContents", GEMINI_BATCH_EMBED, _embed, runs_in_workers=True)
    yield Route("POST", f"{model}:countTokens", GEMINI_COUNT_TOKENS, _count_tokens)
    if version != "v1":  # see `path_meant`
        yield Route("GET", f"/{version}/models", GEMINI, _list_models)
        yield Route("GET", model, GEMINI, _show_model)


ROUTES = [route for version in ("v1beta", "v1", "v1alpha") for route in _routes(version)]
