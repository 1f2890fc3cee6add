"""The metrics that are read off the running gateway when it is scraped."""

import asyncio
from collections import Counter

from modelyard.gateway.gateway import Gateway
from modelyard.gateway.model_health import condition_of
from modelyard.telemetry.metrics import Labels, MetricFamily


async def read_gauges(gateway: Gateway) -> list[MetricFamily]:
    return [*_of_providers(gateway), *await _of_engines(gateway)]


def _of_providers(gateway: Gateway) -> list[MetricFamily]:
    now, models = asyncio.get_running_loop().time(), gateway.snapshot.models.aliases
    conditions = {name: condition_of(it, now, gateway.other_workers) for name, it in models.items()}
    replicas = {
        (name, replica.backend.name): condition
        for name, model in models.items()
        for replica, condition in zip(model.replicas, conditions[name].replicas, strict=True)
    }
    place = ("model", "backend")
    return [
        MetricFamily(
            "gauge", "config_version", "Configs applied since the start.", (), {(): gateway.snapshot.version}
        ),
        MetricFamily(
            "gauge",
            "backend_requests",
            "Requests that a backend is working on.",
            place,
            {labels: replica.in_flight for labels, replica in replicas.items()},
        ),
        MetricFamily(
            "gauge",
            "backend_up",
            "1 unless the backend's health check fails.",
            place,
            {labels: replica.passes_checks for labels, replica in replicas.items()},
        ),
        MetricFamily(
            "gauge",
            "backend_ejected",
            "1 while the backend is ejected for its failures.",
            place,
            {labels: now < replica.ejected_until for labels, replica in replicas.items()},
        ),
        MetricFamily(
            "gauge",
            "breaker_open",
            "1 while fallback skips the model, or only probes it.",
            ("model",),
            {(name,): it.breaker != "closed" for name, it in conditions.items()},
        ),
    ]


async def _of_engines(gateway: Gateway) -> list[MetricFamily]:
    status, supervisor = await gateway.yard.status(), gateway.yard.supervisor
    queued, running, memory, engines = (Counter[Labels]() for _ in range(4))
    for batch in status.queue:
        queued[batch.model,] += batch.requests
    for each in status.runtimes:
        engines[each.model, each.state] += 1
        running[each.model,] += each.requests
        memory[each.model, "ram"] += each.ram
        memory[each.model, "vram"] += each.vram
    return [
        MetricFamily("gauge", "queued_requests", "Requests waiting for a local model.", ("model",), queued),
        MetricFamily("gauge", "engines", "Engine processes.", ("model", "state"), engines),
        MetricFamily(
            "gauge", "engine_requests", "Requests that an engine is working on.", ("model",), running
        ),
        MetricFamily("gauge", "engine_memory_bytes", "Memory that engines take.", ("model", "kind"), memory),
        MetricFamily(
            "counter",
            "engine_events",
            "Loads, unloads, failed loads and crashes.",
            ("model", "event"),
            dict(supervisor.event_counts),
        ),
    ]
