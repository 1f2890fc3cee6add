"""Keeps a streaming client from giving up while a local model queues, loads or reads a long prompt."""

import asyncio
from collections.abc import Awaitable, Callable

# The first one fixes the status at 200 and ends all retries, so it waits. Clients resend after 300 s.
FIRST_ON_LAST_ATTEMPT = 20.0
FIRST_OTHERWISE = 240.0
INTERVAL = 10.0


class KeepAlives:
    def __init__(self, send: Callable[[], Awaitable[None]], *, is_last_attempt: bool) -> None:
        self._send = send
        self._sending: asyncio.Future[None] | None = None
        self._schedule(FIRST_ON_LAST_ATTEMPT if is_last_attempt else FIRST_OTHERWISE)

    async def stop(self) -> None:
        """Returns once nothing is being sent, so that the answer cannot overtake the headers."""
        self._timer.cancel()
        if self._sending is not None:
            sending, self._sending = self._sending, None
            await sending

    def _schedule(self, delay: float) -> None:
        self._timer = asyncio.get_running_loop().call_later(delay, self._fire)

    def _fire(self) -> None:
        if self._sending is None or self._sending.done():
            self._sending = asyncio.ensure_future(self._send())
        self._schedule(INTERVAL)
