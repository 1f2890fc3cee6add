"""The response cache of many replicas.

The vectors of a group's questions are appended to a stream. Each replica reads what is new in it and
searches its own copy, so the server needs no search module and does no arithmetic.
"""

from __future__ import annotations

from collections import OrderedDict
from typing import TYPE_CHECKING

from modelyard.config.schema.services.stores import EvictionPolicy
from modelyard.stores.answers import CachedAnswer, QuestionVector
from modelyard.stores.valkey.bounded import BoundedStore, milliseconds
from modelyard.stores.valkey.connection import Valkey

if TYPE_CHECKING:
    from modelyard.stores.vector_index import VectorIndex

_READ_AT_ONCE = 256
# KEYS: the group's stream; all streams, by their last use. ARGV: key, vector, most, milliseconds or 0.
_APPEND = """
local left, lifetime = redis.call('PTTL', KEYS[1]), tonumber(ARGV[4])
redis.call('XADD', KEYS[1], 'MAXLEN', ARGV[3], '*', 'key', ARGV[1], 'vector', ARGV[2])
if lifetime == 0 then redis.call('PERSIST', KEYS[1])
elseif left ~= -1 and left < lifetime then redis.call('PEXPIRE', KEYS[1], ARGV[4]) end
local now = redis.call('TIME')
redis.call('ZADD', KEYS[2], now[1] + now[2] / 1e6, KEYS[1])
if redis.call('ZCARD', KEYS[2]) > tonumber(ARGV[3]) then
  redis.call('UNLINK', redis.call('ZPOPMIN', KEYS[2])[1])
end
"""


class _Copy:
    """This replica's copy of one group's vectors."""

    def __init__(self, index: VectorIndex) -> None:
        self.index = index
        self.keys: OrderedDict[bytes, None] = OrderedDict()  # oldest first
        self.read_up_to = b"0"

    def forget(self, key: bytes) -> None:
        if key in self.keys:
            del self.keys[key]
            self.index.remove(key)


class ValkeyAnswers:
    def __init__(self, valkey: Valkey, most: int, largest_total: int, policy: EvictionPolicy) -> None:
        self._valkey = valkey
        self._most = most
        self._values = BoundedStore(valkey, "answer", largest_total, policy)
        self._copies: OrderedDict[bytes, _Copy] = OrderedDict()  # least recently used first
        self._copied = 0  # vectors since the copies were last trimmed

    async def get(self, key: bytes) -> CachedAnswer | None:
        return await self._values.get(key, CachedAnswer)

    async def nearest(self, meaning: QuestionVector, least: float) -> tuple[CachedAnswer, float] | None:
        copy = await self._read_new_vectors(meaning)
        for key, cosine in copy.index.nearest(meaning.vector) if copy.keys else ():
            if cosine < least:
                break
            if answer := await self.get(key):
                return answer, cosine
            copy.forget(key)
        return None

    async def put(
        self, key: bytes, answer: CachedAnswer, lifetime: float, meaning: QuestionVector | None
    ) -> None:
        if await self._values.put(key, answer, lifetime, self._most) and meaning:
            keys = [self._stream(meaning), self._valkey.key("meaning:groups")]
            vector = meaning.vector.astype("<f4").tobytes()
            await self._valkey.run(_APPEND, keys, key, vector, self._most, milliseconds(lifetime))

    async def close(self) -> None:
        await self._valkey.close()

    def _stream(self, meaning: QuestionVector) -> str:
        return self._valkey.key(f"meaning:{meaning.group.hex()}")

    async def _read_new_vectors(self, meaning: QuestionVector) -> _Copy:
        import numpy as np

        from modelyard.stores.vector_index import VectorIndex

        copy = self._copies.get(meaning.group) or _Copy(VectorIndex(len(meaning.vector)))
        while True:
            after = b"(" + copy.read_up_to
            entries = await self._valkey.call(
                "XRANGE", self._stream(meaning), after, "+", "COUNT", _READ_AT_ONCE
            )
            for place, fields in entries:
                key, copy.read_up_to = fields[b"key"], place
                copy.forget(key)
                copy.keys[key] = None
                copy.index.add(key, np.frombuffer(fields[b"vector"], "<f4"))
                if len(copy.keys) > self._most:
                    copy.forget(next(iter(copy.keys)))
            self._copied += len(entries)
            if len(entries) < _READ_AT_ONCE:
                break
        if copy.keys:
            self._copies[meaning.group] = copy
            self._copies.move_to_end(meaning.group)
        if self._copied > self._most:
            self._trim()
        return copy

    def _trim(self) -> None:
        """Drops the least recently used copies. A dropped copy is read again on its next lookup."""
        self._copied, held = 0, sum(max(len(copy.keys), 1) for copy in self._copies.values())
        while held > 2 * self._most:
            held -= max(len(self._copies.popitem(last=False)[1].keys), 1)
