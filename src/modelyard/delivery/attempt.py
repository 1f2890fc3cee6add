"""One try at one replica: prepare, lease, send, and relay what comes back."""

import asyncio
import math
from typing import Any, cast

from msgspec import Struct

from modelyard.delivery.backend import Contract, Lease
from modelyard.delivery.deadlines import NEVER, Progress, Timeouts
from modelyard.delivery.failure import AttemptFailed, Cause, no_response
from modelyard.delivery.http.connection import Connection
from modelyard.delivery.http.pool import ConnectionPool
from modelyard.delivery.large_bodies import LARGEST_INLINE
from modelyard.delivery.plan import Candidate
from modelyard.delivery.prepare import hide_credentials, prepare, request_head
from modelyard.delivery.replicas.replica import Replica
from modelyard.delivery.replies.client import ClientSide
from modelyard.delivery.replies.stream import Stream
from modelyard.delivery.replies.whole_reply import WholeReply
from modelyard.delivery.watch import PERIOD
from modelyard.protocols.errors import GatewayError
from modelyard.protocols.exchange import Exchange, Payload, unreadable_reply
from modelyard.protocols.neutral.estimate import estimate_usage
from modelyard.protocols.neutral.events import Usage
from modelyard.protocols.streams.folding import Folder, refuses_streams

_SECONDS_TO_END = 5.0  # for a backend to end its stream, and perhaps report usage, once its answer is whole
_HEADERS_KEPT_WITH_ERRORS = (b"retry-after", b"retry-after-ms", b"x-should-retry")


class StreamRefused(Exception):
    """The backend will not stream a call whose client did not ask it to. The next attempt will not ask."""


