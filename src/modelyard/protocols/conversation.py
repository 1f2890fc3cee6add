"""Dialects that hold a conversation, and their exchanges: across two of them, and within one.

Each has one reader and one writer, to and from the neutral request and events. No code knows a pair.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, ClassVar

from msgspec.structs import replace

from modelyard.protocols.body import Body
from modelyard.protocols.caching.rules import CacheRules
from modelyard.protocols.call import Call
from modelyard.protocols.dialect import Dialect
from modelyard.protocols.editing.editor import WireEditor
from modelyard.protocols.errors import GatewayError, Headers
from modelyard.protocols.exchange import Exchange
from modelyard.protocols.neutral.answer import Answer, fold
from modelyard.protocols.neutral.events import Event, Failed, Finished, StillWorking, Usage
from modelyard.protocols.neutral.request import Request
from modelyard.protocols.quirks.draft import Draft
from modelyard.protocols.quirks.fill_in import filling_dialect
from modelyard.protocols.quirks.rules import apply_rules
from modelyard.protocols.quirks.target import Target
from modelyard.protocols.quirks.tool_names import has_refused_names, respell_names
from modelyard.protocols.streams.reader import ReplyReader
from modelyard.protocols.streams.relay import Relay
from modelyard.protocols.streams.stopping import Stopper
from modelyard.protocols.streams.writer import StreamWriter

_USUAL_STOPS = 4  # as many as every hosted API takes
_FOR_RAW_PROMPTS = ("completions", "fim", "llama_infill")


class Conversation(Dialect, ABC):
    """The client's side, which is all that a dialect needs in order to reach every text model."""

    # Edits what a backend of this dialect is sent. This one refuses every edit.
    editor: ClassVar[type[WireEditor]] = WireEditor
    cache_rules: ClassVar[CacheRules | None] = None  # without them, no reply to this dialect is cached

    @abstractmethod
    def read_request(self, call: Call) -> Request: ...

    @abstractmethod
    def write_reply(self, call: Call, answer: Answer) -> bytes:
        """The JSON body of a reply that is not streamed."""

    @abstractmethod
    def open_writer(self, call: Call) -> StreamWriter: ...

    def render(self, call: Call, events: Iterable[Event]) -> tuple[bytes, bytes]:
        """The media type and body that answer the call with these events, streamed if it asked for that."""
        if call.stream:
            return self.stream_media_type, self.open_writer(call).write(events)
        return b"application/json", self.write_reply(call, fold(events))

    def inexpressible(self, call: Call, target: Target) -> list[str]:
        return [] if self.name in target.dialects else _best_dialect(call.request, target)[1]

    def translate(self, call: Call, target: Target) -> Exchange:
        dialect, lacking = _best_dialect(call.request, target)
        if dialect is None and "fill_in_the_middle" in lacking:
            message = (
                f'Model "{call.model}" cannot fill in the middle. Choose a code model on llama.cpp, Ollama, '
                "Mistral or DeepSeek. On other engines, its name must show its family, as qwen2.5-coder does."
            )
            raise GatewayError(400, "unsupported_capability", message)
        if dialect is None:
            return super().translate(call, target)
        if lacking:
            message = (
                f'Model "{call.model}" is served through the {dialect.name} API, to which this cannot be '
                f"translated: {', '.join(lacking)[:500]}. Leave that out, or choose another model."
            )
            raise GatewayError(400, "unsupported_capability", message)
        return Translation(call, self, dialect, target)


