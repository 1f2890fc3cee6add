"""What the machines of a cluster ask of each other. Only a master or a slave imports this."""

from collections.abc import Awaitable, Callable, Iterator
from functools import cache, lru_cache
from typing import TypeVar, cast
from urllib.parse import unquote

from modelyard.cluster.files.lacking import lacking_here, lacking_on
from modelyard.cluster.files.peers import held_by, held_here
from modelyard.cluster.home import Home, HomeBackend
from modelyard.cluster.master import Master
from modelyard.cluster.member import Member
from modelyard.cluster.messages import (
    EXPECTS_HEADER,
    IF_LOADED_HEADER,
    INFERENCE_PATHS,
    LARGEST_MESSAGE,
    MODEL_HEADER,
    PREFIX,
    AssetQuery,
    HeldAssets,
    Lacking,
    LogQuery,
    Order,
    Registration,
    read,
    read_identity,
)
from modelyard.delivery.deliver import deliver
from modelyard.delivery.model import Model
from modelyard.delivery.plan import Candidate, Plan
from modelyard.delivery.replicas.replica import Replica
from modelyard.delivery.replies.sink import Sink
from modelyard.kcpps.unload_policy import LANES
from modelyard.local.assets.operations import export_model, resolve_model
from modelyard.protocols.call import Call
from modelyard.protocols.dialect import Dialect
from modelyard.protocols.engine_apis.tokenizing import Tokenizing
from modelyard.protocols.errors import JSON_HEADER, GatewayError, invalid_request
from modelyard.protocols.media.images import SDCPP_JOB
from modelyard.protocols.media.transcription import WHISPER
from modelyard.protocols.model_field import Operation
from modelyard.protocols.openai.chat.dialect import CHAT
from modelyard.server.route import Handler, HttpRequest, Need, Route, RouteTable, send_json
from modelyard.server.routes import ROUTES
from modelyard.server.routes.cluster.node_assets import send_asset

T = TypeVar("T")

_INFERENCE = PREFIX + "inference"
_JOB_SUBMISSIONS = ("sdcpp_img_gen", "sdcpp_vid_gen")
# Engines speak these, but no client has a path for them.
_ENGINES_OWN = (
    Operation(WHISPER.name, WHISPER.task),
    Tokenizing("vllm_tokenize"),
    Tokenizing("vllm_detokenize"),
)


@cache
def routes_for(role: str) -> RouteTable:
    """The clients' routes, and those of a node with this role."""
    own = _MASTER if role == "master" else [*_SLAVE, *_inference_routes()]
    return RouteTable([*ROUTES.routes, *_ASSETS, *own])


def _route(method: str, path: str, handler: Handler, dialect: Dialect = CHAT) -> Route:
    return Route(method, PREFIX + path, dialect, handler, need=Need.NODE)


def _inference_routes() -> Iterator[Route]:
    for route in ROUTES.routes:
        name = route.dialect.name
        if INFERENCE_PATHS.get(name) in (route.path, ""):
            handler = (
                route.handler
                if route.dialect is SDCPP_JOB
                else _submit_job
                if name in _JOB_SUBMISSIONS
                else _forward
            )
            yield _route(route.method, f"inference{route.path}", handler, route.dialect)
    for dialect in _ENGINES_OWN:
        yield _route("POST", f"inference{INFERENCE_PATHS[dialect.name]}", _forward, dialect)


def _forwarded(incoming: HttpRequest) -> tuple[Call, Plan]:
    """No routing here: the master has chosen, and names the model by its local ID."""
    incoming.target = incoming.target[len(_INFERENCE) :]
    call, yard = incoming.call(), incoming.gateway.yard
    call.timeout = None
    sent, task = call.model, call.dialect.task
    call.model = name = _name_in(incoming.headers.get(MODEL_HEADER, b"")) or sent or ""
    model = yard.running(task, name) if IF_LOADED_HEADER in incoming.headers else yard.find(name, task)
    if model is None:  # the master will try another node
        raise GatewayError(503, "model_not_loaded", f'This node cannot serve "{name[:200]}" at the moment.')
    if expected := incoming.headers.get(EXPECTS_HEADER):
        model = _expecting(_member(incoming).home, model, expected)
    # Where a decision chose a LoRA, the body has its name.
    return call, _plan(model, sent if task == "text" and sent != name else None)


@lru_cache(maxsize=64)
def _name_in(header: bytes) -> str:
    return unquote(header.decode("latin-1"))


@lru_cache(maxsize=64)
def _expecting(home: Home, model: Model, header: bytes) -> Model:
    backend = HomeBackend(home, model.name, read_identity(header))
    return Model(model.name, [Replica(backend)], model.card, tasks=model.tasks, owner=model.owner)


@lru_cache(maxsize=64)
def _plan(model: Model, lora: str | None) -> Plan:
    return Plan([Candidate(model, lora=lora)], sends_keep_alives=False)


