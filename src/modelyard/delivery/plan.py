"""What routing decided: ranked candidates, and the policies under which to try them."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from msgspec import Struct

from modelyard.config.schema.models.reliability import (
    DEFAULT_FALLBACK_TOTAL_TIMEOUT,
    CircuitBreaker,
    DecisionFallback,
    DecisionReliability,
    Fallback,
)
from modelyard.config.schema.routing.model_ref import ModelRef
from modelyard.delivery.model import Model
from modelyard.delivery.replicas.breaker import Breaker, BreakerPolicy
from modelyard.delivery.replies.sink import Sink
from modelyard.protocols.call import Call
from modelyard.protocols.errors import OVERLOADED
from modelyard.protocols.exchange import Edit

# A stage answers into the sink by itself, or hands a sink to the rest of the plan, which is `Inner`.
Inner = Callable[[Sink], Awaitable[None]]
Stage = Callable[[Call, "Plan", Sink, Inner], Awaitable[None]]
Deliver = Callable[[Call, "Plan", Sink], Awaitable[None]]
# Given a model's name just before it is called. Raises GatewayError to refuse it.
AdmitModel = Callable[[str], Awaitable[None]]


@dataclass(frozen=True, slots=True)
class FallbackPolicy:
    """A timeout of 0 is off. One that nobody wrote does not run while a local model works."""

    max_attempts: int = 3
    total_timeout: float = DEFAULT_FALLBACK_TOTAL_TIMEOUT
    per_attempt_timeout: float = 10.0
    retryable_status_codes: Sequence[int] = (502, 503, 504)
    breaker: BreakerPolicy = field(default_factory=BreakerPolicy)
    written: frozenset[str] = frozenset()

    @property
    def is_untimed(self) -> bool:
        return not (self.total_timeout or self.per_attempt_timeout)

    def moves_on_after(self, status: int) -> bool:
        listed = self.retryable_status_codes
        return status in listed or (status == OVERLOADED and 503 in listed)


def merge_fallback(*layers: DecisionFallback | None) -> FallbackPolicy | None:
    """The policy that the layers, most specific first, come to. None if fallback is off."""
    fields = _merged(layers)
    if not fields.pop("enabled", False):
        return None
    fields.pop("circuit_breaker", None)
    fields.pop("version")
    breaker = _merged([layer.circuit_breaker for layer in layers if isinstance(layer, Fallback)])
    return FallbackPolicy(**fields, breaker=BreakerPolicy(**breaker), written=frozenset(fields))


def _merged(layers: Sequence[DecisionFallback | CircuitBreaker | None]) -> dict[str, Any]:
    return {
        key: value
        for layer in reversed(layers)
        if layer is not None
        for key in type(layer).model_fields
        if (value := getattr(layer, key)) is not None
    }


class Candidate(Struct):
    model: Model
    ref: ModelRef | None = None  # the decision's, whose reasoning controls apply
    lora: str | None = None  # sent in place of the backend's name for the model
    edits: tuple[Edit, ...] = ()
    trim: Callable[[Call], Call] | None = None  # leaves out of a translation what the edits would remove
    matched_name: str | None = None  # the name that was asked for, where the model's own is a pattern

    @property
    def name(self) -> str:
        return self.matched_name or self.model.name

    @property
    def breaker(self) -> Breaker:
        return self.model.breaker.by_name[self.matched_name] if self.matched_name else self.model.breaker


class Plan(Struct, frozen=True):
    """Built by `gateway/pipeline.py` for a client's request. A bare `Plan([candidate])` is a plain call."""

    candidates: Sequence[Candidate]  # best first, every one qualified for the call
    reliability: DecisionReliability | None = None
    fallback: FallbackPolicy | None = None
    sends_keep_alives: bool = True  # a node leaves them to its master, which could not retry after one
    # For a successful reply. A plan that has any also gets `x-vsr-response-path`.
    headers: Sequence[tuple[bytes, bytes]] = ()
    stages: tuple[Stage, ...] = ()  # around the delivery, outermost first
    admit: AdmitModel | None = None
    around_steps: Stage | None = None  # wraps each call that a graph makes

    @property
    def reachable(self) -> Sequence[Candidate]:
        """Those that may be sent the call, by fallback or because the first has no room."""
        moves_on = self.fallback or (self.candidates and self.candidates[0].model.capacity)
        return self.candidates if moves_on else self.candidates[:1]
