"""Envoy as a backend: one attempt, inside which Envoy picks replicas and retries.

Its response is fed into an ordinary connection, so it is read, translated and timed as any other is.
"""

import asyncio
import contextlib
from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache

from modelyard.config.schema.models.reliability import DecisionReliability
from modelyard.config.specs import ModelSpec
from modelyard.delivery.attempt import Attempt, StreamRefused
from modelyard.delivery.backend import Backend, Contract, Endpoint, Lease
from modelyard.delivery.deadlines import NEVER, Deadline, Timeouts, written_timeout
from modelyard.delivery.failure import AttemptFailed, Cause
from modelyard.delivery.http.connection import Connection
from modelyard.delivery.http.pool import ConnectionPool
from modelyard.delivery.model import Model
from modelyard.delivery.plan import Candidate
from modelyard.delivery.policy import Policy
from modelyard.delivery.replicas.replica import Replica
from modelyard.delivery.replies.client import ClientSide
from modelyard.delivery.retries import call_model, report_failure, usable_replicas
from modelyard.envoy.own_errors import read_own_error
from modelyard.envoy.return_path import ReturnPath
from modelyard.envoy.wiring import MODEL_HEADER, REPLICA_PLACE, REPLY_DETAILS
from modelyard.protocols.call import Call
from modelyard.protocols.errors import Headers
from modelyard.protocols.exchange import Payload

# When Envoy's total timeout ends a stream it cuts the connection. Ours ends it first, with an error.
_HEAD_START = 10.0
_ENVOYS_OWN = (b":", b"x-envoy-", b"x-forwarded-proto")  # without the last, Envoy finds no route


class _CannotForward(Exception):
    """A plugin set `host`, which Envoy would ignore, or Envoy could wait no longer."""


class _Valve(asyncio.Transport):
    """The connection's transport. While it is shut, Envoy's messages are not read."""

    def __init__(self) -> None:
        self.is_open = asyncio.Event()
        self.is_open.set()

    def write(self, data: object) -> None:
        pass

    def pause_reading(self) -> None:
        self.is_open.clear()

    def resume_reading(self) -> None:
        self.is_open.set()

    abort = resume_reading


