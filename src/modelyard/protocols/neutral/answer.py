"""A whole answer, folded from its events."""

from collections.abc import Iterable, Iterator
from typing import Any

from msgspec import Struct

from modelyard.protocols.errors import cut_short
from modelyard.protocols.neutral.events import (
    Citation,
    Event,
    Failed,
    Finished,
    ReasoningDelta,
    ReasoningSigned,
    StopReason,
    TextDelta,
    ToolArgumentsDelta,
    ToolCallStarted,
    Usage,
)
from modelyard.protocols.neutral.request import Reasoning, Text, ToolCall

AnswerPart = Text | Reasoning | ToolCall


class Answer(Struct):
    parts: list[AnswerPart]
    reason: StopReason = "end"
    usage: Usage | None = None
    stop_sequence: str | None = None
    citations: list[Citation] = []

    @property
    def text(self) -> str:
        return "".join(part.text for part in self.parts if type(part) is Text)

    @property
    def reasoning(self) -> str:
        return "".join(part.text for part in self.parts if type(part) is Reasoning)

    @property
    def tool_calls(self) -> list[ToolCall]:
        return [part for part in self.parts if type(part) is ToolCall]

    def cited_parts(self) -> Iterator[tuple[AnswerPart, int, list[Citation]]]:
        """Each part, how much text came before it, and its citations."""
        start, waiting = 0, self.citations
        for part in self.parts:
            if type(part) is not Text:
                yield part, start, []
                continue
            end = start + len(part.text)
            yield part, start, [each for each in waiting if each.end <= end]
            start, waiting = end, [each for each in waiting if each.end > end]


def fold(events: Iterable[Event]) -> Answer:
    """Raises GatewayError unless the events end in `Finished`."""
    runs: list[tuple[Any, list[str]]] = []  # each part, and the pieces of its text
    growing: type | None = None  # the kind of delta that extends the last run
    citations: list[Citation] = []
    for event in events:
        if isinstance(event, TextDelta | ReasoningDelta | ToolArgumentsDelta):
            if type(event) is not growing:
                growing = type(event)
                runs.append((Text("") if growing is TextDelta else Reasoning(""), []))
            runs[-1][1].append(event.text)
        elif type(event) is ToolCallStarted:
            growing = ToolArgumentsDelta
            runs.append((ToolCall(event.id, event.name, ""), []))
        elif type(event) is ReasoningSigned:
            if growing is not ReasoningDelta:
                runs.append((Reasoning(""), []))
            runs[-1][0].signature, growing = event.signature, None
        elif type(event) is Citation:
            if growing is not TextDelta:
                growing = TextDelta
                runs.append((Text(""), []))
            citations.append(event)
        elif type(event) is Failed:
            raise event.error
        elif type(event) is Finished:
            for part, pieces in runs:
                setattr(part, "arguments" if type(part) is ToolCall else "text", "".join(pieces))
            parts = [part for part, _ in runs]
            return Answer(parts, event.reason, event.usage, event.stop_sequence, citations)
    raise cut_short()
