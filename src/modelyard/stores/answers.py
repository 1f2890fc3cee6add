"""Cached answers, found by a digest of the request or by the meaning of its question. No prompt is kept."""

from __future__ import annotations

import time
from collections import OrderedDict, defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Protocol

from msgspec import Struct

from modelyard.config.schema.services.stores import EvictionPolicy

if TYPE_CHECKING:
    from modelyard.stores.vector_index import Vector, VectorIndex

_OVERHEAD = 1024
_MOST_USES_COUNTED = 16


class CachedAnswer(Struct, gc=False):
    body: bytes  # exactly as it was sent to the first client
    media_type: bytes
    model: str
    ids: list[bytes]  # IDs in the body that are regenerated for each client
    stored_at: float  # seconds since 1970
    wording: list[int]  # checksums of the question's words, for semantic lookups


class QuestionVector(NamedTuple):
    group: bytes  # only questions of one group are compared
    vector: Vector  # unit length


class AnswerStore(Protocol):
    """The response cache's storage. Methods raise StoreError if it cannot be reached."""

    async def get(self, key: bytes) -> CachedAnswer | None: ...

    async def nearest(self, meaning: QuestionVector, least: float) -> tuple[CachedAnswer, float] | None:
        """The answer to the nearest question and its cosine, if that is at least `least`."""

    async def put(
        self, key: bytes, answer: CachedAnswer, lifetime: float, meaning: QuestionVector | None
    ) -> None:
        """`lifetime` is in seconds, and may be infinite."""

    async def close(self) -> None: ...


@dataclass(slots=True)
class _Entry:
    answer: CachedAnswer
    expires_at: float
    size: int
    group: bytes | None
    rank: int = 0


class MemoryAnswers:
    def __init__(
        self, most: int, largest_total: int, policy: EvictionPolicy, now: Callable[[], float] = time.monotonic
    ) -> None:
        self.size = 0
        self._most = most
        self._largest_total = largest_total
        self._policy = policy
        self._now = now
        self._entries: dict[bytes, _Entry] = {}
        # The first key of the lowest rank is evicted next. Only `lfu` raises a rank.
        self._ranks: dict[int, OrderedDict[bytes, None]] = defaultdict(OrderedDict)
        self._indexes: dict[bytes, VectorIndex] = {}

    async def get(self, key: bytes) -> CachedAnswer | None:
        entry = self._entries.get(key)
        if entry is None or entry.expires_at <= self._now():
            self._drop(key)
            return None
        if self._policy != "fifo":
            del self._ranks[entry.rank][key]
            entry.rank += self._policy == "lfu" and entry.rank < _MOST_USES_COUNTED
            self._ranks[entry.rank][key] = None
        return entry.answer

    async def nearest(self, meaning: QuestionVector, least: float) -> tuple[CachedAnswer, float] | None:
        index = self._indexes.get(meaning.group)
        for key, cosine in index.nearest(meaning.vector) if index else ():
            if cosine >= least and (answer := await self.get(key)):
                return answer, cosine
        return None

    async def put(
        self, key: bytes, answer: CachedAnswer, lifetime: float, meaning: QuestionVector | None
    ) -> None:
        self._drop(key)
        size = _OVERHEAD + len(answer.body) + (meaning.vector.nbytes if meaning else 0)
        if size > self._largest_total:
            return
        while len(self._entries) >= self._most or self.size + size > self._largest_total:
            lowest = min(rank for rank, keys in self._ranks.items() if keys)
            self._drop(next(iter(self._ranks[lowest])))
        self._entries[key] = _Entry(answer, self._now() + lifetime, size, meaning.group if meaning else None)
        self._ranks[0][key] = None
        self.size += size
        if meaning:
            from modelyard.stores.vector_index import VectorIndex

            if meaning.group not in self._indexes:
                self._indexes[meaning.group] = VectorIndex(len(meaning.vector))
            self._indexes[meaning.group].add(key, meaning.vector)

    async def close(self) -> None:
        """There is nothing to release."""

    def _drop(self, key: bytes) -> None:
        if entry := self._entries.pop(key, None):
            del self._ranks[entry.rank][key]
            self.size -= entry.size
            if entry.group is not None:
                self._indexes[entry.group].remove(key)
                if not self._indexes[entry.group]:
                    del self._indexes[entry.group]
