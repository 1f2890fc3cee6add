"""Anthropic's Messages."""

from typing import Any

from modelyard.protocols.anthropic.draft import MessagesDraft
from modelyard.protocols.anthropic.edits import MessagesEditor
from modelyard.protocols.anthropic.fold_reply import MessagesFolder
from modelyard.protocols.anthropic.read_reply import MessagesReader, merge_usage, read_usage
from modelyard.protocols.anthropic.read_request import read_messages_request
from modelyard.protocols.anthropic.relay import VERSION_HEADER, MessagesRelay
from modelyard.protocols.anthropic.write_reply import MessagesWriter, write_messages_reply
from modelyard.protocols.anthropic.write_request import SAMPLING, write_messages_request
from modelyard.protocols.body import Body, encode_json
from modelyard.protocols.caching.rules import CacheRules
from modelyard.protocols.call import Call
from modelyard.protocols.conversation import BackendConversation
from modelyard.protocols.errors import ContextOverflow, GatewayError
from modelyard.protocols.exchange import Exchange
from modelyard.protocols.json_fields import named_event
from modelyard.protocols.neutral.answer import Answer
from modelyard.protocols.neutral.events import Usage
from modelyard.protocols.neutral.request import Request
from modelyard.protocols.neutral.turns import lost_media
from modelyard.protocols.quirks.sampling import lost_sampling
from modelyard.protocols.quirks.target import Target, Traits
from modelyard.protocols.streams.folding import Folder
from modelyard.protocols.streams.reader import ReplyReader
from modelyard.protocols.streams.relay import Relay
from modelyard.protocols.streams.writer import StreamWriter

_ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    500: "api_error",
    504: "timeout_error",
    529: "overloaded_error",
}


class Messages(BackendConversation):
    editor = MessagesEditor
    draft = MessagesDraft
    stop_member = "stop_sequences"
    cache_rules = CacheRules()
    notable_marks = (b'"error"', b'"message_', b'"content_block_start"')
    backend_headers = (VERSION_HEADER,)

    def read_request(self, call: Call) -> Request:
        return read_messages_request(call)

    def write_reply(self, call: Call, answer: Answer) -> bytes:
        return write_messages_reply(call, answer)

    def open_writer(self, call: Call) -> StreamWriter:
        return MessagesWriter(call)

    def cannot_carry(self, request: Request) -> list[str]:
        return lost_sampling(request, SAMPLING) + lost_media(request, ("image", "file"))

    def stops_taken(self, request: Request, target: Target, *, is_relayed: bool) -> list[str]:
        """The dialect takes any number, and none that is blank."""
        return request.stop if target.is_engine else [stop for stop in request.stop if stop.strip()]

    def write_request(self, request: Request, target: Target) -> dict[str, Any]:
        return write_messages_request(request, target)

    def open_reader(self, request: Request) -> ReplyReader:
        return MessagesReader(request)

    def relay(self, call: Call, target: Target) -> Exchange:
        return MessagesRelay(call, target)

    def open_folder(self, request: Body, traits: Traits) -> Folder | None:
        return MessagesFolder(request) if self is MESSAGES else None

    def read_usage(self, usage: dict[str, Any]) -> Usage:
        return read_usage(usage)

    def watch_event(self, event: dict[str, Any], relay: Relay) -> None:
        kind, message = event.get("type"), event.get("message")
        usage = (message if isinstance(message, dict) else event).get("usage")
        if isinstance(usage, dict):
            earlier = relay.usage_member.get("usage") if relay.usage_member else {}
            relay.usage_member = Body({"usage": merge_usage(earlier, usage)})
        if kind == "message_stop":
            relay.has_output = relay.is_complete = True
        elif kind in ("content_block_delta", "content_block_stop", "message_delta"):
            relay.has_output = True

    def error_body(self, error: GatewayError) -> bytes:
        kind, message = error.kind, error.message
        if kind not in _ERROR_TYPES.values():
            kind = _ERROR_TYPES.get(error.status) or _ERROR_TYPES[500 if error.status >= 500 else 400]
        if error.code == "context_length_exceeded":
            kind, message = _ERROR_TYPES[400], _overflow_message(error)
        return encode_json({"type": "error", "error": {"type": kind, "message": message}})

    def error_event(self, error: GatewayError) -> bytes:
        return b"event: error\n" + super().error_event(error)

    def keep_alive_event(self) -> bytes:
        return named_event("ping")


def _overflow_message(error: GatewayError) -> str:
    """Claude Code compacts on the first wording, and lowers its output cap on the second."""
    if not isinstance(error, ContextOverflow) or not error.prompt_tokens or not error.limit:
        return f"prompt is too long: {error.message.removeprefix('prompt is too long: ')}"
    prompt, limit, output = error.prompt_tokens, error.limit, error.output_tokens
    if output and prompt < limit:
        return f"input length and `max_tokens` exceed context limit: {prompt} + {output} > {limit}"
    return f"prompt is too long: {prompt} tokens > {limit} maximum"


MESSAGES = Messages("messages", "text")
COUNT_TOKENS = Messages("count_tokens", "text")
