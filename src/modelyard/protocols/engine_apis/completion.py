"""llama.cpp's `/completion`: relayed to llama-server, and translated for every other backend."""

from typing import Any

from msgspec import Struct

from modelyard.protocols.body import Body, encode_json
from modelyard.protocols.caching.rules import CacheRules
from modelyard.protocols.call import Call
from modelyard.protocols.editing.prompts import EnginePromptEditor
from modelyard.protocols.engine_apis.samplers import EngineConversation, stop_sequences
from modelyard.protocols.json_fields import count, other_members
from modelyard.protocols.model_field import Operation, read_as
from modelyard.protocols.neutral.answer import Answer
from modelyard.protocols.neutral.events import Finished, StopReason, Usage
from modelyard.protocols.neutral.request import Message, OutputFormat, Request, Text
from modelyard.protocols.streams.relay import Relay
from modelyard.protocols.streams.writer import StreamWriter

STOP_TYPES: dict[StopReason, str] = {"length": "limit", "stop_sequence": "word"}
_BANNED = -100


class _Prompt(Struct):
    prompt: str | list[Any] | dict[str, Any]


class _Settings(Struct):
    n_predict: int | None = None
    max_tokens: int = 0
    stop: list[str] | str = []
    json_schema: Any = None
    n: int = 1
    n_cmpl: int = 1
    logit_bias: list[tuple[int | str, float | bool]] | dict[str, float | bool] = []


class LlamaCompletion(Operation, EngineConversation):
    editor = EnginePromptEditor
    cache_rules = CacheRules()
    can_stream = True
    notable_marks = (b'"error"', b'"stop":true')

    def read_request(self, call: Call) -> Request:
        prompt, request = read_as(_Prompt, call).prompt, self.read_settings(call)
        del request.sampling["prompt"]
        request.messages = [Message("user", [Text(str(prompt))])]
        request.untranslatable = [] if isinstance(prompt, str) else ["a prompt that is not a string"]
        return request

    def read_settings(self, call: Call) -> Request:
        """A request with no prompt yet. Members that are not known here count as samplers."""
        wire = read_as(_Settings, call)
        longest = wire.max_tokens if wire.n_predict is None else wire.n_predict
        sampling = other_members(call.body, _Settings)
        if biases := dict(wire.logit_bias):
            # Only llama-server takes pairs, and `false` for a token that must never come.
            sampling["logit_bias"] = {str(key): _BANNED if it is False else it for key, it in biases.items()}
        return Request(
            is_raw_prompt=True,
            output_format=OutputFormat(wire.json_schema) if wire.json_schema else None,
            max_output_tokens=longest if longest > 0 else None,
            stop=stop_sequences(wire.stop),
            sampling=sampling,
            candidates=max(wire.n, wire.n_cmpl),
            stream=call.stream,
        )

    def write_reply(self, call: Call, answer: Answer) -> bytes:
        end = Finished(answer.reason, answer.usage, answer.stop_sequence)
        return _last_piece(call, answer.text, end)

    def open_writer(self, call: Call) -> StreamWriter:
        return _Writer(call)

    def watch_event(self, event: dict[str, Any], relay: Relay) -> None:
        relay.has_output = True
        if event.get("stop"):
            relay.is_complete, relay.usage_member = True, Body({"usage": event})

    def read_usage(self, usage: dict[str, Any]) -> Usage:
        return Usage(count(usage, "tokens_evaluated"), count(usage, "tokens_predicted"))


class _Writer(StreamWriter):
    def text(self, text: str) -> bytes:
        return b"data: %b\n\n" % encode_json({"index": 0, "content": text, "stop": False})

    def finished(self, end: Finished) -> bytes:
        return b"data: %b\n\n" % _last_piece(self.call, "", end)


def _last_piece(call: Call, text: str, end: Finished) -> bytes:
    usage = end.usage or Usage()
    return encode_json(
        {
            "index": 0,
            "content": text,
            "stop": True,
            "model": call.model,
            "stop_type": STOP_TYPES.get(end.reason, "eos"),
            "stopping_word": end.stop_sequence or "",
            "tokens_evaluated": usage.input_tokens,
            "tokens_predicted": usage.output_tokens,
        }
    )


LLAMA_COMPLETION = LlamaCompletion("llama_completion", "text")
