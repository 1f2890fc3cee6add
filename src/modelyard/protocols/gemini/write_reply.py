"""Writes `generateContent` replies: whole, as server-sent events, or as a JSON array."""

from collections.abc import Sequence
from typing import Any

from msgspec import Raw

from modelyard.protocols.body import encode_json
from modelyard.protocols.call import Call
from modelyard.protocols.errors import GatewayError
from modelyard.protocols.gemini.signatures import write_signature
from modelyard.protocols.gemini.wrapping import is_wrapped, unwrapped
from modelyard.protocols.json_fields import as_json_object, is_json_object, new_id, on_one_line, present
from modelyard.protocols.neutral.answer import Answer, fold
from modelyard.protocols.neutral.events import (
    Citation,
    Event,
    Finished,
    ReasoningDelta,
    ReasoningSigned,
    TextDelta,
    ToolArgumentsDelta,
    ToolCallStarted,
    Usage,
)
from modelyard.protocols.neutral.request import Reasoning, ToolCall
from modelyard.protocols.neutral.tokens import estimate_input_tokens
from modelyard.protocols.streams.writer import HELD_DELTAS_PER_KEEP_ALIVE, StreamWriter

Json = dict[str, Any]

_REASONS = {"length": "MAX_TOKENS", "filtered": "SAFETY"}
_CHUNK = b'{"candidates":[{"content":{"role":"model","parts":[{"text":%b%b}]},"index":0}],%b'


def write_generate_reply(call: Call, answer: Answer) -> bytes:
    shown = answer.reasoning if _shows_thoughts(call) else ""
    thoughts = [{"text": shown, "thought": True}] if shown else []
    return encode_json(_ending(call, answer, thoughts) | _names(call))


def token_count_reply(tokens: int) -> Json:
    return {"totalTokens": tokens}


class EventWriter(StreamWriter):
    """Gemini sends each call whole and signs the first, so calls wait for the end of the answer."""

    frame = last_frame = b"data: %b\n\n"

    def __init__(self, call: Call) -> None:
        super().__init__(call)
        self._names = _names(call)
        self._end_of_chunk = encode_json(self._names)[1:]
        self._shows_thoughts = _shows_thoughts(call)
        self._holds_text = is_wrapped(call.request)
        self._held: list[Event] = []

    def text(self, text: str) -> bytes:
        if self._holds_text and text:
            return self._hold(TextDelta(text))
        return self.frame % (_CHUNK % (encode_json(text), b"", self._end_of_chunk))

    def reasoning(self, text: str) -> bytes:
        keep_alive = self._hold(ReasoningDelta(text))
        if not self._shows_thoughts:
            return keep_alive
        return self.frame % (_CHUNK % (encode_json(text), b',"thought":true', self._end_of_chunk))

    def sign(self, signature: str) -> bytes:
        return self._hold(ReasoningSigned(signature))

    def cite(self, citation: Citation) -> bytes:
        return self._hold(citation)

    def tool_call(self, call: ToolCallStarted) -> bytes:
        return self._hold(call)

    def tool_arguments(self, text: str) -> bytes:
        return self._hold(ToolArgumentsDelta(text))

    def finished(self, end: Finished) -> bytes:
        return self.last_frame % encode_json(_ending(self.call, fold([*self._held, end]), []) | self._names)

    def keep_alive(self) -> bytes:
        # Google's SDKs fail on a comment, and leave an answer out of the history if a chunk has no part.
        return self.text("")

    def _hold(self, event: Event) -> bytes:
        self._held.append(event)
        return b"" if len(self._held) % HELD_DELTAS_PER_KEEP_ALIVE else self.keep_alive()


class ArrayWriter(EventWriter):
    frame, last_frame = b"%b\n,", b"%b\n]"

    def opening(self) -> bytes:
        return b"["

    def failed(self, error: GatewayError) -> bytes:
        return self.last_frame % self.call.dialect.error_body(error)


def _shows_thoughts(call: Call) -> bool:
    thinking = call.request.thinking
    return thinking is not None and thinking.display is not None


def _names(call: Call) -> Json:
    return {"modelVersion": call.model or "", "responseId": new_id("gen")}


def _ending(call: Call, answer: Answer, thoughts: Sequence[Json]) -> Json:
    """A client runs every call that it is given, so one with broken arguments is left out, as Google does."""
    asked = answer.tool_calls
    calls = [part for part in map(_function_call, asked) if part]
    text = unwrapped(answer.text, call.request)
    texts: list[Json] = [{"text": text}] if text or not calls else []
    reasoning = [part for part in answer.parts if type(part) is Reasoning]
    if reasoning and (calls or any(each.signature for each in reasoning)):
        (calls or texts)[0]["thoughtSignature"] = write_signature(reasoning)
    usual = "STOP" if len(calls) == len(asked) else "MALFORMED_FUNCTION_CALL"
    content = {"role": "model", "parts": [*thoughts, *texts, *calls]}
    candidate = {"content": content, "finishReason": _REASONS.get(answer.reason, usual), "index": 0}
    if answer.citations:
        sources = [{"web": {"uri": each.url, "title": each.title or each.url}} for each in answer.citations]
        candidate["groundingMetadata"] = {"groundingChunks": sources}
    # An agent that is told of no tokens never compresses its history.
    usage = answer.usage or Usage(estimate_input_tokens(call.request))
    return {"candidates": [candidate], "usageMetadata": _usage(usage)}


def _function_call(call: ToolCall) -> Json | None:
    if not is_json_object(call.arguments) and as_json_object(call.arguments).startswith('{"invalid_json"'):
        return None
    arguments = Raw(on_one_line(as_json_object(call.arguments).encode()))
    return {"functionCall": {"id": call.id, "name": call.name, "args": arguments}}


def _usage(usage: Usage) -> Json:
    return present(
        promptTokenCount=usage.input_tokens,
        candidatesTokenCount=max(usage.output_tokens - usage.reasoning_tokens, 0),
        totalTokenCount=usage.input_tokens + usage.output_tokens,
        cachedContentTokenCount=usage.cached_tokens or None,
        thoughtsTokenCount=usage.reasoning_tokens or None,
    )
