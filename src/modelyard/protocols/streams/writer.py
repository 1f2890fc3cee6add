"""The base of every dialect's stream writer."""

from abc import ABC, abstractmethod
from collections.abc import Iterable

from modelyard.protocols.call import Call
from modelyard.protocols.errors import GatewayError
from modelyard.protocols.neutral.events import (
    Citation,
    Event,
    Failed,
    Finished,
    ReasoningDelta,
    ReasoningSigned,
    TextDelta,
    ToolArgumentsDelta,
    ToolCallStarted,
)

# A client that is told nothing while deltas are held back may give up.
HELD_DELTAS_PER_KEEP_ALIVE = 50


class StreamWriter(ABC):
    """Turns events into one client's stream. Each hook returns whole wire events, or nothing.

    Deltas are never empty, and a tool call's arguments follow it with nothing in between.
    """

    _is_open = False

    def __init__(self, call: Call) -> None:
        self.call = call

    def write(self, events: Iterable[Event]) -> bytes:
        written = []
        for event in events:
            if not self._is_open:
                self._is_open = True
                written.append(self.opening())
            if type(event) is TextDelta:
                written.append(self.text(event.text))
            elif type(event) is ReasoningDelta:
                written.append(self.reasoning(event.text))
            elif type(event) is ToolArgumentsDelta:
                written.append(self.tool_arguments(event.text))
            elif type(event) is ToolCallStarted:
                written.append(self.tool_call(event))
            elif type(event) is ReasoningSigned:
                written.append(self.sign(event.signature))
            elif type(event) is Citation:
                written.append(self.cite(event))
            elif type(event) is Finished:
                written.append(self.finished(event))
            elif type(event) is Failed:
                written.append(self.failed(event.error))
            else:
                written.append(self.keep_alive())
        return b"".join(written)

    def opening(self) -> bytes:
        return b""

    @abstractmethod
    def text(self, text: str) -> bytes: ...

    def reasoning(self, text: str) -> bytes:
        return b""

    def sign(self, signature: str) -> bytes:
        return b""

    def cite(self, citation: Citation) -> bytes:
        return b""

    def tool_call(self, call: ToolCallStarted) -> bytes:
        return b""

    def tool_arguments(self, text: str) -> bytes:
        return b""

    @abstractmethod
    def finished(self, end: Finished) -> bytes: ...

    def failed(self, error: GatewayError) -> bytes:
        return self.call.dialect.error_event(error)

    def keep_alive(self) -> bytes:
        return self.call.dialect.keep_alive_event()
