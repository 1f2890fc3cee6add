"""Provider models as they are running: their backends' health, ejections and breakers."""

import asyncio
from itertools import repeat
from typing import Any

from fastapi import APIRouter, Response

from modelyard.config.schema.models.providers import BackendRef, ProviderModel
from modelyard.config.specs import BackendSpec, ModelSpec
from modelyard.delivery.model import Model
from modelyard.delivery.replicas.replica import Replica
from modelyard.gateway.model_health import ModelHealth, ReplicaCondition, condition_of
from modelyard.protocols.body import encode_json
from modelyard.server.control.dependencies import RunningGateway

router = APIRouter(tags=["providers"])

_MODELS_PER_TURN = 50


@router.get("/backends")
async def backends(gateway: RunningGateway, failing: bool = False) -> Response:
    """Each provider model with its card, price and breaker, and its backends with their health.

    With `failing`, only the models that have a backend with a `problem`.
    """
    snapshot, now, records = gateway.snapshot, asyncio.get_running_loop().time(), []
    for index, written in enumerate(snapshot.config.document.providers.models):
        spec, model = snapshot.config.models[written.name], snapshot.models.aliases[written.name]
        condition = condition_of(model, now, gateway.other_workers)
        if not failing or any(
            map(
                _problem, written.backend_refs, spec.backends, model.replicas, condition.replicas, repeat(now)
            )
        ):
            records.append(_describe(written, spec, model, condition, now))
        if index % _MODELS_PER_TURN == 0:
            await asyncio.sleep(0)  # streams go first
    return Response(encode_json({"data": records}), media_type="application/json")


def _describe(
    written: ProviderModel, spec: ModelSpec, model: Model, condition: ModelHealth, now: float
) -> dict[str, Any]:
    is_checked = bool(model.reliability.health_check_path)
    return {
        "name": spec.name,
        "catalog": written.catalog,
        "private": spec.is_private,
        "context_window": model.card.context_window,
        "capabilities": sorted(model.card.capabilities),
        "pricing": spec.pricing and spec.pricing.describe(),
        "in_flight": condition.in_flight,
        "breaker": condition.breaker,
        "backends": [
            _backend(*each, now, is_checked=is_checked)
            for each in zip(
                written.backend_refs, spec.backends, model.replicas, condition.replicas, strict=False
            )
        ],
    }


def _backend(
    written: BackendRef,
    spec: BackendSpec,
    replica: Replica,
    condition: ReplicaCondition,
    now: float,
    *,
    is_checked: bool,
) -> dict[str, Any]:
    if now < condition.ejected_until:
        health = "ejected"
    elif not condition.passes_checks:
        health = "unhealthy"
    elif _is_failing(spec, replica, condition) or condition.key_refusal:
        health = "failing"
    elif spec.origin is None:
        health = replica.backend.state
    else:
        health = "healthy" if is_checked else "unchecked"
    return {
        "name": spec.name,
        "provider": spec.provider,
        "url": spec.url,
        "model": spec.model,
        "weight": replica.weight,
        "health": health,
        "problem": _problem(written, spec, replica, condition, now),
        "lacks_key": _lacks_key(written, spec),
        "in_flight": condition.in_flight,
        "failures_in_a_row": condition.failures_in_a_row,
        "ejected_for_seconds": max(condition.ejected_until - now, 0),
    }


def _problem(
    written: BackendRef, spec: BackendSpec, replica: Replica, condition: ReplicaCondition, now: float
) -> str | None:
    if not condition.passes_checks:
        return f"Its health check failed: {condition.check_fault.removesuffix('.')}."
    if now < condition.ejected_until or _is_failing(spec, replica, condition):
        return f"Last failure: {condition.last_failure.removesuffix('.')}."
    if _lacks_key(written, spec):
        return "Its key is missing. Set its variable, or type the key again under Models."
    if status := condition.key_refusal:
        if spec.secret:
            return f"It refused our key with status {status}. Check the key, and what it is allowed to use."
        return f"It refused our request with status {status}. Check its credentials, or give it a key."
    return None


def _is_failing(spec: BackendSpec, replica: Replica, condition: ReplicaCondition) -> bool:
    """A local model may have been loaded since, under its own name."""
    return condition.failures_in_a_row > 0 and (spec.origin is not None or replica.backend.state != "loaded")


def _lacks_key(written: BackendRef, spec: BackendSpec) -> bool:
    return not spec.secret and bool(written.api_key_env or written.api_key_stored)
