"""Skips a fallback candidate that keeps failing, and lets a few probes through after a cool-down."""

import math
from collections import defaultdict
from dataclasses import dataclass
from typing import Literal

COOLING = "is cooling down after a failure"  # said of a model whose breaker is open


@dataclass(frozen=True, slots=True)
class BreakerPolicy:
    consecutive_failures: int = 3
    cooldown_period: float = 30.0
    half_open_probes: int = 1
    honor_retry_after: bool = False
    when_open: Literal["skip", "try_last"] = "skip"


class Breaker:
    def __init__(self) -> None:
        self._failures = 0
        self._failed_at = -math.inf
        self._open_until: float | None = None
        self._probes = 0
        self.asked_to_wait_until = -math.inf  # by a Retry-After
        # For a pattern, whose provider may refuse one of its models and serve another.
        self.by_name: defaultdict[str, Breaker] = defaultdict(Breaker)

    def state(self, now: float) -> Literal["closed", "open", "half_open"]:
        if self._open_until is None:
            return "closed"
        return "open" if now < self._open_until else "half_open"

    def admits(self, policy: BreakerPolicy, now: float) -> bool:
        return self._open_until is None or (
            now >= self._open_until and self._probes < policy.half_open_probes
        )

    def enter(self) -> bool:
        """Note that a call begins. True if it is a probe, which must be followed by `end_probe`."""
        if self._open_until is None:
            return False
        self._probes += 1
        return True

    def end_probe(self) -> None:
        self._probes -= 1

    def note_success(self, began: float = math.inf) -> None:
        """A call that began before the breaker opened says nothing about the model since."""
        if self._open_until is None or began >= self._failed_at:
            self._failures = 0
            self._open_until = None

    def note_failure(self, policy: BreakerPolicy, now: float, retry_after: float | None = None) -> None:
        self._failures += 1
        self._failed_at = now
        if retry_after is not None and policy.honor_retry_after:
            self._open_until = self.asked_to_wait_until = max(now + retry_after, self.asked_to_wait_until)
        elif self._open_until is not None or self._failures >= policy.consecutive_failures:
            self._open_until = max(now + policy.cooldown_period, self.asked_to_wait_until)
