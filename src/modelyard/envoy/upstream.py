"""Envoy as a lease: one attempt, inside which Envoy picks replicas and retries.

Invariants:
- Envoy forwards a request at most once. Any further call, such as a fallback, is made by the gateway.
- It is asked only for a model whose backends it is known to have, and only after the privacy gate.
- Retries, ejection and the per-try timeout are Envoy's. Every other timeout stays ours, and the reply
  is read, translated and accounted for by the same code as any other.
"""

import asyncio
import contextlib
from collections.abc import Awaitable, Iterable
from dataclasses import replace
from functools import lru_cache

from modelyard.config.schema.models.reliability import DecisionReliability
from modelyard.config.specs import ModelSpec
from modelyard.delivery.attempt import StreamRefused, attempt
from modelyard.delivery.backend import Endpoint, Lease
from modelyard.delivery.deliver import deliver
from modelyard.delivery.failure import AttemptFailed, Cause
from modelyard.delivery.http.reply import BackendReply
from modelyard.delivery.http.request import OutgoingRequest
from modelyard.delivery.model import Model
from modelyard.delivery.plan import Candidate, Plan
from modelyard.delivery.policy import Policy
from modelyard.delivery.replies.client import ClientSide
from modelyard.delivery.replies.sink import Sink
from modelyard.delivery.retries import call_model, report_failure, usable_replicas
from modelyard.delivery.timing.deadlines import NEVER, Deadline, Timeouts, explicit_timeout
from modelyard.envoy.own_errors import read_own_error
from modelyard.envoy.reply import EnvoyReply
from modelyard.envoy.return_path import ReturnPath
from modelyard.envoy.wiring import MODEL_HEADER, REPLICA_PLACE, REPLY_DETAILS
from modelyard.protocols.call import Call
from modelyard.protocols.errors import Headers
from modelyard.protocols.exchange import Exchange
from modelyard.protocols.trace import Trace

# When Envoy's total timeout ends a stream it cuts the connection. Ours ends it first, with an error.
_HEAD_START = 10.0
_ENVOYS_OWN = (b":", b"x-envoy-", b"x-forwarded-proto")  # without the last, Envoy finds no route


class _CannotForward(Exception):
    """A plugin set `host`, which Envoy would ignore, or Envoy could wait no longer."""


