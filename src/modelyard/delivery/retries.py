"""One call to one model: pick a replica, try it, and try again as the policy allows."""

import asyncio
import logging
import random
from collections.abc import Sequence

from modelyard.delivery.attempt import StreamRefused, attempt
from modelyard.delivery.failure import AttemptFailed, Cause
from modelyard.delivery.model import Model
from modelyard.delivery.plan import Candidate
from modelyard.delivery.policy import retry_slots
from modelyard.delivery.preparing.large_bodies import read_ahead
from modelyard.delivery.replicas.replica import Replica
from modelyard.delivery.replies.client import ClientSide
from modelyard.delivery.timing.deadlines import NEVER, Deadline, Timeouts
from modelyard.protocols.errors import GatewayError
from modelyard.protocols.trace import FailedAttempt, Share

log = logging.getLogger(__name__)

MOST_REQUESTS_PER_MODEL = 50_000
_MOST_CATCH_UPS = 4  # for one call, while its model's holders are edited one after another
_chance = random.Random()


def usable_replicas(model: Model, client: ClientSide) -> Sequence[Replica]:
    """The one gate before every lease, so that no path can take a private prompt elsewhere."""
    if client.call.caller.private_only:
        return [replica for replica in model.rotation.replicas if replica.backend.is_private]
    return model.rotation.replicas


async def call_model(
    client: ClientSide,
    candidate: Candidate,
    is_last_candidate: bool = True,
    to_respond: Deadline = NEVER,
    explicit_to_respond: Deadline = NEVER,
) -> None:
    model, call, loop = candidate.model, client.call, asyncio.get_running_loop()
    if model.rotation.reads_requests:
        await read_ahead(call)
    replicas = usable_replicas(model, client)
    if not replicas or model.in_flight >= MOST_REQUESTS_PER_MODEL:
        raise _refusal(model, has_replicas=bool(replicas))
    policy, now = model.policy(client.plan.reliability), loop.time()
    is_patient = (fallback := client.plan.fallback) is not None and fallback.is_untimed and not call.stream
    timeouts = Timeouts(policy, call.timeout, now, to_respond, explicit_to_respond, is_patient, call.stream)
    tried: list[Replica] = []
    waits_for_a_new_engine = is_last_candidate  # once, and only with no other model to go to
    catch_ups = 0
    model.in_flight += 1
    try:
        while True:
            replica = model.rotation.pick(replicas, tried, call, now)
            may_retry = len(tried) < policy.retry_count
            replica.in_flight += 1
            try:
                is_last = is_last_candidate and not may_retry
                await attempt(client, candidate, replica, timeouts, is_last, loop)
            except StreamRefused:
                now = loop.time()
                continue
            except AttemptFailed as failure:
                may_catch_up = catch_ups < _MOST_CATCH_UPS and not client.started_by
                if may_catch_up and (current := await _catch_up(client, model, replica, failure)):
                    replicas, catch_ups, now = current, catch_ups + 1, loop.time()
                    continue
                _note_failure(client, model, replica, failure, loop.time())
                model.retrying.discard(client)
                if failure.met_a_hung_engine and waits_for_a_new_engine and not client.started_by:
                    waits_for_a_new_engine, now = False, loop.time()
                    continue
                has_slot = len(model.retrying) < retry_slots(model.reliability, model.in_flight)
                if client.started_by or not (may_retry and has_slot and policy.retries(failure)):
                    raise
                tried.append(replica)
                wait = policy.wait_before(len(tried), failure, _chance)
                limit = timeouts.before_response(replica.backend)
            except asyncio.CancelledError:
                if call.trace.was_answered:
                    replica.failures_in_a_row = replica.key_refusal = 0
                raise
            else:
                replica.failures_in_a_row = replica.key_refusal = 0
                return
            finally:
                replica.in_flight -= 1
            model.retrying.add(client)
            await _pause(wait, limit)
            now = loop.time()
    finally:
        model.in_flight -= 1
        model.retrying.discard(client)


async def _catch_up(
    client: ClientSide, model: Model, replica: Replica, failure: AttemptFailed
) -> Sequence[Replica]:
    """The replicas to choose from anew, if this one has become another model. That spends no retry."""
    return usable_replicas(model, client) if await model.catch_up(replica, failure) else ()


async def _pause(seconds: float, limit: Deadline) -> None:
    left = limit.at - asyncio.get_running_loop().time()
    await asyncio.sleep(min(seconds, left))
    if seconds >= left:
        raise limit.failure()


def _note_failure(
    client: ClientSide, model: Model, replica: Replica, failure: AttemptFailed, now: float
) -> None:
    summary = failure.summary  # before the report adds names to its message
    report_failure(client, model, failure)
    if failure.is_backends_fault:
        replica.last_failure = summary
        model.rotation.note_failure(replica, now)
    elif failure.error.status < 500:
        replica.failures_in_a_row = 0
        if failure.cause is Cause.STATUS:
            replica.key_refusal = failure.error.status if failure.error.status in (401, 403) else 0


def report_failure(client: ClientSide, model: Model, failure: AttemptFailed) -> None:
    error, trace = failure.error, client.call.trace
    name, backend = trace.model or model.name, trace.backend or ""
    trace.failed_attempts += (FailedAttempt(name, backend, error.status, error.message),)
    if client.started_by is None and (usage := trace.estimate or trace.usage):
        # A provider bills the work that it did, whether or not anyone waited for it.
        trace.given_up += (Share(name, usage),)
        trace.estimate = trace.usage = None
    if failure.is_backends_fault:
        said = failure.for_the_log
        log.warning('Backend "%s" of "%s" failed with %d: %.500r', backend, model.name, error.status, said)
    if failure.cause not in (Cause.STATUS, Cause.OVERLOADED):
        error.message = f'Backend "{backend}" of model "{model.name}" failed: {error.message}'


def _refusal(model: Model, *, has_replicas: bool) -> Exception:
    if has_replicas:
        message = f'Model "{model.name}" has {MOST_REQUESTS_PER_MODEL} requests in flight. Try again shortly.'
        error = GatewayError(503, "overloaded", message, headers=[(b"retry-after", b"1")])
        return AttemptFailed(Cause.OVERLOADED, error)
    if model.replicas:
        message = f'This request may go to private models only, and "{model.name}" is not one.'
        return GatewayError(403, "private_only", message)
    message = f'Model "{model.name}" has no backend. Give it backend_refs.'
    return AttemptFailed(Cause.OVERLOADED, GatewayError(503, "no_backend", message))
