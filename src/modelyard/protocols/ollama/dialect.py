"""What all of Ollama's operations share."""

import time
from typing import Any

import msgspec

from modelyard.protocols.body import encode_json
from modelyard.protocols.call import Call
from modelyard.protocols.dialect import Dialect, parse_request_body
from modelyard.protocols.errors import GatewayError
from modelyard.protocols.json_fields import raw_member
from modelyard.protocols.model_field import member, named_model

_LONGEST_BLANK = 64  # of `[]`, `""` or `null`, with whatever spaces


class OllamaCall(Call):
    asked_name: str | None = None  # as the client wrote it, perhaps with `:latest`
    arrived_at: int = msgspec.field(default_factory=time.monotonic_ns)


def asked_name(call: Call) -> str | None:
    return (isinstance(call, OllamaCall) and call.asked_name) or call.model


class OllamaDialect(Dialect):
    stream_media_type = b"application/x-ndjson"
    contents: tuple[str, ...] = ()  # the members that hold what the model is to work on

    def read_call(self, method: str, target: str, headers: dict[bytes, bytes], raw: bytes) -> Call:
        body = parse_request_body(raw)
        call = OllamaCall(self, method, target, headers, raw, body)
        older_name = member(body, "name") if self is OLLAMA else None
        call.model = call.asked_name = named_model(call) or (older_name if type(older_name) is str else None)
        return call

    def is_empty(self, call: Call) -> bool:
        """Whether the call only asks for its model to be loaded or unloaded."""
        body = call.body
        return body is None or all(
            len(raw_member(body, key)) <= _LONGEST_BLANK and member(body, key) in (None, "", [])
            for key in self.contents
        )

    def acknowledgement(self, call: Call, reason: str) -> dict[str, Any]:
        """The reply to an empty call."""
        return {}

    def error_body(self, error: GatewayError) -> bytes:
        return encode_json({"error": error.message})

    def error_event(self, error: GatewayError) -> bytes:
        return self.error_body(error) + b"\n"


OLLAMA = OllamaDialect("ollama", "text")
