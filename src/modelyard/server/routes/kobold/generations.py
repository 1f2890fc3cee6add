"""Kobold generations in progress, so that their own callers can look at them and stop them.

Stopping one hangs up on its backend, which works on any. KoboldCpp may not notice, so it is told too.
"""

import asyncio
import contextlib
from collections.abc import Hashable

from modelyard.base.background import BackgroundTasks
from modelyard.delivery.ask import follow_up
from modelyard.delivery.replies.sink import Collector, PassThrough, Sink
from modelyard.gateway.gateway import Gateway
from modelyard.gateway.loading import ask_if_loaded
from modelyard.protocols.call import Call
from modelyard.protocols.dialect import Dialect
from modelyard.protocols.errors import JSON_HEADER, GatewayError, Headers
from modelyard.protocols.kobold.dialect import KOBOLD_ABORT, KOBOLD_CHECK
from modelyard.protocols.kobold.generation import (
    KOBOLD_STREAM,
    about_generation,
    ensure_genkey,
    genkey_of,
    read_events,
    read_text,
    token_event,
    whole_reply,
)

_LONGEST_ENGINE_WAIT = 5.0


class _TextSink(PassThrough):
    """Keeps the text on its way to the client, or in place of the stream that it did not ask for."""

    has_ended = False
    finish_reason = "stop"
    whole: bytes | None = None  # KoboldCpp's own reply, when it did not stream

    def __init__(self, client: Sink | None) -> None:
        super().__init__(client or Collector())
        self.headers: Headers | None = None
        self._unread: list[bytes] = []
        self._text = ""

    def text(self) -> str:
        text, reason = read_events(b"".join(self._unread))
        self._unread.clear()
        self._text, self.finish_reason = self._text + text, reason or self.finish_reason
        return self._text

    async def send(self, status: int, headers: Headers, body: bytes) -> None:
        await self.start(status, headers)
        await self.end(body)

    async def start(self, status: int, headers: Headers) -> None:
        self.headers = headers
        await super().start(status, headers)

    async def end(self, data: bytes) -> None:
        self.has_ended = True
        self.whole = data if data.startswith(b"{") else None
        await super().end(data)

    def passing(self, data: bytes) -> bytes:
        self._unread.append(data)
        return data


class Generation:
    def __init__(self, gateway: Gateway, call: Call, client: Sink) -> None:
        self._gateway = gateway
        self._call = call
        self._client = client
        self._streams = call.dialect is KOBOLD_STREAM
        self._text_sink = _TextSink(client if self._streams else None)
        self._scope = asyncio.timeout(None)
        self._text_when_stopped = ""
        self._is_running = False
        # Without a key of its own, telling KoboldCpp to stop it would stop whichever is running.
        self._engine_key = ensure_genkey(call)

    async def run(self) -> None:
        text_sink = self._text_sink
        try:
            async with self._scope:
                self._is_running = True
                await self._gateway.pipeline.handle(self._call, text_sink)
        except TimeoutError:
            if not self._scope.expired():
                raise
            if text_sink.headers is None:
                await text_sink.start(200, [(b"content-type", KOBOLD_STREAM.stream_media_type)])
            if not text_sink.has_ended:
                await text_sink.end(token_event("", "stop"))
        finally:
            self._is_running = False
        if not self._streams:
            await self._send_whole()

    async def text_so_far(self) -> str:
        reply = None if self._streams else await self._tell_koboldcpp(KOBOLD_CHECK)
        text = read_text(reply or b"")
        return self._text_sink.text() if text is None else text

    async def stop(self) -> None:
        self._call.trace.was_stopped = True
        self._text_when_stopped = await self.text_so_far()
        await self.stop_koboldcpp()
        if self._is_running and not self._scope.expired():
            self._scope.reschedule(0)

    async def stop_koboldcpp(self) -> None:
        await self._tell_koboldcpp(KOBOLD_ABORT)

    async def _tell_koboldcpp(self, dialect: Dialect) -> bytes | None:
        model = self._gateway.snapshot.models.find(self._call.trace.model or "", "text")
        call = follow_up(self._call, dialect, "POST", f"/{dialect.name}", about_generation(self._engine_key))
        with contextlib.suppress(GatewayError, TimeoutError):
            async with asyncio.timeout(_LONGEST_ENGINE_WAIT):
                return await ask_if_loaded(self._gateway, model, call)
        return None

    async def _send_whole(self) -> None:
        text_sink, trace = self._text_sink, self._call.trace
        if trace.error is not None and not self._scope.expired():
            raise trace.error
        body = text_sink.whole
        if body is None:
            body = whole_reply(
                text_sink.text() or self._text_when_stopped, text_sink.finish_reason, trace.usage
            )
        headers = [header for header in text_sink.headers or () if header[0] != JSON_HEADER[0]]
        await self._client.send(200, [JSON_HEADER, *headers], body)


class KoboldGenerations:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._running: dict[Hashable, set[Generation]] = {}
        self._aborts = BackgroundTasks()

    async def generate(self, call: Call, peer: str, client: Sink) -> None:
        owner = _owner(call, peer)  # before the generation gives the call a key
        generation = Generation(self._gateway, call, client)
        self._running.setdefault(owner, set()).add(generation)
        try:
            await generation.run()
        except asyncio.CancelledError:
            self._aborts.start(generation.stop_koboldcpp())
            raise
        finally:
            self._running[owner].remove(generation)
            if not self._running[owner]:
                del self._running[owner]

    def meant_by(self, call: Call, peer: str) -> Generation | None:
        """None if several generations match, since they may belong to different people who share a key."""
        running = self._running.get(_owner(call, peer), ())
        return next(iter(running)) if len(running) == 1 else None

    async def close(self) -> None:
        await self._aborts.wait()


def _owner(call: Call, peer: str) -> Hashable:
    return call.caller, genkey_of(call) or peer
