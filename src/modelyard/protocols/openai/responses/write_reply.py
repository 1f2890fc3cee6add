"""Writes Responses replies, whole and streamed."""

import time
from collections.abc import Iterable, Sequence
from typing import Any

from msgspec import Raw

from modelyard.protocols.body import BAD_JSON, decode_json, encode_json
from modelyard.protocols.call import Call
from modelyard.protocols.errors import GatewayError
from modelyard.protocols.json_fields import (
    as_json_object,
    named_event,
    new_id,
    on_one_line,
    present,
    raw_member,
)
from modelyard.protocols.neutral.answer import Answer, AnswerPart
from modelyard.protocols.neutral.events import (
    Citation,
    Event,
    Failed,
    Finished,
    StillWorking,
    StopReason,
    TextDelta,
    ToolCallStarted,
    Usage,
)
from modelyard.protocols.neutral.request import Reasoning, Text, ToolCall
from modelyard.protocols.openai.chat.write_reply import url_citation
from modelyard.protocols.openai.responses.compaction import compaction_item
from modelyard.protocols.openai.shared import write_usage
from modelyard.protocols.quirks.signatures import untagged
from modelyard.protocols.streams.writer import HELD_DELTAS_PER_KEEP_ALIVE, StreamWriter

_INCOMPLETE: dict[StopReason, str] = {"length": "max_output_tokens", "filtered": "content_filter"}
# What a response repeats from its request, and the defaults.
_ECHOED: dict[str, Any] = {
    "instructions": None,
    "max_output_tokens": None,
    "metadata": {},
    "parallel_tool_calls": True,
    "previous_response_id": None,
    "reasoning": None,
    "store": True,
    "temperature": None,
    "text": {"format": {"type": "text"}},
    "tool_choice": "auto",
    "tools": [],
    "top_p": None,
    "truncation": "disabled",
}
# Codex acts on these; the SDKs know few others.
_KNOWN_CODES = ("context_length_exceeded", "insufficient_quota", "rate_limit_exceeded", "invalid_prompt")


def failure(error: GatewayError) -> dict[str, Any]:
    """The members that make a response a failed one."""
    code = error.code
    if code not in _KNOWN_CODES:
        code = (
            "rate_limit_exceeded"
            if error.status == 429
            else "invalid_prompt"
            if error.status == 400
            else "server_error"
        )
    return {"status": "failed", "error": {"code": code, "message": error.message}}


class ResponseObject:
    """The response object, as it grows."""

    def __init__(self, call: Call) -> None:
        assert call.body is not None
        self._call = call
        self.id = new_id("resp")
        self.output: list[dict[str, Any]] = []
        self.members: dict[str, Any] = {
            "id": self.id,
            "object": "response",
            "created_at": int(time.time()),
            "status": "in_progress",
            "model": call.model or "",
            "output": self.output,
            "error": None,
            "incomplete_details": None,
            "usage": None,
        }
        for key, default in _ECHOED.items():
            raw = on_one_line(raw_member(call.body, key))
            self.members[key] = default if raw == b"null" else Raw(raw)

    def item(self, part: AnswerPart, status: str, annotations: Sequence[Any] = ()) -> dict[str, Any]:
        """The next output item."""
        item: dict[str, Any]
        if isinstance(part, Text):
            content = [_text_part(part.text, annotations)]
            prefix, item = "msg", {"type": "message", "role": "assistant", "content": content}
        elif isinstance(part, Reasoning):
            prefix, item = (
                "rs",
                {"type": "reasoning", "summary": [_summary_part(part.text)] if part.text else []},
            )
            item |= present(encrypted_content=untagged("encrypted", part.signature) or part.signature)
        else:
            prefix, item = self._call_item(part)
        return {"id": f"{prefix}{self.id.removeprefix('resp')}_{len(self.output)}", **item, "status": status}

    def end(self, reason: StopReason, usage: Usage | None) -> None:
        self.members["status"] = status_for(reason)
        if reason in _INCOMPLETE:
            self.members["incomplete_details"] = {"reason": _INCOMPLETE[reason]}
        if usage is not None:
            self.members["usage"] = write_usage(usage, "input_tokens", "output_tokens")

    def _call_item(self, call: ToolCall) -> tuple[str, dict[str, Any]]:
        tool = next((each for each in self._call.request.tools if each.name == call.name), None)
        item = {"call_id": call.id, "name": call.name}
        if tool is not None and tool.namespace and tool.short_name:
            item |= {"name": tool.short_name, "namespace": tool.namespace}
        if tool is not None and tool.kind == "search":
            search = {
                "execution": "client",
                "arguments": Raw(on_one_line(as_json_object(call.arguments).encode())),
            }
            return "tsc", {"type": "tool_search_call", "call_id": call.id, **search}
        if tool is not None and tool.kind == "freeform":
            return "ctc", {"type": "custom_tool_call", **item, "input": _freeform_input(call.arguments)}
        return "fc", {"type": "function_call", **item, "arguments": call.arguments}


