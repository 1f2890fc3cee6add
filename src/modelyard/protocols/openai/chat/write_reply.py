"""Writes Chat Completions and text completion replies, whole and streamed."""

import time
from typing import Any

from modelyard.protocols.body import decode_json, encode_json
from modelyard.protocols.call import Call
from modelyard.protocols.json_fields import new_id
from modelyard.protocols.neutral.answer import Answer
from modelyard.protocols.neutral.events import Citation, Finished, StopReason, ToolCallStarted, Usage
from modelyard.protocols.openai.shared import write_usage
from modelyard.protocols.streams.writer import StreamWriter

_REASONS: dict[StopReason, str] = {
    "tool_calls": "tool_calls",
    "length": "length",
    "filtered": "content_filter",
}


def finish_reason(reason: StopReason) -> str:
    return _REASONS.get(reason, "stop")


def write_chat_reply(call: Call, answer: Answer) -> bytes:
    calls = [_tool_call(each.id, each.name, each.arguments) for each in answer.tool_calls]
    message: dict[str, Any] = {"role": "assistant", "content": answer.text or (None if calls else "")}
    if reasoning := answer.reasoning:
        message["reasoning_content"] = reasoning
    if answer.citations:
        message["annotations"] = list(map(_annotation, answer.citations))
    if calls:
        message["tool_calls"] = calls
    return _whole(_envelope(call, "chat.completion"), {"message": message}, answer)


def write_completions_reply(call: Call, answer: Answer) -> bytes:
    return _whole(_envelope(call, "text_completion"), {"text": answer.text}, answer)


def _whole(reply: dict[str, Any], choice: dict[str, Any], answer: Answer) -> bytes:
    reason = finish_reason(answer.reason)
    reply["choices"] = [{"index": 0, **choice, "logprobs": None, "finish_reason": reason}]
    if answer.usage is not None:
        reply["usage"] = _usage(answer.usage)
    return encode_json(reply)


def _envelope(call: Call, kind: str) -> dict[str, Any]:
    return {"id": new_id("chatcmpl"), "object": kind, "created": int(time.time()), "model": call.model or ""}


def _tool_call(call_id: str, name: str, arguments: str) -> dict[str, Any]:
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def _annotation(citation: Citation) -> dict[str, Any]:
    return {"type": "url_citation", "url_citation": url_citation(citation)}


def url_citation(citation: Citation, offset: int = 0) -> dict[str, Any]:
    """As both of OpenAI's dialects have it. `offset` is how much text came before the part that holds it."""
    span = {"start_index": max(citation.start - offset, 0), "end_index": max(citation.end - offset, 0)}
    return {"url": citation.url, "title": citation.title or citation.url, **span}


def _usage(usage: Usage) -> dict[str, Any]:
    return write_usage(usage, "prompt_tokens", "completion_tokens")


class CompletionsWriter(StreamWriter):
    _kind = "text_completion"
    _member = b"text"
    _nothing = b'""'

    def __init__(self, call: Call) -> None:
        super().__init__(call)
        self._head = b"data: " + encode_json(_envelope(call, self._kind))[:-1]
        self._choice = b'%b,"choices":[{"index":0,"%b":' % (self._head, self._member)

    def text(self, text: str) -> bytes:
        return self._chunk(text)

    def finished(self, end: Finished) -> bytes:
        reason = finish_reason(end.reason).encode()
        written = b'%b%b,"finish_reason":"%b"}]}\n\n' % (self._choice, self._nothing, reason)
        options = self.call.body and self.call.body.get("stream_options")
        if end.usage is not None and isinstance(options, dict) and options.get("include_usage"):
            written += b'%b,"choices":[],"usage":%b}\n\n' % (self._head, encode_json(_usage(end.usage)))
        return written + b"data: [DONE]\n\n"

    def _chunk(self, value: object) -> bytes:
        return b'%b%b,"finish_reason":null}]}\n\n' % (self._choice, encode_json(value))


class ChatWriter(CompletionsWriter):
    _kind = "chat.completion.chunk"
    _member = b"delta"
    _nothing = b"{}"
    _call_index = -1

    def __init__(self, call: Call) -> None:
        super().__init__(call)
        self._annotations: list[dict[str, Any]] = []  # OpenAI's SDK takes them only in one delta

    def opening(self) -> bytes:
        return self._chunk({"role": "assistant"})

    def text(self, text: str) -> bytes:
        return self._chunk({"content": text})

    def reasoning(self, text: str) -> bytes:
        return self._chunk({"reasoning_content": text})

    def cite(self, citation: Citation) -> bytes:
        self._annotations.append(_annotation(citation))
        return b""

    def finished(self, end: Finished) -> bytes:
        cited = self._chunk({"annotations": self._annotations}) if self._annotations else b""
        return cited + super().finished(end)

    def tool_call(self, call: ToolCallStarted) -> bytes:
        self._call_index += 1
        return self._chunk(
            {"tool_calls": [{"index": self._call_index, **_tool_call(call.id, call.name, "")}]}
        )

    def tool_arguments(self, text: str) -> bytes:
        return self._chunk({"tool_calls": [{"index": self._call_index, "function": {"arguments": text}}]})


def merge_choices(replies: list[bytes], models: list[str]) -> bytes:
    """One reply with a choice from each. All else is the first's."""
    documents = list(map(decode_json, replies))
    choices = [
        document["choices"][0] | {"index": index, "model": models[index]}
        for index, document in enumerate(documents)
    ]
    return encode_json(documents[0] | {"choices": choices})


def as_choice(index: int, stream: bytes) -> bytes:
    """A whole stream of ours, as one more choice of another."""
    # A quote inside a JSON string is escaped, so this never touches a model's own words.
    stream = stream.removesuffix(b"data: [DONE]\n\n")
    return stream.replace(b'"choices":[{"index":0,', b'"choices":[{"index":%d,' % index)
