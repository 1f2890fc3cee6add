"""Holds on budgets, for all replicas. Each account is a hash of `process: "amount expiry"`."""

import secrets
from collections.abc import Mapping

from modelyard.stores.access.keys import Account
from modelyard.stores.valkey.connection import Valkey

_LAPSE_SECONDS = 30

# ARGV: the process, the seconds until a hold lapses, then the process's hold on each account.
_PUBLISH = """
local now, others = tonumber(redis.call('TIME')[1]), {}
for i, account in ipairs(KEYS) do
  redis.call('HDEL', account, ARGV[1])
  local holds, sum = redis.call('HGETALL', account), 0
  for j = 1, #holds, 2 do
    local amount, expiry = string.match(holds[j + 1], '(%S+) (%S+)')
    if tonumber(expiry) < now then redis.call('HDEL', account, holds[j]) else sum = sum + amount end
  end
  if tonumber(ARGV[i + 2]) > 0 then
    redis.call('HSET', account, ARGV[1], ARGV[i + 2] .. ' ' .. (now + ARGV[2]))
    redis.call('EXPIRE', account, ARGV[2])
  end
  others[i] = tostring(sum)
end
return others
"""


class ValkeyHolds:
    def __init__(self, valkey: Valkey) -> None:
        self._valkey = valkey
        self._process = secrets.token_hex(8)

    async def publish(self, held: Mapping[Account, float]) -> dict[Account, float]:
        names = [self._valkey.key("held:" + ":".join(account)) for account in held]
        others = await self._valkey.run(_PUBLISH, names, self._process, _LAPSE_SECONDS, *held.values())
        return dict(zip(held, map(float, others), strict=True))

    async def close(self) -> None:
        await self._valkey.close()
