"""The metrics that are read off the running gateway when it is scraped."""

import asyncio
from collections import Counter
from collections.abc import Callable
from functools import partial

from modelyard.gateway.gateway import Gateway
from modelyard.gateway.model_health import ReplicaCondition, condition_of
from modelyard.telemetry.metrics import LabelValues, MetricFamily

_gauge = partial(MetricFamily, "gauge")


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

    def of_backends(name: str, text: str, read: Callable[[ReplicaCondition], float]) -> MetricFamily:
        return _gauge(name, text, ("model", "backend"), {labels: read(it) for labels, it in replicas.items()})

    are_open: dict[LabelValues, bool] = {(name,): it.breaker != "closed" for name, it in conditions.items()}
    return [
        _gauge("config_version", "Configs applied since the start.", (), {(): gateway.snapshot.version}),
        of_backends("backend_requests", "Requests that a backend is working on.", lambda it: it.in_flight),
        of_backends("backend_up", "1 unless the backend's health check fails.", lambda it: it.passes_checks),
        of_backends(
            "backend_ejected",
            "1 while the backend is ejected for its failures.",
            lambda it: now < it.ejected_until,
        ),
        _gauge("breaker_open", "1 while fallback skips the model, or only probes it.", ("model",), are_open),
    ]


async def _of_engines(gateway: Gateway) -> list[MetricFamily]:
    status, supervisor = await gateway.yard.status(), gateway.yard.supervisor
    queued, running, memory, engines = (Counter[LabelValues]() for _ in range(4))
    for batch in status.queue:
        queued[batch.model,] += batch.requests
    for each in status.runtimes:
        engines[each.model, each.state] += 1
        running[each.model,] += each.requests
        memory[each.model, "ram"] += each.ram
        memory[each.model, "vram"] += each.vram
    return [
        _gauge("queued_requests", "Requests waiting for a local model.", ("model",), queued),
        _gauge("engines", "Engine processes.", ("model", "state"), engines),
        _gauge("engine_requests", "Requests that an engine is working on.", ("model",), running),
        _gauge("engine_memory_bytes", "Memory that engines take.", ("model", "kind"), memory),
        MetricFamily(
            "counter",
            "engine_events",
            "Loads, unloads, failed loads and crashes.",
            ("model", "event"),
            dict(supervisor.event_counts),
        ),
    ]
