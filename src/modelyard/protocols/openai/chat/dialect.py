"""Chat Completions, and the older text completions that share its stream."""

from typing import Any, ClassVar

from msgspec.structs import replace

from modelyard.protocols.body import Body
from modelyard.protocols.caching.rules import CacheRules
from modelyard.protocols.call import Call
from modelyard.protocols.conversation import BackendConversation
from modelyard.protocols.editing.editor import WireEditor
from modelyard.protocols.editing.prompts import PromptEditor
from modelyard.protocols.exchange import Exchange
from modelyard.protocols.neutral.answer import Answer
from modelyard.protocols.neutral.events import Usage
from modelyard.protocols.neutral.request import Request
from modelyard.protocols.neutral.turns import lost_media
from modelyard.protocols.openai.chat.draft import ChatDraft
from modelyard.protocols.openai.chat.edits import ChatEditor
from modelyard.protocols.openai.chat.fold_reply import ChatFolder
from modelyard.protocols.openai.chat.read_reply import ChatReader
from modelyard.protocols.openai.chat.read_request import read_chat_request, read_completions_request
from modelyard.protocols.openai.chat.relay import ChatRelay
from modelyard.protocols.openai.chat.write_reply import (
    ChatWriter,
    CompletionsWriter,
    write_chat_reply,
    write_completions_reply,
)
from modelyard.protocols.openai.chat.write_request import write_chat_request, write_completions_request
from modelyard.protocols.openai.shared import can_stream, read_usage
from modelyard.protocols.quirks.draft import Draft
from modelyard.protocols.quirks.fill_in import filling_dialect, layout_for
from modelyard.protocols.quirks.target import Target, Traits
from modelyard.protocols.streams.folding import Folder
from modelyard.protocols.streams.reader import ReplyReader
from modelyard.protocols.streams.relay import Relay
from modelyard.protocols.streams.writer import StreamWriter

# Mistral refuses any other.
_FIM_MEMBERS = (
    "model",
    "prompt",
    "suffix",
    "stream",
    "stop",
    "max_tokens",
    "temperature",
    "top_p",
    "random_seed",
)


class Chat(BackendConversation):
    editor: ClassVar[type[WireEditor]] = ChatEditor
    draft: ClassVar[type[Draft] | None] = ChatDraft
    stop_member = "stop"
    cache_rules = CacheRules()
    notable_marks = (b'"error"', b'_tokens"', b"[DONE]", b'"finish_reason":"', b'"finish_reason": "')

    def read_request(self, call: Call) -> Request:
        return read_chat_request(call)

    def write_reply(self, call: Call, answer: Answer) -> bytes:
        return write_chat_reply(call, answer)

    def open_writer(self, call: Call) -> StreamWriter:
        return ChatWriter(call)

    def cannot_carry(self, request: Request) -> list[str]:
        return lost_media(request, ("image", "audio", "video", "file"), ("image", "audio", "video"))

    def write_request(self, request: Request, target: Target) -> dict[str, Any]:
        return write_chat_request(request, target)

    def open_reader(self, request: Request) -> ReplyReader:
        return ChatReader(request)

    def open_exchange(self, call: Call, target: Target) -> Exchange:
        if target.profile.quirks and self._goes_to_responses(call, target):
            return self.translate(call, replace(target, dialects=["responses"]))
        return BackendConversation.open_exchange(self, call, target)

    def _goes_to_responses(self, call: Call, target: Target) -> bool:
        if "responses" not in target.dialects or self is not CHAT:
            return False
        if target.has("refuses_chat"):
            return True
        if not (target.has("refuses_tools_on_chat") and call.body and "tools" in call.body):
            return False
        if call.body.get("reasoning_effort") == "none" and "none" in target.profile.efforts:
            return False
        return not self.inexpressible(call, replace(target, dialects=["responses"]))

    def relay(self, call: Call, target: Target) -> Exchange:
        return ChatRelay(call, target)

    def open_folder(self, request: Body, traits: Traits) -> Folder | None:
        if not can_stream(request):
            return None
        asks_for_usage = "refuses_stream_options" not in traits.quirks
        return ChatFolder(
            request, asks_for_usage=asks_for_usage, has_one_choice=_asks_for_one_choice(request)
        )

    def read_usage(self, usage: dict[str, Any]) -> Usage:
        return read_usage(usage, "prompt_tokens", "completion_tokens")

    def watch_event(self, event: dict[str, Any], relay: Relay) -> None:
        if event.get("usage"):
            relay.usage_member = Body(event)
        elif type(groq := event.get("x_groq")) is dict and groq.get("usage"):
            relay.usage_member = Body(groq)
        choices = event.get("choices")
        for choice in choices if type(choices) is list else ():
            if type(choice) is not dict:
                continue
            if choice.get("usage") and not event.get("usage"):  # where Moonshot puts it
                relay.usage_member = Body(choice)
            delta = choice["delta"] if type(choice.get("delta")) is dict else {}
            if choice.get("finish_reason"):
                # With several choices, one's end is not the stream's: that takes [DONE].
                relay.has_output = True
                relay.is_complete |= relay.body is None or _asks_for_one_choice(relay.body)
            elif choice.get("text") or any(value for key, value in delta.items() if key != "role"):
                relay.has_output = True


