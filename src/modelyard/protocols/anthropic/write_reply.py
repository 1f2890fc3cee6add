"""Writes Messages replies, whole and streamed."""

from typing import Any

from msgspec import Raw

from modelyard.protocols.body import encode_json
from modelyard.protocols.call import Call
from modelyard.protocols.json_fields import as_json_object, named_event, new_id, portable
from modelyard.protocols.neutral.answer import Answer
from modelyard.protocols.neutral.events import Citation, Finished, StopReason, ToolCallStarted, Usage
from modelyard.protocols.neutral.request import Reasoning, Text, ToolCall
from modelyard.protocols.neutral.tokens import estimate_input_tokens
from modelyard.protocols.quirks.signatures import TAG_PREFIX, untagged
from modelyard.protocols.streams.writer import StreamWriter

_LONGEST_CALL_ID = 64
_REASONS: dict[StopReason, str] = {
    "end": "end_turn",
    "stop_sequence": "stop_sequence",
    "tool_calls": "tool_use",
    "length": "max_tokens",
    "filtered": "refusal",
}
_DELTA = (
    b'event: content_block_delta\ndata: {"type":"content_block_delta","index":%d,'
    b'"delta":{"type":"%b","%b":%b}}\n\n'
)


def write_messages_reply(call: Call, answer: Answer) -> bytes:
    content = [
        _block(part) | ({"citations": list(map(_citation, cited))} if cited else {})
        for part, _, cited in answer.cited_parts()
    ]
    ending = {"stop_reason": _REASONS[answer.reason], "stop_sequence": answer.stop_sequence}
    return encode_json(_message(call, content, _usage(call, answer.usage)) | ending)


def call_id(original: str) -> str:
    return portable(original, _LONGEST_CALL_ID)


def tool_use_block(call: ToolCall, name: str) -> dict[str, Any]:
    return {
        "type": "tool_use",
        "id": call_id(call.id),
        "name": name,
        "input": Raw(as_json_object(call.arguments)),
    }


def thinking_block(part: Reasoning) -> dict[str, Any]:
    if data := untagged("redacted", part.signature):
        return {"type": "redacted_thinking", "data": data}
    return {"type": "thinking", "thinking": part.text, "signature": _signature_member(part.signature)}


def _signature_member(signature: str | None) -> str:
    return untagged("signature", signature) or signature or TAG_PREFIX


def _block(part: Text | Reasoning | ToolCall) -> dict[str, Any]:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    return thinking_block(part) if isinstance(part, Reasoning) else tool_use_block(part, part.name)


def _citation(citation: Citation) -> dict[str, Any]:
    source = {"url": citation.url, "title": citation.title or None, "cited_text": citation.quote}
    return {"type": "web_search_result_location", **source, "encrypted_index": TAG_PREFIX}


def _message(call: Call, content: list[dict[str, Any]], usage: dict[str, int]) -> dict[str, Any]:
    return {
        "id": new_id("msg"),
        "type": "message",
        "role": "assistant",
        "model": call.model or "",
        "content": content,
        "stop_reason": None,
        "stop_sequence": None,
        "usage": usage,
    }


def _usage(call: Call, usage: Usage | None) -> dict[str, int]:
    # The dialect demands a count, and an agent that is told 0 never compacts its history.
    usage = usage or Usage(estimate_input_tokens(call.request))
    return {
        "input_tokens": max(usage.input_tokens - usage.cached_tokens - usage.cache_write_tokens, 0),
        "cache_read_input_tokens": usage.cached_tokens,
        "cache_creation_input_tokens": usage.cache_write_tokens,
        "output_tokens": usage.output_tokens,
    }


class MessagesWriter(StreamWriter):
    _index = -1
    _open_block: str | None = None

    def opening(self) -> bytes:
        return named_event("message_start", message=_message(self.call, [], _usage(self.call, Usage())))

    def text(self, text: str) -> bytes:
        start = b"" if self._open_block == "text" else self._start({"type": "text", "text": ""})
        return start + self._delta(b"text_delta", b"text", text)

    def reasoning(self, text: str) -> bytes:
        return self._start_thinking() + self._delta(b"thinking_delta", b"thinking", text)

    def sign(self, signature: str) -> bytes:
        if untagged("redacted", signature):
            return self._start(thinking_block(Reasoning("", signature))) + self._stop()
        return self._start_thinking() + self._stop(signature)

    def cite(self, citation: Citation) -> bytes:
        start = b"" if self._open_block == "text" else self._start({"type": "text", "text": ""})
        return start + self._delta(b"citations_delta", b"citation", _citation(citation))

    def tool_call(self, call: ToolCallStarted) -> bytes:
        return self._start(_block(ToolCall(call.id, call.name, "{}")))

    def tool_arguments(self, text: str) -> bytes:
        return self._delta(b"input_json_delta", b"partial_json", text)

    def finished(self, end: Finished) -> bytes:
        ending = {"stop_reason": _REASONS[end.reason], "stop_sequence": end.stop_sequence}
        last = named_event("message_delta", delta=ending, usage=_usage(self.call, end.usage))
        return self._stop() + last + named_event("message_stop")

    def _start_thinking(self) -> bytes:
        if self._open_block == "thinking":
            return b""
        return self._start({"type": "thinking", "thinking": "", "signature": ""})

    def _start(self, block: dict[str, Any]) -> bytes:
        stop = self._stop()
        self._index += 1
        self._open_block = block["type"]
        return stop + named_event("content_block_start", index=self._index, content_block=block)

    def _delta(self, kind: bytes, member: bytes, value: object) -> bytes:
        return _DELTA % (self._index, kind, member, encode_json(value))

    def _stop(self, signature: str | None = None) -> bytes:
        kind, self._open_block = self._open_block, None
        if kind is None:
            return b""
        signed = (
            self._delta(b"signature_delta", b"signature", _signature_member(signature))
            if kind == "thinking"
            else b""
        )
        return signed + named_event("content_block_stop", index=self._index)


def token_count_reply(tokens: int) -> dict[str, int]:
    return {"input_tokens": tokens}
