"""Reads a Chat Completions backend's replies."""

from typing import Any

from msgspec import Struct

from modelyard.protocols.exchange import unreadable_reply
from modelyard.protocols.json_fields import arguments_text, decoder
from modelyard.protocols.neutral.events import StopReason
from modelyard.protocols.neutral.request import Request
from modelyard.protocols.openai.shared import read_usage
from modelyard.protocols.quirks.signatures import GEMINI_FORMAT, tagged
from modelyard.protocols.streams.reader import ReplyReader

_REASONS: dict[str, StopReason] = {
    "length": "length",
    "max_tokens": "length",
    "model_length": "length",
    "model_context_window_exceeded": "length",
    "repetition": "length",
    "content_filter": "filtered",
    "sensitive": "filtered",
}
# As vLLM, Z.ai, DeepSeek and Gemini say that an answer broke off.
_FAILURES = (
    *("error", "abort", "network_error", "insufficient_system_resource"),
    *("function_call_filter", "malformed_function_call"),
)


class _Function(Struct, gc=False):
    name: str | None = None
    arguments: Any = None


class _Google(Struct, gc=False):
    thought_signature: str | None = None


class _Extra(Struct, gc=False):
    google: _Google | None = None


class _ToolCall(Struct, gc=False):
    extra_content: _Extra | None = None
    index: int | None = None
    id: str | None = None
    function: _Function | None = None


class _Delta(Struct, gc=False):
    content: str | list[dict[str, Any]] | None = None
    refusal: str | None = None
    reasoning_content: str | None = None
    reasoning: Any = None
    reasoning_details: Any = None
    tool_calls: list[_ToolCall] | None = None


class _Choice(Struct, gc=False):
    index: int | None = None
    delta: _Delta | None = None
    message: _Delta | None = None
    text: str | None = None
    finish_reason: str | None = None
    stop_reason: Any = None  # vLLM names the stop sequence here
    matched_stop: Any = None  # and SGLang here


class _Groq(Struct, gc=False):
    usage: dict[str, Any] | None = None
    error: Any = None


class _Status(Struct, gc=False):
    """MiniMax reports a failure here, in a 200."""

    status_code: Any = None
    status_msg: Any = None


class _Reply(Struct, gc=False):
    choices: list[_Choice] | None = None
    usage: dict[str, Any] | None = None
    error: Any = None
    object: str | None = None
    message: Any = None
    x_groq: _Groq | None = None
    base_resp: _Status | None = None


_decode_reply = decoder(_Reply).decode


class ChatReader(ReplyReader):
    """Reads text completions too, whose choices hold `text` in place of a message."""

    ends_at_done = True

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self._at_index: dict[int | None, tuple[int, str | None]] = {}  # the latest call's key and id
        self._unnamed: dict[int, list[str]] = {}  # arguments that came before their call's name
        self._calls = 0

    def read_event(self, payload: bytes) -> None:
        self._read(_decode_reply(payload), is_whole=False)

    def read_document(self, data: bytes) -> None:
        reply = _decode_reply(data)
        self._read(reply, is_whole=True)
        if not reply.choices:
            self.fail(unreadable_reply("it has no choices"))

    def _read(self, reply: _Reply, is_whole: bool) -> None:
        if groq := reply.x_groq:
            reply.error, reply.usage = reply.error or groq.error, reply.usage or groq.usage
        if (status := reply.base_resp) and status.status_code:
            reply.error = {"message": status.status_msg, "code": status.status_code}
        if reply.error or reply.object == "error":
            self.report(reply.error or reply.message)
            return
        if reply.usage:
            self.usage = read_usage(reply.usage, "prompt_tokens", "completion_tokens")
        for choice in reply.choices or ():
            if choice.index:
                continue
            delta = (
                choice.message if is_whole else choice.delta or (None if self.has_output else choice.message)
            )
            if delta is None:
                self.text(choice.text)
            else:
                self._read_delta(delta, is_whole)
            if choice.finish_reason:
                self._read_ending(choice.finish_reason, choice.stop_reason or choice.matched_stop)

    def _read_delta(self, delta: _Delta, is_whole: bool) -> None:
        if (thought := delta.reasoning_content or delta.reasoning) and type(thought) is str:
            self.reasoning(thought)
        content = delta.content or delta.refusal
        if isinstance(content, list):
            for part in content:
                self.reasoning(_text_of(part.get("thinking")))
                self.text(_text_of(part.get("text")))
        else:
            self.text(content)
        if type(delta.reasoning_details) is list:
            self._read_details(delta.reasoning_details, has_calls=bool(delta.tool_calls or self._calls))
        for call in delta.tool_calls or ():
            if is_whole:
                self._at_index.clear()
            self._read_call(call, call.function or _Function())

    def _read_details(self, details: list[Any], has_calls: bool) -> None:
        """Only the signature of a call has to go back."""
        for detail in details:
            is_geminis = type(detail) is dict and detail.get("format") == GEMINI_FORMAT
            if is_geminis and type(detail.get("data")) is str and (has_calls or detail.get("id")):
                self.sign(tagged("gemini", detail["data"]))

    def _read_call(self, call: _ToolCall, function: _Function) -> None:
        key, call_id = self._at_index.get(call.index, (0, None))
        arguments = arguments_text(function.arguments)
        # Some servers leave the index out or always send 0; others repeat the name, or vary the id.
        is_another = (
            function.name
            and self.arguments_so_far(key) is not None
            and (call.id != call_id if call.id else arguments.startswith("{") and self.is_call_whole(key))
        )
        if not key or is_another:
            self._calls += 1
            key, call_id = self._at_index[call.index] = self._calls, call.id
        if self.arguments_so_far(key) is None:
            self._unnamed.setdefault(key, []).append(arguments)
            if not function.name:
                return
            if google := call.extra_content and call.extra_content.google:
                self.sign(tagged("gemini", google.thought_signature))
            self.tool_call(key, call_id or call.id, function.name)
            arguments = "".join(self._unnamed.pop(key))
        self.tool_arguments(key, arguments)

    def _read_ending(self, written: str, stopped_by: Any) -> None:
        reason = written.partition(":")[0].lower()  # Gemini adds its own name for it
        if failure := failure_in(written):
            self.report(failure)
        elif reason == "stop" and stopped_by in self._request.stop:
            self.reason, self.stop_sequence = "stop_sequence", stopped_by
        elif self.reason is None or reason in _REASONS:
            self.reason = _REASONS.get(reason, "end")


def failure_in(finish_reason: str) -> str | None:
    if finish_reason.partition(":")[0].lower() not in _FAILURES:
        return None
    return f'The backend gave up on the answer, with finish_reason "{finish_reason[:100]}".'


def _text_of(value: Any) -> str | None:
    if isinstance(value, list):
        return "".join(str(each.get("text") or "") for each in value if isinstance(each, dict))
    return value if isinstance(value, str) else None
