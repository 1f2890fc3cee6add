"""Records of how requests were routed. They may hold prompts, so they never reach a disk."""

import time
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterator
from typing import Any

from msgspec import Struct

_OVERHEAD = 1024


class StoredReplay(Struct, kw_only=True):
    id: str
    time: float  # seconds since 1970
    request_id: str
    recipe: str
    decision: str
    signals: dict[str, list[str]]  # the matches among the signals that were evaluated
    confidence: float | None
    asked_model: str | None
    candidates: list[str]
    selected_model: str | None
    response_path: str | None
    status: int
    error: str | None
    is_streamed: bool
    seconds: float
    usage: Any
    user: str | None
    request_body: str | None = None
    response_body: str | None = None
    is_truncated: bool = False

    @property
    def size(self) -> int:
        return _OVERHEAD + len(self.request_body or "") + len(self.response_body or "")


class MemoryReplays:
    def __init__(self, largest_total: int = 2**27, now: Callable[[], float] = time.time) -> None:
        self.lifetime = float("inf")
        self._largest_total = largest_total
        self._now = now
        self._records: OrderedDict[str, StoredReplay] = OrderedDict()
        self._by_decision: dict[tuple[str, str], deque[str]] = defaultdict(deque)
        self._size = 0

    def add(self, record: StoredReplay, most_of_its_decision: int) -> None:
        self._records[record.id] = record
        self._size += record.size
        siblings = self._by_decision[record.recipe, record.decision]
        siblings.append(record.id)
        while len(siblings) > most_of_its_decision:
            self._drop(self._records[siblings[0]])
        self._trim()

    def get(self, record_id: str) -> StoredReplay | None:
        self._trim()
        return self._records.get(record_id)

    def newest_first(self) -> Iterator[StoredReplay]:
        self._trim()
        return reversed(self._records.values())

    def clear(self) -> None:
        self._records.clear()
        self._by_decision.clear()
        self._size = 0

    def _trim(self) -> None:
        while oldest := next(iter(self._records.values()), None):
            if self._size <= self._largest_total and oldest.time + self.lifetime > self._now():
                return
            self._drop(oldest)

    def _drop(self, oldest_of_its_decision: StoredReplay) -> None:
        record = self._records.pop(oldest_of_its_decision.id)
        self._by_decision[record.recipe, record.decision].popleft()
        self._size -= record.size
