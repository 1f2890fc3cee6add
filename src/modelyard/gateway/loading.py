"""Loading and unloading a model for a client, and questions that are put only to a running engine."""

import asyncio
from collections.abc import Iterator

from modelyard.base.task import Task
from modelyard.delivery.ask import collect
from modelyard.delivery.backend import Backend
from modelyard.delivery.model import Model
from modelyard.delivery.remote_engine import RemoteEngine
from modelyard.delivery.replicas.replica import Replica
from modelyard.gateway.gateway import Gateway
from modelyard.local.backends import LocalBackend
from modelyard.protocols.call import Call


def local_names(model: Model | None) -> list[str]:
    """What the yard calls those of the model's backends that it runs."""
    backends = (replica.backend for replica in model.replicas) if model else ()
    return [backend.name for backend in backends if isinstance(backend, LocalBackend)]


def best_backend(model: Model, call: Call) -> Backend:
    """The backend that the call itself would be sent to."""
    return model.rotation.pick(model.replicas, (), call, asyncio.get_running_loop().time()).backend


def first_on_a_node(model: Model | None) -> RemoteEngine | None:
    return next(iter(_on_nodes(model)), None)


def is_loaded_on_a_node(model: Model | None) -> bool:
    return any(backend.state == "loaded" for backend in _on_nodes(model))


async def load_for(model: Model | None, call: Call) -> None:
    """Load what serving the call would, and no more, so that anyone who may send it may ask for this."""
    if model is None or not model.replicas:
        return
    backend = best_backend(model, call) if _on_nodes(model) else model.replicas[0].backend
    if isinstance(backend, RemoteEngine):
        await backend.load(call)
    else:
        (await backend.lease(call)).release()


async def load(gateway: Gateway, model: Model | None) -> None:
    """Load every lane of a model. In a cluster, one machine that has it is enough."""
    if model is not None and gateway.cluster and _on_nodes(model):
        alias = gateway.snapshot.config.models.get(model.name)
        for name in [it.model for it in alias.backends if it.origin is None] if alias else [model.name]:
            await gateway.cluster.load(name)
    else:
        for name in local_names(model):
            await gateway.yard.load(name)


async def unload(gateway: Gateway, model: Model | None) -> None:
    for name in local_names(model):
        await gateway.yard.unload(name=name)
    for backend in _on_nodes(model):
        await backend.unload()


async def ask_if_loaded(gateway: Gateway, model: Model | None, call: Call) -> bytes | None:
    """None if no running engine of the model serves the call. It never queues, and loads nothing."""
    for running in _running(gateway, model, call.dialect.task):
        if call.dialect.name in running.replicas[0].backend.contract(call).paths:
            return await collect(running, call)
    return None


def _running(gateway: Gateway, model: Model | None, task: Task) -> Iterator[Model]:
    """The model's running engines, busiest first: most questions are about a request under way."""
    for replica in sorted(model.replicas if model else (), key=lambda each: -each.in_flight):
        backend = replica.backend
        if isinstance(backend, LocalBackend) and (local := gateway.yard.running(task, backend.name)):
            yield local
        elif model and isinstance(backend, RemoteEngine) and (remote := backend.running(task)):
            yield Model(model.name, [Replica(remote)], model.card)


def _on_nodes(model: Model | None) -> list[RemoteEngine]:
    backends = (replica.backend for replica in model.replicas) if model else ()
    return [backend for backend in backends if isinstance(backend, RemoteEngine)]
