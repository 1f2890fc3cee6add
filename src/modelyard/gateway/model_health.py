"""How a provider model is doing, in this process and in the other workers together."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from modelyard.delivery.model import Model


class ReplicaCondition(NamedTuple):
    in_flight: int
    passes_checks: bool
    failures_in_a_row: int
    ejected_until: float  # on the event loop's clock, which a machine's processes share
    check_fault: str
    last_failure: str
    key_refusal: int


class ModelHealth(NamedTuple):
    in_flight: int
    breaker: str
    replicas: list[ReplicaCondition]


def condition_of(
    model: Model, now: float, other_workers: Iterable[Mapping[str, ModelHealth]] = ()
) -> ModelHealth:
    """Requests in flight are summed over the workers. For the rest, the worst state is reported."""
    replicas = [
        ReplicaCondition(
            it.in_flight,
            it.passes_checks,
            it.failures_in_a_row,
            it.ejected_until,
            it.check_fault,
            it.last_failure,
            it.key_refusal,
        )
        for it in model.replicas
    ]
    whole = ModelHealth(model.in_flight, model.breaker.state(now), replicas)
    for worker in other_workers:
        other = worker.get(model.name)
        if other and len(other.replicas) == len(replicas):  # they differ during a reload
            breaker = other.breaker if whole.breaker == "closed" or other.breaker == "open" else whole.breaker
            both = list(map(_together, whole.replicas, other.replicas))
            whole = ModelHealth(whole.in_flight + other.in_flight, breaker, both)
    return whole


def _together(one: ReplicaCondition, other: ReplicaCondition) -> ReplicaCondition:
    return ReplicaCondition(
        one.in_flight + other.in_flight,
        one.passes_checks and other.passes_checks,
        max(one.failures_in_a_row, other.failures_in_a_row),
        max(one.ejected_until, other.ejected_until),
        one.check_fault or other.check_fault,
        (one if one.failures_in_a_row >= other.failures_in_a_row else other).last_failure,
        one.key_refusal or other.key_refusal,
    )