class Attempt(Struct, eq=False):
    """Raises AttemptFailed if the backend fails, and GatewayError if the call cannot be put to it."""

    _reply: ClientSide
    _candidate: Candidate
    _replica: Replica
    _timeouts: Timeouts
    _began: float
    _is_last: bool
    _exchange: Exchange = cast(Exchange, None)  # until it is prepared
    _task: Any = None
    _timer: asyncio.TimerHandle | None = None
    _connection: Connection | None = None
    _stream: Stream | None = None
    _whole: WholeReply | None = None
    _folder: Folder | None = None
    _pool: ConnectionPool | None = None
    _sent_at: float | None = None
    _overdue: AttemptFailed | None = None

    async def run(self, loop: asyncio.AbstractEventLoop) -> None:
        reply, backend = self._reply, self._replica.backend
        call = reply.call
        try:
            contract = backend.contract(call)
        except GatewayError as error:
            # A 5xx here is the backend's failure, such as a model whose file is gone.
            raise (error if error.status < 500 else AttemptFailed(Cause.STATUS, error)) from None
        if call.dialect.translates_slowly or len(call.raw) > LARGEST_INLINE:
            exchange = await asyncio.to_thread(prepare, call, self._candidate, self._replica, contract)
        else:
            exchange = prepare(call, self._candidate, self._replica, contract)
        self._exchange = exchange
        if call.stream:
            model, is_local = self._candidate.model, backend.longest_silence is not None
            self._stream = Stream(reply, model, exchange, is_last=self._is_last, is_local=is_local)
        elif self._timeouts.to_respond is not NEVER:
            self._ask_for_a_stream(contract)
        self._watch_the_time(loop)
        data = None
        try:
            status, media_type, data = await self._exchange_with(await backend.lease(call), contract, loop)
        except asyncio.CancelledError:
            if self._overdue is None or self._task.uncancel():
                raise
            raise self._overdue from None
        except GatewayError as error:
            raise self._as_failure(error, contract) from error
        finally:
            if self._timer is None:
                self._candidate.model.watch.young.discard(self)
            else:
                self._timer.cancel()
                self._timer = None
            if self._stream is not None:
                await self._stream.stop_keep_alives()
            usage = call.trace.usage = exchange.usage
            if data is None or usage is None:
                self._estimate(usage, data)
            self._overdue = self._task = None  # both lead back here
        self._note_speed(loop.time())
        if reply.started_by is None:
            await reply.send(self._candidate.model, exchange, status, media_type, data)
        else:
            await reply.sink.end(data)

    def _ask_for_a_stream(self, contract: Contract) -> None:
        """Fallback's timeouts wait for a response to start, which a whole reply does only as it ends."""
        exchange, timeouts = self._exchange, self._timeouts
        if timeouts.of_fallback(self._replica.backend.longest_silence).at == math.inf:
            return
        may_stream = exchange.check_reply is None and self._reply.unstreamable is not self._candidate.model
        if exchange.body is not None and may_stream:
            self._folder = exchange.dialect.open_folder(exchange.body, contract.paths)
        if self._folder is None:
            self._reply.unstreamable = self._candidate.model
            timeouts.expect_silence()

    async def _exchange_with(
        self, lease: Lease, contract: Contract, loop: asyncio.AbstractEventLoop
    ) -> tuple[int, bytes, bytes]:
        """The status and media type of the reply, and all of it that the client has yet to be sent."""
        call, exchange, pool = self._reply.call, self._exchange, lease.pool
        self._pool, waiting_since = pool, self._began
        try:
            while True:
                if lease.takes_turns:
                    await lease.take_turn(exchange)
                self._sent_at = now = loop.time()
                call.trace.lease_seconds += now - waiting_since
                connection = self._connection = await pool.request(
                    *self._encode(contract, pool.host_header), self._timeouts.policy.connect_timeout, now
                )
                status, media_type = connection.status, connection.headers.get(b"content-type", b"")
                if status < 400:
                    break
                self._whole = WholeReply(connection)
                error = await self._whole.read_error()
                if not lease.gives_another_turn(error):
                    raise error
                pool.release(connection)
                self._connection = self._sent_at = self._whole = None
                waiting_since = loop.time()
            _check_readable(connection)
            if not connection.is_complete and exchange.starts_flowing(connection.headers):
                model = self._candidate.model
                self._stream = Stream(self._reply, model, exchange, is_last=True, is_local=False)
            if self._stream is not None and not media_type.startswith(b"application/json"):
                return status, media_type, await self._stream.relay(connection)
            if connection.is_complete and self._folder is None:
                data = connection.take()
            else:
                media_type, data = await self._read_whole(connection, media_type)
            if len(data) > LARGEST_INLINE:
                return status, *await asyncio.to_thread(_checked_reply, exchange, media_type, data)
            return status, *_checked_reply(exchange, media_type, data)
        except AttemptFailed as failure:
            if failure.cause is not Cause.STATUS and (reason := await lease.explain_loss()):
                raise no_response(failure.cause, reason) from failure
            raise
        finally:
            if self._connection is not None:
                pool.release(self._connection)
            lease.release()

    async def _read_whole(self, connection: Connection, media_type: bytes) -> tuple[bytes, bytes]:
        self._whole = WholeReply(connection)
        if self._folder is None:
            return media_type, await self._whole.read()
        return b"application/json", await self._whole.fold(self._folder)

    def _encode(self, contract: Contract, host: bytes) -> tuple[bytes, Payload]:
        call, exchange = self._reply.call, self._exchange
        members = exchange.body if self._folder is None else self._folder.request
        body = exchange.raw if members is None else members.encode()
        target = contract.paths[exchange.dialect.name] or call.target
        length = sum(map(len, body)) if isinstance(body, list) else len(body)
        return request_head(call.method, target, host, exchange.headers, length), body

    def _as_failure(self, error: GatewayError, contract: Contract) -> AttemptFailed | StreamRefused:
        if self._folder is not None and not self._folder.events and refuses_streams(error):
            self._reply.unstreamable = self._candidate.model
            return StreamRefused()
        hide_credentials(error, contract.secret, self._exchange.headers)
        if self._connection is None:
            # The lease was refused: a full queue, or a load that failed.
            return AttemptFailed(Cause.OVERLOADED if error.code == "queue_full" else Cause.STATUS, error)
        headers = self._connection.headers
        error.headers += [(name, headers[name]) for name in _HEADERS_KEPT_WITH_ERRORS if name in headers]
        return AttemptFailed(Cause.STATUS, error, headers)

    def _estimate(self, usage: Usage | None, rest: bytes | None) -> None:
        """The backend reported no tokens, or (with no `rest`) the exchange did not reach its end."""
        call, task = self._reply.call, asyncio.current_task()
        is_whole = call.trace.was_whole = self._exchange.is_complete
        was_cut = self._overdue is not None or (task is not None and task.cancelling())
        was_dropped = was_cut and self._sent_at is not None
        events, size = (self._stream.events, self._stream.size) if self._stream else (0, 0)
        if rest is None and (folder := self._folder) is not None:
            events, size = folder.events, folder.size
            usage = self._exchange.dialect.read_usage(folder.usage) if folder.usage else None
        if (rest is not None or events or was_dropped) and not (is_whole and usage):
            call.trace.estimate = estimate_usage(call, usage, events, size + len(rest or b""))

    def _note_speed(self, now: float) -> None:
        trace = self._reply.call.trace
        trace.first_output_at = first = (self._stream and self._stream.first_output_at) or now
        streamed_for = now - first if self._reply.started_by else 0.0
        tokens = trace.usage.output_tokens if trace.usage else 0
        self._candidate.model.speed.note(first - (self._sent_at or first), streamed_for, tokens)

    def _watch_the_time(self, loop: asyncio.AbstractEventLoop) -> None:
        self._task, timeouts = asyncio.current_task(loop), self._timeouts
        soon = self._began + PERIOD
        if timeouts.began + timeouts.shortest > soon and timeouts.to_respond.at > soon:
            self._candidate.model.watch.add(self, loop)
        else:
            self._timer = loop.call_later(0.001, self.look_at_the_time, loop)

    def look_at_the_time(self, loop: asyncio.AbstractEventLoop) -> None:
        """Deadlines move with every event, so the timer is set for when one could have passed."""
        connection, silence, now = self._connection, self._replica.backend.longest_silence, loop.time()
        silent_since = self._sent_at if connection is None else connection.heard_at
        stream = self._stream
        has_body = any(reader is not None and reader.has_body for reader in (self._whole, stream))
        progress = Progress(self._began, silent_since, connection is not None, has_body)
        deadline = self._timeouts.next_deadline(progress, silence)
        is_whole = stream is not None and not stream.is_client_behind and self._exchange.is_complete
        is_whole = is_whole or (self._folder is not None and self._folder.is_complete)
        if is_whole and connection and now >= min(deadline.at, connection.heard_at + _SECONDS_TO_END):
            connection.close()  # the client has its answer, so its stream ends well
            return
        if deadline.at > now:
            delay = min(deadline.at - now, self._timeouts.shortest, silence or math.inf, _SECONDS_TO_END)
            self._timer = loop.call_later(max(delay, 0.001), self.look_at_the_time, loop)
            return
        self._overdue = (
            no_response(Cause.STALLED_CLIENT, "the client stopped reading")
            if stream is not None and stream.is_client_behind
            else deadline.failure()
        )
        if self._pool is not None and not self._pool.has_sent(self._task):
            self._sent_at = None  # so it is not charged
        self._task.cancel()


def _checked_reply(exchange: Exchange, media_type: bytes, data: bytes) -> tuple[bytes, bytes]:
    if exchange.check_reply is not None:
        exchange.check_reply(data)
    return exchange.whole_reply(media_type, data)


def _check_readable(connection: Connection) -> None:
    if connection.status >= 300:
        place = connection.headers.get(b"location", b"nowhere").partition(b"?")[0][:200]
        raise unreadable_reply(f"it redirects to {place.decode(errors='replace')}. Correct its address")
    if connection.headers.get(b"content-encoding", b"") not in (b"", b"identity"):
        raise unreadable_reply("it is compressed, which was not asked for")
