"""What every wire dialect provides.

A dialect is one operation of one API: Chat Completions, OpenAI embeddings, Ollama's chat. Clients
speak one; a backend offers several. The defaults here suit a JSON operation in OpenAI's style that
is only ever relayed.

Read `call.py`, `exchange.py` and `streams/relay.py` first. A call and an exchange each hold their
dialect, but import its type alone.
"""

import re
from typing import Any, ClassVar

from modelyard.base.task import Task
from modelyard.protocols.body import BAD_JSON, Body, encode_json
from modelyard.protocols.call import Call
from modelyard.protocols.errors import GatewayError, invalid_request
from modelyard.protocols.exchange import Exchange
from modelyard.protocols.json_fields import count
from modelyard.protocols.neutral.events import Usage
from modelyard.protocols.neutral.request import Request
from modelyard.protocols.quirks.target import Target, Traits
from modelyard.protocols.streams.folding import Folder
from modelyard.protocols.streams.relay import Relay
from modelyard.protocols.surrogates import LONE_SURROGATE, MOST_LONE_SURROGATES, replace_lone_surrogates

# Decoding takes hundreds of bytes of memory for each JSON value, so commas and brackets are limited.
MOST_MARKS = 2_000_000
MOST_MEMBERS = 1000
_SAVED_BY_MENDING = len(rb"\ud83d") - len("\ufffd".encode())
_BLOCK = 2**16
_PLACE = re.compile(r"\(byte (\d+)\)")
_ERROR_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


class Dialect:
    requires_model: ClassVar[bool] = True
    # Whether `translate` does work, such as decoding audio, that must stay off the event loop.
    translates_slowly: ClassVar[bool] = False
    stream_media_type: ClassVar[bytes] = b"text/event-stream"
    key_parameter: ClassVar[str] = ""  # where in the query its clients may put their key
    nests_parameters: ClassVar[bool] = False  # samplers and caps are not top-level members
    # Members of a streamed event that may hold an error or usage, or close the stream.
    notable_marks: ClassVar[tuple[bytes, ...]] = (b'"error"',)

    def __init__(self, name: str, task: Task) -> None:
        self.name = name
        self.task = task

    def read_call(self, method: str, target: str, headers: dict[bytes, bytes], raw: bytes) -> Call:
        """Find the model and whether to stream, decoding no more than that."""
        body = parse_request_body(raw)
        try:
            model, stream = body.get("model"), body.get("stream")
        except BAD_JSON as error:
            raise invalid_request(f"The request body is not valid JSON: {error}.") from error
        if model is not None and type(model) is not str:
            raise invalid_request("model must be a string.", "model")
        return Call(self, method, target, headers, raw, body, model or None, stream is True)

    def read_request(self, call: Call) -> Request:
        """The conversation in a call. It is empty for operations that hold none."""
        return Request()

    def open_exchange(self, call: Call, target: Target) -> Exchange:
        """Put a call to a backend. Dialects override `relay` and `translate`, not this."""
        if self.name in target.dialects:
            return self.relay(call, target)
        return self.translate(call, target)

    def relay(self, call: Call, target: Target) -> Exchange:
        """For a backend that speaks this dialect."""
        return Relay(call, target)

    def translate(self, call: Call, target: Target) -> Exchange:
        """For a backend that does not. Raises GatewayError if the call cannot be translated."""
        raise cannot_serve(call)

    def inexpressible(self, call: Call, target: Target) -> list[str]:
        """The capabilities that the call needs and that none of the backend's dialects can carry."""
        return [] if self.name in target.dialects else [self.name]

    def open_folder(self, request: Body, traits: Traits) -> Folder | None:
        """For asking a backend for a stream in place of a whole reply. None if that cannot be done."""
        return None

    def read_usage(self, usage: dict[str, Any]) -> Usage:
        """Read the `usage` member of a reply."""
        return Usage(count(usage, "prompt_tokens"), count(usage, "completion_tokens"))

    def watch_event(self, event: dict[str, Any], relay: Relay) -> None:
        """Note on `relay` what a streamed event says: real output, usage, the end or an error."""
        relay.has_output = relay.ends_with_its_body = True

    def error_body(self, error: GatewayError) -> bytes:
        kind = error.kind or _ERROR_TYPES.get(
            error.status, "server_error" if error.status >= 500 else "invalid_request_error"
        )
        fields = {"message": error.message, "type": kind, "code": error.code, "param": error.param}
        return encode_json({"error": fields})

    def error_event(self, error: GatewayError) -> bytes:
        """What ends a relayed stream that broke."""
        return b"data: " + self.error_body(error) + b"\n\n"

    def keep_alive_event(self) -> bytes:
        return b": keep-alive\n\n"


def cannot_serve(call: Call) -> GatewayError:
    message = f'Model "{call.model}" cannot serve {call.target.partition("?")[0]}. Choose one that can.'
    return GatewayError(400, "unsupported_capability", message)


def parse_request_body(raw: bytes, *, repairs_surrogates: bool = True) -> Body:
    """A lone surrogate stays in an agent's history, so refusing it would end the conversation for good."""
    if len(raw) > MOST_MARKS and _marks_in(raw) > MOST_MARKS:
        message = f"The request body has over {MOST_MARKS:,} commas and opening brackets. Send it in parts."
        raise GatewayError(413, "request_too_large", message)
    raw = raw.removeprefix(b"\xef\xbb\xbf")  # PowerShell and Notepad put this in front of UTF-8
    try:
        body = Body.parse(raw)
    except BAD_JSON as error:
        if repairs_surrogates and (saved := len(raw) - len(mended := replace_lone_surrogates(raw))):
            if saved >= MOST_LONE_SURROGATES * _SAVED_BY_MENDING:
                message = (
                    f"The request body has {MOST_LONE_SURROGATES:,} or more halves of characters. Is it text?"
                )
                raise invalid_request(message, code="invalid_json") from error
            return parse_request_body(mended, repairs_surrogates=False)
        message = f"The request body must be a JSON object in UTF-8: {error}."
        if not repairs_surrogates and (half := LONE_SURROGATE.search(raw)):
            message += f" At byte {half.start()} a text was cut in the middle of an emoji. Remove that half."
        elif place := _PLACE.search(message):
            at = int(place[1])
            message += f" It breaks at {raw[at : at + 20].decode(errors='replace')!r}."
        elif not raw:
            message = "The request has no body. Send a JSON object."
        raise invalid_request(message, code="invalid_json") from error
    if len(body.members) > MOST_MEMBERS:
        raise invalid_request(f"The request body has over {MOST_MEMBERS:,} fields. Is it the right one?")
    return body


def _marks_in(raw: bytes) -> int:
    """Counts commas and opening brackets. `find` is far quicker than `count`, and base64 has none."""
    blocks = range(0, len(raw), _BLOCK)
    return sum(
        raw.count(mark, at, at + _BLOCK)
        for at in blocks
        for mark in b",[{"
        if raw.find(mark, at, at + _BLOCK) >= 0
    )
