"""The streamed part of one attempt: holding its opening back, keep-alives and back-pressure."""

import asyncio
import contextlib

from modelyard.delivery.failure import AttemptFailed
from modelyard.delivery.http.reply import BackendReply
from modelyard.delivery.model import Model
from modelyard.delivery.replies.client import ClientSide
from modelyard.delivery.replies.keep_alive import KeepAlives
from modelyard.protocols.exchange import Exchange
from modelyard.protocols.streams.text_meter import TextMeter

_MOST_HELD = 1024 * 1024
_SECONDS_FOR_USAGE = 1.0


class Stream:
    def __init__(
        self, client: ClientSide, model: Model, exchange: Exchange, *, is_last: bool, is_local: bool
    ) -> None:
        self.is_client_behind = False
        self.first_output_at = 0.0
        self.sent = TextMeter()  # of the answer that the client was sent
        self._client = client
        self._model = model
        self._exchange = exchange
        self._feed, self._write = exchange.feed, client.sink.write
        self._held = b""
        self._keep_alives: KeepAlives | None = None
        if is_local and client.plan.sends_keep_alives:
            self._keep_alives = KeepAlives(self._keep_alive, is_last_attempt=is_last)
        self._most_held = _MOST_HELD if self._keep_alives or not is_last else 0

    async def relay(self, reply: BackendReply) -> bytes:
        """Pass the backend's events on until they end. Returns what closes the client's stream."""
        exchange = self._exchange
        await self._wait_for_output(reply)
        await self.stop_keep_alives()
        self.sent.add(self._held)
        await self._flush()
        self._pass_on(reply.take())
        reply.push_to(self._pass_on)
        try:
            while not (reply.is_complete or exchange.abandoned_tokens) and exchange.error is None:
                if self.is_client_behind:
                    await self._client.sink.drained()
                    self.is_client_behind = False
                    reply.heard_at = reply.now()
                else:
                    await reply.more()
        except asyncio.CancelledError:
            if exchange.is_complete:
                await self._wait_for_usage(reply)
            raise
        except AttemptFailed:
            # A backend that resets the connection after its closing event has still given a whole answer.
            rest = exchange.finish()
            if exchange.error is not None or not exchange.is_complete:
                raise
            return rest
        rest = exchange.finish() if exchange.error is None else b""
        if exchange.error is not None:
            raise exchange.error
        return rest

    async def stop_keep_alives(self) -> None:
        keep_alives, self._keep_alives = self._keep_alives, None
        if keep_alives is not None:
            await keep_alives.stop()

    def _pass_on(self, data: bytes) -> bool:
        events = self._feed(data)
        self.sent.add(events)
        if events and not self._write(events):
            self.is_client_behind = True
            return False
        return self._exchange.error is None and not self._exchange.abandoned_tokens

    async def _wait_for_output(self, reply: BackendReply) -> None:
        """Hold the opening events back for as long as a failure could still be hidden from the client."""
        exchange = self._exchange
        while True:
            if data := reply.take():
                self._held += exchange.feed(data)
            if reply.is_complete and not exchange.has_output and exchange.error is None:
                # With no output, only the end of the stream can tell an empty answer from a broken one.
                self._held += exchange.finish()
            if exchange.error is not None and not exchange.has_output:
                raise exchange.error
            if exchange.has_output or reply.is_complete or len(self._held) > self._most_held:
                self.first_output_at = reply.heard_at
                return
            await reply.more()

    async def _wait_for_usage(self, reply: BackendReply) -> None:
        """Many clients hang up at `finish_reason`, just before the event that has the true counts."""
        self._write = lambda data: True
        with contextlib.suppress(TimeoutError, AttemptFailed):
            async with asyncio.timeout(_SECONDS_FOR_USAGE):
                while not reply.is_complete and self._exchange.usage is None and self._exchange.error is None:
                    await reply.more()

    async def _flush(self) -> None:
        if self._client.started_by is None:
            await self._client.start(self._model, self._exchange)
        held, self._held = self._held, b""
        if held:
            self._write(held)

    async def _keep_alive(self) -> None:
        self._held += self._exchange.keep_alive()
        await self._flush()
