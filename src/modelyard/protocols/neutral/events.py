"""An answer in no dialect: the same events whether it came streamed or whole."""

from typing import Literal

from msgspec import Struct

from modelyard.protocols.errors import GatewayError

StopReason = Literal["end", "stop_sequence", "tool_calls", "length", "filtered"]


class Usage(Struct, gc=False):
    """Running totals. `input_tokens` includes what was read from or written to a cache."""

    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0


class TextDelta(Struct, gc=False):
    text: str


class ReasoningDelta(Struct, gc=False):
    text: str


class ReasoningSigned(Struct, gc=False):
    """Ends a stretch of reasoning, which may have had no text."""

    signature: str


class ToolCallStarted(Struct, gc=False):
    id: str
    name: str


class ToolArgumentsDelta(Struct, gc=False):
    """More arguments for the call that started last. Readers put interleaved calls in order."""

    text: str


class StillWorking(Struct, gc=False):
    """The backend is alive, and has nothing to add yet."""


class Finished(Struct, gc=False):
    """The last event of a whole answer, sent once."""

    reason: StopReason
    usage: Usage | None = None
    stop_sequence: str | None = None


class Failed(Struct):
    """The last event of a broken answer."""

    error: GatewayError


Event = (
    TextDelta
    | ReasoningDelta
    | ReasoningSigned
    | ToolCallStarted
    | ToolArgumentsDelta
    | StillWorking
    | Finished
    | Failed
)
