"""Named keys and their spending, for all replicas."""

import secrets
import time
from collections.abc import Mapping

import msgspec

from modelyard.stores.database import StoreError
from modelyard.stores.keys import Account, StoredKey
from modelyard.stores.valkey.connection import Valkey

# Everything is in one hash, so that Valkey cannot evict a revocation and keep its key. The fields are
# `revision`, `count`, `key:N`, `revoked:N`, and `name:NAME`, which holds the N of the active key.
_ADD = """
if redis.call('HEXISTS', KEYS[1], 'name:' .. ARGV[1]) == 1 then return 0 end
local number = redis.call('HINCRBY', KEYS[1], 'count', 1)
redis.call('HSET', KEYS[1], 'name:' .. ARGV[1], number, 'key:' .. number, ARGV[2], 'revision', ARGV[3])
return 1
"""
_REVOKE = """
local number = redis.call('HGET', KEYS[1], 'name:' .. ARGV[1])
if not number then return 0 end
redis.call('HSET', KEYS[1], 'revoked:' .. number, ARGV[2], 'revision', ARGV[3])
return redis.call('HDEL', KEYS[1], 'name:' .. ARGV[1])
"""
# An account stores each process's running total, so a retry after a lost reply counts only once. ARGV: the
# process, then its total for each account.
_SPEND = """
local shares = {}
for i, account in ipairs(KEYS) do
  if tonumber(ARGV[i + 1]) > tonumber(redis.call('HGET', account, ARGV[1]) or 0) then
    redis.call('HSET', account, ARGV[1], ARGV[i + 1])
  end
  shares[i] = redis.call('HVALS', account)
end
return shares
"""


class ValkeyKeys:
    def __init__(self, valkey: Valkey) -> None:
        self._valkey = valkey
        self._hash = valkey.key("keys")
        self._process = secrets.token_hex(8)
        self._spent: dict[Account, float] = {}  # by this process, as far as the server has confirmed
        self._had_keys = False

    async def add(self, key: StoredKey) -> bool:
        return await self._change(_ADD, key.terms.name, msgspec.msgpack.encode(key))

    async def revoke(self, name: str) -> bool:
        return await self._change(_REVOKE, name, int(time.time()))

    async def revision(self) -> int:
        revision = int(await self._valkey.call("HGET", self._hash, "revision") or 0)
        if self._had_keys and not revision:
            raise StoreError(f"{self._valkey.name} has lost its keys. Restore its data, or make them anew.")
        self._had_keys = bool(revision)
        return revision

    async def keys(self) -> list[StoredKey]:
        fields, keys = await self._valkey.call("HGETALL", self._hash), []
        for number in range(1, int(fields.get(b"count", 0)) + 1):
            key = self._valkey.decode(fields.get(b"key:%d" % number, b""), StoredKey)
            revoked_at = fields.get(b"revoked:%d" % number)
            keys.append(msgspec.structs.replace(key, revoked_at=int(revoked_at)) if revoked_at else key)
        return keys

    async def spend(self, amounts: Mapping[Account, float]) -> dict[Account, float]:
        own = {account: self._spent.get(account, 0.0) + amount for account, amount in amounts.items()}
        names = [self._valkey.key("spent:" + ":".join(account)) for account in own]
        shares = await self._valkey.run(_SPEND, names, self._process, *own.values())
        self._spent |= {account: total for account, total in own.items() if amounts[account]}
        return {account: sum(map(float, each), 0.0) for account, each in zip(own, shares, strict=True)}

    async def close(self) -> None:
        await self._valkey.close()

    async def _change(self, script: str, name: str, value: object) -> bool:
        # Random, because a counter would repeat after the server is restored from a backup.
        revision = secrets.randbits(62) + 1
        name_as_sent = name.encode(errors="backslashreplace")
        return bool(await self._valkey.run(script, [self._hash], name_as_sent, value, revision))
