"""Provider models as they are running: their backends' health, ejections and breakers."""

import asyncio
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
async def backends(gateway: RunningGateway) -> Response:
    """Each provider model with its card, price and breaker, and its backends with their health."""
    snapshot, now, records = gateway.snapshot, asyncio.get_running_loop().time(), []
    for index, written in enumerate(snapshot.config.document.providers.models):
        spec, model = snapshot.config.models[written.name], snapshot.models.aliases[written.name]
        condition = condition_of(model, now, gateway.other_workers)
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
    elif spec.origin is None:
        health = replica.backend.state
    else:
        health = "unchecked" if not is_checked else "healthy" if condition.passes_checks else "unhealthy"
    return {
        "name": spec.name,
        "provider": spec.provider,
        "url": spec.url,
        "model": spec.model,
        "weight": replica.weight,
        "health": health,
        "lacks_key": not spec.secret and bool(written.api_key_env or written.api_key_stored),
        "in_flight": condition.in_flight,
        "failures_in_a_row": condition.failures_in_a_row,
        "ejected_for_seconds": max(condition.ejected_until - now, 0),
    }
