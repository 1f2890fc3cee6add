"""One listening socket."""

import asyncio
import contextlib
import errno
import socket
import ssl
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable

from modelyard.base.hosts import listener_url
from modelyard.base.problems import UserError
from modelyard.config.schema.access import Listener, Tls
from modelyard.server.door import Door
from modelyard.server.http.connection import SECONDS_TO_SEND_HEAD, Admitted, ClientConnection

_BACKLOG = 4096
SECONDS_TO_EXPLAIN = 2  # for an interrupted answer to send its error

Admit = Callable[[str, str, str, dict[bytes, bytes]], Admitted]


def bind(listener: Listener) -> socket.socket:
    """Claim the port. Connections are refused until it is served."""
    place = f"{listener.address}:{listener.port}"
    try:
        found = socket.getaddrinfo(listener.address, listener.port, type=socket.SOCK_STREAM)
        family, kind, protocol, _, address = min(found, key=lambda entry: entry[0] != socket.AF_INET)
        with contextlib.ExitStack() as on_failure:
            sock = on_failure.enter_context(socket.socket(family, kind, protocol))
            if sys.platform != "win32":  # there it would let two servers share the port
                sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            sock.bind(address)
            on_failure.pop_all()
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise UserError(
                f"{place} is in use. Stop what is listening there, or choose another --port."
            ) from None
        raise UserError(f"Cannot listen on {place}: {error.strerror}. Check --host and --port.") from None
    return sock


def load_certificate(tls: Tls, into: ssl.SSLContext | None = None) -> ssl.SSLContext:
    """A bad pair is found on a scratch context, so that it cannot spoil the one in use."""
    scratch = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        for context in (scratch, into) if into else (scratch,):
            context.load_cert_chain(tls.cert_file, tls.key_file, password=b"")
    except OSError as error:
        raise UserError(
            f"{tls.cert_file} and {tls.key_file} cannot be used: {error.strerror}. "
            "Name a PEM certificate and its unencrypted key."
        ) from None
    return into or scratch


class Entrance(ABC):
    """Where one of the document's listeners is reached, whoever accepts its connections."""

    def __init__(self, listener: Listener, address: tuple[str, int], door: Door) -> None:
        self.door = door
        self.tls = load_certificate(listener.tls) if listener.tls else None
        self.host, self.port = address[:2]

    @abstractmethod
    async def open(self) -> None: ...

    @abstractmethod
    async def drain(self, timeout: float) -> None: ...

    def url(self, host: str | None = None) -> str:
        return listener_url(host or self.host, self.port, is_tls=self.tls is not None)


class HttpListener(Entrance):
    _server: asyncio.Server
    _ticker: asyncio.TimerHandle

    def __init__(
        self, listener: Listener, sock: socket.socket, door: Door, admit: Admit | None = None
    ) -> None:
        """`admit` is called in place of the door's own."""
        super().__init__(listener, sock.getsockname(), door)
        self.admit, self.refuse, self.bodies = admit or door.admit, door.refuse, door.bodies
        self.connections: set[ClientConnection] = set()
        self.is_draining = False
        self._socket = sock

    async def open(self) -> None:
        loop = asyncio.get_running_loop()

        def accepted() -> ClientConnection:
            if self.is_draining:  # asyncio would fail a step later, and leave the socket open
                raise ConnectionAbortedError
            return ClientConnection(self, loop)

        self._server = await loop.create_server(
            accepted,
            sock=self._socket,
            backlog=_BACKLOG,
            ssl=self.tls,
            ssl_handshake_timeout=SECONDS_TO_SEND_HEAD if self.tls else None,
        )
        self._tick()

    async def drain(self, timeout: float) -> None:
        """Stop accepting, and give running requests this long. Cancelling ends them at once."""
        self.is_draining = True
        self._server.close()
        for connection in list(self.connections):
            connection.finish()
        try:
            if self.connections and timeout:
                await asyncio.wait([connection.task for connection in self.connections], timeout=timeout)
            if tasks := [connection.task for connection in self.connections]:
                self.interrupt()
                await asyncio.wait(tasks, timeout=SECONDS_TO_EXPLAIN)
        finally:
            self._ticker.cancel()
            for connection in list(self.connections):
                connection.transport.abort()
            await asyncio.gather(
                *(connection.task for connection in self.connections), return_exceptions=True
            )

    def interrupt(self) -> None:
        for connection in list(self.connections):
            connection.interrupt()

    def _tick(self) -> None:
        for connection in list(self.connections):
            connection.tick()
        self._ticker = asyncio.get_running_loop().call_later(1, self._tick)
