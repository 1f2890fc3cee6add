"""Limits on requests and tokens: the document's rules, and the quotas that a caller's key carries.

A request holds its estimated input tokens from the start, so that many at once cannot all slip under a
limit. The true count replaces the estimate when the reply has ended.
"""

import asyncio
import contextlib
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Self

from modelyard.base.patterns import matches
from modelyard.config.specs import Config
from modelyard.delivery.large_bodies import read_ahead
from modelyard.delivery.model import ModelSource
from modelyard.delivery.plan import Inner, Plan
from modelyard.delivery.replies.sink import Sink
from modelyard.protocols.call import Call
from modelyard.protocols.errors import GatewayError, Headers
from modelyard.protocols.neutral.estimate import input_tokens_of
from modelyard.routing.outcome import RoutedPlan
from modelyard.routing.router import Router
from modelyard.stores.choice import open_counters
from modelyard.stores.counters import Count, Counters, Meter
from modelyard.stores.database import StoreError

_Reading = tuple[Meter, Count]


class RateLimiter:
    """One of a router's resources. Its counts outlive reloads."""

    def __init__(self, config: Config, counters: Counters) -> None:
        settings = config.document.global_.services.ratelimit
        self.rules = [
            (rule.match, rule.quota(rule.name)) for provider in settings.providers for rule in provider.rules
        ]
        self._fails_open = settings.fail_open
        self._counters = counters

    @classmethod
    async def open(cls, config: Config, models: ModelSource, previous: Self | None) -> Self:
        return cls(config, previous._counters if previous else open_counters(config.document))

    async def close(self) -> None:
        await self._counters.close()

    async def route(self, router: Router, call: Call) -> Plan:
        """Admit the call and route it. A refusal comes before routing unless it hangs on the model chosen."""
        meters = self._meters_as_asked(call)
        counts_tokens = any(quota.tokens for quota in (*call.caller.quotas, *(it for _, it in self.rules)))
        if counts_tokens:
            await read_ahead(call)
        held = input_tokens_of(call) if counts_tokens else 0
        readings = await self._take(meters, held)
        try:
            plan = await router.route(call)
            is_graph = _has_graph(plan)
            if plan.candidates and not is_graph and (chosen := plan.candidates[0].model.name) != call.model:
                readings += await self._take_for(call, meters, held, chosen)
        except BaseException:
            await self._correct(meters, -held)
            raise
        if readings:
            plan.headers = [*plan.headers, *_headers(readings, held)]
        if is_graph or plan.fallback is not None:
            plan.admit = partial(self._admit_model, call, meters, held, asyncio.Lock())
        if counts_tokens:
            plan.stages = (partial(self._count_tokens, meters, held), *plan.stages)
        return plan

    async def admit(self, call: Call) -> None:
        """For a call that puts a backend to work, but is not routed and uses no tokens."""
        await self._take(self._meters_as_asked(call), 0)

    async def _admit_model(
        self, call: Call, meters: list[Meter], held: int, turn: asyncio.Lock, model: str
    ) -> None:
        async with turn:  # a graph's parallel calls are one request
            await self._take_for(call, meters, held, model)

    async def _take_for(self, call: Call, meters: list[Meter], held: int, model: str) -> list[_Reading]:
        """Count the call on those of a model's meters that are not yet among `meters`, and add them."""
        later = [meter for meter in self._meters(call, model) if meter not in meters]
        readings = await self._take(later, held)
        meters += later
        return readings

    def _meters_as_asked(self, call: Call) -> list[Meter]:
        return [Meter(quota, "") for quota in call.caller.quotas] + self._meters(call, call.model)

    def _meters(self, call: Call, model: str | None) -> list[Meter]:
        caller = call.caller
        # A user is one person whichever key their proxy shows.
        holder = f"user {caller.user}" if caller.user else f"key {caller.key_id}"
        return [
            Meter(quota, holder)
            for match, quota in self.rules
            if _fits([caller.user], match.user) and _fits(caller.groups, match.group)
            if _fits([model], match.model)
        ]

    async def _take(self, meters: list[Meter], tokens: int) -> list[_Reading]:
        try:
            counts = await self._counters.take(meters, tokens) if meters else []
        except StoreError as error:
            if self._fails_open:
                return []
            raise GatewayError(503, "store_unavailable", "Rate limits cannot be checked now.") from error
        readings = list(zip(meters, counts, strict=True))
        if spent := [(meter, count) for meter, count in readings if count.exhausts(meter.quota)]:
            raise _refusal(*max(spent, key=lambda reading: reading[1].seconds_left))
        return readings

    async def _count_tokens(
        self, meters: list[Meter], held: int, call: Call, plan: Plan, sink: Sink, inner: Inner
    ) -> None:
        try:
            await inner(sink)
        finally:
            # Each call counts against the model that answered it, and all against the name asked for.
            due = Counter(dict.fromkeys(meters, -held))
            for model, usage in call.trace.charges:
                charged = {*self._meters_as_asked(call), *self._meters(call, model)}
                due.update(dict.fromkeys(charged, usage.input_tokens + usage.output_tokens))
            for tokens in set(due.values()):
                await self._correct([meter for meter, amount in due.items() if amount == tokens], tokens)

    async def _correct(self, meters: list[Meter], tokens: int) -> None:
        if meters and tokens:
            with contextlib.suppress(StoreError):  # the store has logged it
                await self._counters.correct(meters, tokens)


def _fits(names: Iterable[str | None], pattern: str) -> bool:
    return pattern in ("", "*") or any(matches(name, pattern) for name in names if name)


def _has_graph(plan: Plan) -> bool:
    return isinstance(plan, RoutedPlan) and plan.decision is not None and plan.decision.settings.has_graph


def _headers(readings: Sequence[_Reading], tokens: int, requests: int = 1) -> Headers:
    """Of the limit that is nearest to being reached, once this much more is counted."""
    limits = [
        (limit, max(limit - used, 0), count.seconds_left)
        for (quota, _), count in readings
        for limit, used in (
            (quota.requests, count.requests + requests),
            (quota.tokens, count.tokens + tokens),
        )
        if limit
    ]
    if not limits:
        return []
    limit, remaining, seconds = min(limits, key=lambda each: each[1] / each[0])
    return [
        (b"x-ratelimit-limit", b"%d" % limit),
        (b"x-ratelimit-remaining", b"%d" % remaining),
        (b"x-ratelimit-reset", b"%d" % math.ceil(seconds)),
    ]


def _refusal(meter: Meter, count: Count) -> GatewayError:
    quota, wait = meter.quota, math.ceil(count.seconds_left)
    amount = (
        f"{quota.requests} requests" if 0 < quota.requests <= count.requests else f"{quota.tokens} tokens"
    )
    message = f'The limit "{quota.name}" of {amount} in {quota.seconds} s is reached. Try again in {wait} s.'
    headers = [(b"retry-after", b"%d" % wait), (b"x-vsr-response-path", b"rate_limited")]
    return GatewayError(
        429, "rate_limit_exceeded", message, headers=headers + _headers([(meter, count)], 0, 0)
    )
