"""Dialects that hold a conversation, and so can stand in for one another.

Each has one reader and one writer, to and from the neutral request and events. No code knows a pair.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from functools import cache
from typing import Any, ClassVar

from modelyard.protocols.caching.rules import CacheRules
from modelyard.protocols.call import Call
from modelyard.protocols.dialect import Dialect
from modelyard.protocols.editing.editor import WireEditor
from modelyard.protocols.errors import GatewayError
from modelyard.protocols.exchange import Exchange
from modelyard.protocols.neutral.answer import Answer, fold
from modelyard.protocols.neutral.events import Event
from modelyard.protocols.neutral.request import Request
from modelyard.protocols.quirks.target import Target
from modelyard.protocols.streams.reader import ReplyReader
from modelyard.protocols.streams.translation import ConversationRelay, Translation
from modelyard.protocols.streams.writer import StreamWriter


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


def _best_dialect(request: Request, target: Target) -> tuple[BackendConversation | None, list[str]]:
    """The backend's favourite among those that lose least of the request, and what that one loses."""
    dialects = backend_dialects()
    names = [name for name in target.dialects if name in dialects and name != "completions"]
    if request.is_raw_prompt and target.is_engine and "completions" in target.dialects:
        names.insert(0, "completions")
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


@cache
def backend_dialects() -> dict[str, BackendConversation]:
    # Imported late, because they are built on this module.
    from modelyard.protocols.anthropic.dialect import MESSAGES
    from modelyard.protocols.openai.chat.dialect import CHAT, COMPLETIONS
    from modelyard.protocols.openai.responses.dialect import RESPONSES

    return {dialect.name: dialect for dialect in (CHAT, COMPLETIONS, MESSAGES, RESPONSES)}
