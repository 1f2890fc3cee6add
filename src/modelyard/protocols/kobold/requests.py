"""What KoboldCpp is sent. It answers 200 to much that it does not do, so that is rewritten or refused."""

import contextlib
import re
import secrets
from collections.abc import Awaitable, Callable
from typing import Any

from msgspec import Raw

from modelyard.protocols.body import BAD_JSON, Body, decode_json, encode_json, leniently
from modelyard.protocols.dialect import Dialect
from modelyard.protocols.engine_apis.caps import generates_text
from modelyard.protocols.errors import ContextOverflow, GatewayError, invalid_request
from modelyard.protocols.exchange import Exchange
from modelyard.protocols.json_fields import raw_member
from modelyard.protocols.model_field import member

AskEngine = Callable[[str, dict[str, Any]], Awaitable[Body | None]]
"""Posts to a path of the running engine. Gives None if that has no answer."""

_OPENAI_TEXT = ("chat", "completions")
# These do not wait for KoboldCpp's generation lock. Nor does any GET.
_ANSWERED_AT_ONCE = (
    *("kobold_check", "kobold_abort", "kobold_tokencount", "kobold_detokenize", "kobold_perf", "props"),
    *("xtts_speakers", "voices", "music_ui", "sdapi_progress", "sdapi_samplers", "sdapi_schedulers"),
    *("sdapi_loras", "sdapi_upscalers", "sdapi_latent_upscale_modes"),
)
_READS_TOOL_CALLS = "using_openai_tools"  # KoboldCpp then reads the answer's JSON as a call
_ANY_OBJECT = {"type": "object"}
_EMPTY_VECTOR = re.compile(rb'"embedding":\s*(?:\[\s*\]|"")')


def occupies_the_engine(exchange: Exchange) -> bool:
    """Whether KoboldCpp works on it alone, while others wait."""
    name = exchange.dialect.name
    if name == "comfyui":  # one dialect for the job and for the questions about it
        return exchange.body is not None and "prompt" in exchange.body
    return name not in _ANSWERED_AT_ONCE


def is_openai_text(dialect: Dialect) -> bool:
    return dialect.name in _OPENAI_TEXT


def mend_request(exchange: Exchange) -> None:
    """Rewrites a request into a form that KoboldCpp honours. Raises GatewayError if there is none."""
    body, dialect = exchange.body, exchange.dialect
    if body is None:
        return
    if dialect.name == "embeddings":
        _mend_embedding(body)
        exchange.check_reply = _check_vectors
    elif generates_text(dialect):
        if (count := member(body, "n")) not in (None, 1) and is_openai_text(dialect):
            raise _unsupported(f"writes one answer, not {count!r:.20}. Send a request for each", "n")
        if dialect.name == "chat":
            _mend_tools(body)
            exchange.check_reply = _check_call if _READS_TOOL_CALLS in body else None
        else:
            _mend_prompt(body)


def _mend_embedding(body: Body) -> None:
    given = member(body, "input")
    texts = [given] if isinstance(given, str) else given
    if not texts or not isinstance(texts, list) or not all(isinstance(text, str) for text in texts):
        raise invalid_request("input must be a string, or a list of strings.", "input")
    if given == "":
        body["input"] = texts  # it would give no vector
    body["truncate"] = member(body, "truncate") is True  # else it embeds only the end of a long text


def _mend_prompt(body: Body) -> None:
    if "prompt" not in body or bytes(raw_member(body, "prompt")).startswith(b'"'):
        return
    match member(body, "prompt"):
        case [str(prompt)]:
            body["prompt"] = prompt
        case _:
            raise _unsupported("takes one prompt, as a string. Send a request for each, as text", "prompt")


