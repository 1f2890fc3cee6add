"""The connections to one origin. There is no cap here: limits belong to the model."""

import asyncio
import math
from weakref import WeakSet

from modelyard.config.origin import Origin
from modelyard.delivery.failure import AttemptFailed
from modelyard.delivery.http.connection import Connection
from modelyard.delivery.http.dial import dial
from modelyard.delivery.http.reply import BackendReply
from modelyard.delivery.http.request import OutgoingRequest

_IDLE_SECONDS = 4.0  # engines close an idle connection after 5
_IDLE_SECONDS_WITH_TLS = 30.0  # providers wait longer, and a handshake costs more
# Every new connection looks its host up afresh, so this bounds how long an old address stays in use.
_NAMED_HOST_LIFETIME = 30.0
# A reused connection that fails sooner than this, plus a round trip, was closed before we wrote to it.
_AT_ONCE = 0.25

# Without accept-encoding, a request would allow any.
_HEAD = b"%b %b HTTP/1.1\r\ncontent-length: %d\r\naccept-encoding: %b\r\n%b\r\n\r\n"
_join_header = b": ".join


class ConnectionPool:
    def __init__(self, origin: Origin) -> None:
        self.origin = origin
        self.host_header = host_header(origin)
        self._open: WeakSet[Connection] = WeakSet()
        self._idle: list[Connection] = []
        self._idle_seconds = _IDLE_SECONDS_WITH_TLS if origin.is_tls else _IDLE_SECONDS
        self._lifetime = _NAMED_HOST_LIFETIME if needs_lookup(origin) else math.inf
        self._dial_seconds = 0.0
        self._sweeper: asyncio.TimerHandle | None = None
        self._is_closed = False

    async def send(self, request: OutgoingRequest) -> BackendReply:
        """Returns once the reply's headers are in. Raises AttemptFailed."""
        body = request.payload()
        length = sum(map(len, body)) if isinstance(body, list) else len(body)
        lines = b"\r\n".join(map(_join_header, {b"host": self.host_header, **request.headers}.items()))
        head = _HEAD % (
            request.method.encode(),
            request.target.encode(),
            length,
            request.accepted_encodings,
            lines,
        )
        reused = self._take_idle()
        while True:
            connection = reused or await self._connect(request.connect_timeout)
            request.sent_at = sent_at = connection.now()
            try:
                connection.send(head, body)
                while not connection.status:
                    await connection.more()
                return connection
            except BaseException as error:
                connection.release()  # a whole reply may have come just before a cancellation
                failed_at_once = connection.now() - sent_at < _AT_ONCE + 2 * self._dial_seconds
                was_stale = reused and failed_at_once and not (connection.status or connection.head_size)
                if not (was_stale and isinstance(error, AttemptFailed)):
                    raise
                reused = request.sent_at = None

    async def fetch(self, request: OutgoingRequest, largest: float = math.inf) -> tuple[int, bytes]:
        """The reply's status and body. Reading stops beyond `largest` bytes. Raises AttemptFailed."""
        reply = await self.send(request)
        try:
            return reply.status, await reply.read(largest)
        finally:
            reply.release()

    def close(self) -> None:
        """Close idle connections now, and those in use as they come back."""
        self._is_closed = True
        if self._sweeper is not None:
            self._sweeper.cancel()
        while self._idle:
            self._idle.pop().close()

    def abort_requests(self) -> None:
        """Fail every request under way. The pool can still be used."""
        for connection in list(self._open):
            connection.close()

    async def _connect(self, timeout: float) -> Connection:
        connection = await dial(self.origin, timeout)
        connection.keep = self._keep
        self._dial_seconds = connection.now() - connection.opened_at
        self._open.add(connection)
        return connection

    def _keep(self, connection: Connection) -> None:
        if self._is_closed:
            connection.close()
            return
        self._idle.append(connection)
        if self._sweeper is None:
            self._sweep_later()

    def _take_idle(self) -> Connection | None:
        while self._idle:
            connection = self._idle.pop()
            if self._is_fresh(connection):
                return connection
            connection.close()
        return None

    def _is_fresh(self, connection: Connection) -> bool:
        now = connection.now()
        return (
            not connection.is_closed
            and now - connection.heard_at < self._idle_seconds
            and now - connection.opened_at < self._lifetime
        )

    def _sweep_later(self) -> None:
        self._sweeper = asyncio.get_running_loop().call_later(0.5, self._sweep)

    def _sweep(self) -> None:
        for connection in self._idle:
            if not self._is_fresh(connection):
                connection.close()
        self._idle = [connection for connection in self._idle if not connection.is_closed]
        self._sweeper = None
        if self._idle:
            self._sweep_later()


def needs_lookup(origin: Origin) -> bool:
    return not (origin.is_unix_socket or origin.is_ip_address)


def host_header(origin: Origin) -> bytes:
    if origin.is_unix_socket:
        return b"localhost"
    host = f"[{origin.host}]".encode() if ":" in origin.host else origin.host.encode("idna")
    return host if origin.port == (443 if origin.is_tls else 80) else b"%b:%d" % (host, origin.port)
