"""Fixed-window counters of requests and tokens. A window starts at the first request after the last."""

import hashlib
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from modelyard.base.limits import Quota

_FEWEST_BEFORE_A_SWEEP = 1024


class Meter(NamedTuple):
    quota: Quota
    holder: str  # the caller whose use is counted

    @property
    def key(self) -> str:
        return f"{self.quota.seconds}:{self.quota.name}\0{self.holder}"

    @property
    def digest(self) -> str:
        """A hash of `key`, so that stores hold no user names."""
        return hashlib.sha256(self.key.encode(errors="surrogatepass")).hexdigest()[:32]


class MeterCount(NamedTuple):
    requests: int
    tokens: int
    seconds_left: float

    def exhausts(self, quota: Quota) -> bool:
        return 0 < quota.requests <= self.requests or 0 < quota.tokens <= self.tokens


class Counters(Protocol):
    """Rate-limit counters. Methods raise StoreError if the store cannot be reached."""

    async def take(self, meters: Sequence[Meter], tokens: int) -> list[MeterCount]:
        """Atomically counts a request and its tokens on all meters, or on none if any is exhausted.

        Returns the counts from before this request.
        """

    async def correct(self, meters: Sequence[Meter], tokens: int) -> None:
        """Adjusts the token counts by `tokens`, which may be negative. No count falls below 0."""

    async def close(self) -> None: ...


@dataclass(slots=True)
class Window:
    ends_at: float
    requests: int = 0
    tokens: int = 0


class MemoryCounters:
    def __init__(self, now: Callable[[], float] = time.monotonic) -> None:
        self._now = now
        self._windows: dict[str, Window] = {}
        self._sweep_at = _FEWEST_BEFORE_A_SWEEP

    async def take(self, meters: Sequence[Meter], tokens: int) -> list[MeterCount]:
        now = self._now()
        windows = [self._window(meter, now) for meter in meters]
        counts = [MeterCount(each.requests, each.tokens, each.ends_at - now) for each in windows]
        if not any(count.exhausts(meter.quota) for meter, count in zip(meters, counts, strict=True)):
            for window in windows:
                window.requests += 1
                window.tokens += tokens
        return counts

    async def correct(self, meters: Sequence[Meter], tokens: int) -> None:
        for meter in meters:
            window = self._window(meter, self._now())
            window.tokens = max(window.tokens + tokens, 0)

    async def close(self) -> None:
        self._windows.clear()

    def _window(self, meter: Meter, now: float) -> Window:
        key = meter.key
        window = self._windows.get(key)
        if window is None or window.ends_at <= now:
            if len(self._windows) >= self._sweep_at:
                self._windows = {key: each for key, each in self._windows.items() if each.ends_at > now}
                self._sweep_at = 2 * len(self._windows) + _FEWEST_BEFORE_A_SWEEP
            window = self._windows[key] = self._open_window(meter, now)
        return window

    def _open_window(self, meter: Meter, now: float) -> Window:
        return Window(now + meter.quota.seconds)
