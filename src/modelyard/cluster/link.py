"""The way to one known node. The token is sent from here and nowhere else, and no redirect is followed."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Mapping
from typing import TypeVar
from weakref import WeakSet

from modelyard.cluster.messages import LARGEST_MESSAGE, PREFIX, read
from modelyard.config.schema.cluster import node_address
from modelyard.delivery.failure import AttemptFailed
from modelyard.delivery.http.connection import Connection
from modelyard.delivery.http.pool import ConnectionPool
from modelyard.delivery.prepare import request_head
from modelyard.protocols.body import encode_json
from modelyard.protocols.errors import GatewayError, read_backend_error

T = TypeVar("T")

_CONNECT_SECONDS = 5.0
_LONGEST_COMPLAINT = 2000


class Unreachable(GatewayError):
    def __init__(self, url: str, reason: str, *, was_refused: bool = False) -> None:
        super().__init__(503, "node_unavailable", f"The node at {url} does not answer: {reason}.")
        self.was_refused = was_refused  # so its machine is up, and it may be finishing its requests


class Link(ConnectionPool):
    """Heartbeats share the connections of requests: a general HTTP client costs twenty times as much."""

    def __init__(self, url: str, token: str) -> None:
        self.address = origin, path = node_address(url)
        super().__init__(origin)
        self.url = url
        self.token = token
        self.base = path + PREFIX
        self.credentials = {b"authorization": b"Bearer " + token.encode()}
        self._open: WeakSet[Connection] = WeakSet()

    async def connect(self, timeout: float) -> Connection:
        connection = await super().connect(timeout)
        self._open.add(connection)
        return connection

    def cut(self) -> None:
        """Fail every request under way. A machine that lost power closes nothing itself."""
        for connection in list(self._open):
            connection.close()

    async def ask(self, path: str, shape: type[T], timeout: float, body: object = None) -> T:
        """A POST if there is a body. Raises GatewayError."""
        try:
            async with asyncio.timeout(timeout), self.reply_to(path, body) as reply:
                return read(shape, await _whole(reply), LARGEST_MESSAGE)
        except TimeoutError:
            raise Unreachable(self.url, f"nothing came within {timeout:g}s") from None
        except ValueError as error:
            message = f"The answer of the node at {self.url} cannot be used: {self._shown(str(error))}."
            raise GatewayError(502, "cluster_error", message) from None

    @contextlib.asynccontextmanager
    async def reply_to(
        self, path: str, body: object = None, headers: Mapping[bytes, bytes] | None = None
    ) -> AsyncIterator[Connection]:
        """A successful reply whose body has yet to be read. Raises GatewayError."""
        method, data = ("GET", b"") if body is None else ("POST", encode_json(body))
        fields = {b"content-type": b"application/json", **self.credentials, **(headers or {})}
        head = request_head(method, self.base + path, self.host_header, fields, len(data))
        try:
            reply = await self.request(head, data, _CONNECT_SECONDS, asyncio.get_running_loop().time())
            try:
                if reply.status >= 300:
                    raise self._refusal(reply.status, await _whole(reply))
                yield reply
            finally:
                self.release(reply)
        except AttemptFailed as failure:
            was_refused = isinstance(failure.__context__, ConnectionRefusedError)
            raise Unreachable(self.url, failure.error.message, was_refused=was_refused) from None

    def _refusal(self, status: int, body: bytes) -> GatewayError:
        if status == 401:
            message = f"The node at {self.url} refused us. Give both machines a role and one cluster.token."
            return GatewayError(502, "cluster_error", message)
        error = read_backend_error(status, body)
        message = f"The node at {self.url} answered: {self._shown(error.message)}"
        return GatewayError(status if 400 <= status < 600 else 502, self._shown(error.code or ""), message)

    def _shown(self, words: str) -> str:
        words = words.replace(self.token, "[hidden]")[:_LONGEST_COMPLAINT]
        return "".join(each if each.isprintable() else " " for each in words)


async def _whole(reply: Connection) -> bytes:
    """Stops reading once it is too large."""
    data = bytearray(reply.take())
    while not reply.is_complete and len(data) <= LARGEST_MESSAGE:
        await reply.more()
        data += reply.take()
    return bytes(data)
