"""Stored responses in Valkey, which any replica can continue from. Inputs are stored as shared pieces."""

import hashlib
import secrets

import msgspec

from modelyard.stores.database import StoreError
from modelyard.stores.responses import LARGEST_TOTAL, StoredResponse
from modelyard.stores.valkey.bounded import FUNCTIONS, PUT, BoundedStore, milliseconds
from modelyard.stores.valkey.connection import Valkey

# After the bounded store's own, KEYS: the new piece and its base, if any. ARGV: the piece's items, and the
# holder. Format version 1 had no holders, so all its responses are charged to the holder "unknown".
_PUT = f"""{FUNCTIONS}
local piece, base, writer = KEYS[5], KEYS[6], ARGV[6]
if base and redis.call('EXISTS', base) == 0 then return false end
if redis.call('HSETNX', KEYS[4], 'version', 2) == 1 then
  for _, key in ipairs(redis.call('ZRANGE', KEYS[2], 0, -1)) do charge(key, 'unknown') end
end
local function next_to_go(measure)
  local scores = KEYS[4] .. ':' .. measure
  local coming = measure == 'count' and 1 or #ARGV[1] + #ARGV[5]
  local own = (redis.call('ZSCORE', scores, writer) or 0) + coming
  local holders = redis.call('ZREVRANGEBYSCORE', scores, '+inf', '(' .. own, 'LIMIT', 0, 16)
  holders[#holders + 1] = writer
  for _, holder in ipairs(redis.call('ZREVRANGE', scores, 0, 15)) do holders[#holders + 1] = holder end
  for _, holder in ipairs(holders) do
    local oldest = redis.call('ZPOPMIN', KEYS[4] .. ':of:' .. holder)[1]
    if oldest then return oldest end
  end
end
redis.call('SET', piece, ARGV[5])
redis.call('HSET', KEYS[4], piece, #ARGV[5], 'holds:' .. piece, 1)
redis.call('HINCRBY', KEYS[4], 'total', #ARGV[5])
if base then
  redis.call('HSET', KEYS[4], 'base:' .. piece, base)
  redis.call('HINCRBY', KEYS[4], 'holds:' .. base, 1)
end
{PUT}
redis.call('HSET', KEYS[4], 'base:' .. KEYS[1], piece)
charge(KEYS[1], writer)
while piece do
  local left = redis.call('PTTL', piece)
  if lifetime == 0 then redis.call('PERSIST', piece)
  elseif piece == KEYS[5] or (left >= 0 and left < lifetime) then redis.call('PEXPIRE', piece, ARGV[2]) end
  piece = redis.call('HGET', KEYS[4], 'base:' .. piece)
end
return true
"""
_GET = """
local value, piece = redis.call('GET', KEYS[1]), redis.call('HGET', KEYS[4], 'base:' .. KEYS[1])
if not (value and piece) then return false end
local newest_first, in_order = {}, {}
while piece do
  local items = redis.call('GET', piece)
  if not items then return false end
  newest_first[#newest_first + 1] = items
  piece = redis.call('HGET', KEYS[4], 'base:' .. piece)
end
for i = #newest_first, 1, -1 do in_order[#in_order + 1] = newest_first[i] end
return {value, table.concat(in_order)}
"""


class ValkeyResponses:
    def __init__(self, valkey: Valkey, largest_total: int = LARGEST_TOTAL) -> None:
        self._valkey = valkey
        self._largest_total = largest_total
        self._values = BoundedStore(valkey, "response", largest_total)

    async def put(
        self, owner: str, response_id: str, stored: StoredResponse, *, lifetime: float, most: int
    ) -> None:
        piece, prefix = secrets.randbits(63), stored.prefix
        value = msgspec.msgpack.encode((stored.response, stored.is_private, piece))
        if len(value) + len(stored.input) > self._largest_total:
            raise StoreError("It is larger than the whole store.")
        pieces = [piece, prefix.piece] if prefix else [piece]
        keys = self._values.keys_for(_key(owner, response_id))
        keys += [self._valkey.key(f"response:piece:{each:x}") for each in pieces]
        bounds = milliseconds(lifetime), most, self._largest_total
        holder = _key(owner, "").hex()[:16]
        if not await self._valkey.run(_PUT, keys, value, *bounds, stored.piece_after(prefix), holder):
            # Its prefix was deleted while the request ran, so store the whole input.
            await self.put(owner, response_id, stored._replace(prefix=None), lifetime=lifetime, most=most)

    async def get(self, owner: str, response_id: str) -> StoredResponse | None:
        if not (found := await self._valkey.run(_GET, self._values.keys_for(_key(owner, response_id)))):
            return None
        value, joined = found
        return StoredResponse.from_pieces(*self._valkey.decode(value, tuple[bytes, bool, int]), joined)

    async def delete(self, owner: str, response_id: str) -> bool:
        return await self._values.delete(_key(owner, response_id))

    async def sweep(self) -> None:
        await self._values.sweep()

    async def close(self) -> None:
        await self._valkey.close()


def _key(owner: str, response_id: str) -> bytes:
    return hashlib.sha256(f"{owner}\0{response_id}".encode(errors="surrogatepass")).digest()
