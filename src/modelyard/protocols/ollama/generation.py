"""`/api/chat` and `/api/generate`."""

import time
from abc import abstractmethod
from datetime import UTC, datetime
from typing import Any

from msgspec import Raw, Struct, field

from modelyard.protocols.body import Body, encode_json
from modelyard.protocols.caching.rules import CacheRules
from modelyard.protocols.call import Call
from modelyard.protocols.engine_apis.samplers import EngineConversation
from modelyard.protocols.errors import ContextOverflow
from modelyard.protocols.json_fields import as_json_object
from modelyard.protocols.model_field import member, read_as
from modelyard.protocols.neutral.answer import Answer
from modelyard.protocols.neutral.events import Citation, Finished, StopReason, ToolCallStarted, Usage
from modelyard.protocols.neutral.request import Request, ToolCall
from modelyard.protocols.ollama.context import Turn, write_context
from modelyard.protocols.ollama.dialect import OllamaCall, OllamaDialect, asked_name
from modelyard.protocols.ollama.forgetting import positions_kept
from modelyard.protocols.ollama.read_request import ChatRequest, GenerateRequest
from modelyard.protocols.streams.writer import HELD_DELTAS_PER_KEEP_ALIVE, StreamWriter


class _Window(Struct):
    num_ctx: float | None = None


class _Room(Struct):
    truncate: bool | None = None
    options: _Window = field(default_factory=_Window)


class OllamaGeneration(OllamaDialect, EngineConversation):
    cache_rules = CacheRules()

    def read_call(self, method: str, target: str, headers: dict[bytes, bytes], raw: bytes) -> Call:
        call = super().read_call(method, target, headers, raw)
        call.stream = call.body is not None and member(call.body, "stream") is not False
        return call

    def open_writer(self, call: Call) -> StreamWriter:
        return _Writer(call, self)

    def write_reply(self, call: Call, answer: Answer) -> bytes:
        said = self.said(answer.text, answer.reasoning, answer.tool_calls)
        said |= _sources(answer.citations) | self.carried_over(call, answer.text)
        return encode_json({**_head(call), **said, **_ending(call, answer.reason, answer.usage, None)})

    def acknowledgement(self, call: Call, reason: str) -> dict[str, Any]:
        return {**_head(call), **self.said("", "", []), "done": True, "done_reason": reason}

    def carried_over(self, call: Call, text: str) -> dict[str, Any]:
        """The members that a client sends back to go on from this answer."""
        return {}

    def without_oldest_turns(self, call: Call, refusal: ContextOverflow) -> Call | None:
        """None if none can go, or the client asked to keep them: outright, or by asking for more room."""
        asked = read_as(_Room, call)
        wants_more = refusal.limit is not None and (asked.options.num_ctx or 0) > refusal.limit
        if call.body is None or asked.truncate is False or wants_more:
            return None
        body = call.body.copy()
        return call.changed(body=body, raw=body.encode()) if self._forget(call, body, refusal) else None

    @abstractmethod
    def _forget(self, call: Call, body: Body, refusal: ContextOverflow) -> bool:
        """Shortens the history in `body`, and returns whether it could."""

    @abstractmethod
    def said(self, text: str, thinking: str, calls: list[ToolCall]) -> dict[str, Any]:
        """The members that hold an answer, or a piece of one."""


class OllamaChat(OllamaGeneration):
    contents = ("messages",)

    def read_request(self, call: Call) -> Request:
        return read_as(ChatRequest, call).neutral()

    def _forget(self, call: Call, body: Body, refusal: ContextOverflow) -> bool:
        roles = [message.role.lower() for message in read_as(ChatRequest, call).messages]
        messages = body.get("messages")
        sizes = [len(encode_json(message | {"images": None})) for message in messages]
        kept = positions_kept(roles, sizes, refusal)
        body["messages"] = [messages[at] for at in kept]
        return len(kept) < len(messages)

    def said(self, text: str, thinking: str, calls: list[ToolCall]) -> dict[str, Any]:
        message: dict[str, Any] = {"role": "assistant", "content": text}
        if thinking:
            message["thinking"] = thinking
        if calls:
            message["tool_calls"] = [_write_call(index, call) for index, call in enumerate(calls)]
        return {"message": message}