def _mend_tools(body: Body) -> None:
    """KoboldCpp treats a forced tool as a hint. So a grammar forces the call, and it is told to read that."""
    choice = member(body, "tool_choice")
    if choice == "none":
        body.remove("tools")  # a template would still offer them
    if choice in (None, "auto", "none"):
        return
    try:
        tools, is_forced = _chosen(read_tools(body) or [], choice)
        calls = [_schema_of_call(tool["function"], index) for index, tool in enumerate(tools)]
    except (LookupError, TypeError, AttributeError):
        calls = []
    if not calls:
        raise invalid_request(
            "tool_choice must be auto, none, required or a function in tools.", "tool_choice"
        )
    body["tools"], body["tool_choice"] = tools, "none" if is_forced else "auto"
    if is_forced:
        body["response_format"] = {"type": "json_schema", "json_schema": {"schema": {"anyOf": calls}}}
        body[_READS_TOOL_CALLS] = True
        body["stream"] = False  # with some templates, it would also stream the call's JSON as text
        body.remove("stream_options")


def read_tools(body: Body) -> Any:
    """As plain values. A translated request's schemas are still raw JSON."""
    return member(Body({"tools": Raw(raw_member(body, "tools"))}), "tools")


def _chosen(tools: list[Any], choice: Any) -> tuple[list[Any], bool]:
    """The tools that may be called, and whether one must be."""
    if choice == "required":
        return tools, True
    allowed = choice.get("allowed_tools") or {"mode": "required", "tools": [choice]}
    names = [each["function"]["name"] for each in allowed["tools"]]
    return [tool for tool in tools if tool["function"]["name"] in names], allowed["mode"] == "required"


def _schema_of_call(function: dict[str, Any], index: int) -> dict[str, Any]:
    parameters = encode_json(function.get("parameters") or {"type": "object", "properties": {}})
    nested = parameters.replace(b'"$ref":"#', b'"$ref":"#/anyOf/%d/properties/arguments' % index)
    return {
        "type": "object",
        "properties": {"name": {"const": function["name"]}, "arguments": decode_json(nested)},
        "required": ["name", "arguments"],
        "additionalProperties": False,
    }


async def enforce_format(body: Body, ask: AskEngine, *, has_template_tools: bool) -> None:
    """Send the format as a grammar.

    Left to itself, KoboldCpp writes an array in JSON mode, ignores a format beside a raw prompt, and
    writes prose for a schema that it cannot convert.
    """
    schema = _wanted_schema(body)
    if schema is None:
        return
    is_call = _READS_TOOL_CALLS in body
    if has_template_tools and not is_call and member(body, "tools"):
        remedy = "Send one of them, force a tool, or turn jinja_tools off"
        raise _unsupported(f"would take a JSON answer for a tool call. {remedy}", "response_format")
    reply = await ask("/api/extra/json_to_grammar", {"schema": schema})
    if reply is None:
        raise GatewayError(502, None, "KoboldCpp did not turn the JSON schema into a grammar. Update it.")
    if not (grammar := reply.get("result")):
        whose, param = ("the tool's", "tools") if is_call else ("this", "response_format")
        raise _unsupported(f"cannot follow {whose} JSON schema. Its log says which part to simplify", param)
    body["grammar"] = grammar
    body.remove("response_format")
    body.remove("json_schema")


def _wanted_schema(body: Body) -> Any:
    match member(body, "response_format"):
        case {"type": "json_schema" | "json_object"} as wanted:
            holder = wanted.get("json_schema") or wanted
            return (holder.get("schema") if isinstance(holder, dict) else None) or _ANY_OBJECT
    return member(body, "json_schema") or None


def make_abortable(body: Body) -> str:
    """The key that stops this answer and no other."""
    key = body["genkey"] = f"KCPP{secrets.token_hex(8)}"
    return key


async def abort(key: str, ask: AskEngine) -> None:
    await ask("/api/extra/abort", {"genkey": key})


def _check_vectors(reply: bytes) -> None:
    if _EMPTY_VECTOR.search(reply):
        message = "An input exceeds the embedding model's context. Split it, or raise embeddingsmaxctx."
        raise ContextOverflow(message, None, None)


def _check_call(reply: bytes) -> None:
    with contextlib.suppress(*BAD_JSON):  # reading the reply will say so
        match leniently(decode_json, reply):
            case {"choices": [{"finish_reason": "stop"}]}:
                raise GatewayError(502, None, "KoboldCpp did not call the tool that was forced. Update it.")


def _unsupported(reason: str, param: str) -> GatewayError:
    message = f"This model runs on KoboldCpp, which {reason}."
    return invalid_request(message, param, code="unsupported_capability")
