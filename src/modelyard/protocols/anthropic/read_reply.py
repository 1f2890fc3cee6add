"""Reads a Messages backend's replies."""

from typing import Any

from msgspec import Struct

from modelyard.protocols.billing import add_tier, add_units, billing_of
from modelyard.protocols.body import decode_json
from modelyard.protocols.errors import GatewayError, unreadable_reply
from modelyard.protocols.json_fields import arguments_text, count, decoder
from modelyard.protocols.neutral.events import StopReason, Usage
from modelyard.protocols.neutral.request import Request
from modelyard.protocols.quirks.signatures import tagged
from modelyard.protocols.streams.reader import ReplyReader

_REASONS: dict[str, StopReason] = {
    "stop_sequence": "stop_sequence",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "pause_turn": "length",
    "refusal": "filtered",
}
_LEFT_OUT_OF_THE_COUNTS = ("compaction", "advisor_message")


def read_usage(usage: dict[str, Any]) -> Usage:
    read, written = count(usage, "cache_read_input_tokens"), count(usage, "cache_creation_input_tokens")
    thought = count(usage.get("output_tokens_details"), "thinking_tokens")
    counts = Usage(
        count(usage, "input_tokens") + read + written, count(usage, "output_tokens"), read, written, thought
    )
    if written or "server_tool_use" in usage:
        for_an_hour = min(count(usage.get("cache_creation"), "ephemeral_1h_input_tokens"), written)
        searches = count(usage.get("server_tool_use"), "web_search_requests")
        add_units(counts, {"cache_write_1h_tokens": for_an_hour, "web_searches": searches})
    if usage.get("speed") == "fast":
        add_tier(counts, "fast")
    if type(iterations := usage.get("iterations")) is list:
        billing_of(counts).side_work = tuple(
            (
                each["model"] if type(each.get("model")) is str else None,
                read_usage(each | {"iterations": None}),
            )
            for each in iterations
            if type(each) is dict and each.get("type") in _LEFT_OUT_OF_THE_COUNTS
        )
        last = iterations[-1] if iterations and type(iterations[-1]) is dict else {}
        if last.get("type") == "fallback_message" and type(last.get("model")) is str:
            billing_of(counts).served_by = last["model"]
    return counts


def merge_usage(earlier: dict[str, Any], later: dict[str, Any]) -> dict[str, Any]:
    """Counts are running totals. Servers put 0 or null for those that they do not repeat."""
    is_recounted = any(later.get(key) for key in ("cache_read_input_tokens", "cache_creation_input_tokens"))
    return earlier | {key: value for key, value in later.items() if value or (is_recounted and value == 0)}


def restarted() -> GatewayError:
    """What has been passed on of the first message cannot be taken back, and may end in half a call."""
    return GatewayError(502, "incomplete_response", "The backend began a new answer in the middle of one.")


class _Block(Struct, gc=False):
    """A content block, a delta to one, or a delta to the message."""

    type: str | None = None
    text: str | None = None
    thinking: str | None = None
    signature: str | None = None
    data: Any = None
    id: str | None = None
    name: str | None = None
    input: Any = None
    partial_json: str | None = None
    citation: Any = None
    citations: Any = None
    stop_reason: str | None = None
    stop_sequence: str | None = None


class _Event(Struct, gc=False):
    """An event, or a whole message."""

    type: str | None = None
    id: str | None = None
    index: int | None = None
    delta: _Block | None = None
    content_block: _Block | None = None
    content: list[_Block] | None = None
    message: "_Event | str | None" = None
    stop_reason: str | None = None
    stop_sequence: str | None = None
    usage: dict[str, Any] | None = None
    error: Any = None


_decode_event = decoder(_Event).decode


class MessagesReader(ReplyReader):
    _message_id: str | None = None
    _block_start = 0  # in the answer's text

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self._open: dict[int | None, _Block] = {}
        self._counts: dict[str, Any] = {}

    def read_document(self, data: bytes) -> None:
        message = _decode_event(data)
        if message.error:
            self.report(message.error)
        elif message.content is None:
            self.fail(unreadable_reply("it has no content"))
        else:
            self._read_message(message)

    def read_event(self, payload: bytes) -> None:
        event = _decode_event(payload)
        if event.type == "content_block_delta" and event.delta:
            self._extend(event.index, event.delta)
        elif event.type == "content_block_start" and event.content_block:
            self._start(event.index, event.content_block)
        elif event.type == "content_block_stop":
            self._stop(event.index)
        elif event.type == "message_start" and isinstance(event.message, _Event):
            if not self.has_output:
                self._read_message(event.message)
            elif event.message.id != self._message_id:
                self.fail(restarted())
        elif event.type == "message_delta":
            for index in list(self._open):
                self._stop(index)
            self._note(event.usage, event.delta)
        elif event.type == "message_stop":
            self.end()
        elif event.type == "error" or event.error:
            self.report(event.error or str(event.message))
        elif event.type == "ping":
            self.ping()

    def _read_message(self, message: _Event) -> None:
        """A stream may open with all of its content, as one does when a program calls a tool."""
        self._message_id = message.id
        for index, block in enumerate(message.content or ()):
            self._start(index, block)
            self._stop(index)
        self._note(message.usage, message)

    def _start(self, index: int | None, block: _Block) -> None:
        self._stop(index)
        self._open[index], self._block_start = block, self.text_length
        block.citations = block.citations if type(block.citations) is list else []
        if block.type == "tool_use":
            self.tool_call(index, block.id, block.name or "")
        else:
            self.reasoning(block.thinking)
            self.text(block.text)

    def _extend(self, index: int | None, delta: _Block) -> None:
        if delta.text:
            self.text(delta.text)
        elif delta.thinking:
            self.reasoning(delta.thinking)
        elif delta.partial_json:
            self.tool_arguments(index, delta.partial_json)
        elif delta.signature and index in self._open:
            self._open[index].signature = delta.signature
        elif delta.citation and index in self._open:
            self._open[index].citations.append(delta.citation)

    def _stop(self, index: int | None) -> None:
        block = self._open.pop(index, None)
        if block is None:
            return
        for source in block.citations:
            self.cite(source, self._block_start, self.text_length)
        if block.type == "tool_use" and not self.arguments_so_far(index):
            self.tool_arguments(index, arguments_text(block.input) or "{}")
        elif block.type == "redacted_thinking":
            self.sign(tagged("redacted", str(block.data or "")))
        else:
            self.sign(tagged("signature", block.signature))

    def _note(self, usage: dict[str, Any] | None, ending: _Block | _Event | None) -> None:
        if usage:
            self._counts = merge_usage(self._counts, usage)
            self.usage = read_usage(self._counts)
        if ending and ending.stop_reason == "schema_enforcement_failed":
            self.report("The answer did not fit the schema that was asked for.")
        elif ending and ending.stop_reason:
            self.reason, self.stop_sequence = _REASONS.get(ending.stop_reason, "end"), ending.stop_sequence


def read_token_count(reply: bytes) -> int:
    return count(decode_json(reply), "input_tokens")
