"""A model's own limits: the requests and tokens a minute, and the concurrency, of all callers together.

With Valkey they are shared, except those of a local model, which each machine runs for itself. While Valkey
is away each process counts alone, since a provider's own 429 is better than refusing everything.
"""

import contextlib
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from modelyard.accounting.rate_limits import tokens_charged
from modelyard.base.limits import Quota
from modelyard.config.schema.models.providers import ModelLimits
from modelyard.config.specs import Config
from modelyard.delivery.capacity import NoRoom
from modelyard.delivery.model import Model
from modelyard.delivery.preparing.large_bodies import read_ahead
from modelyard.protocols.call import Call
from modelyard.protocols.neutral.estimate import input_tokens_of
from modelyard.stores.choice import open_shared_slots
from modelyard.stores.database import StoreError
from modelyard.stores.limits.counters import Counters, MemoryCounters, Meter
from modelyard.stores.limits.slots import MemorySlots, Slots


class _Stores(NamedTuple):
    counters: Counters
    slots: Slots


class ModelLimiter:
    """Lives as long as the process, so that a reload forgets nothing that is running."""

    def __init__(self) -> None:
        self._own = _Stores(MemoryCounters(), MemorySlots())
        self._shared_slots: Slots | None = None

    def adopt(self, config: Config, models: Mapping[str, Model], counters: Counters) -> None:
        """Gives each model its capacity. `counters` are those of the rate limits."""
        self._shared_slots = slots = self._shared_slots or open_shared_slots(config.document)
        for written in config.document.providers.models:
            if (model := models.get(name := written.name)) is None:
                continue  # a worker has only the remote ones
            is_remote = any(backend.origin for backend in config.models[name].backends)
            stores = _Stores(counters, slots) if slots and is_remote else self._own
            model.capacity = _Capacity(name, written.limits, stores, self._own) if written.limits else None

    async def close(self) -> None:
        if self._shared_slots is not None:
            await self._shared_slots.close()


@dataclass(frozen=True, slots=True)
class _Capacity:
    model: str
    limits: ModelLimits
    stores: _Stores
    stand_by: _Stores

    async def run(self, call: Call, work: Callable[[], Awaitable[None]]) -> None:
        if not (limit := self.limits.concurrency):
            return await self._within_rates(call, work)
        try:
            ticket = await (slots := self.stores.slots).take(self.model, limit)
        except StoreError:
            ticket = await (slots := self.stand_by.slots).take(self.model, limit)
        if ticket is None:
            raise NoRoom(self.model, f"is at its limit of {limit} at a time", 1)
        try:
            await self._within_rates(call, work)
        finally:
            await slots.give_back(self.model, ticket)

    async def _within_rates(self, call: Call, work: Callable[[], Awaitable[None]]) -> None:
        requests, tokens = self.limits.requests_per_minute or 0, self.limits.tokens_per_minute or 0
        if not (requests or tokens):
            return await work()
        if tokens:
            await read_ahead(call)
        quota, held = Quota(self.model, requests, tokens, 60), input_tokens_of(call) if tokens else 0
        meters = [Meter(quota, "model")]
        try:
            [count] = await (counters := self.stores.counters).take(meters, held)
        except StoreError:
            [count] = await (counters := self.stand_by.counters).take(meters, held)
        if count.exhausts(quota):
            amount = f"{requests} requests" if 0 < requests <= count.requests else f"{tokens} tokens"
            raise NoRoom(self.model, f"is at its limit of {amount} a minute", count.seconds_left)
        before = tokens_charged(call)
        try:
            await work()
        finally:
            if tokens:
                with contextlib.suppress(StoreError):  # the store has logged it
                    await counters.correct(meters, tokens_charged(call) - before - held)