class Upstream(Backend, ConnectionPool):
    """What Envoy can do for one request. Its routes are known to reach the models in `carried`."""

    host_header = b""
    _backend: Backend
    _routing: Headers

    def __init__(
        self, passage: ReturnPath, received: dict[bytes, bytes], carried: dict[str, ModelSpec]
    ) -> None:
        loop = asyncio.get_running_loop()
        self.valve = _Valve()
        self._passage = passage
        self._received = received
        self._carried = carried
        self._connection = Connection(loop)
        self._connection.connection_made(self.valve)
        self._answered: asyncio.Future[None] = loop.create_future()
        self._place = 0
        self.is_under_way = False  # Envoy has the request, and the end of its response has not come

    async def call_model(
        self, reply: ClientSide, candidate: Candidate, is_last: bool, to_respond: Deadline, written: Deadline
    ) -> None:
        """Envoy makes one call for a request at most. The gateway makes any other."""
        model, passage = candidate.model, self._passage
        if not passage.is_handed_over.done() and self._reaches(model) and usable_replicas(model, reply):
            with contextlib.suppress(_CannotForward, StreamRefused):
                return await self._attempt(reply, candidate, is_last, to_respond, written)
        passage.hand_over()
        await passage.onward()
        return await call_model(reply, candidate, is_last, to_respond, written)

    async def _attempt(
        self, reply: ClientSide, candidate: Candidate, is_last: bool, to_respond: Deadline, written: Deadline
    ) -> None:
        model = candidate.model
        loop, trace, override = asyncio.get_running_loop(), reply.call.trace, reply.plan.reliability
        may_stream = reply.call.stream or to_respond is not NEVER
        policy, overrides = _share_out(model.policy(override), override, may_stream, reply.call.timeout)
        now, first = loop.time(), model.replicas[0]
        self._backend, self._routing = (
            first.backend,
            [(MODEL_HEADER.encode(), model.name_header[1]), *overrides],
        )
        timeouts = Timeouts(policy, reply.call.timeout, now, to_respond, written)
        trace.model, trace.backend = model.name, first.backend.name
        model.in_flight += 1
        try:
            await Attempt(
                reply, candidate, Replica(self, reasoning=first.reasoning), timeouts, now, is_last
            ).run(loop)
        except AttemptFailed as failure:
            failure.is_final = failure.cause is not Cause.STATUS
            report_failure(reply, model, model.replicas[self._place].backend.name, failure)
            raise
        finally:
            model.in_flight -= 1
            trace.backend = model.replicas[self._place].backend.name
            self._connection.close()
            self._end()

    def _reaches(self, model: Model) -> bool:
        """A request may have been planned under one config and be routed under another."""
        spec = self._carried.get(model.name)
        origins = [isinstance(each.backend, Endpoint) and each.backend.pool.origin for each in model.replicas]
        return spec is not None and origins == [each.origin for each in spec.backends]

    @property
    def has_heard_all(self) -> bool:
        return self._connection.is_complete or self._passage.is_complete

    def contract(self, call: Call) -> Contract:
        return self._backend.contract(call)

    async def lease(self, call: Call) -> Lease:
        return Lease(self)

    async def request(self, head: bytes, body: Payload, connect_timeout: float, now: float) -> Connection:
        first, *lines = head.removesuffix(b"\r\n\r\n").split(b"\r\n")
        wanted = dict(line.split(b": ", 1) for line in lines)
        if wanted.pop(b"host") or self._passage.is_handed_over.done():
            raise _CannotForward
        self._connection.send(b"", b"")
        self.is_under_way = True
        self._passage.forward(
            [(b":path", first.split(b" ")[1]), *_ordinary(wanted.items()), *self._routing],
            [name for name, _ in _ordinary(self._received.items()) if name not in wanted],
            b"".join(body) if isinstance(body, list) else body,
        )
        await self._answered
        return self._connection

    def has_sent(self, task: object) -> bool:
        return self.is_under_way

    def release(self, connection: Connection) -> None:
        pass

    def on_headers(self, headers: dict[bytes, bytes], facts: dict[str, str], *, is_last: bool) -> None:
        if self._answered.done():
            return
        self._place = int(facts.get(REPLICA_PLACE) or 0)
        if (details := facts.get(REPLY_DETAILS, "")) != "via_upstream":
            self._connection.close()
            self._answered.set_exception(read_own_error(details))
            return
        status = headers.pop(b":status")
        if not is_last:
            self._passage.replaceable_headers = list(headers)
        headers.pop(b"transfer-encoding", None)
        lines = [b"HTTP/1.1 %b " % status, *map(b": ".join, headers.items()), b"\r\n"]
        self.on_body(b"\r\n".join(lines), is_last=is_last)
        self._answered.set_result(None)

    def on_body(self, data: bytes, *, is_last: bool) -> None:
        connection = self._connection
        if data and not connection.is_closed:
            connection.data_received(data)
        if is_last:
            self._end()

    def on_backend_lost(self, details: str) -> None:
        if self.is_under_way and not self._answered.done():
            self._answered.set_exception(read_own_error(details))
        self._end(ConnectionResetError())

    def _end(self, error: Exception | None = None) -> None:
        if self.is_under_way:
            self.is_under_way = False
            self._connection.connection_lost(error)


def _ordinary(headers: Iterable[tuple[bytes, bytes]]) -> Headers:
    return [each for each in headers if not each[0].startswith(_ENVOYS_OWN)]


@lru_cache(maxsize=1024)
def _share_out(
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
    if may_stream and (total := written_timeout(policy.total_timeout, listener_timeout)):
        values["upstream-rq-timeout-ms"] = round((total + _HEAD_START) * 1000)
    headers = [(f"x-envoy-{name}".encode(), str(value or 0).encode()) for name, value in values.items()]
    return replace(policy, per_try_timeout=None), headers