class OllamaGenerate(OllamaGeneration):
    contents = ("prompt", "images")

    def read_request(self, call: Call) -> Request:
        return read_as(GenerateRequest, call).neutral()

    def _forget(self, call: Call, body: Body, refusal: ContextOverflow) -> bool:
        asked = read_as(GenerateRequest, call)
        turns: list[Turn] = [*asked.earlier_turns(), ("user", asked.prompt)]
        kept = positions_kept([role for role, _ in turns], [len(text) + 1 for _, text in turns], refusal)
        body["context"] = write_context([turns[at] for at in kept[:-1]])
        return len(kept) < len(turns)

    def carried_over(self, call: Call, text: str) -> dict[str, Any]:
        asked = read_as(GenerateRequest, call)
        if not asked.is_conversation:
            return {}
        return {
            "context": write_context([*asked.earlier_turns(), ("user", asked.prompt), ("assistant", text)])
        }

    def said(self, text: str, thinking: str, calls: list[ToolCall]) -> dict[str, Any]:
        return {"response": text, "thinking": thinking} if thinking else {"response": text}


class _Writer(StreamWriter):
    """Ollama sends each tool call whole, so calls wait for the end of the answer."""

    _first_output_at: int | None = None

    def __init__(self, call: Call, dialect: OllamaGeneration) -> None:
        super().__init__(call)
        self._said, self._carried_over = dialect.said, dialect.carried_over
        self._texts: list[str] = []
        self._calls: list[tuple[ToolCallStarted, list[str]]] = []
        self._citations: list[Citation] = []

    def text(self, text: str) -> bytes:
        self._texts.append(text)
        return self._output(text, "")

    def reasoning(self, text: str) -> bytes:
        return self._output("", text)

    def cite(self, citation: Citation) -> bytes:
        self._citations.append(citation)
        return b""

    def tool_call(self, call: ToolCallStarted) -> bytes:
        self._calls.append((call, []))
        return self._output("", "")

    def tool_arguments(self, text: str) -> bytes:
        pieces = self._calls[-1][1]
        pieces.append(text)
        return b"" if len(pieces) % HELD_DELTAS_PER_KEEP_ALIVE else self.keep_alive()

    def finished(self, end: Finished) -> bytes:
        calls = [ToolCall(call.id, call.name, "".join(pieces)) for call, pieces in self._calls]
        ending = _ending(self.call, end.reason, end.usage, self._first_output_at)
        ending |= self._carried_over(self.call, "".join(self._texts))
        ending |= _sources(self._citations)
        last = encode_json({**_head(self.call), **self._said("", "", []), **ending}) + b"\n"
        return self._line("", "", calls) + last if calls else last

    def keep_alive(self) -> bytes:
        # A blank line would be simpler, but the official clients parse every line.
        return self._line("", "", [])

    def _output(self, text: str, thinking: str) -> bytes:
        self._first_output_at = self._first_output_at or time.monotonic_ns()
        return self._line(text, thinking, [])

    def _line(self, text: str, thinking: str, calls: list[ToolCall]) -> bytes:
        return encode_json({**_head(self.call), **self._said(text, thinking, calls), "done": False}) + b"\n"


def _head(call: Call) -> dict[str, Any]:
    return {"model": asked_name(call), "created_at": datetime.now(UTC)}


def _sources(citations: list[Citation]) -> dict[str, Any]:
    """Ollama's API has no place for them, so they get a member of their own."""
    return {"citations": [{"url": each.url, "title": each.title} for each in citations]} if citations else {}


def _write_call(index: int, call: ToolCall) -> dict[str, Any]:
    # A model may write its arguments over several lines, and a reply is one line.
    arguments = Raw(as_json_object(call.arguments).replace("\n", " ").replace("\r", " "))
    return {"id": call.id, "function": {"index": index, "name": call.name, "arguments": arguments}}


def _ending(
    call: Call, reason: StopReason, usage: Usage | None, first_output_at: int | None
) -> dict[str, Any]:
    """Times are in nanoseconds. Only a stream shows where reading the prompt ended and writing began."""
    now, waited = time.monotonic_ns(), int(call.trace.lease_seconds * 1e9)
    total = now - call.arrived_at if isinstance(call, OllamaCall) else 0
    writing = max(total - waited if first_output_at is None else now - first_output_at, 1)
    usage = usage or Usage()
    return {
        "done": True,
        "done_reason": "length" if reason == "length" else "stop",
        "total_duration": total,
        "load_duration": waited,
        "prompt_eval_count": usage.input_tokens,
        "prompt_eval_duration": max(total - waited - writing, 0),
        "eval_count": usage.output_tokens,
        "eval_duration": writing,
    }


OLLAMA_CHAT = OllamaChat("ollama_chat", "text")
OLLAMA_GENERATE = OllamaGenerate("ollama_generate", "text")
