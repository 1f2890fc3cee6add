"""Reads a Chat Completions backend's replies."""

from typing import Any

from msgspec import Raw, Struct

from modelyard.protocols.billing import add_tier
from modelyard.protocols.body import BAD_JSON, decode_json
from modelyard.protocols.errors import unreadable_reply
from modelyard.protocols.json_fields import ABSENT, arguments_text, decoder
from modelyard.protocols.neutral.events import StopReason
from modelyard.protocols.neutral.request import Request
from modelyard.protocols.openai.chat.call_pieces import CallPieces
from modelyard.protocols.openai.chat.think_tags import ThinkTags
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
    extra_content: _Extra | None = None
    annotations: Any = None
    images: list[Raw] | None = None  # where OpenRouter puts them


class _Choice(Struct, gc=False):
    index: int | None = None
    delta: _Delta | None = None
    message: _Delta | None = None
    text: str | None = None
    finish_reason: str | None = None
    stop_reason: Any = None  # vLLM names the stop sequence here
    matched_stop: Any = None  # and SGLang here
    usage: dict[str, Any] | None = None  # where Moonshot puts it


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
    service_tier: Any = None
    # Perplexity repeats all of its sources in every event.
    citations: Raw = ABSENT
    search_results: Raw = ABSENT


_decode_reply = decoder(_Reply).decode


class ChatReader(ReplyReader):
    """Reads text completions too, whose choices hold `text` in place of a message."""

    ends_at_done = True

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self._pieces = CallPieces()
        self._has_calls = False
        self._tags = None if request.is_raw_prompt else ThinkTags()
        self._thinks_apart = False  # so a thought between tags is a second copy
        self._signatures: dict[str, bool] = {}  # whether each has been passed on
        self._links = self._search_results = ABSENT
        self._has_annotations = False

    def read_event(self, payload: bytes) -> None:
        self._read(_decode_reply(payload), is_whole=False)

    def read_document(self, data: bytes) -> None:
        reply = _decode_reply(data)
        self._read(reply, is_whole=True)
        if not reply.choices:
            self.fail(unreadable_reply("it has no choices"))

    def end(self) -> None:
        self._flush_tags()
        self._cite_sources()
        super().end()

    def _read(self, reply: _Reply, is_whole: bool) -> None:
        if groq := reply.x_groq:
            reply.error, reply.usage = reply.error or groq.error, reply.usage or groq.usage
        if (status := reply.base_resp) and status.status_code:
            reply.error = {"message": status.status_msg, "code": status.status_code}
        if reply.error or reply.object == "error":
            self.report(reply.error or reply.message)
            return
        if usage := reply.usage or (reply.choices and reply.choices[0].usage):
            self.usage = add_tier(read_usage(usage, "prompt_tokens", "completion_tokens"), reply.service_tier)
        if reply.citations is not ABSENT or reply.search_results is not ABSENT:
            self._links = max(reply.citations, self._links, key=len)
            self._search_results = max(reply.search_results, self._search_results, key=len)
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
                if delta.images:
                    self.image()
            if choice.finish_reason:
                self._read_ending(choice.finish_reason, choice.stop_reason or choice.matched_stop)

    def _read_delta(self, delta: _Delta, is_whole: bool) -> None:
        if (thought := delta.reasoning_content or delta.reasoning) and type(thought) is str:
            self._thinks_apart = True
            self.reasoning(thought)
        content = delta.content or delta.refusal
        if isinstance(content, list):
            for part in content:
                self.reasoning(text_of(part.get("thinking")))
                self.text(text_of(part.get("text")))
        elif self._tags is None:
            self.text(content)
        elif content:
            self._read_tagged(*self._tags.split(content))
        if type(delta.annotations) is list:
            self._read_annotations(delta.annotations)
        if type(delta.reasoning_details) is list:
            self._read_details(delta.reasoning_details)
        if delta.extra_content:
            self._note_signature(delta.extra_content)
        for call in delta.tool_calls or ():
            if is_whole:
                self._pieces = CallPieces()
            self._read_call(call, call.function or _Function())
        if self._signatures and self._has_calls:
            self._pass_signatures()

    def _read_tagged(self, thought: str, text: str) -> None:
        if not self._thinks_apart:
            self.reasoning(thought)
        self.text(text)
        if self._tags is not None and self._tags.is_over:
            self._tags = None

    def _flush_tags(self) -> None:
        if self._tags is not None:
            self._read_tagged(*self._tags.flush())

    def _read_annotations(self, annotations: list[Any]) -> None:
        for annotation in annotations:
            source = annotation.get("url_citation", annotation) if type(annotation) is dict else None
            if type(source) is dict:
                self._has_annotations = True
                self.cite(source, source.get("start_index"), source.get("end_index"))

    def _cite_sources(self) -> None:
        """In their order, since the text refers to them by number."""
        links, results = _listed(self._links), _listed(self._search_results)
        self._links = self._search_results = ABSENT
        described = {str(each.get("url")): each for each in results if type(each) is dict}
        for link in () if self._has_annotations else links or described:
            self.cite(described.get(link, {"url": link}) if type(link) is str else link)

    def _read_details(self, details: list[Any]) -> None:
        for detail in details:
            if type(detail) is dict and detail.get("format") == GEMINI_FORMAT:
                self._note_signature(_Extra(_Google(text_of(detail.get("data")))))

    def _note_signature(self, extra: _Extra) -> None:
        """It may come before its call, with it or after it. Only the signature of a call has to go back."""
        if extra.google and extra.google.thought_signature:
            self._signatures.setdefault(extra.google.thought_signature, False)

    def _pass_signatures(self) -> None:
        for signature, is_passed in self._signatures.items():
            if not is_passed:
                self._signatures[signature] = True
                self.sign(tagged("gemini", signature))

    def _read_call(self, piece: _ToolCall, function: _Function) -> None:
        if piece.extra_content:
            self._note_signature(piece.extra_content)
        arguments = arguments_text(function.arguments)
        call = self._pieces.add(piece.index, piece.id, function.name, arguments)
        if self.arguments_so_far(call) is None:
            if not call.name:
                return
            self._has_calls = True
            self._flush_tags()
            self._cite_sources()
            self._pass_signatures()
            self.tool_call(call, call.id, call.name)
            arguments = "".join(call.arguments)
        self.tool_arguments(call, arguments)

    def _read_ending(self, written: str, stopped_by: Any) -> None:
        reason = written.partition(":")[0].lower()  # Gemini adds its own name for it
        if failure := failure_in(written):
            self.report(failure)
        elif reason == "stop" and stopped_by in self._request.stop:
            self.reason, self.stop_sequence = "stop_sequence", stopped_by
        elif self.reason is None or reason in _REASONS:
            self.reason = stop_reason(written)


def stop_reason(finish_reason: str) -> StopReason:
    return _REASONS.get(finish_reason.partition(":")[0].lower(), "end")


def failure_in(finish_reason: str) -> str | None:
    if finish_reason.partition(":")[0].lower() not in _FAILURES:
        return None
    return f'The backend gave up on the answer, with finish_reason "{finish_reason[:100]}".'


def text_of(value: Any) -> str:
    """A string, or the text in a list of parts."""
    if isinstance(value, list):
        return "".join(str(each.get("text") or "") for each in value if isinstance(each, dict))
    return value if isinstance(value, str) else ""


def _listed(member: Raw) -> list[Any]:
    try:
        value = decode_json(member)
    except BAD_JSON:
        return []
    return value if type(value) is list else []
