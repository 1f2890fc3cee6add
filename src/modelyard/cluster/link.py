"""The link to one known node. The token is sent from here and nowhere else, and no redirect is followed."""

import asyncio
from typing import TypeVar

from modelyard.cluster.messages import LARGEST_MESSAGE, PREFIX, read
from modelyard.config.schema.cluster import node_address
from modelyard.delivery.failure import AttemptFailed
from modelyard.delivery.http.pool import ConnectionPool
from modelyard.delivery.http.request import OutgoingRequest
from modelyard.protocols.body import encode_json
from modelyard.protocols.errors import GatewayError, read_backend_error

T = TypeVar("T")

_LONGEST_COMPLAINT = 2000


class Unreachable(GatewayError):
    def __init__(self, url: str, reason: str, *, was_refused: bool = False) -> None:
        super().__init__(503, "node_unavailable", f"The node at {url} does not answer: {reason}.")
        self.was_refused = was_refused  # so its machine is up, and it may be finishing its requests


class Link:
    """Heartbeats share the connections of requests: a general HTTP client costs twenty times as much."""

    def __init__(self, url: str, token: str) -> None:
        self.address = origin, path = node_address(url)
        self.pool = ConnectionPool(origin)
        self.url = url
        self.token = token
        self.base = path + PREFIX
        self.credentials = {b"authorization": b"Bearer " + token.encode()}

    async def ask(self, path: str, shape: type[T], timeout: float, body: object = None) -> T:
        """A POST if there is a body. Raises GatewayError."""
        method, data = ("GET", b"") if body is None else ("POST", encode_json(body))
        headers = {b"content-type": b"application/json", **self.credentials}
        request = OutgoingRequest(method, self.base + path, headers, data)
        try:
            async with asyncio.timeout(timeout):
                status, reply = await self.pool.fetch(request, LARGEST_MESSAGE)
            if status >= 300:
                raise self._refusal(status, reply)
            return read(shape, reply, LARGEST_MESSAGE)
        except AttemptFailed as failure:
            was_refused = isinstance(failure.__context__, ConnectionRefusedError)
            raise Unreachable(self.url, failure.error.message, was_refused=was_refused) from None
        except TimeoutError:
            raise Unreachable(self.url, f"nothing came within {timeout:g}s") from None
        except ValueError as error:
            message = f"The answer of the node at {self.url} cannot be used: {self._shown(str(error))}."
            raise GatewayError(502, "cluster_error", message) from None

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