def _forward(incoming: HttpRequest, sink: Sink) -> Awaitable[None]:
    call, plan = _forwarded(incoming)
    return deliver(call, plan, sink)


async def _submit_job(incoming: HttpRequest, sink: Sink) -> None:
    """A job outlives its request, and only this machine can hold the engine for it."""
    call, plan = _forwarded(incoming)
    job = await incoming.state.image_jobs.submit(plan.candidates[0].model, call)
    await sink.send(202, [JSON_HEADER], job)


def _member(incoming: HttpRequest) -> Member:
    return cast(Member, incoming.gateway.cluster)


def _body(incoming: HttpRequest, shape: type[T]) -> T:
    try:
        return read(shape, incoming.raw or b"{}", LARGEST_MESSAGE)
    except ValueError as error:
        raise invalid_request(f"The request body cannot be used: {str(error)[:500]}.") from None


def _acknowledged(act: Callable[[HttpRequest], Awaitable[None]]) -> Handler:
    async def answer(incoming: HttpRequest, sink: Sink) -> None:
        await act(incoming)
        await send_json(sink, {"ok": True})

    return answer


@_acknowledged
async def _register(incoming: HttpRequest) -> None:
    await cast(Master, _member(incoming)).register(_body(incoming, Registration))


@_acknowledged
async def _load(incoming: HttpRequest) -> None:
    order, yard = _body(incoming, Order), incoming.gateway.yard
    if order.model is None:
        raise invalid_request("model is required.", "model", "model_required")
    if order.task is None:
        await yard.load(order.model, order.lanes())
    else:
        call = Call(Dialect("", order.task), "POST", "/", {}, b"")
        yard.entry(order.model)
        (await yard.backend(order.model).lease(call)).release()


@_acknowledged
async def _unload(incoming: HttpRequest) -> None:
    order = _body(incoming, Order)
    await incoming.gateway.yard.unload(order.lanes() or LANES, order.model)


async def _export(incoming: HttpRequest, sink: Sink) -> None:
    await send_json(sink, await export_model(incoming.gateway.yard, _body(incoming, Order).model or ""))


async def _resolve(incoming: HttpRequest, sink: Sink) -> None:
    await send_json(sink, await resolve_model(incoming.gateway.yard, _body(incoming, Order).model or ""))


async def _look_up(incoming: HttpRequest, sink: Sink) -> None:
    held = await held_here(incoming.gateway.yard.assets.index, _body(incoming, AssetQuery).hashes)
    await send_json(sink, HeldAssets(held))


async def _look_up_everywhere(incoming: HttpRequest, sink: Sink) -> None:
    master, hashes = cast(Master, _member(incoming)), _body(incoming, AssetQuery).hashes
    held = [*await held_here(master.yard.assets.index, hashes), *await held_by(master.links(), hashes)]
    await send_json(sink, HeldAssets(held))


async def _lacking(incoming: HttpRequest, sink: Sink) -> None:
    await send_json(sink, await lacking_here(incoming.gateway.yard, _member(incoming).home.id))


async def _lacking_elsewhere(incoming: HttpRequest, sink: Sink) -> None:
    """On every machine but the one that asks, whose gateway need not be running."""
    master = cast(Master, _member(incoming))
    asker = master.node_at(_body(incoming, Registration).node_url)
    links = [node.link for node in master.nodes if node is not asker]
    on_nodes = await lacking_on(links, master.document.cluster.control_timeout)
    await send_json(sink, Lacking(on_nodes | (await lacking_here(master.yard, master.home.id)).nodes))


async def _runtimes(incoming: HttpRequest, sink: Sink) -> None:
    await send_json(sink, await _member(incoming).home.status())


async def _logs(incoming: HttpRequest, sink: Sink) -> None:
    query = _body(incoming, LogQuery)
    await send_json(sink, await _member(incoming).home.logs(query.model, query.after))


_ASSETS = [_route("POST", "assets/lookup", _look_up), _route("GET", "assets/{sha256}", send_asset)]
_MASTER = [
    _route("POST", "register", _register),
    _route("POST", "assets/lookup-cluster", _look_up_everywhere),
    _route("POST", "assets/lacking-cluster", _lacking_elsewhere),
]
_SLAVE = [
    _route(
        "GET", "models", lambda incoming, sink: sink.send(200, [JSON_HEADER], _member(incoming).home.holdings)
    ),
    _route(
        "GET", "runtime-status", lambda incoming, sink: send_json(sink, _member(incoming).home.activity())
    ),
    _route("GET", "runtimes", _runtimes),
    _route("POST", "logs", _logs),
    _route("GET", "assets/lacking", _lacking),
    _route("POST", "load", _load),
    _route("POST", "unload", _unload),
    _route("POST", "assets/export", _export),
    _route("POST", "assets/resolve", _resolve),
]
