"""The idle connections to one origin. There is no cap here: limits belong to the model."""

import asyncio
import ipaddress
import math

from modelyard.config.origin import Origin
from modelyard.delivery.failure import AttemptFailed
from modelyard.delivery.http.connection import Connection
from modelyard.delivery.http.dial import dial
from modelyard.protocols.exchange import Payload

_IDLE_SECONDS = 4.0  # engines close an idle connection after 5
_IDLE_SECONDS_WITH_TLS = 30.0  # providers wait longer, and a handshake costs more
# Every new connection looks its host up afresh, so this bounds how long an old address stays in use.
_NAMED_HOST_LIFETIME = 30.0
# A reused connection that fails sooner than this, plus a round trip, was closed before we wrote to it.
_AT_ONCE = 0.25


class ConnectionPool:
    def __init__(self, origin: Origin) -> None:
        self.origin = origin
        self.host_header = _host_header(origin)
        self._idle: list[Connection] = []
        self._idle_seconds = _IDLE_SECONDS_WITH_TLS if origin.is_tls else _IDLE_SECONDS
        self._lifetime = _NAMED_HOST_LIFETIME if _is_named(origin) else math.inf
        self._dial_seconds = 0.0
        self._dialling: set[object] = set()  # tasks
        self._sweeper: asyncio.TimerHandle | None = None
        self._is_closed = False

    async def request(self, head: bytes, body: Payload, connect_timeout: float, now: float) -> Connection:
        """Send a request and wait for the reply's headers. The caller must `release` the connection."""
        connection = self._reusable(now)
        while True:
            is_reused = connection is not None
            if connection is None:
                connection = await self.connect(connect_timeout)
                self._dial_seconds = asyncio.get_running_loop().time() - connection.opened_at
            try:
                connection.send(head, body)
                while not connection.status:
                    await connection.more()
            except BaseException as error:
                self.release(connection)  # a whole reply may have come just before a cancellation
                waited = asyncio.get_running_loop().time() - now
                was_stale = not connection.has_answered and waited < _AT_ONCE + 2 * self._dial_seconds
                if not (is_reused and was_stale and isinstance(error, AttemptFailed)):
                    raise
                connection = None
            else:
                return connection

    async def connect(self, timeout: float) -> Connection:
        self._dialling.add(task := asyncio.current_task())
        try:
            return await dial(self.origin, timeout)
        finally:
            self._dialling.discard(task)

    def has_sent(self, task: object) -> bool:
        """Whether a task that waits in `request` has a connection, and so has sent its request."""
        return task not in self._dialling

    def release(self, connection: Connection) -> None:
        """Keep the connection if its reply was read to the end, and close it if not."""
        if not connection.finish():
            return
        if self._is_closed:
            connection.close()
            return
        self._idle.append(connection)
        if self._sweeper is None:
            self._sweep_later()

    def close(self) -> None:
        """Close idle connections now, and those in use as they come back."""
        self._is_closed = True
        if self._sweeper is not None:
            self._sweeper.cancel()
        while self._idle:
            self._idle.pop().close()

    def _reusable(self, now: float) -> Connection | None:
        while self._idle:
            connection = self._idle.pop()
            if self._is_fresh(connection, now):
                return connection
            connection.close()
        return None

    def _is_fresh(self, connection: Connection, now: float) -> bool:
        return (
            not connection.is_closed
            and now - connection.heard_at < self._idle_seconds
            and now - connection.opened_at < self._lifetime
        )

    def _sweep_later(self) -> None:
        self._sweeper = asyncio.get_running_loop().call_later(0.5, self._sweep)

    def _sweep(self) -> None:
        now = asyncio.get_running_loop().time()
        for connection in self._idle:
            if not self._is_fresh(connection, now):
                connection.close()
        self._idle = [connection for connection in self._idle if not connection.is_closed]
        self._sweeper = None
        if self._idle:
            self._sweep_later()


def _is_named(origin: Origin) -> bool:
    try:
        ipaddress.ip_address(origin.host)
    except ValueError:
        return not origin.is_unix_socket
    return False


def _host_header(origin: Origin) -> bytes:
    if origin.is_unix_socket:
        return b"localhost"
    host = f"[{origin.host}]".encode() if ":" in origin.host else origin.host.encode("idna")
    return host if origin.port == (443 if origin.is_tls else 80) else b"%b:%d" % (host, origin.port)
