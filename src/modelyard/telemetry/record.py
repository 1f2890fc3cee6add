"""The record of a finished request, and totals over many requests. Neither holds prompt text."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from msgspec import Struct

from modelyard.protocols.errors import GatewayError
from modelyard.protocols.trace import Considered

# Statuses whose error messages are safe to log. With others, a backend's message may quote the request.
SAFELY_EXPLAINED = frozenset({401, 403, 404, 405, 408, 429, 503, 504})

HUNG_UP = 499
# The message with which an answer is cancelled when the gateway stops. Any other cancellation is a hang-up.
STOPPING = "the gateway is stopping"
Money = dict[str, float]  # by currency


class AttemptRecord(Struct):
    """One failed attempt."""

    model: str
    backend: str
    status: int
    reason: str | None


class ShareRecord(Struct):
    """The usage of one call in a request graph, or of one of several billed attempts."""

    model: str
    input_tokens: int
    output_tokens: int
    cached_tokens: int
    cost: Money | None


class RequestRecord(Struct, gc=False):
    id: str
    at: float  # when it ended, in Unix time
    method: str
    path: str  # the route's template, with its placeholders
    status: int  # for a stream that failed midway, the error's status
    key: str  # the API key's name; empty if no key was needed
    requested_model: str | None
    model: str  # the one that answered or was tried last; empty if none was
    backend: str | None
    decision: str | None
    stream: bool
    duration_ms: int
    first_token_ms: int | None = None
    wait_ms: int = 0  # for a queue or a load
    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0  # input tokens that were in the backend's prompt cache
    cost: Money | None = None
    is_estimated: bool = False  # the backend did not report the tokens
    is_cache_hit: bool = False
    error: str | None = None  # the error's code
    message: str | None = None
    failed_attempts: tuple[AttemptRecord, ...] = ()
    shares: tuple[ShareRecord, ...] = ()  # the breakdown of tokens and cost, if several calls were billed
    is_graph: bool = False
    team: str = ""  # the key's, at the time
    end_user: str = ""  # this and the tags are the client's own text
    tags: tuple[str, ...] = ()
    saved: Money | None = None  # how much more its tokens would have cost on its decision's dearest model
    candidates: Sequence[Considered] = ()  # those before `model` failed or were skipped


@dataclass(slots=True)
class Totals:
    requests: int = 0
    errors: int = 0
    hang_ups: int = 0
    cache_hits: int = 0
    estimated: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    timed: int = 0  # requests whose first token was seen; the next three are sums over those
    first_token_ms: int = 0
    generating_ms: int = 0
    generated_tokens: int = 0
    cost: Money = field(default_factory=dict)
    saved: Money = field(default_factory=dict)


def add_money(total: Money, more: Money) -> None:
    for currency, amount in more.items():
        total[currency] = total.get(currency, 0.0) + amount


def stopped() -> GatewayError:
    """What becomes of an answer that is cancelled with `STOPPING`."""
    return GatewayError(
        503, "shutting_down", "The gateway stopped before this request was done. Send it again."
    )
