"""The base of every dialect's reply reader. It takes what backends really send, and gives tidy events:

- no delta is empty, and there is one `Finished`, last;
- every tool call has an id of its own and some arguments, which follow it with nothing in between;
- citations follow the stretch of text that they belong to;
- an answer that called a tool ends for that reason, unless it was cut short.
"""

import secrets
import sys
from abc import ABC, abstractmethod
from collections.abc import Hashable
from typing import Any, ClassVar

from msgspec.structs import replace

from modelyard.protocols.body import BAD_JSON, leniently
from modelyard.protocols.errors import (
    GatewayError,
    cut_short,
    error_from_document,
    read_backend_error,
    unreadable_reply,
)
from modelyard.protocols.json_fields import LONGEST_TOOL_NAME, is_json_object, portable
from modelyard.protocols.neutral.events import (
    Citation,
    Event,
    Failed,
    Finished,
    ReasoningDelta,
    ReasoningSigned,
    StillWorking,
    StopReason,
    TextDelta,
    ToolArgumentsDelta,
    ToolCallStarted,
    Usage,
)
from modelyard.protocols.neutral.request import Request, ToolCall
from modelyard.protocols.streams.sse import EventSplitter, event_data
from modelyard.protocols.streams.writer import HELD_DELTAS_PER_KEEP_ALIVE
from modelyard.protocols.surrogates import rejoin

IMAGE_LEFT_OUT = "[An image is left out here. To get it, ask in the API that the model's provider speaks.]"
_AT_THE_END = sys.maxsize
# Where the dialects put a source's address, its title and the words that are cited.
_SOURCE_MEMBERS = (("url", "source", "file_id"), ("title", "filename", "document_title"), ("cited_text",))


def new_call_id() -> str:
    return f"call_{secrets.token_hex(12)}"


