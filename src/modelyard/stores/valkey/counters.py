"""Rate limits that hold across replicas. A window is a hash that expires, on the server's clock."""

from collections.abc import Sequence

from modelyard.stores.limits.counters import Meter, MeterCount
from modelyard.stores.valkey.connection import Valkey

# ARGV: the tokens, then each meter's seconds, request limit and token limit.
_WINDOW = """
local function window(i)
  if redis.call('PTTL', KEYS[i]) <= 0 then
    redis.call('HSET', KEYS[i], 'requests', 0, 'tokens', 0)
    redis.call('EXPIRE', KEYS[i], ARGV[3 * i - 1])
  end
  local used = redis.call('HMGET', KEYS[i], 'requests', 'tokens')
  return {tonumber(used[1]), tonumber(used[2]), redis.call('PTTL', KEYS[i])}
end
"""
_TAKE = f"""{_WINDOW}
local counts, has_room = {{}}, true
for i = 1, #KEYS do
  counts[i] = window(i)
  for kind = 1, 2 do
    local limit = tonumber(ARGV[3 * i - 1 + kind])
    if limit > 0 and counts[i][kind] >= limit then has_room = false end
  end
end
if has_room then
  for i = 1, #KEYS do
    redis.call('HINCRBY', KEYS[i], 'requests', 1)
    redis.call('HINCRBY', KEYS[i], 'tokens', ARGV[1])
  end
end
return counts
"""
_CORRECT = f"""{_WINDOW}
for i = 1, #KEYS do
  window(i)
  if redis.call('HINCRBY', KEYS[i], 'tokens', ARGV[1]) < 0 then redis.call('HSET', KEYS[i], 'tokens', 0) end
end
"""


class ValkeyCounters:
    def __init__(self, valkey: Valkey) -> None:
        self._valkey = valkey

    async def take(self, meters: Sequence[Meter], tokens: int) -> list[MeterCount]:
        counts = await self._valkey.run(_TAKE, self._keys(meters), tokens, *_limits(meters))
        return [MeterCount(requests, used, milliseconds / 1000) for requests, used, milliseconds in counts]

    async def correct(self, meters: Sequence[Meter], tokens: int) -> None:
        await self._valkey.run(_CORRECT, self._keys(meters), tokens, *_limits(meters))

    async def close(self) -> None:
        await self._valkey.close()

    def _keys(self, meters: Sequence[Meter]) -> list[str]:
        return [self._valkey.key(f"limit:{meter.digest}") for meter in meters]


def _limits(meters: Sequence[Meter]) -> list[int]:
    return [number for quota, _ in meters for number in (quota.seconds, quota.requests, quota.tokens)]
