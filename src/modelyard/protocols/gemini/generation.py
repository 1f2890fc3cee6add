"""`generateContent`, `streamGenerateContent` and `countTokens`."""

from msgspec.structs import replace

from modelyard.protocols.call import Call
from modelyard.protocols.engine_apis.samplers import EngineConversation
from modelyard.protocols.exchange import Exchange
from modelyard.protocols.gemini.caching import GeminiCacheRules
from modelyard.protocols.gemini.dialect import GeminiDialect
from modelyard.protocols.gemini.read_request import read_count_request, read_generate_request
from modelyard.protocols.gemini.wrapping import needs_wrapping, wrapped
from modelyard.protocols.gemini.write_reply import ArrayWriter, EventWriter, write_generate_reply
from modelyard.protocols.neutral.answer import Answer
from modelyard.protocols.neutral.request import Request
from modelyard.protocols.quirks.target import Target
from modelyard.protocols.streams.writer import StreamWriter


class GeminiGeneration(GeminiDialect, EngineConversation):
    """Like an engine's clients, Gemini's send `topK` unasked, which most hosted APIs refuse."""

    cache_rules = GeminiCacheRules()
    nests_parameters = True

    def read_call(self, method: str, target: str, headers: dict[bytes, bytes], raw: bytes) -> Call:
        call = super().read_call(method, target, headers, raw)
        path, _, query = target.partition("?")
        call.stream = path.endswith(":streamGenerateContent")
        if call.stream and "alt=sse" not in query:
            call.dialect = GEMINI_ARRAY
        return call

    def read_request(self, call: Call) -> Request:
        return read_generate_request(call)

    def translate(self, call: Call, target: Target) -> Exchange:
        output = call.request.output_format
        if output and not (target.is_engine or target.is_gemini) and needs_wrapping(output):
            call = call.with_request(replace(call.request, output_format=wrapped(output.schema)))
        return super().translate(call, target)

    def write_reply(self, call: Call, answer: Answer) -> bytes:
        return write_generate_reply(call, answer)

    def open_writer(self, call: Call) -> StreamWriter:
        return EventWriter(call)


class _ArrayGeneration(GeminiGeneration):
    """A stream that was asked for without `alt=sse`."""

    stream_media_type = b"application/json"

    def open_writer(self, call: Call) -> StreamWriter:
        return ArrayWriter(call)


class _Counting(GeminiDialect):
    def read_request(self, call: Call) -> Request:
        return read_count_request(call)


GEMINI_GENERATE = GeminiGeneration("gemini", "text")
GEMINI_ARRAY = _ArrayGeneration("gemini_array", "text")
GEMINI_COUNT_TOKENS = _Counting("gemini_count_tokens", "text")
