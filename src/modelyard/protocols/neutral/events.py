"""An answer in no dialect: the same events whether it came streamed or whole."""

from typing import Literal

from msgspec import Struct

from modelyard.protocols.errors import GatewayError

StopReason = Literal["end", "stop_sequence", "tool_calls", "length", "filtered"]
# Those that end in `_tokens` are parts of a usage's input or output.
Unit = Literal[
    "cache_write_1h_tokens",
    "audio_input_tokens",
    "audio_output_tokens",
    "image_input_tokens",
    "image_output_tokens",
    "characters",
    "audio_seconds",
    "images",
    "reranks",
    "web_searches",
    "file_searches",
    "code_executions",
]


class Billing(Struct):
    """What a provider bills a call by, beyond the plain counts of its tokens."""

    units: dict[Unit, float] = {}
    service_tier: str | None = None
    served_by: str | None = None  # the model that the provider fell back to
    stated_cost: float | None = None  # the provider's own figure, in US dollars
    # Work that the counts leave out, such as compaction or an advisor, and its model if that is another.
    side_work: "tuple[tuple[str | None, Usage], ...]" = ()


class Usage(Struct, gc=False):
    """Running totals. `input_tokens` includes what was read from or written to a cache."""

    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0
    billing: Billing | None = None
    cost: dict[str, float] | None = None  # by currency; set when the attempt ends, if it has a price

    def plus(self, other: "Usage") -> "Usage":
        """The sum of the token counts alone."""
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cached_tokens + other.cached_tokens,
            self.cache_write_tokens + other.cache_write_tokens,
            self.reasoning_tokens + other.reasoning_tokens,
        )


class TextDelta(Struct, gc=False):
    text: str


class ReasoningDelta(Struct, gc=False):
    text: str


class ReasoningSigned(Struct, gc=False):
    """Ends a stretch of reasoning, which may have had no text."""

    signature: str


class Citation(Struct, gc=False, frozen=True):
    """A source. It comes at the end of the stretch of text that it belongs to.

    `start` and `end` count characters in all of the answer's text. They are equal if no span was given.
    """

    url: str
    title: str
    start: int
    end: int
    quote: str = ""  # from the source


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
    | Citation
    | ToolCallStarted
    | ToolArgumentsDelta
    | StillWorking
    | Finished
    | Failed
)
