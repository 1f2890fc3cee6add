"""OpenAI's Responses."""

from typing import Any

from modelyard.protocols.body import Body
from modelyard.protocols.caching.rules import CacheRules
from modelyard.protocols.call import Call
from modelyard.protocols.conversation import BackendConversation, Translation
from modelyard.protocols.errors import GatewayError
from modelyard.protocols.exchange import Exchange
from modelyard.protocols.json_fields import named_event
from modelyard.protocols.neutral.answer import Answer
from modelyard.protocols.neutral.events import Usage
from modelyard.protocols.neutral.request import Request
from modelyard.protocols.neutral.turns import lost_media
from modelyard.protocols.openai.responses.compaction import asks_to_compact
from modelyard.protocols.openai.responses.draft import ResponsesDraft
from modelyard.protocols.openai.responses.edits import ResponsesEditor
from modelyard.protocols.openai.responses.fold_reply import ResponsesFolder
from modelyard.protocols.openai.responses.read_reply import ResponsesReader
from modelyard.protocols.openai.responses.read_request import read_responses_request
from modelyard.protocols.openai.responses.relay import ResponsesRelay
from modelyard.protocols.openai.responses.write_reply import (
    CompactionWriter,
    ResponsesWriter,
    failure,
    write_compaction_reply,
    write_responses_reply,
)
from modelyard.protocols.openai.responses.write_request import SAMPLING, write_responses_request
from modelyard.protocols.openai.shared import can_stream, read_usage
from modelyard.protocols.quirks.sampling import lost_sampling
from modelyard.protocols.quirks.target import Target, Traits
from modelyard.protocols.streams.folding import Folder
from modelyard.protocols.streams.reader import ReplyReader
from modelyard.protocols.streams.relay import Relay
from modelyard.protocols.streams.writer import StreamWriter


class Responses(BackendConversation):
    editor = ResponsesEditor
    draft = ResponsesDraft
    cache_rules = CacheRules()
    notable_marks = (b'"error"', b'"response"', b'"item"')

    def read_request(self, call: Call) -> Request:
        return read_responses_request(call)

    def write_reply(self, call: Call, answer: Answer) -> bytes:
        if asks_to_compact(call.body):
            return write_compaction_reply(call, answer)
        return write_responses_reply(call, answer)

    def open_writer(self, call: Call) -> StreamWriter:
        return CompactionWriter(call) if asks_to_compact(call.body) else ResponsesWriter(call)

    def cannot_carry(self, request: Request) -> list[str]:
        return lost_sampling(request, SAMPLING) + lost_media(request, ("image", "file"))

    def write_request(self, request: Request, target: Target) -> dict[str, Any]:
        return write_responses_request(request, target)

    def open_reader(self, request: Request) -> ReplyReader:
        return ResponsesReader(request)

    def relay(self, call: Call, target: Target) -> Exchange:
        # Only OpenAI is known to compact. A history that cannot be translated is left to the backend.
        if asks_to_compact(call.body) and not (target.has("openai_fields") or call.request.untranslatable):
            return Translation(call, self, self, target)
        return ResponsesRelay(call, target)

    def open_folder(self, request: Body, traits: Traits) -> Folder | None:
        return ResponsesFolder(request) if can_stream(request) else None

    def read_usage(self, usage: dict[str, Any]) -> Usage:
        return read_usage(usage, "input_tokens", "output_tokens")

    def watch_event(self, event: dict[str, Any], relay: Relay) -> None:
        assert isinstance(relay, ResponsesRelay)
        relay.watch(event)

    def error_event(self, error: GatewayError) -> bytes:
        """For when the response that was opened is not at hand to be marked as failed."""
        return named_event("error", **failure(error)["error"], param=error.param, sequence_number=0)


RESPONSES = Responses("responses", "text")
