"""The yard's own requests to an engine."""

import asyncio
from collections.abc import Mapping
from typing import Any

from modelyard.delivery.http.pool import ConnectionPool
from modelyard.delivery.prepare import request_head
from modelyard.protocols.body import decode_json

_CONNECT_SECONDS = 5.0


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
        pool, now = self._pool, asyncio.get_running_loop().time()
        head = request_head(method, target, pool.host_header, self._headers, len(body))
        connection = await pool.request(head, body, _CONNECT_SECONDS, now)
        try:
            pieces = [connection.take()]
            while not connection.is_complete:
                await connection.more()
                pieces.append(connection.take())
            return connection.status, b"".join(pieces)
        finally:
            pool.release(connection)
