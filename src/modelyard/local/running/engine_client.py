"""The yard's own requests to an engine."""

from collections.abc import Mapping
from typing import Any

from modelyard.delivery.http.pool import ConnectionPool
from modelyard.delivery.http.request import OutgoingRequest
from modelyard.protocols.body import decode_json


class EngineClient:
    def __init__(self, pool: ConnectionPool, headers: Mapping[bytes, bytes]) -> None:
        self._pool = pool
        self._headers = {**headers, b"content-type": b"application/json"}

    async def ask(self, method: str, target: str, body: bytes = b"") -> Any:
        """The reply's JSON. Raises AttemptFailed, and ValueError for an error or another kind of reply."""
        status, reply = await self.request(method, target, body)
        if status != 200:
            raise ValueError(f"{target} answered {status}: {reply[:200]!r}")
        return decode_json(reply)

    async def request(self, method: str, target: str, body: bytes = b"") -> tuple[int, bytes]:
        """The reply's status and body. Raises AttemptFailed."""
        return await self._pool.fetch(OutgoingRequest(method, target, self._headers, body))
