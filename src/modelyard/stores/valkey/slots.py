"""Limits on concurrency that hold across replicas.

A limit is a sorted set of tickets, each scored by when it expires. A process renews its own, so the slots of
one that has died come free.
"""

import asyncio
import contextlib
import secrets
from collections import defaultdict

from modelyard.stores.database import StoreError
from modelyard.stores.valkey.connection import Valkey

_LIFETIME = 15  # seconds

# ARGV: the lifetime, the limit (0 to renew), then the tickets.
_HOLD = """
local now = tonumber(redis.call('TIME')[1])
redis.call('ZREMRANGEBYSCORE', KEYS[1], '-inf', now)
local limit = tonumber(ARGV[2])
if limit > 0 and redis.call('ZCARD', KEYS[1]) >= limit then return 0 end
for i = 3, #ARGV do redis.call('ZADD', KEYS[1], limit > 0 and 'NX' or 'XX', now + ARGV[1], ARGV[i]) end
redis.call('EXPIRE', KEYS[1], ARGV[1])
return 1
"""


class ValkeySlots:
    def __init__(self, valkey: Valkey) -> None:
        self._valkey = valkey
        self._held: defaultdict[str, set[str]] = defaultdict(set)
        self._renewer: asyncio.Task[None] | None = None

    async def take(self, name: str, limit: int) -> str | None:
        ticket = secrets.token_hex(8)
        try:
            if not await self._hold(name, limit, ticket):
                return None
        except asyncio.CancelledError:
            await self.give_back(name, ticket)  # the server may have granted it
            raise
        self._held[name].add(ticket)
        self._renewer = self._renewer or asyncio.create_task(self._keep_renewing())
        return ticket

    async def give_back(self, name: str, ticket: str) -> None:
        self._held[name].discard(ticket)
        with contextlib.suppress(StoreError):  # it will expire
            await asyncio.shield(self._valkey.call("ZREM", self._key(name), ticket))

    async def close(self) -> None:
        if self._renewer is not None:
            self._renewer.cancel()
            await asyncio.wait([self._renewer])
        await self._valkey.close()

    async def _keep_renewing(self) -> None:
        while True:
            await asyncio.sleep(_LIFETIME / 3)
            for name, tickets in list(self._held.items()):
                if tickets:
                    with contextlib.suppress(StoreError):  # the connection has logged it
                        await self._hold(name, 0, *tickets)

    async def _hold(self, name: str, limit: int, *tickets: str) -> bool:
        return bool(await self._valkey.run(_HOLD, [self._key(name)], _LIFETIME, limit, *tickets))

    def _key(self, name: str) -> str:
        return self._valkey.key(f"slots:{name}")
