"""Carries out a plan: each candidate in turn, until one answers."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any

from modelyard.delivery.capacity import NoRoom
from modelyard.delivery.failure import AttemptFailed, Cause
from modelyard.delivery.plan import AdmitModel, Candidate, FallbackPolicy, Plan
from modelyard.delivery.replicas.breaker import COOLING
from modelyard.delivery.replies.client import ClientSide
from modelyard.delivery.replies.sink import Sink
from modelyard.delivery.retries import call_model, usable_replicas
from modelyard.delivery.timing.deadlines import NEVER, Deadline, deadline
from modelyard.protocols.call import Call
from modelyard.protocols.errors import ContextOverflow, GatewayError

log = logging.getLogger(__name__)

# Of the 4xx, these say something about the backend or its account rather than the client.
_PUSHBACK = (401, 402, 408, 429)

CallModel = Callable[[ClientSide, Candidate, bool, Deadline, Deadline], Awaitable[None]]


async def deliver(call: Call, plan: Plan, sink: Sink, call_model: CallModel = call_model) -> None:
    """Raises GatewayError if the sink has been given nothing, or only audio. Other streams end in it."""
    client = ClientSide(call, plan, sink)
    if plan.admit is not None:
        call_model = _once_admitted(plan.admit, call_model)
    try:
        if plan.fallback is not None and (
            len(plan.candidates) > 1 or plan.fallback.breaker.honor_retry_after
        ):
            await _Chain(client, plan.fallback, call_model).run()
        elif (first := plan.candidates[0]).model.capacity is None:
            await call_model(client, first, True, NEVER, NEVER)
        else:
            await _call_first_with_room(client, call_model)
    except AttemptFailed as failure:
        if client.started_by is None:
            raise failure.error from None
        call.trace.error = failure.error
        await sink.end(client.started_by.fail(failure.error))


def _once_admitted(admit: AdmitModel, call_model: CallModel) -> CallModel:
    async def call(
        client: ClientSide, to: Candidate, is_last: bool, limit: Deadline, explicit: Deadline
    ) -> None:
        await admit(to.name)
        await call_model(client, to, is_last, limit, explicit)

    return call


def _within_limits(call_model: CallModel, client: ClientSide, to: Candidate, *how: Any) -> Awaitable[None]:
    if (capacity := to.model.capacity) is None:
        return call_model(client, to, *how)
    return capacity.run(client.call, partial(call_model, client, to, *how))


async def _call_first_with_room(client: ClientSide, call_model: CallModel) -> None:
    """Spilling over is not fallback: only one model is sent the call."""
    refusals = []
    for candidate in client.plan.candidates:
        try:
            return await _within_limits(call_model, client, candidate, True, NEVER, NEVER)
        except NoRoom as refusal:
            client.call.trace.pass_over(candidate.name, refusal.reason)
            refusals.append(refusal)
    raise _soonest(refusals)


def _soonest(refusals: Sequence[NoRoom]) -> NoRoom:
    return min(refusals, key=lambda each: each.seconds)


class _Chain:
    """Cross-model fallback."""

    def __init__(self, client: ClientSide, policy: FallbackPolicy, call_model: CallModel) -> None:
        self._call_model = call_model
        self._client = client
        self._policy = policy
        self._now = asyncio.get_running_loop().time
        self._began = self._now()
        self._exempt_seconds = 0.0  # seconds spent on models to which the default timeouts do not apply

    async def run(self) -> None:
        client, policy = self._client, self._policy
        # With every breaker open there is nothing to lose by trying the best candidate.
        waiting = self._admitted(client.plan.candidates) or [client.plan.candidates[0]]
        failure: AttemptFailed | None = None
        refusals: list[NoRoom] = []
        while waiting:
            candidate = waiting.pop(0)
            is_last = not waiting or client.candidates_tried >= policy.max_attempts
            try:
                return await self._try(candidate, is_last)
            except NoRoom as refusal:
                client.call.trace.pass_over(candidate.name, refusal.reason)
                refusals.append(refusal)
                continue
            except AttemptFailed as latest:
                failure = latest
            except GatewayError:
                # If a fallback cannot take the call, report the failure that led to it.
                if failure is None:
                    raise
            status, waiting = failure.error.status, self._admitted(waiting)
            is_over = is_last or not waiting or client.started_by or self._now() >= self._chain_deadline().at
            # Routing would have passed over a model with too small a window, but it only estimates.
            moves_on = policy.moves_on_after(status) or isinstance(failure.error, ContextOverflow)
            if is_over or failure.is_final or not moves_on:
                raise failure
            log.warning(
                'Falling back from "%s" to "%s" after %d: %.500r',
                *(candidate.name, waiting[0].name, status, failure.for_the_log),
            )
            client.candidates_tried += 1
        raise failure or _soonest(refusals)

    def _admitted(self, candidates: Sequence[Candidate]) -> list[Candidate]:
        now, breaker = self._now(), self._policy.breaker
        ready: list[Candidate] = []
        cooling: list[Candidate] = []
        for each in candidates:
            if not usable_replicas(each.model, self._client):
                self._client.call.trace.pass_over(each.name, "has no backend for this request")
            elif each.breaker.admits(breaker, now):
                ready.append(each)
            else:
                self._client.call.trace.pass_over(each.name, COOLING)
                cooling.append(each)
        return ready + cooling if breaker.when_open == "try_last" else ready

    async def _try(self, candidate: Candidate, is_last: bool) -> None:
        policy, breaker, began = self._policy, candidate.breaker, self._now()
        if policy.breaker.honor_retry_after and began < breaker.asked_to_wait_until:
            raise NoRoom(candidate.name, "has asked for a pause", breaker.asked_to_wait_until - began)
        limit, explicit = (NEVER, NEVER) if policy.is_untimed else self._deadlines(began)
        is_probe = breaker.enter()
        try:
            await _within_limits(self._call_model, self._client, candidate, is_last, limit, explicit)
        except AttemptFailed as failure:
            if failure.is_backends_fault or self._is_pushback(failure):
                breaker.note_failure(policy.breaker, self._now(), failure.retry_after)
            is_local = any(replica.backend.is_local for replica in candidate.model.replicas)
            if is_local or self._client.unstreamable is candidate.model:
                self._exempt_seconds += self._now() - began
            raise
        except asyncio.CancelledError:
            if self._client.call.trace.was_answered:
                breaker.note_success(began)
            raise
        else:
            breaker.note_success(began)
        finally:
            if is_probe:
                breaker.end_probe()

    def _deadlines(self, began: float) -> tuple[Deadline, Deadline]:
        """For a response to start: by every timeout, and by the written ones alone."""
        policy, chain = self._policy, self._chain_deadline()
        own = deadline(began, policy.per_attempt_timeout, "fallback's per_attempt_timeout")
        return min(chain, own), min(
            chain if "total_timeout" in policy.written else NEVER,
            own if "per_attempt_timeout" in policy.written else NEVER,
        )

    def _is_pushback(self, failure: AttemptFailed) -> bool:
        """What is said to a caller's own provider key must not keep others from the model."""
        status, has_own_keys = failure.error.status, bool(self._client.call.caller.upstream_keys)
        is_listed = status in _PUSHBACK and status in self._policy.retryable_status_codes
        return is_listed and failure.cause is Cause.STATUS and not has_own_keys

    def _chain_deadline(self) -> Deadline:
        exempt = 0.0 if "total_timeout" in self._policy.written else self._exempt_seconds
        return deadline(self._began + exempt, self._policy.total_timeout, "fallback's total_timeout")
