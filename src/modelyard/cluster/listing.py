"""Machines and their models, as the control API lists them."""

import asyncio
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import msgspec

from modelyard.cluster.host import ClusterHost
from modelyard.cluster.messages import ModelOffer, Resident
from modelyard.cluster.naming.registry import Registry, image_name
from modelyard.local.records import describe_capabilities, describe_loaded
from modelyard.protocols.errors import GatewayError


def describe_host(host: ClusterHost, role: str, problem: str | None) -> dict[str, Any]:
    return {
        "node_id": host.id,
        "node_url": host.url,
        "role": role,
        "available": host.is_available,
        "models": len(host.records),
        "loaded": sorted(name for name, it in host.residents().items() if "loaded" in it.states.values()),
        "failed": sorted(host.failures()),
        "requests": host.work(),
        "problem": problem,
        "broken": {name: it.problem for name, it in host.records.items() if it.problem},
    }


async def describe_status(host: ClusterHost, public_id: Callable[[ClusterHost, str], str]) -> dict[str, Any]:
    """What `/router/v1/runtimes` says on that machine, but with public IDs."""
    if not host.is_available:
        return {}
    try:
        status = msgspec.to_builtins(await host.status())
    except GatewayError as error:
        return {"problem": error.message}
    for key in ("runtimes", "queue", "events", "failures", "transfers"):
        for each in status[key]:
            each["model"] = public_id(host, each["model"])
    unreadable = [
        it.problem.partition(": ")[0] for it in host.records.values() if it.problem and not it.dialects
    ]
    status["problems"] = [
        it for it in status["problems"] if not it.startswith(tuple(unreadable))
    ]  # in `broken`
    return {"status": status}


async def describe_cluster_models(
    registry: Registry, home: ClusterHost, own: Iterable[Mapping[str, Any]], nodes: Iterable[ClusterHost]
) -> list[dict[str, Any]]:
    """One record for each model on each machine. `own` are this machine's, as it would list them alone."""
    described = [
        _present({**fields, "source": "master", **_names(registry, home, record)} if record else fields)
        for fields in own
        for record in [home.records.get(fields["local_id"])]
    ]
    for node in nodes:
        residents, failures = node.residents(), node.failures()
        for record in node.records.values():
            fields = _remote(record, residents.get(record.local_id)) | _names(registry, node, record)
            fields["failure"] = msgspec.to_builtins(failures.get(record.local_id))
            fields["available"] = node.is_available and bool(record.dialects) and not record.problem
            described.append(_present(fields))
        await asyncio.sleep(0)
    return described


def _present(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if value is not None}


def _names(registry: Registry, host: ClusterHost, record: ModelOffer) -> dict[str, Any]:
    public_id = registry.public_id(host, record.local_id)
    return {
        "public_id": public_id,
        "public_image_id": public_id and image_name(public_id, record),
        "node_id": host.id,
        "node_url": host.url or None,
        "problem": record.problem,
    }


def _remote(record: ModelOffer, resident: Resident | None) -> dict[str, Any]:
    states = resident.states if resident else {}
    return {
        "local_id": record.local_id,
        "filename": record.filename,
        "created": record.created,
        "size": record.size,
        "image_id": record.image_id,
        "served_names": record.served_names or None,
        "config_hash": record.config_hash,
        "model_hash": record.model_hash,
        "asset_state": record.asset_state,
        "backend_mode": record.backend_mode,
        "source": "slave",
        "state": states.get(record.main_task(record.local_id), "unloaded"),
        **describe_capabilities(record.dialects, "multimodal" in record.labels, record.context),
        **describe_loaded(record.dialects, states),
    }
