"""The one error type of the request path. A dialect turns it into its client's format."""

import re
from typing import Any

import msgspec

from modelyard.protocols.surrogates import replace_lone_surrogates

Headers = list[tuple[bytes, bytes]]
JSON_HEADER = (b"content-type", b"application/json")

OVERLOADED = 529  # Anthropic's own status, which counts as 503 wherever that is listed

_LONGEST_PLAIN_MESSAGE = 2000
_OVERFLOW_CODES = {"context_length_exceeded", "exceed_context_size_error", "model_max_prompt_tokens_exceeded"}
_OVERFLOW_WORDS = re.compile(
    r"(prompt|input) (is )?too long|maximum (context|prompt) length|exceeds? (the )?([\w']+ ){0,2}context"
    r"|(input|prompt) token count.{0,20} exceeds|too large to process|exceeded model token limit"
    r"|(longer|greater|larger) than the ([\w']+ ){0,2}(context|model length)|context window exceeds"
    r"|exceeds the maximum allowed (input )?length|range of input length"
    r"|input tokens exceed the configured limit|prompt exceeds max(imum)? length|too many input tokens"
    r"|reduce the length of the messages|`inputs` (tokens \+ `max_new_tokens` must be|must have less than)",
    re.I,
)
# How Anthropic, OpenAI, vLLM, SGLang, llama.cpp, Mistral, Gemini, Copilot, Cerebras, Fireworks and TGI
# word the prompt's size, the limit and the output cap.
_OVERFLOW_NUMBERS = (
    r"(?:too long: |context limit: |resulted in |request \(|token count \(|request contains "
    r"|requested: |The input \(|prompt \(length |Prompt contains |Input length \(?|token count of "
    r"|Current length is |Given: )(\d{1,9})"
    r"|\b(\d{1,9}) (?:input tokens|in the messages|tokens from the input|in your prompt|of text input)",
    r"(?:(?:context|prompt) length (?:is|of) |\d > |tokens > |context size \(|allowed \(|limit of "
    r"|token limit: |length \((?=\d+(?: tokens)?\)\.)|model length of |model with "
    r"|limit is |context length: |must be <= |must have less than )(\d{1,9})",
    r"(?:\d \+ |is too large: )(\d{1,9})"
    r"|\b(\d{1,9}) (?:output tokens|`max_new_tokens`|(?:tokens )?(?:in|for) the (?:completion|output))",
)


class GatewayError(Exception):
    """A request that failed, in words the client can be shown."""

    def __init__(
        self,
        status: int,
        code: str | None,
        message: str,
        *,
        param: str | None = None,
        kind: str | None = None,
        headers: Headers | None = None,
    ) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.message = message
        self.param = param
        self.kind = kind  # the `type` that a backend gave; a dialect derives its own from the status
        self.headers = headers or []


class ContextOverflow(GatewayError):
    """The prompt does not fit. Agents compact their history only when they recognise this error."""

    def __init__(
        self, message: str, prompt_tokens: int | None, limit: int | None, output_tokens: int | None = None
    ) -> None:
        super().__init__(400, "context_length_exceeded", message)
        self.prompt_tokens = prompt_tokens
        self.limit = limit
        self.output_tokens = output_tokens


def invalid_request(message: str, param: str | None = None, code: str = "invalid_request") -> GatewayError:
    return GatewayError(400, code, message, param=param)


def read_backend_error(status: int, body: bytes) -> GatewayError:
    """Read an error reply, whatever its format."""
    try:
        document = msgspec.json.decode(replace_lone_surrogates(body))
    except (ValueError, RecursionError):
        document = None
    if isinstance(document, list) and len(document) == 1:
        document = document[0]  # as Gemini sends it
    if isinstance(document, dict):
        return error_from_document(status, document)
    text = body[:_LONGEST_PLAIN_MESSAGE].decode(errors="replace").strip()
    return GatewayError(status, None, text or f"The backend answered {status} with no message.")


def error_from_document(status: int, document: dict[str, Any]) -> GatewayError:
    detail = document.get("error") or document.get("detail") or document
    fields: dict[str, Any] = detail if isinstance(detail, dict) else {"message": detail}
    message = str(fields.get("message") or fields.get("msg") or msgspec.json.encode(detail).decode())
    if isinstance(metadata := fields.get("metadata"), dict) and isinstance(cause := metadata.get("raw"), str):
        # OpenRouter's own message says only that a provider failed.
        message = f"{message}: {cause[:_LONGEST_PLAIN_MESSAGE]}"
    code, kind, param = (None if fields.get(k) is None else str(fields[k]) for k in ("code", "type", "param"))
    # An error inside a 200 reply arrives here as a 502. A rate limit may speak of tokens too.
    may_be_overflow = status in (400, 413, 422, 500, 502)
    if {code, kind} & _OVERFLOW_CODES or (may_be_overflow and _OVERFLOW_WORDS.search(message)):
        prompt, limit, output = (_first_number(pattern, message) for pattern in _OVERFLOW_NUMBERS)
        counts = {name: value for name, value in fields.items() if type(value) is int}
        return ContextOverflow(
            message, counts.get("n_prompt_tokens", prompt), counts.get("n_ctx", limit), output
        )
    if message.startswith("Infill is not supported by this model"):
        # llama-server's 501 would be retried, and count against a healthy engine.
        return GatewayError(400, "unsupported_capability", f"{message.strip()} Choose a code model.")
    if status == 502 and code in ("400", "413", "422"):
        status = int(code)  # vLLM opens its stream before it checks the request
    return GatewayError(status, code, message, param=param, kind=kind)


def _first_number(pattern: str, message: str) -> int | None:
    match = re.search(pattern, message[:_LONGEST_PLAIN_MESSAGE])
    return int(match[match.lastindex or 0]) if match else None


def cut_short() -> GatewayError:
    return GatewayError(502, "incomplete_response", "The backend's stream ended before the answer did.")


def unreadable_reply(reason: object) -> GatewayError:
    return GatewayError(502, "invalid_backend_response", f"The backend's reply could not be read: {reason}.")
