"""Ollama's routes that get, copy and remove models. `local/variants.py` says how little they may do."""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping
from functools import partial
from typing import Any

import msgspec

from modelyard.base.problems import UserError
from modelyard.delivery.replies.sink import Sink
from modelyard.kcpps.config import Kcpps
from modelyard.kcpps.names import is_tagged_name
from modelyard.local.library.removal import check_not_needed
from modelyard.local.modelfile import ignored_parameters, modelfile_values
from modelyard.local.variants import derive_config, remove_config
from modelyard.protocols.body import encode_json
from modelyard.protocols.call import Call
from modelyard.protocols.errors import GatewayError, invalid_request
from modelyard.protocols.model_field import read_as
from modelyard.protocols.ollama.dialect import OLLAMA
from modelyard.protocols.ollama.management import CopyRequest, CreateRequest, progress, wants_progress
from modelyard.server.route import HttpRequest, Need, Route, send_json
from modelyard.server.routes.choosing import chosen_model, drop_decoration
from modelyard.server.routes.ollama.calls import read_call

ProgressLines = AsyncIterator[dict[str, Any]]

_SECONDS_BETWEEN_LINES = 0.1
_SUCCESS = progress("success")


async def _pull(incoming: HttpRequest, sink: Sink) -> None:
    call = read_call(incoming)
    await _report(call, _pull_if_missing(incoming, call), sink)


async def _create(incoming: HttpRequest, sink: Sink) -> None:
    call = read_call(incoming)
    request, name = read_as(CreateRequest, call), call.model or ""
    request.check()
    try:
        changes = modelfile_values(request.system, request.parameters)
    except msgspec.ValidationError as error:
        raise invalid_request(f"A parameter is not valid: {error}.", "parameters") from error

    async def steps() -> ProgressLines:
        async for step in _pull_if_missing(incoming, _about(incoming, call, request.base)):
            yield step
        await _derive(incoming, _config_of(incoming, call), name, changes)
        for ignored in ignored_parameters(request.parameters):
            yield progress(f"ignored the parameter {ignored[:100]}")

    await _report(call, steps(), sink)


async def _copy(incoming: HttpRequest, sink: Sink) -> None:
    call = incoming.call()
    request = read_as(CopyRequest, call)
    base = _config_of(incoming, _about(incoming, call, request.source))
    await _derive(incoming, base, request.destination.removesuffix(":latest"), {})
    await sink.send(200, [], b"")


async def _delete(incoming: HttpRequest, sink: Sink) -> None:
    kcpps = _config_of(incoming, read_call(incoming))

    def remove() -> None:
        check_not_needed(incoming.gateway.snapshot.config, kcpps.id)
        remove_config(kcpps)

    await _change(incoming, remove)
    await sink.send(200, [], b"")


async def _pull_if_missing(incoming: HttpRequest, call: Call) -> ProgressLines:
    """Many clients pull before their first request, so anyone may pull a model that is there."""
    try:
        chosen_model(incoming, call)
        return
    except GatewayError as error:
        if error.status != 404:
            raise
    incoming.require(Need.MANAGE_MODELS)
    name = call.model or ""
    _check_allowed(incoming, name)
    pull = incoming.state.pulls.start(name, name if is_tagged_name(name) else None)
    while pull.state == "running":
        yield progress(pull.step, pull.done, pull.total)
        await asyncio.sleep(_SECONDS_BETWEEN_LINES)
    if pull.error:
        raise GatewayError(502, "pull_failed", pull.error)
    if pull.total:
        yield progress(pull.step, pull.total, pull.total)
    for note in pull.notes:
        yield progress(note)


async def _report(call: Call, steps: ProgressLines, sink: Sink) -> None:
    """A failure before the first step gets its own status, and a later one the last line."""
    if not wants_progress(call):
        async for _ in steps:
            pass
        await send_json(sink, _SUCCESS)
        return
    step = await anext(steps, None)
    await sink.start(200, [(b"content-type", OLLAMA.stream_media_type)])
    while step is not None:
        if not sink.write(encode_json(step) + b"\n"):
            await sink.drained()
        step = await anext(steps, None)
    await sink.end(encode_json(_SUCCESS) + b"\n")


def _about(incoming: HttpRequest, call: Call, name: str) -> Call:
    call.model = name
    drop_decoration(incoming, call, suffix=":latest")
    return call


def _config_of(incoming: HttpRequest, call: Call) -> Kcpps:
    chosen_model(incoming, call)
    entry = incoming.gateway.yard.catalog.entries.get(call.model or "")
    if entry is None or entry.config is None:
        raise invalid_request(f'Model "{call.model}" has no .kcpps here. Change it in the gateway\'s config.')
    return entry.config


def _check_allowed(incoming: HttpRequest, name: str) -> None:
    if not incoming.caller.may_use(name):
        raise GatewayError(403, "model_not_allowed", f'This key or listener may not use "{name[:200]}".')


async def _derive(incoming: HttpRequest, base: Kcpps, name: str, changes: Mapping[str, Any]) -> None:
    _check_allowed(incoming, name)
    snapshot, entry = incoming.gateway.snapshot, incoming.gateway.yard.catalog.entries.get(name)
    replaced = entry.config if entry else None
    # Otherwise it would be hidden, or would take the requests of a provider's model.
    if not replaced and (snapshot.models.find(name, "text") or name in snapshot.router.routed_names()):
        raise invalid_request(
            f'The name "{name[:200]}" is taken by a model that has no .kcpps. Choose another.'
        )
    await _change(incoming, partial(derive_config, base, name, changes, replaced))


async def _change(incoming: HttpRequest, change: Callable[[], None]) -> None:
    try:
        await asyncio.to_thread(change)
    except UserError as error:
        raise invalid_request(str(error)) from error
    except OSError as error:
        message = f"The folder of models could not be changed: {error.strerror}."
        raise GatewayError(503, "store_unavailable", message) from error
    await incoming.gateway.yard.refresh()


ROUTES = [
    Route("POST", "/api/pull", OLLAMA, _pull),
    Route("POST", "/api/create", OLLAMA, _create, need=Need.MANAGE_MODELS),
    Route("POST", "/api/copy", OLLAMA, _copy, need=Need.MANAGE_MODELS),
    Route("DELETE", "/api/delete", OLLAMA, _delete, need=Need.MANAGE_MODELS),
]
