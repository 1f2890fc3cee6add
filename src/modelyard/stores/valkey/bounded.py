"""A Valkey store of expiring values, with limits on count and bytes that all replicas share."""

import math
from typing import TypeVar

import msgspec

from modelyard.config.schema.services.stores import EvictionPolicy
from modelyard.stores.valkey.connection import Valkey

T = TypeVar("T")

# KEYS: 1 the value; 2 all values by eviction rank; 3 all values by expiry; 4 a hash of their sizes, `total`
# and `turn`. In that hash, `base:KEY` names an unranked value that KEY depends on, and `holds:KEY` is KEY's
# reference count; KEY is deleted when that reaches 0. `holder:KEY` names the owner that KEY is charged to.
# Holders are ranked by count in KEYS[4]:count and by size in KEYS[4]:bytes, and each holder's values by age
# in KEYS[4]:of:HOLDER.
_DROP = """
local function tally(holder, bytes)
  local count = redis.call('ZCARD', KEYS[4] .. ':of:' .. holder)
  redis.call('ZADD', KEYS[4] .. ':count', count, holder)
  if tonumber(redis.call('ZINCRBY', KEYS[4] .. ':bytes', bytes, holder)) <= 0 and count == 0 then
    redis.call('ZREM', KEYS[4] .. ':count', holder)
    redis.call('ZREM', KEYS[4] .. ':bytes', holder)
  end
end
local function drop(key)
  local was_there = redis.call('EXISTS', key)
  redis.call('ZREM', KEYS[2], key)
  redis.call('ZREM', KEYS[3], key)
  while key do
    local size, base, holder = unpack(redis.call('HMGET', KEYS[4], key, 'base:' .. key, 'holder:' .. key))
    if size then redis.call('HINCRBY', KEYS[4], 'total', 0 - size) end
    if holder then
      redis.call('ZREM', KEYS[4] .. ':of:' .. holder, key)
      tally(holder, 0 - (size or 0))
    end
    redis.call('HDEL', KEYS[4], key, 'base:' .. key, 'holds:' .. key, 'holder:' .. key)
    redis.call('UNLINK', key)
    key = base and redis.call('HINCRBY', KEYS[4], 'holds:' .. base, -1) <= 0 and base
  end
  return was_there
end
local function drop_expired(now, most)
  for _, key in ipairs(redis.call('ZRANGEBYSCORE', KEYS[3], 0, now - 1, 'LIMIT', 0, most)) do drop(key) end
end
"""
_SWEEP = f"{_DROP} drop_expired(redis.call('TIME')[1], 1000)"
_DELETE = f"{_DROP} return drop(KEYS[1])"
# Charges a value to a holder, along with any of its bases that have no holder yet.
_CHARGE = """
local function charge(key, holder)
  redis.call('ZADD', KEYS[4] .. ':of:' .. holder, redis.call('ZSCORE', KEYS[2], key), key)
  while key and redis.call('HSETNX', KEYS[4], 'holder:' .. key, holder) == 1 do
    tally(holder, redis.call('HGET', KEYS[4], key) or 0)
    key = redis.call('HGET', KEYS[4], 'base:' .. key)
  end
end
"""
FUNCTIONS = _DROP + _CHARGE
# Needs `FUNCTIONS`, and `next_to_go(measure)`, which may name the value to evict in place of the lowest.
# ARGV: the value, its milliseconds or 0, the most values and the most bytes.
PUT = """
local now, lifetime = tonumber(redis.call('TIME')[1]), tonumber(ARGV[2])
drop(KEYS[1])
drop_expired(now, 100)
while true do
  local measure = redis.call('ZCARD', KEYS[2]) >= tonumber(ARGV[3]) and 'count'
    or (redis.call('HGET', KEYS[4], 'total') or 0) + #ARGV[1] > tonumber(ARGV[4]) and 'bytes'
  if not measure then break end
  local evicted = next_to_go(measure) or redis.call('ZRANGE', KEYS[2], 0, 0)[1]
  if not evicted then redis.call('UNLINK', KEYS[4], KEYS[4] .. ':count', KEYS[4] .. ':bytes') break end
  drop(evicted)
end
redis.call('SET', KEYS[1], ARGV[1])
if lifetime > 0 then
  redis.call('PEXPIRE', KEYS[1], ARGV[2])
  redis.call('ZADD', KEYS[3], now + lifetime / 1000, KEYS[1])
end
redis.call('ZADD', KEYS[2], redis.call('HINCRBY', KEYS[4], 'turn', 1), KEYS[1])
redis.call('HSET', KEYS[4], KEYS[1], #ARGV[1])
redis.call('HINCRBY', KEYS[4], 'total', #ARGV[1])
"""
_PUT_BY_RANK = f"{_DROP} local function next_to_go() end {PUT}"
# A rank is the sequence number of the last use. Under `lfu` the use count, capped at 16, comes first.
_USE = """
local value, rank = redis.call('GET', KEYS[1]), redis.call('ZSCORE', KEYS[2], KEYS[1])
if value and rank then
  local uses = ARGV[1] == 'lfu' and math.min(math.floor(rank / 2^40) + 1, 16) or 0
  redis.call('ZADD', KEYS[2], uses * 2^40 + redis.call('HINCRBY', KEYS[4], 'turn', 1), KEYS[1])
end
return value
"""
_LONGEST_LIFETIME = 1e10  # seconds; anything longer never expires


def milliseconds(lifetime: float) -> int:
    """A lifetime as the scripts take it: in milliseconds, or 0 for no expiry."""
    return 0 if lifetime > _LONGEST_LIFETIME else max(math.ceil(lifetime * 1000), 1)


class BoundedStore:
    def __init__(
        self, valkey: Valkey, name: str, largest_total: int, policy: EvictionPolicy = "fifo"
    ) -> None:
        self._valkey = valkey
        self._name = valkey.key(name)
        self._largest_total = largest_total
        self._policy = policy

    async def get(self, key: bytes, shape: type[T]) -> T | None:
        keys = self.keys_for(key)
        if self._policy == "fifo":
            value = await self._valkey.call("GET", keys[0])
        else:
            value = await self._valkey.run(_USE, keys, self._policy)
        return None if value is None else self._valkey.decode(value, shape)

    async def put(self, key: bytes, value: object, lifetime: float, most: int) -> bool:
        """Returns False, and stores nothing, if the value alone exceeds the byte limit."""
        data, largest = msgspec.msgpack.encode(value), self._largest_total
        if fits := len(data) <= largest:
            await self._valkey.run(
                _PUT_BY_RANK, self.keys_for(key), data, milliseconds(lifetime), most, largest
            )
        return fits

    async def delete(self, key: bytes) -> bool:
        return bool(await self._valkey.run(_DELETE, self.keys_for(key)))

    async def sweep(self) -> None:
        """Valkey expires the values by itself. This also deletes the bases that they depended on."""
        await self._valkey.run(_SWEEP, self.keys_for(b""))

    def keys_for(self, key: bytes) -> list[str]:
        return [f"{self._name}:{part}" for part in (key.hex(), "ranks", "expiries", "sizes")]
