"""Turns `providers.models` into running models, keeping what a reload leaves unchanged."""

import asyncio
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from modelyard.config.origin import Origin
from modelyard.config.specs import BackendSpec, Card, ModelSpec
from modelyard.delivery.backend import Endpoint
from modelyard.delivery.clouds.endpoint import Endpoints
from modelyard.delivery.http.pool import ConnectionPool
from modelyard.delivery.model import Model
from modelyard.delivery.replicas.health import check_forever
from modelyard.delivery.replicas.replica import Replica
from modelyard.local.yard import Yard
from modelyard.protocols.editing.model_parameters import ParameterEdit


class Providers:
    """Lives as long as the process, and owns connections and health checks."""

    def __init__(self, yard: Yard, checks_health: Callable[[ModelSpec], bool] = lambda spec: True) -> None:
        self._yard = yard
        self._checks_health = checks_health
        self._pools: dict[Origin, ConnectionPool] = {}
        self._endpoints = Endpoints()
        self._running: dict[str, tuple[ModelSpec, Model]] = {}
        self._checks: dict[tuple[Model, Replica], asyncio.Task[None]] = {}

    def build(self, specs: Mapping[str, ModelSpec]) -> dict[str, Model]:
        """Models for a config that may yet be refused: nothing that is running changes."""
        return {name: self._model(spec) for name, spec in specs.items()}

    def adopt(self, specs: Mapping[str, ModelSpec], models: Mapping[str, Model]) -> None:
        """Make these the running models. Requests that began on the old ones finish on them."""
        self._running = {name: (specs[name], model) for name, model in models.items()}
        in_use = {backend.origin for spec in specs.values() for backend in spec.backends}
        for origin in self._pools.keys() - in_use:
            self._pools.pop(origin).close()
        for name, model in models.items():
            for spec, replica in zip(specs[name].backends, model.replicas, strict=True):
                replica.weight = spec.weight
                if isinstance(replica.backend, Endpoint):
                    replica.backend.name = spec.name
        self._update_health_checks(models.values())

    def _update_health_checks(self, models: Iterable[Model]) -> None:
        old_checks, self._checks = self._checks, {}
        for model in models:
            path = model.reliability.health_check_path
            is_checked = path and self._checks_health(self._running[model.name][0])
            for replica in model.replicas:
                if not (is_checked and isinstance(replica.backend, Endpoint)):
                    replica.passes_checks = True
                    continue
                check = old_checks.pop((model, replica), None)
                self._checks[model, replica] = check or asyncio.create_task(
                    check_forever(model.name, replica, replica.backend, model.reliability)
                )
        for check in old_checks.values():
            check.cancel()

    async def close(self) -> None:
        checks = list(self._checks.values())
        self.adopt({}, {})
        await asyncio.gather(*checks, return_exceptions=True)

    def _model(self, spec: ModelSpec) -> Model:
        old_spec, old = self._running.get(spec.name, (None, None))
        if old is not None and old_spec == spec:
            return old
        kept: list[tuple[BackendSpec, Replica]] = []
        if old is not None and old_spec is not None and old_spec.is_private == spec.is_private:
            kept = list(zip(old_spec.backends, old.replicas, strict=True))
        replicas = [_take_same(kept, backend) or self._replica(spec, backend) for backend in spec.backends]
        owner = spec.backends[0].provider if spec.backends else "modelyard"
        is_local = bool(spec.backends) and all(backend.origin is None for backend in spec.backends)
        kind = partial(LocalAlias, self._yard, spec.backends[0].model) if is_local else Model
        model = kind(
            spec.name, replicas, spec.card, reliability=spec.reliability, pricing=spec.pricing, owner=owner
        )
        model.is_listed = spec.is_listed
        if given := spec.parameters:
            model.parameters = ParameterEdit(given.remove, given.defaults, given.set)
        if old is not None and tuple(replicas) == old.replicas:
            model.breaker, model.speed = old.breaker, old.speed
        return model

    def _replica(self, model: ModelSpec, spec: BackendSpec) -> Replica:
        if spec.origin is None:
            return Replica(self._yard.backend(spec.model), spec.weight, spec.reasoning)
        if spec.origin not in self._pools:
            self._pools[spec.origin] = ConnectionPool(spec.origin)
        endpoint = self._endpoints.open(spec, self._pools[spec.origin], is_private=model.is_private)
        return Replica(endpoint, spec.weight, spec.reasoning)


def _take_same(kept: list[tuple[BackendSpec, Replica]], spec: BackendSpec) -> Replica | None:
    """A backend is the same under another name or weight: default names shift when one is inserted."""
    for index, (was, replica) in enumerate(kept):
        if replace(was, name=spec.name, weight=spec.weight) == spec:
            del kept[index]
            return replica
    return None


class LocalAlias(Model):
    """Its card is the document's, completed from its `.kcpps` on every read, since that file may change."""

    def __init__(self, yard: Yard, config_id: str, *args: Any, **kwargs: Any) -> None:
        self._yard = yard
        self._config_id = config_id
        super().__init__(*args, **kwargs)

    @property
    def card(self) -> Card:
        local = self._yard.find(self._config_id, "text")
        return local.card.under(self._declared) if local else self._declared

    @card.setter
    def card(self, card: Card) -> None:
        self._declared = card