class BackendConversation(Conversation):
    """A dialect that backends speak too."""

    # Sent with a translated request.
    backend_headers: tuple[tuple[bytes, bytes], ...] = ()
    draft: ClassVar[type[Draft] | None] = None  # without one, no provider's rule is applied
    stop_member: ClassVar[str | None] = None  # where its requests have their stop sequences

    def open_exchange(self, call: Call, target: Target) -> Exchange:
        if self.name not in target.dialects:
            return self.translate(call, target)
        relay = self.relay(call, target)
        if (body := call.body) is None:
            return relay
        respells = "tools" in body.members and has_refused_names(body, target)
        if not (respells or (self.stop_member in body.members and target.limits_stops)):
            return relay
        whole_call, call = call, call.without_history("messages")
        cuts = self.stops_taken(call.request, target, is_relayed=True) != call.request.stop
        lacking = _beyond_translation(call.request)
        if not cuts and (lacking or not respells):
            return relay
        # The request is still the client's own. Only the reply is written again, cut or with its names.
        if lacking:
            message = (
                f'Model "{call.model}" cannot take these stop sequences, and they cannot be applied for it '
                f"together with {', '.join(lacking)[:500]}. Leave out one or the other."
            )
            raise GatewayError(400, "unsupported_capability", message)
        if respells and relay.body is not None:
            respell_names(relay.body)
        if call.stream:
            relay.ask_for_usage()
        return Translation(call, self, self, target, relay, whole_call)

    def stops_taken(self, request: Request, target: Target, *, is_relayed: bool) -> list[str]:
        """The stop sequences that the backend is sent. The rest are applied to its reply."""
        if self.stop_member is None:
            return []
        return target.stops_taken(request.stop, None if is_relayed or target.is_engine else _USUAL_STOPS)

    @abstractmethod
    def cannot_carry(self, request: Request) -> list[str]:
        """The capabilities that `write_request` would lose."""

    @abstractmethod
    def write_request(self, request: Request, target: Target) -> dict[str, Any]: ...

    @abstractmethod
    def open_reader(self, request: Request) -> ReplyReader: ...

    def read_reply(self, data: bytes) -> list[Event]:
        """The events of a reply in this dialect: a JSON body, or all the bytes of a stream."""
        return self.open_reader(Request()).read_whole(data)

    def relay(self, call: Call, target: Target) -> Exchange:
        return ConversationRelay(call, target)


class Translation(Exchange):
    dialect: BackendConversation
    _writer: StreamWriter  # only if the client streams
    _stopper: Stopper | None = None

    def __init__(
        self,
        call: Call,
        client: Conversation,
        backend: BackendConversation,
        target: Target,
        relay: Exchange | None = None,
        whole_call: Call | None = None,
    ) -> None:
        """With a `relay`, its request is sent and not a translation, so `call` may lack its history."""
        self.dialect = backend
        self.dialect_headers = relay.dialect_headers if relay else backend.backend_headers
        self.body = body = (relay and relay.body) or Body(backend.write_request(call.request, target))
        self._dropped = () if relay else call.request.dropped
        if stops := call.request.stop:
            taken = backend.stops_taken(call.request, target, is_relayed=relay is not None)
            if taken != stops:
                self._stopper, self.applies_stops = Stopper(stops), True
                self._stopped_events: list[Event] = []
            if backend.stop_member and taken:
                body[backend.stop_member] = taken
            elif backend.stop_member:
                body.remove(backend.stop_member)
        self._call, self._whole_call = call, whole_call or call
        self._client = client
        self.target = target
        self._reader = backend.open_reader(call.request)
        if call.stream:
            self._writer = client.open_writer(call)

    @property
    def usage(self) -> Usage | None:
        return self._reader.usage

    @property
    def is_complete(self) -> bool:
        return self._reader.reason is not None

    def reply_headers(self) -> Headers:
        return [
            (b"x-vsr-client-protocol", self._client.name.encode()),
            (b"x-vsr-upstream-protocol", self.dialect.name.encode()),
            *self.target.warnings(self._dropped),
        ]

    def fit(self) -> None:
        apply_rules(self, self.dialect.draft)

    def whole_reply(self, media_type: bytes, data: bytes) -> tuple[bytes, bytes]:
        if self._stopper and self.abandoned_tokens:
            events = self._stopped_events + self._early_end(self._stopper)
        else:
            if self._stopper:  # `watch_for_stop` may have read it already
                self._reader = self.dialect.open_reader(self._call.request)
                self._stopper = Stopper(self._call.request.stop)
            events = self._cut(_unless_failed(self._reader.read_whole(data)))
        if self._call.stream:
            return self._client.stream_media_type, self._writer.write(events)
        return b"application/json", self._client.write_reply(self._call, fold(events))

    def feed(self, data: bytes) -> bytes:
        events = self._reader.feed(data)
        self.has_output = self._reader.has_output
        if events and type(last := events[-1]) is Failed:
            self.error = last.error
            events.pop()
        if (stopper := self._stopper) is None:
            return self._writer.write(events)
        return self._writer.write(self._cut_while_arriving(stopper, events))

    def watch_for_stop(self, data: bytes) -> None:
        if self._stopper:
            self._stopped_events += self._cut_while_arriving(self._stopper, self._reader.feed(data))

    def finish(self) -> bytes:
        if self._stopper and self.abandoned_tokens and not self.is_complete:
            return self._writer.write(self._early_end(self._stopper))
        events = self._reader.finish()
        if events and type(last := events[-1]) is Failed:
            self.error = last.error
            return b""
        self.has_output = self._reader.has_output
        return self._writer.write(self._cut(events))

    def fail(self, error: GatewayError) -> bytes:
        return self._writer.write([Failed(error)])

    def keep_alive(self) -> bytes:
        return self._writer.write([StillWorking()])

    def _cut(self, events: list[Event]) -> list[Event]:
        return self._stopper.cut(events) if self._stopper else events

    def _cut_while_arriving(self, stopper: Stopper, events: list[Event]) -> list[Event]:
        events = stopper.cut(events)
        if stopper.is_overrun and not self.is_complete:
            self.abandoned_tokens = stopper.withheld_tokens
        return events

    def _early_end(self, stopper: Stopper) -> list[Event]:
        usage = replace(self.usage or Usage(), output_tokens=stopper.tokens_written)
        with suppress(GatewayError):  # a backend may understand a history that we cannot read
            usage.input_tokens = usage.input_tokens or self._whole_call.input_tokens
        return stopper.cut([Finished("end", usage)])


