"""A graph as the client of its own calls: it asks in the neutral form, and is answered in it."""

from collections.abc import Callable, Iterable, Sequence

from msgspec.structs import replace

from modelyard.protocols.call import Call
from modelyard.protocols.conversation import Conversation, Translation
from modelyard.protocols.engine_apis.samplers import EngineConversation
from modelyard.protocols.exchange import Exchange
from modelyard.protocols.json_fields import LONGEST_TOOL_NAME, portable
from modelyard.protocols.neutral.answer import Answer
from modelyard.protocols.neutral.events import Event, Finished, TextDelta
from modelyard.protocols.neutral.request import Request
from modelyard.protocols.openai.chat.dialect import CHAT, raw_messages, send_raw_messages, takes_chat
from modelyard.protocols.openai.chat.logprobs import Token, ask_for_tokens, read_tokens
from modelyard.protocols.quirks.model_names import is_mistral
from modelyard.protocols.quirks.target import Target
from modelyard.protocols.streams.writer import StreamWriter

WriteEvents = Callable[[Iterable[Event]], bytes]


class StepDialect(Conversation):
    """Made for one call. The answer is kept here, unless `write` takes its stream."""

    _answer: Answer | None = None
    tokens: Sequence[Token] = ()

    def __init__(self, client: Call, request: Request, write: WriteEvents | None, wants_tokens: bool) -> None:
        super().__init__("graph", "text")
        # Chat messages that no step has touched need not be written afresh.
        self._as_written = raw_messages(client) if request.messages is client.request.messages else None
        self._request = request
        self.wants_tokens = wants_tokens
        self._write = write

    def answer(self) -> Answer:
        assert self._answer is not None, "deliver the call first"
        return self._answer

    def read_request(self, call: Call) -> Request:
        return self._request

    def write_reply(self, call: Call, answer: Answer) -> bytes:
        self._answer = answer
        return b""

    def open_writer(self, call: Call) -> StreamWriter:
        assert self._write is not None, "only a call that is passed on streams"
        return _Forwarder(call, self._write)

    def translate(self, call: Call, target: Target) -> Exchange:
        request = call.request
        # Hosted APIs and Mistral's templates need a history that other models wrote to be fitted to them.
        # So does one that calls a tool whose name is respelt.
        is_fit = target.is_engine and not is_mistral(target.known_as)
        is_fit = is_fit and all(portable(it.name, LONGEST_TOOL_NAME) == it.name for it in request.tools)
        as_written = self._as_written if is_fit else None
        if takes_chat(target, request) and (as_written is not None or self.wants_tokens):
            rest = call if as_written is None else call.with_request(replace(request, messages=[]))
            if not self.inexpressible(rest, replace(target, dialects=[CHAT.name])):
                return _ChatStep(rest, self, target, as_written)
        return super().translate(call, target)


class _ChatStep(Translation):
    """Only Chat Completions gives log probabilities, or takes the client's messages as they are."""

    def __init__(self, call: Call, step: StepDialect, target: Target, messages: object | None) -> None:
        super().__init__(call, step, CHAT, target)
        assert self.body is not None
        self._step = step
        if step.wants_tokens:
            ask_for_tokens(self.body)
        if messages is not None:
            send_raw_messages(self.body, messages)
            # The reader needs the history, to keep new tool calls' IDs apart from those in it.
            self._reader = CHAT.open_reader(step.read_request(call))

    def whole_reply(self, media_type: bytes, data: bytes) -> tuple[bytes, bytes]:
        if self._step.wants_tokens:
            self._step.tokens = read_tokens(data)
        return super().whole_reply(media_type, data)


class EngineStepDialect(StepDialect, EngineConversation):
    """For a client whose samplers and stop sequences must be fitted to a hosted API, which edits a copy."""

    def read_request(self, call: Call) -> Request:
        own = self._request
        return replace(own, sampling={**own.sampling}, dropped=[], untranslatable=[*own.untranslatable])


class _Forwarder(StreamWriter):
    def __init__(self, call: Call, write: WriteEvents) -> None:
        super().__init__(call)
        self._write = write

    def write(self, events: Iterable[Event]) -> bytes:
        return self._write(events)

    def text(self, text: str) -> bytes:
        return self._write([TextDelta(text)])

    def finished(self, end: Finished) -> bytes:
        return self._write([end])
