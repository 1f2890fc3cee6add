"""Turns requests that have ended into records. One loop over many costs half of one call for each."""

import time

from msgspec import Struct

from modelyard.accounting.prices import cost_of, saving_of, shares_of
from modelyard.protocols.errors import GatewayError
from modelyard.protocols.trace import Trace
from modelyard.telemetry.record import HUNG_UP, SAFELY_EXPLAINED, AttemptRecord, RequestRecord

LONGEST_TEXT = 300


class Ended(Struct, gc=False):
    """A request that waits for its record. It holds no body."""

    request_id: bytes
    path: str  # its route's
    key_name: str
    asked_model: str | None
    stream: bool
    status: int
    trace: Trace
    began: float  # on the event loop's clock
    ended: float


def make_records(requests: list[Ended], now: float) -> list[RequestRecord]:
    records, to_unix_time = [], time.time() - now
    for request in requests:
        trace, asked, status, began = request.trace, request.asked_model, request.status, request.began
        model, first, waited = trace.model or "", trace.first_output_at, trace.lease_seconds
        record = RequestRecord(
            request.request_id.decode("latin-1"),
            request.ended + to_unix_time,
            "POST",
            request.path,
            status,
            request.key_name,
            model if asked == model else asked and asked[:LONGEST_TEXT],
            model,
            trace.backend,
            trace.decision,
            request.stream,
            round((request.ended - began) * 1000),
            round((first - began) * 1000) if first else None,
            round(waited * 1000) if waited else 0,
        )
        record.candidates, estimate = trace.candidates, trace.estimate
        if (usage := estimate or trace.usage) is not None:
            record.input_tokens = usage.input_tokens
            record.output_tokens = usage.output_tokens
            record.cached_tokens = usage.cached_tokens
            record.cost = usage.cost
            if trace.alternatives:
                record.saved = saving_of(trace, usage)
        if status != 200 or not first or estimate or trace.failed_attempts or trace.shares:
            _add_failures_and_shares(record, trace)
        records.append(record)
    return records


def explain(record: RequestRecord, error: GatewayError) -> None:
    record.status, record.is_cache_hit = error.status, False
    record.error = error.code and error.code[:LONGEST_TEXT]
    record.message = _loggable(error.status, error.message)


def _add_failures_and_shares(record: RequestRecord, trace: Trace) -> None:
    record.is_estimated = trace.estimate is not None or bool(trace.given_up)
    record.is_cache_hit = bool(trace.model) and trace.backend is None
    if record.status == HUNG_UP and trace.was_answered:
        record.status = 200
    record.failed_attempts = tuple(
        AttemptRecord(model, backend, status, _loggable(status, reason))
        for model, backend, status, reason in trace.failed_attempts
    )
    if trace.shares or trace.given_up:
        record.shares, record.cost = shares_of(trace), cost_of(trace) or None
        record.is_graph = bool(trace.shares)
    for _, usage in trace.given_up:
        record.input_tokens += usage.input_tokens
        record.output_tokens += usage.output_tokens
        record.cached_tokens += usage.cached_tokens


def _loggable(status: int, message: str) -> str | None:
    if status not in SAFELY_EXPLAINED:
        return None
    return message[:LONGEST_TEXT].encode(errors="backslashreplace").decode()
