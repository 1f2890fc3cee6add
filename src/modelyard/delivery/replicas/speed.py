"""How fast a model has been lately, for the selectors that rank by latency."""

import time
from collections import deque

_REMEMBERED = 256
_STALE_AFTER = 300


class Speed:
    """Seconds, oldest first."""

    def __init__(self) -> None:
        self.to_first_token: deque[float] = deque(maxlen=_REMEMBERED)
        self.per_output_token: deque[float] = deque(maxlen=_REMEMBERED)
        self.noted_at = time.monotonic()

    def forget_if_stale(self) -> None:
        if time.monotonic() - self.noted_at > _STALE_AFTER:
            self.to_first_token.clear()
            self.per_output_token.clear()

    def note(self, to_first_output: float, after_that: float, output_tokens: int) -> None:
        """A reply that came whole has no first token, so all of its time is put down to its tokens."""
        self.noted_at = time.monotonic()
        self.to_first_token.append(to_first_output)
        if after_that and output_tokens > 1:
            self.per_output_token.append(after_that / (output_tokens - 1))
        elif output_tokens:
            self.per_output_token.append(to_first_output / output_tokens)