class ReplyReader(ABC):
    """Reads one reply, whole or streamed. A reply that fails ends in `Failed`."""

    ends_at_done: ClassVar[bool] = False  # some servers also put `[DONE]` after a stream that broke

    usage: Usage | None = None
    has_output = False
    reason: StopReason | None = None  # set once the backend has said that the answer is whole
    stop_sequence: str | None = None
    text_length = 0
    _is_in_text = False
    _is_over = False
    _high_surrogate = b""  # held when a delta ends in the middle of a pair
    _live_call: Hashable | None = None  # the call whose arguments are passed on as they come
    _taken_ids: set[str] | None = None

    def __init__(self, request: Request) -> None:
        self._request = request
        self._splitter = EventSplitter()
        self._events: list[Event] = []
        self._arguments: dict[Hashable, list[str]] = {}
        # What began while the live call was unfinished, in order. A call is its start and its arguments.
        self._held: list[Event | tuple[ToolCallStarted, list[str]]] = []
        self._held_count = 0
        self._citations: list[Citation] = []  # waiting for the text to end

    @abstractmethod
    def read_event(self, payload: bytes) -> None:
        """Take the data of one streamed event."""

    @abstractmethod
    def read_document(self, data: bytes) -> None:
        """Take a whole reply."""

    def read_whole(self, data: bytes) -> list[Event]:
        """For all of a reply, even one that was streamed unasked."""
        if not data.lstrip().startswith(b"{"):
            return self.feed(data) + self.finish()
        try:
            leniently(self.read_document, data)
        except BAD_JSON as error:
            self.fail(unreadable_reply(error))
        self.end()
        return self._take()

    def feed(self, data: bytes) -> list[Event]:
        for event in self._splitter.feed(data).split(b"\n\n"):
            if not event or self._is_over:
                continue
            payload = event_data(event)
            if payload == b"[DONE]":
                if self.ends_at_done:
                    self.end()
            elif payload:
                try:
                    self.read_event(payload)
                except BAD_JSON:
                    self._read_bent_event(payload)
            elif event.startswith((b"error:", b"{")):
                # Older llama.cpp has a field of its own for errors, and proxies append theirs unframed.
                self.fail(read_backend_error(502, event.removeprefix(b"error:")))
            else:
                self.ping()
        return self._take()

    def finish(self) -> list[Event]:
        events = self.feed(b"\n\n")
        if self.reason is None:
            self.fail(cut_short())
        self.end()
        return events + self._take()

    def text(self, text: str | None) -> None:
        if text:
            self.text_length += len(text)
            self._is_in_text = True
            self._add(TextDelta(text))

    def reasoning(self, text: str | None) -> None:
        if text:
            if self._is_in_text:
                self._end_text()
            self._add(ReasoningDelta(text))

    def sign(self, signature: str | None) -> None:
        if signature:
            self._end_text()
            self._add(ReasoningSigned(signature))

    def cite(self, source: Any, start: Any = None, end: Any = None, offset: int = 0) -> None:
        """`source` is a citation in any dialect. Its span counts from `offset` in the answer's text."""
        if type(source) is not dict:
            return
        url, title, quote = (
            next((source[key] for key in keys if type(source.get(key)) is str), "")
            for keys in _SOURCE_MEMBERS
        )
        has_span = type(start) is int and type(end) is int and 0 <= start <= end and end > 0
        start, end = (offset + start, offset + end) if has_span else (_AT_THE_END, _AT_THE_END)
        if url or title:
            self._citations.append(Citation(url, title, start, end, quote))

    def image(self) -> None:
        """Events carry no pictures, so the answer says that there was one."""
        self.text(f"\n\n{IMAGE_LEFT_OUT}\n\n" if self.text_length else f"{IMAGE_LEFT_OUT}\n\n")

    def ping(self) -> None:
        self._events.append(StillWorking())

    def tool_call(self, key: Hashable, call_id: str | None, name: str) -> None:
        """`key` is whatever tells this call's arguments from another's."""
        started = ToolCallStarted(self._unique(call_id), self._as_offered(name))
        self.has_output = True
        self._end_text()
        if self._must_hold():
            self._arguments[key] = []
            self._held.append((started, self._arguments[key]))
        else:
            self._arguments[key], self._live_call = [], key
            self._events.append(started)

    def tool_arguments(self, key: Hashable, text: str | None) -> None:
        pieces = self._arguments.get(key)
        if pieces is None or not text or (not pieces and text.isspace()):
            return
        pieces.append(text)
        if key == self._live_call:
            self._events.append(ToolArgumentsDelta(text))
        else:
            self._note_held()

    def arguments_so_far(self, key: Hashable) -> list[str] | None:
        """None for a call that has not started."""
        return self._arguments.get(key)

    def is_call_whole(self, key: Hashable) -> bool:
        pieces = self._arguments[key]
        return bool(pieces) and pieces[-1].rstrip()[-1:] in "}" and is_json_object("".join(pieces))

    def end(self) -> None:
        if self._is_over:
            return
        self._end_text(is_last=True)
        self._is_over = self.has_output = True
        if self._live_call is not None and not self._arguments[self._live_call]:
            self._events.append(ToolArgumentsDelta("{}"))
        for held in self._held:
            if isinstance(held, tuple):
                self._events += (held[0], ToolArgumentsDelta("".join(held[1]) or "{}"))
            else:
                self._events.append(held)
        reason = self.reason or "end"
        if reason in ("end", "tool_calls"):
            reason = "tool_calls" if self._arguments else "end"
        self._events.append(Finished(reason, self.usage, self.stop_sequence))

    def fail(self, error: GatewayError) -> None:
        if not self._is_over:
            self._is_over = True
            self._events.append(Failed(error))

    def report(self, error: Any) -> None:
        """The backend sent this in place of an answer."""
        self.fail(error_from_document(502, {"error": error}))

    def _read_bent_event(self, payload: bytes) -> None:
        self._high_surrogate, payload = rejoin(self._high_surrogate, payload)
        try:
            leniently(self.read_event, payload)
        except BAD_JSON as error:
            # Skipping it would hand over an answer with a hole in it.
            self.fail(unreadable_reply(error))

    def _end_text(self, is_last: bool = False) -> None:
        if self._citations and (self._is_in_text or is_last):
            length = self.text_length
            for each in self._citations:
                self._add(replace(each, start=min(each.start, length), end=min(each.end, length)))
            self._citations = []
        self._is_in_text = False

    def _take(self) -> list[Event]:
        events, self._events = self._events, []
        return events

    def _add(self, event: Event) -> None:
        self.has_output = True
        if self._live_call is not None and self._must_hold():
            self._held.append(event)
            self._note_held()
        else:
            self._events.append(event)

    def _must_hold(self) -> bool:
        if self._live_call is None:
            return False
        if self._held or not self.is_call_whole(self._live_call):
            return True
        self._live_call = None
        return False

    def _note_held(self) -> None:
        self._held_count += 1
        if self._held_count % HELD_DELTAS_PER_KEEP_ALIVE == 0:
            self.ping()

    def _unique(self, call_id: str | None) -> str:
        """Some engines number each turn's calls from zero, and clients pair results by id alone."""
        if self._taken_ids is None:
            messages = self._request.messages
            self._taken_ids = {part.id for each in messages for part in each.parts if type(part) is ToolCall}
        if not call_id or call_id in self._taken_ids:
            call_id = new_call_id()
        self._taken_ids.add(call_id)
        return call_id

    def _as_offered(self, name: str) -> str:
        names = (tool.name for tool in self._request.tools)
        return next((each for each in names if portable(each, LONGEST_TOOL_NAME) == name), name)