class Completions(Chat):
    editor = PromptEditor
    draft = None

    def read_request(self, call: Call) -> Request:
        return read_completions_request(call)

    def open_exchange(self, call: Call, target: Target) -> Exchange:
        if self._must_rewrite_suffix(call, target):
            return self.translate(call, target)
        return super().open_exchange(call, target)

    def _must_rewrite_suffix(self, call: Call, target: Target) -> bool:
        """llama-server and KoboldCpp would ignore it, and answer as if nothing followed the gap."""
        if call.body is None or "suffix" not in call.body.members or call.request.suffix is None:
            return False
        is_elsewhere = filling_dialect(target) not in (self.name, None)
        return is_elsewhere or target.traits.is_koboldcpp or layout_for(target) is not None

    def write_reply(self, call: Call, answer: Answer) -> bytes:
        return write_completions_reply(call, answer)

    def open_writer(self, call: Call) -> StreamWriter:
        return CompletionsWriter(call)

    def cannot_carry(self, request: Request) -> list[str]:
        return lost_media(request, ())

    def write_request(self, request: Request, target: Target) -> dict[str, Any]:
        return write_completions_request(request, target)


class FillInTheMiddle(Completions):
    """Mistral's `/v1/fim/completions`: asked as a text completion, and answered as a chat."""

    def read_request(self, call: Call) -> Request:
        request = read_completions_request(call)
        if "random_seed" in request.sampling:
            request.sampling["seed"] = request.sampling.pop("random_seed")
        return request

    def write_reply(self, call: Call, answer: Answer) -> bytes:
        return write_chat_reply(call, answer)

    def open_writer(self, call: Call) -> StreamWriter:
        return ChatWriter(call)

    def write_request(self, request: Request, target: Target) -> dict[str, Any]:
        body = write_completions_request(request, target)
        if "seed" in body:
            body["random_seed"] = body.pop("seed")
        target.dropped += (name for name in body if name not in (*_FIM_MEMBERS, "stream_options"))
        return {name: value for name, value in body.items() if name in _FIM_MEMBERS}


def takes_chat(target: Target, request: Request) -> bool:
    """A backend that also speaks Responses may call tools only there."""
    return "chat" in target.dialects and not (request.tools and "responses" in target.dialects)


def raw_messages(call: Call) -> object | None:
    """A call's messages as they came, if it is in Chat Completions."""
    return call.body.members.get("messages") if call.dialect is CHAT and call.body else None


def send_raw_messages(request: Body, messages: object) -> None:
    request["messages"] = messages


def _asks_for_one_choice(body: Body) -> bool:
    is_batch = type(prompt := body.get("prompt")) is list and len(prompt) > 1
    return not is_batch and body.get("n") in (None, 1) and body.get("n_cmpl") in (None, 1)


CHAT = Chat("chat", "text")
COMPLETIONS = Completions("completions", "text")
FIM = FillInTheMiddle("fim", "text")