def status_for(reason: StopReason) -> str:
    return "incomplete" if reason in _INCOMPLETE else "completed"


def _text_part(text: str, annotations: Sequence[Any] = ()) -> dict[str, Any]:
    return {"type": "output_text", "text": text, "annotations": list(annotations), "logprobs": []}


def _annotation(citation: Citation, offset: int) -> dict[str, Any]:
    return {"type": "url_citation", **url_citation(citation, offset)}


def _summary_part(text: str) -> dict[str, Any]:
    return {"type": "summary_text", "text": text}


def _freeform_input(arguments: str) -> str:
    """Models also give the argument another name, or write the text with no JSON around it."""
    try:
        value = decode_json(arguments)
    except BAD_JSON:
        return arguments
    if isinstance(value, dict):
        value = value.get("input", next(iter(value.values())) if len(value) == 1 else None)
    return value if isinstance(value, str) else arguments


def write_responses_reply(call: Call, answer: Answer) -> bytes:
    response = ResponseObject(call)
    for part, offset, citations in answer.cited_parts():
        is_open = part is answer.parts[-1] and not (isinstance(part, Reasoning) and part.signature)
        status = status_for(answer.reason) if is_open else "completed"
        response.output.append(response.item(part, status, [_annotation(each, offset) for each in citations]))
    response.end(answer.reason, answer.usage)
    return encode_json(response.members)


def write_compaction_reply(call: Call, answer: Answer) -> bytes:
    response = ResponseObject(call)
    response.output.append(compaction_item(answer.text, answer.reason))
    response.end("end", answer.usage)
    return encode_json(response.members)


