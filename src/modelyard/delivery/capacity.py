"""What delivery knows of a model's own limits. `accounting/model_limits.py` counts against them."""

import math
from collections.abc import Awaitable, Callable
from typing import Protocol

from modelyard.delivery.failure import AttemptFailed, Cause
from modelyard.protocols.call import Call
from modelyard.protocols.errors import GatewayError


class NoRoom(AttemptFailed):
    """The model was sent nothing, so the next one may be tried whatever the fallback policy."""

    def __init__(self, model: str, reason: str, seconds: float) -> None:
        self.reason, self.seconds = reason, max(math.ceil(seconds), 1)
        message = f'Model "{model}" {reason}. Try again in {self.seconds} s.'
        headers = [(b"retry-after", b"%d" % self.seconds), (b"x-vsr-response-path", b"rate_limited")]
        super().__init__(Cause.OVERLOADED, GatewayError(429, "rate_limit_exceeded", message, headers=headers))


class Capacity(Protocol):
    async def run(self, call: Call, work: Callable[[], Awaitable[None]]) -> None:
        """Counts the call against the limits while `work` delivers it. Raises NoRoom."""
