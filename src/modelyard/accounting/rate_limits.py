"""Limits on requests and tokens: the document's rules, and the quotas that a caller's key carries.

A request holds its estimated input tokens from the start, so that many at once cannot all slip under a
limit. The true count replaces the estimate when the reply has ended.
"""

import asyncio
import contextlib
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from modelyard.base.patterns import matches
from modelyard.config.specs import Config
from modelyard.delivery.plan import Inner, Plan, Stage
from modelyard.delivery.preparing.large_bodies import read_ahead
from modelyard.delivery.replies.sink import Sink
from modelyard.protocols.call import Call
from modelyard.protocols.errors import GatewayError, Headers
from modelyard.protocols.neutral.estimate import input_tokens_of
from modelyard.stores.database import StoreError
from modelyard.stores.limits.counters import Counters, Meter, MeterCount

_Reading = tuple[Meter, MeterCount]


class RateLimiter:
    """Compiled from one config. Its `counters` outlive reloads."""

    def __init__(self, config: Config, counters: Counters) -> None:
        settings = config.document.global_.services.ratelimit
        self.rules = [
            (rule.match, rule.quota(rule.name)) for provider in settings.providers for rule in provider.rules
        ]
        self.has_model_rules = any(match.model not in ("", "*") for match, _ in self.rules)
        self._counts_tokens = any(quota.tokens for _, quota in self.rules)
        self._fails_open = settings.fail_open
        self.counters = counters

    async def hold(self, call: Call) -> "Hold":
        """Count a call against the limits of its caller and of the name it asked for. Raises GatewayError."""
        counts_tokens = self._counts_tokens or any(quota.tokens for quota in call.caller.quotas)
        if counts_tokens:
            await read_ahead(call)
        meters, tokens = self.meters_as_asked(call), input_tokens_of(call) if counts_tokens else 0
        return Hold(self, call, meters, await self.take(meters, tokens), tokens, counts_tokens)

    async def admit(self, call: Call) -> None:
        """For a call that puts a backend to work, but is not routed and uses no tokens."""
        await self.take(self.meters_as_asked(call), 0)

    def meters_as_asked(self, call: Call) -> list[Meter]:
        own = [Meter(quota, "") for quota in call.caller.quotas]
        return own + self.meters(call, call.model) if self.rules else own

    def meters(self, call: Call, model: str | None) -> list[Meter]:
        caller = call.caller
        # A user is one person whichever key their proxy shows.
        holder = f"user {caller.user}" if caller.user else f"key {caller.key_id}"
        return [
            Meter(quota, holder)
            for match, quota in self.rules
            if _fits([caller.user], match.user) and _fits(caller.groups, match.group)
            if _fits([model], match.model)
        ]

    async def take(self, meters: list[Meter], tokens: int) -> list[_Reading]:
        try:
            counts = await self.counters.take(meters, tokens) if meters else []
        except StoreError as error:
            if self._fails_open:
                return []
            raise GatewayError(503, "store_unavailable", "Rate limits cannot be checked now.") from error
        readings = list(zip(meters, counts, strict=True))
        if spent := [(meter, count) for meter, count in readings if count.exhausts(meter.quota)]:
            raise _refusal(*max(spent, key=lambda reading: reading[1].seconds_left))
        return readings

    async def correct(self, meters: list[Meter], tokens: int) -> None:
        if meters and tokens:
            with contextlib.suppress(StoreError):  # the store has logged it
                await self.counters.correct(meters, tokens)


@dataclass(slots=True)
class Hold:
    """One call's claim on the limits, from its admission until its tokens are known."""

    _limiter: RateLimiter
    _call: Call
    _meters: list[Meter]
    _readings: list[_Reading]
    _tokens: int  # the estimate that is held on each meter
    _counts_tokens: bool
    _adding: asyncio.Lock | None = None

    async def add_chosen(self, model: str) -> None:
        """Count the call against the limits of the model that routing chose. Raises GatewayError."""
        if self._limiter.has_model_rules and model != self._call.model:
            await self.admit(model)

    async def admit(self, model: str) -> None:
        """Count the call on those of a model's meters that do not have it yet. Raises GatewayError."""
        if not self._limiter.has_model_rules:
            return
        self._adding = self._adding or asyncio.Lock()
        async with self._adding:  # a graph's parallel calls are one request
            added = [meter for meter in self._limiter.meters(self._call, model) if meter not in self._meters]
            self._readings += await self._limiter.take(added, self._tokens)
            self._meters += added

    async def refund(self) -> None:
        """For a call that was refused before its stage could run."""
        await self._limiter.correct(self._meters, -self._tokens)

    def headers(self) -> Headers:
        return _headers(self._readings, self._tokens)

    def stage(self) -> Stage | None:
        return self._count_tokens if self._counts_tokens else None

    async def _count_tokens(self, call: Call, plan: Plan, sink: Sink, inner: Inner) -> None:
        try:
            await inner(sink)
        finally:
            if self._limiter.has_model_rules:
                await self._correct_by_model(call)
            else:
                await self._limiter.correct(self._meters, tokens_charged(call) - self._tokens)

    async def _correct_by_model(self, call: Call) -> None:
        """Each call counts against the model that answered it, and all against the name asked for."""
        limiter, due = self._limiter, Counter(dict.fromkeys(self._meters, -self._tokens))
        for share in call.trace.charges:
            charged = {*limiter.meters_as_asked(call), *limiter.meters(call, share.model)}
            due.update(dict.fromkeys(charged, share.usage.input_tokens + share.usage.output_tokens))
        for tokens in set(due.values()):
            await limiter.correct([meter for meter, amount in due.items() if amount == tokens], tokens)


def tokens_charged(call: Call) -> int:
    return sum(share.usage.input_tokens + share.usage.output_tokens for share in call.trace.charges)


def _fits(names: Iterable[str | None], pattern: str) -> bool:
    return pattern in ("", "*") or any(matches(name, pattern) for name in names if name)


def _headers(readings: Sequence[_Reading], tokens: int, requests: int = 1) -> Headers:
    """Of the limit that is nearest to being reached, once this much more is counted."""
    nearest: tuple[int, int, float] | None = None
    for (quota, _), count in readings:
        for limit, used in (
            (quota.requests, count.requests + requests),
            (quota.tokens, count.tokens + tokens),
        ):
            if limit and (nearest is None or (limit - used) / limit < nearest[1] / nearest[0]):
                nearest = limit, max(limit - used, 0), count.seconds_left
    if nearest is None:
        return []
    limit, remaining, seconds = nearest
    return [
        (b"x-ratelimit-limit", b"%d" % limit),
        (b"x-ratelimit-remaining", b"%d" % remaining),
        (b"x-ratelimit-reset", b"%d" % math.ceil(seconds)),
    ]


def _refusal(meter: Meter, count: MeterCount) -> GatewayError:
    quota, wait = meter.quota, math.ceil(count.seconds_left)
    amount = (
        f"{quota.requests} requests" if 0 < quota.requests <= count.requests else f"{quota.tokens} tokens"
    )
    message = f'The limit "{quota.name}" of {amount} in {quota.seconds} s is reached. Try again in {wait} s.'
    headers = [(b"retry-after", b"%d" % wait), (b"x-vsr-response-path", b"rate_limited")]
    return GatewayError(
        429, "rate_limit_exceeded", message, headers=headers + _headers([(meter, count)], 0, 0)
    )