class ResponsesWriter(StreamWriter):
    _sequence = -1
    _earlier_text = 0  # characters in the items that are done
    _part: AnswerPart | None = None  # the open item; its text is still in `_pieces`
    _delta_head = b""  # a delta event, up to its text; empty while deltas are held back

    def __init__(self, call: Call) -> None:
        super().__init__(call)
        self.response = ResponseObject(call)
        self._pieces: list[str] = []
        self._place: dict[str, Any] = {}
        self._annotations: list[dict[str, Any]] = []

    def opening(self) -> bytes:
        return self._lifecycle("created") + self._lifecycle("in_progress")

    def keep_alive(self) -> bytes:
        # Codex's idle timer counts parsed events, so a comment would not do.
        return self._lifecycle("in_progress")

    def text(self, text: str) -> bytes:
        return (b"" if type(self._part) is Text else self._start(Text(""))) + self._delta(text)

    def reasoning(self, text: str) -> bytes:
        return (b"" if type(self._part) is Reasoning else self._start(Reasoning(""))) + self._delta(text)

    def sign(self, signature: str) -> bytes:
        start = b"" if type(self._part) is Reasoning else self._start(Reasoning("", signature))
        assert isinstance(self._part, Reasoning)
        self._part.signature = signature
        return start + self._stop()

    def cite(self, citation: Citation) -> bytes:
        start = b"" if type(self._part) is Text else self._start(Text(""))
        added: dict[str, Any] = {
            "annotation_index": len(self._annotations),
            "annotation": _annotation(citation, self._earlier_text),
        }
        self._annotations.append(added["annotation"])
        return start + self._event("output_text.annotation.added", **self._place, **added)

    def tool_call(self, call: ToolCallStarted) -> bytes:
        return self._start(ToolCall(call.id, call.name, ""))

    def tool_arguments(self, text: str) -> bytes:
        if self._delta_head:
            return self._delta(text)
        self._pieces.append(text)
        return b"" if len(self._pieces) % HELD_DELTAS_PER_KEEP_ALIVE else self.keep_alive()

    def finished(self, end: Finished) -> bytes:
        status = status_for(end.reason)
        stop = self._stop(status)
        self.response.end(end.reason, end.usage)
        return stop + self._lifecycle(status)

    def failed(self, error: GatewayError) -> bytes:
        self.response.members |= failure(error)
        return self._lifecycle("failed")

    def _start(self, part: AnswerPart) -> bytes:
        written = self._stop()
        self._part, self._delta_head = part, b""
        item, index = self.response.item(part, "in_progress"), len(self.response.output)
        self._place = {"item_id": item["id"], "output_index": index}
        if isinstance(part, Text):
            item["content"] = []
        written += self._event("output_item.added", output_index=index, item=item)
        if isinstance(part, Text):
            self._place["content_index"] = 0
            written += self._event("content_part.added", **self._place, part=_text_part(""))
            self._expect("output_text.delta", logprobs=[])
        elif isinstance(part, Reasoning) and not part.signature:
            self._place["summary_index"] = 0
            written += self._event("reasoning_summary_part.added", **self._place, part=_summary_part(""))
            self._expect("reasoning_summary_text.delta")
        elif item["type"] == "function_call":
            self._expect("function_call_arguments.delta")
        return written

    def _expect(self, name: str, **members: Any) -> None:
        self._delta_head = named_event(f"response.{name}", **self._place, **members).removesuffix(b"}\n\n")

    def _delta(self, text: str) -> bytes:
        self._pieces.append(text)
        self._sequence += 1
        return b'%b,"delta":%b,"sequence_number":%d}\n\n' % (
            self._delta_head,
            encode_json(text),
            self._sequence,
        )

    def _stop(self, status: str = "completed") -> bytes:
        part, text, place = self._part, "".join(self._pieces), self._place
        if part is None:
            return b""
        annotations = self._annotations
        self._part, self._pieces, self._annotations = None, [], []
        setattr(part, "arguments" if isinstance(part, ToolCall) else "text", text)
        item, written = self.response.item(part, status, annotations), b""
        if isinstance(part, Text):
            self._earlier_text += len(text)
            written += self._event("output_text.done", **place, text=text, logprobs=[])
            written += self._event("content_part.done", **place, part=_text_part(text, annotations))
        elif isinstance(part, Reasoning) and text:
            written += self._event("reasoning_summary_text.done", **place, text=text)
            written += self._event("reasoning_summary_part.done", **place, part=_summary_part(text))
        elif item["type"] == "function_call":
            written += self._event("function_call_arguments.done", **place, name=item["name"], arguments=text)
        elif item["type"] == "custom_tool_call":
            written += self._event("custom_tool_call_input.delta", **place, delta=item["input"])
            written += self._event("custom_tool_call_input.done", **place, input=item["input"])
        self.response.output.append(item)
        return written + self._event("output_item.done", output_index=place["output_index"], item=item)

    def _lifecycle(self, stage: str) -> bytes:
        return self._event(stage, response=self.response.members)

    def _event(self, stage: str, /, **members: Any) -> bytes:
        self._sequence += 1
        return named_event(f"response.{stage}", **members, sequence_number=self._sequence)


class CompactionWriter(ResponsesWriter):
    """Holds the answer back, and gives its text as one `compaction` item."""

    _held = 0

    def write(self, events: Iterable[Event]) -> bytes:
        passed: list[Event] = []
        for event in events:
            if isinstance(event, Finished | Failed | StillWorking):
                passed.append(event)
                continue
            if type(event) is TextDelta:
                self._pieces.append(event.text)
            if self._held % HELD_DELTAS_PER_KEEP_ALIVE == 0:
                passed.append(StillWorking())
            self._held += 1
        return super().write(passed)

    def finished(self, end: Finished) -> bytes:
        try:
            item = compaction_item("".join(self._pieces), end.reason)
        except GatewayError as error:
            return self.failed(error)
        self.response.output.append(item)
        written = [
            self._event(f"output_item.{stage}", output_index=0, item=item) for stage in ("added", "done")
        ]
        return b"".join(written) + super().finished(Finished("end", end.usage))
