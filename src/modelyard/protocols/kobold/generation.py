"""`/api/v1/generate` and its stream.

A backend streams for both, so that `check` and `abort` have the text so far. The route folds the
stream for a client that did not ask for one.
"""

import contextlib
import secrets
from typing import Any

from msgspec import Raw, Struct

from modelyard.protocols.body import BAD_JSON, decode_json, encode_json
from modelyard.protocols.caching.rules import CacheRules
from modelyard.protocols.call import Call
from modelyard.protocols.editing.prompts import KoboldEditor
from modelyard.protocols.engine_apis.samplers import LLAMA_NAME_OF, EngineConversation, stop_sequences
from modelyard.protocols.errors import GatewayError
from modelyard.protocols.json_fields import other_members
from modelyard.protocols.kobold.dialect import KoboldDialect
from modelyard.protocols.media.inline import check_image_count, inline_image
from modelyard.protocols.model_field import member, read_as
from modelyard.protocols.neutral.answer import Answer
from modelyard.protocols.neutral.events import Finished, Usage
from modelyard.protocols.neutral.request import Message, Request, Text
from modelyard.protocols.streams.relay import Relay
from modelyard.protocols.streams.sse import event_data
from modelyard.protocols.streams.writer import StreamWriter

DEFAULT_LENGTH = 1024
_RENAMED = {**LLAMA_NAME_OF, "use_default_badwordsids": "ignore_eos"}
_SAME_IN_LLAMA_CPP = {
    *("temperature", "top_p", "top_k", "min_p", "presence_penalty", "frequency_penalty", "logit_bias"),
    *("mirostat", "mirostat_tau", "mirostat_eta", "dynatemp_range", "dynatemp_exponent", "grammar"),
    *("dry_multiplier", "dry_base", "dry_allowed_length", "dry_penalty_last_n", "dry_sequence_breakers"),
    *("xtc_threshold", "xtc_probability"),
}


class _Request(Struct):
    prompt: str
    memory: str = ""
    images: list[Raw] = []
    max_length: int = DEFAULT_LENGTH
    stop_sequence: list[str] | str = []
    genkey: str = ""


class KoboldGeneration(KoboldDialect, EngineConversation):
    editor = KoboldEditor
    cache_rules = CacheRules()
    notable_marks = (b'"error"', b'"stop"', b'"length"')

    def read_call(self, method: str, target: str, headers: dict[bytes, bytes], raw: bytes) -> Call:
        call = super().read_call(method, target, headers, raw)
        call.stream = True
        return call

    def read_request(self, call: Call) -> Request:
        wire = read_as(_Request, call)
        check_image_count(len(wire.images))
        request = Request(
            messages=[Message("user", [*map(inline_image, wire.images), Text(wire.memory + wire.prompt)])],
            is_raw_prompt=not wire.images,
            max_output_tokens=wire.max_length if wire.max_length > 0 else DEFAULT_LENGTH,
            stop=stop_sequences(wire.stop_sequence),
            stream=True,
        )
        others = other_members(call.body, _Request)
        if isinstance(breakers := others.get("dry_sequence_breakers"), str):
            with contextlib.suppress(*BAD_JSON):  # KoboldCpp takes the list as JSON text too
                others["dry_sequence_breakers"] = decode_json(breakers)
        for key, value in others.items():
            if key not in _RENAMED and key not in _SAME_IN_LLAMA_CPP:
                request.dropped.append(key)
            elif value not in ("", [], {}) and value is not False and (key, value) != ("sampler_seed", -1):
                request.sampling[_RENAMED.get(key, key)] = value
        return request

    def write_reply(self, call: Call, answer: Answer) -> bytes:
        return whole_reply(answer.text, "length" if answer.reason == "length" else "stop", answer.usage)

    def open_writer(self, call: Call) -> StreamWriter:
        return _Writer(call)

    def watch_event(self, event: dict[str, Any], relay: Relay) -> None:
        relay.has_output = True
        if event.get("finish_reason") == "error":
            relay.error = GatewayError(502, None, "KoboldCpp gave up on the answer. Its log says why.")
        elif event.get("finish_reason") in ("stop", "length"):
            relay.is_complete = True

    def keep_alive_event(self) -> bytes:
        return token_event("")


class _Writer(StreamWriter):
    def text(self, text: str) -> bytes:
        return token_event(text)

    def finished(self, end: Finished) -> bytes:
        return token_event("", "length" if end.reason == "length" else "stop")


def token_event(token: str, finish_reason: str | None = None) -> bytes:
    return b"event: message\ndata: %b\n\n" % encode_json({"token": token, "finish_reason": finish_reason})


def read_events(events: bytes) -> tuple[str, str | None]:
    """The text in a piece of a stream, and why the answer ended if it did."""
    text, reason = [], None
    for event in events.split(b"\n\n"):
        try:
            fields = decode_json(event_data(event))
        except BAD_JSON:
            continue  # a comment, or the empty piece after the last event
        text.append(fields.get("token") or "")
        reason = fields.get("finish_reason")
    return "".join(text), reason


def genkey_of(call: Call) -> str:
    return str((call.body is not None and member(call.body, "genkey")) or "")


def ensure_genkey(call: Call) -> str:
    """The key by which KoboldCpp knows this generation. The call is given one if it has none."""
    key = genkey_of(call) or f"KCPP{secrets.token_hex(8)}"
    if call.body is not None:
        call.body["genkey"] = key
    return key


def read_text(reply: bytes) -> str | None:
    with contextlib.suppress(*BAD_JSON, LookupError, TypeError):
        return str(decode_json(reply)["results"][0]["text"])
    return None


def whole_reply(text: str, finish_reason: str, usage: Usage | None) -> bytes:
    result: dict[str, Any] = {"text": text, "finish_reason": finish_reason}
    if usage is not None:
        result |= {"prompt_tokens": usage.input_tokens, "completion_tokens": usage.output_tokens}
    return encode_json({"results": [result]})


KOBOLD_GENERATE = KoboldGeneration("kobold_generate", "text")
KOBOLD_STREAM = KoboldGeneration("kobold_stream", "text")


def about_generation(key: str) -> dict[str, Any]:
    """The body of `check` and `abort`."""
    return {"genkey": key}
