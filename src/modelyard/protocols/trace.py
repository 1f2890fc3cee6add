"""What happened to one call, noted along the way for logs, metrics and usage."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from msgspec import Struct

from modelyard.protocols.errors import GatewayError
from modelyard.protocols.neutral.events import Usage


class FailedAttempt(NamedTuple):
    model: str
    backend: str
    status: int
    reason: str


class Considered(Struct, gc=False):
    """A model that routing could have chosen. The names are those of a preview's candidates."""

    model: str
    kept: bool  # false if routing left it out, or delivery passed over it
    reason: str  # empty if only its place in the ranking speaks for it
    score: float | None = None


class Share(NamedTuple):
    """What one model is charged for: a call of a graph, or an attempt."""

    model: str
    usage: Usage


class PriceList(Protocol):
    @property
    def currency(self) -> str: ...

    def cost(self, usage: Usage, upstream: str) -> float | None: ...


class Trace(Struct):
    """Holds no prompt text."""

    decision: str | None = None
    model: str | None = None  # the one that answered, or was tried last
    backend: str | None = None
    failed_attempts: tuple[FailedAttempt, ...] = ()
    lease_seconds: float = 0.0  # spent waiting for a queue or a load
    first_output_at: float | None = None  # on the event loop's clock
    usage: Usage | None = None
    shares: tuple[Share, ...] = ()  # what a graph's `usage` is the sum of: price these, not `model`
    estimate: Usage | None = None  # what to account instead, where `usage` is missing or incomplete
    given_up: tuple[Share, ...] = ()  # attempts that a backend worked on, and whose answer nobody got
    # The reply was cut off, but only after its closing event. Many clients hang up there, which cancels the
    # call, so wherever a cancellation is handled this counts as a success.
    was_answered: bool = False
    was_stopped: bool = False  # the client had the engine end its answer early
    error: GatewayError | None = None  # why the client got no whole answer
    # The priced models that its decision could have chosen: each one's name, prices and upstream name.
    alternatives: Sequence[tuple[str, PriceList, str]] = ()
    candidates: Sequence[Considered] = ()  # in the order of their turns

    def pass_over(self, model: str, reason: str) -> None:
        for each in self.candidates:
            if each.model == model:
                each.kept, each.reason = False, reason

    @property
    def charges(self) -> tuple[Share, ...]:
        """Everything that the call is charged for."""
        usage = self.estimate or self.usage
        own = self.shares or ((Share(self.model, usage),) if self.model and usage else ())
        return self.given_up + own
