"""`/v1/models`. Listing starts nothing."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator
from itertools import chain, islice
from typing import Any, TypeVar

from modelyard.base.task import Task
from modelyard.delivery.model import Model
from modelyard.delivery.replies.sink import Sink
from modelyard.protocols.body import encode_json
from modelyard.protocols.openai.chat.dialect import CHAT
from modelyard.protocols.openai.models import model_entry, model_list
from modelyard.routing.router import model_not_found
from modelyard.server.route import HttpRequest, Route, send_json

T = TypeVar("T")

_AT_A_TIME = 100
# The date of a model that has no file of its own. Clients would show 0 as 1970.
STARTED_AT = int(time.time())


def visible_models(incoming: HttpRequest, task: Task) -> Iterator[tuple[str, Model | None]]:
    """What to advertise to this caller, in any API. A name that is routed has no one model."""
    snapshot, caller = incoming.gateway.snapshot, incoming.caller
    lists_aliases = snapshot.config.document.global_.router.include_config_models_in_list
    routed = dict.fromkeys(snapshot.router.routed_names(task))
    for model in snapshot.models.listed(task):
        name = model.name
        is_hidden = "*" in name or name in routed or (name in snapshot.models.aliases and not lists_aliases)
        if not is_hidden and caller.may_use(name):
            yield name, model
    yield from ((name, None) for name in routed if caller.may_use(name))


async def text_and_embedding_models(incoming: HttpRequest) -> dict[str, Model | None]:
    models = chain(visible_models(incoming, "embeddings"), visible_models(incoming, "text"))
    return {name: model async for batch in in_batches(models) for name, model in batch}


async def in_batches(items: Iterator[T]) -> AsyncIterator[list[T]]:
    """Yields to the event loop between batches, so that a long list does not hold up streams."""
    while batch := list(islice(items, _AT_A_TIME)):
        yield batch
        await asyncio.sleep(0)


async def json_list(entries: Iterator[object]) -> bytes:
    return b"[%b]" % b",".join([encode_json(batch)[1:-1] async for batch in in_batches(entries)])


def _entry(incoming: HttpRequest, name: str, model: Model | None) -> dict[str, Any]:
    if model is None:
        window = incoming.gateway.snapshot.router.context_window(name, incoming.caller)
        return model_entry(name, STARTED_AT, "modelyard", "loaded", window)
    windows = model.card.context_window, model.card.trained_window
    return model_entry(name, model.created or STARTED_AT, model.owner, model.state, *windows)


async def _list_models(incoming: HttpRequest, sink: Sink) -> None:
    entries = await json_list(_entry(incoming, *each) for each in visible_models(incoming, "text"))
    await send_json(sink, model_list(entries))


async def _show_model(incoming: HttpRequest, sink: Sink) -> None:
    name, models = incoming.params["id"], await text_and_embedding_models(incoming)
    if name not in models:
        raise model_not_found(name, models)
    await send_json(sink, _entry(incoming, name, models[name]))


ROUTES = [Route("GET", "/v1/models", CHAT, _list_models), Route("GET", "/v1/models/{id*}", CHAT, _show_model)]
