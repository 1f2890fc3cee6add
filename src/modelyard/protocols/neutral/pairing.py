"""Some APIs pair a tool's result with its call by name and order. Backends need IDs."""

from collections import deque
from itertools import count

from modelyard.protocols.neutral.request import ToolCall


class UnansweredCalls:
    def __init__(self) -> None:
        self._ids: set[str] = set()
        self._by_name: dict[str | None, deque[str]] = {}
        self._numbers = count(1)

    def add(self, call_id: str | None, name: str, arguments: str) -> ToolCall:
        # Nine letters and digits, which is all that Mistral's templates take.
        call = ToolCall(call_id or f"call{next(self._numbers):05}", name, arguments)
        self._ids.add(call.id)
        for key in (name, None):
            self._by_name.setdefault(key, deque()).append(call.id)
        return call

    def take(self, call_id: str | None, name: str | None) -> str | None:
        """The ID of the call that a result answers: its own, the oldest of that name, or the oldest."""
        for waiting in (self._by_name.get(name), self._by_name.get(None)):
            while call_id not in self._ids and waiting:
                call_id = waiting.popleft()
        if call_id not in self._ids:
            return None
        self._ids.remove(call_id)
        return call_id

    def clear(self) -> None:
        self._ids, self._by_name = set(), {}