class Upstream(Lease):
    """What Envoy can do for one request. Its routes are known to reach the models in `carried`."""

    def __init__(
        self, return_path: ReturnPath, received: dict[bytes, bytes], carried: dict[str, ModelSpec]
    ) -> None:
        self.reply = EnvoyReply()
        self._return_path = return_path
        self._received = received
        self._carried = carried
        self._routing: Headers = []  # tell Envoy the model and its policy
        self._was_forwarded = False
        self._place = 0  # of the replica that Envoy chose

    @property
    def is_under_way(self) -> bool:
        """Envoy has the request, and an attempt is waiting for the rest of its response."""
        return self._was_forwarded and not (self.reply.is_complete or self.reply.is_closed)

    @property
    def has_read_response(self) -> bool:
        return self.reply.is_complete or self._return_path.is_complete

    async def call_model(
        self,
        client: ClientSide,
        candidate: Candidate,
        is_last: bool,
        to_respond: Deadline,
        explicit: Deadline,
    ) -> None:
        model, return_path = candidate.model, self._return_path
        if not return_path.is_handed_over.done() and self._reaches(model) and usable_replicas(model, client):
            with contextlib.suppress(_CannotForward, StreamRefused):
                return await self._attempt(client, candidate, is_last, to_respond, explicit)
        return_path.hand_over()
        await return_path.onward()
        return await call_model(client, candidate, is_last, to_respond, explicit)

    async def _attempt(
        self,
        client: ClientSide,
        candidate: Candidate,
        is_last: bool,
        to_respond: Deadline,
        explicit: Deadline,
    ) -> None:
        model, call, override = candidate.model, client.call, client.plan.reliability
        may_stream, loop = call.stream or to_respond is not NEVER, asyncio.get_running_loop()
        policy, overrides = _split_policy(model.policy(override), override, may_stream, call.timeout)
        self._routing = [(MODEL_HEADER.encode(), model.name_header[1]), *overrides]
        timeouts = Timeouts(policy, call.timeout, loop.time(), to_respond, explicit)
        model.in_flight += 1
        try:
            try:
                # Every replica of a carried model takes the same request, so any can prepare it.
                await attempt(client, candidate, model.replicas[0], timeouts, is_last, loop, self)
            finally:
                model.in_flight -= 1
                call.trace.backend = model.replicas[self._place].backend.name
        except AttemptFailed as failure:
            failure.is_final = failure.cause is not Cause.STATUS
            report_failure(client, model, failure)
            raise

    def _reaches(self, model: Model) -> bool:
        """A request may have been planned under one config and be routed under another."""
        spec = self._carried.get(model.name)
        origins = [isinstance(each.backend, Endpoint) and each.backend.pool.origin for each in model.replicas]
        return spec is not None and origins == [each.origin for each in spec.backends]

    async def send(self, request: OutgoingRequest, exchange: Exchange, trace: Trace) -> BackendReply:
        if b"host" in request.headers or self._return_path.is_handed_over.done():
            raise _CannotForward
        payload, reply = request.payload(), self.reply
        body = b"".join(payload) if isinstance(payload, list) else payload
        headers = {b"content-length": b"%d" % len(body), b"accept-encoding": b"identity", **request.headers}
        self._return_path.forward(
            [(b":path", request.target.encode()), *_ordinary(headers.items()), *self._routing],
            [name for name, _ in _ordinary(self._received.items()) if name not in headers],
            body,
        )
        self._was_forwarded, request.sent_at = True, reply.now()
        while not reply.status:
            await reply.more()
        return reply

    def release(self) -> None:
        self.reply.release()  # also if no headers came

    def on_headers(self, headers: dict[bytes, bytes], facts: dict[str, str], *, is_last: bool) -> None:
        if self.reply.status or self.reply.is_closed:
            return
        self._place = int(facts.get(REPLICA_PLACE) or 0)
        if (details := facts.get(REPLY_DETAILS, "")) != "via_upstream":
            self.reply.fail(read_own_error(details))
            return
        status = int(headers.pop(b":status"))
        if not is_last:
            self._return_path.replaceable_headers = list(headers)
        self.reply.on_headers(status, headers, is_last=is_last)

    def on_backend_lost(self, details: str) -> None:
        if self.reply.status:
            self.reply.close()
        else:
            self.reply.fail(read_own_error(details))


def deliver_through_envoy(call: Call, plan: Plan, sink: Sink) -> Awaitable[None]:
    if isinstance(call.proxy, Upstream):
        return deliver(call, plan, sink, call.proxy.call_model)
    return deliver(call, plan, sink)


def _ordinary(headers: Iterable[tuple[bytes, bytes]]) -> Headers:
    return [each for each in headers if not each[0].startswith(_ENVOYS_OWN)]


@lru_cache(maxsize=1024)
def _split_policy(
    policy: Policy, override: DecisionReliability | None, may_stream: bool, listener_timeout: float | None
) -> tuple[Policy, Headers]:
    """The policy that is left for the gateway to apply, and the headers that tell Envoy of a decision's."""
    values: dict[str, object] = {}
    if override is not None:
        for name, seconds in (
            ("timeout", override.total_timeout),
            ("per-try-timeout", override.per_try_timeout),
        ):
            if seconds is not None:
                values[f"upstream-rq-{name}-ms"] = seconds and max(round(seconds * 1000), 1)
        if override.retry_count is not None or override.retry_on:
            # Both or neither: to Envoy, conditions with no count mean one retry.
            values["max-retries"] = policy.retry_count
            values["retry-on"] = ",".join(sorted(policy.conditions))
        if policy.statuses and (override.retriable_status_codes or override.retry_on):
            values["retriable-status-codes"] = ",".join(map(str, sorted(policy.statuses)))
    if may_stream and (total := explicit_timeout(policy.total_timeout, listener_timeout)):
        values["upstream-rq-timeout-ms"] = round((total + _HEAD_START) * 1000)
    headers = [(f"x-envoy-{name}".encode(), str(value or 0).encode()) for name, value in values.items()]
    return replace(policy, per_try_timeout=None), headers