class ConversationRelay(Relay):
    """Also copes with a backend that streams when it was not asked to, or the other way round."""

    dialect: BackendConversation

    def fit(self) -> None:
        if self.target.profile.quirks:
            apply_rules(self, self.dialect.draft)

    def reply_headers(self) -> Headers:
        return self.target.warnings()

    def whole_reply(self, media_type: bytes, data: bytes) -> tuple[bytes, bytes]:
        call = self._call
        if not call.stream and not media_type.startswith(b"text/event-stream"):
            return Relay.whole_reply(self, media_type, data)
        events = _unless_failed(self.dialect.read_reply(data))
        self._usage_read = fold(events).usage
        return self.render(events)

    def render(self, events: list[Event]) -> tuple[bytes, bytes]:
        return self.dialect.render(self._call, events)


def _unless_failed(events: list[Event]) -> list[Event]:
    if type(last := events[-1]) is Failed:
        raise last.error
    return events


def _best_dialect(request: Request, target: Target) -> tuple[BackendConversation | None, list[str]]:
    """The backend's favourite among those that lose least of the request, and what that one loses."""
    dialects: Mapping[str, BackendConversation] = target.conversations
    names = [name for name in target.dialects if name in dialects and name not in _FOR_RAW_PROMPTS]
    if request.is_raw_prompt and request.suffix is not None:
        if (filling := filling_dialect(target)) is None:
            return None, ["fill_in_the_middle"]
        names = [filling]
    elif request.is_raw_prompt and target.is_engine and "completions" in target.dialects:
        names.insert(0, "completions")
    elif "responses" in names and target.has("refuses_chat"):
        names = ["responses"]
    elif request.tools and "responses" in names:
        names.insert(0, "responses")  # offered beside Chat only where that refuses tools
    best, least = None, ["text"]
    for name in names:
        lacking = dialects[name].cannot_carry(request)
        if best is None or len(lacking) < len(least):
            best, least = dialects[name], lacking
        if not least:
            break
    return best, list(dict.fromkeys([*_beyond_translation(request), *least]))


def _beyond_translation(request: Request) -> list[str]:
    """Events describe one answer, made of text and tool calls."""
    lacking = [f"{kind}_output" for kind in request.output_modalities if kind != "text"]
    if request.candidates > 1:
        lacking.append("multiple_candidates")
    if request.generates_images:
        lacking.append("image_generation")
    return lacking + request.untranslatable
