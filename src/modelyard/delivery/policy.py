"""Timeout and retry rules for one call to one model. Plain logic: no clock and no sockets."""

import math
import random
from dataclasses import dataclass
from typing import Any

from modelyard.config.schema.models.reliability import (
    DEFAULT_BACK_OFF_BASE,
    DecisionReliability,
    Reliability,
    split_conditions,
)
from modelyard.delivery.failure import AttemptFailed, Cause
from modelyard.protocols.errors import OVERLOADED

_TIMEOUTS = ("total_timeout", "idle_timeout", "per_try_timeout", "first_byte_timeout", "stream_timeout")
_DEFAULT_CONDITIONS = ("connect-failure", "refused-stream")

_NO_RESPONSE = {Cause.CONNECT, Cause.RESET_BEFORE_REQUEST, Cause.RESET, Cause.TRY_TIMEOUT}
_CAUSES = {
    "5xx": _NO_RESPONSE,
    "gateway-error": _NO_RESPONSE,
    "reset": _NO_RESPONSE,
    "connect-failure": {Cause.CONNECT},
    "reset-before-request": {Cause.CONNECT, Cause.RESET_BEFORE_REQUEST},
}
_STATUSES = {"5xx": range(500, 600), "gateway-error": range(502, 505), "retriable-4xx": range(409, 410)}


@dataclass(frozen=True, slots=True)
class Policy:
    """A timeout of None was not set, and one of 0 is off."""

    connect_timeout: float
    total_timeout: float | None
    idle_timeout: float | None
    per_try_timeout: float | None
    first_byte_timeout: float | None
    stream_timeout: float | None
    shortest_timeout: float
    retry_count: int
    conditions: frozenset[str]
    statuses: frozenset[int]  # empty unless `conditions` has retriable-status-codes
    back_off_base: float
    back_off_max: float
    retry_after_max: float | None

    def retries(self, failure: AttemptFailed) -> bool:
        if failure.cause is not Cause.STATUS:
            return any(failure.cause in _CAUSES.get(word, ()) for word in self.conditions)
        if b"x-envoy-ratelimited" in failure.headers:
            return "envoy-ratelimited" in self.conditions
        status = failure.error.status
        return status in self.statuses or any(status in _STATUSES.get(word, ()) for word in self.conditions)

    def wait_before(self, retry: int, failure: AttemptFailed, chance: random.Random) -> float:
        """Seconds to wait before the given retry, counted from 1."""
        asked = failure.headers.get(b"retry-after", b"").strip()
        if self.retry_after_max and asked.isdigit():
            # The jitter keeps clients that were refused together from coming back together.
            return min(float(asked) * chance.uniform(1, 1.5), self.retry_after_max)
        return chance.uniform(0, min(self.back_off_base * 2 ** (retry - 1), self.back_off_max))


def merge_policy(model: Reliability, decision: DecisionReliability | None = None) -> Policy:
    def replaced(key: str) -> Any:
        value = getattr(decision, key, None)
        return getattr(model, key) if value is None else value

    added = split_conditions(decision.retry_on if decision else None)
    # A model that retries nothing itself lends its default conditions only to a decision that names none.
    defaults = _DEFAULT_CONDITIONS if model.retry_count or not added else ()
    base = replaced("retry_back_off_base") or DEFAULT_BACK_OFF_BASE
    timeouts = {key: replaced(key) for key in _TIMEOUTS}
    conditions = {*(split_conditions(model.retry_on) or defaults), *added}
    listed = model.retriable_status_codes + (decision.retriable_status_codes if decision else ())
    statuses = set(listed if "retriable-status-codes" in conditions else ())
    if 503 in statuses or "gateway-error" in conditions:
        # Said as a listed status, which Envoy understands too.
        statuses.add(OVERLOADED)
        conditions.add("retriable-status-codes")
    return Policy(
        connect_timeout=model.connect_timeout,
        **timeouts,
        shortest_timeout=min(filter(None, timeouts.values()), default=math.inf),
        retry_count=replaced("retry_count") or 0,
        conditions=frozenset(conditions),
        statuses=frozenset(statuses),
        back_off_base=base,
        back_off_max=max(base, replaced("retry_back_off_max") or 10 * base),
        retry_after_max=replaced("retry_after_max"),
    )


def retry_slots(reliability: Reliability, in_flight: int) -> float:
    """How many of a model's requests may be retrying at once."""
    percent, least = reliability.retry_budget_percent, reliability.retry_budget_min_concurrency
    if percent is None and least is None:
        return 3
    return max(3 if least is None else least, int((20 if percent is None else percent) / 100 * in_flight))
