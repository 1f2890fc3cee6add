"""What all of Gemini's operations share: the model is named in the path, and errors are Google's."""

from urllib.parse import unquote

from modelyard.protocols.body import encode_json
from modelyard.protocols.call import Call
from modelyard.protocols.dialect import Dialect, parse_request_body
from modelyard.protocols.errors import OVERLOADED, ContextOverflow, GatewayError

_STATUSES = {
    401: "UNAUTHENTICATED",
    402: "RESOURCE_EXHAUSTED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    408: "DEADLINE_EXCEEDED",
    409: "ABORTED",
    429: "RESOURCE_EXHAUSTED",
    501: "UNIMPLEMENTED",
    502: "UNAVAILABLE",
    503: "UNAVAILABLE",
    504: "DEADLINE_EXCEEDED",
    OVERLOADED: "UNAVAILABLE",
}


class GeminiDialect(Dialect):
    key_parameter = "key"

    def read_call(self, method: str, target: str, headers: dict[bytes, bytes], raw: bytes) -> Call:
        model = target.partition("?")[0].partition("/models/")[2].rpartition(":")[0]
        return Call(self, method, target, headers, raw, parse_request_body(raw), unquote(model) or None)

    def error_body(self, error: GatewayError) -> bytes:
        status = _STATUSES.get(error.status, "INTERNAL" if error.status >= 500 else "INVALID_ARGUMENT")
        message = _overflow_message(error) if error.code == "context_length_exceeded" else error.message
        return encode_json({"error": {"code": error.status, "message": message, "status": status}})

    def error_event(self, error: GatewayError) -> bytes:
        """Unframed, as Google sends it. Its JavaScript SDK takes a framed error for an empty chunk."""
        return self.error_body(error) + b"\n"


def _overflow_message(error: GatewayError) -> str:
    """Google has no code for this error, so clients know it by its wording."""
    if isinstance(error, ContextOverflow) and (error.prompt_tokens or 0) >= (error.limit or 0) > 0:
        given, limit = error.prompt_tokens, error.limit
        return f"The input token count ({given}) exceeds the maximum number of tokens allowed ({limit})."
    return f"The input token count exceeds the maximum number of tokens allowed. {error.message}"


GEMINI = GeminiDialect("gemini_models", "text")
