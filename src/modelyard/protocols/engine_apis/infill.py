"""llama.cpp's `/infill`: the code between a prefix and a suffix. Clients and llama-server both speak it."""

from typing import Any

from msgspec import Struct

from modelyard.protocols.body import decode_json
from modelyard.protocols.call import Call
from modelyard.protocols.conversation import BackendConversation
from modelyard.protocols.editing.prompts import InfillEditor
from modelyard.protocols.engine_apis.completion import STOP_TYPES, LlamaCompletion
from modelyard.protocols.exchange import Exchange
from modelyard.protocols.json_fields import present
from modelyard.protocols.model_field import SelectingRelay, read_as
from modelyard.protocols.neutral.events import StopReason
from modelyard.protocols.neutral.request import Message, Request, SourceFile, Text
from modelyard.protocols.neutral.turns import joined, lost_media
from modelyard.protocols.quirks.target import Target
from modelyard.protocols.streams.reader import ReplyReader

_REASONS: dict[str, StopReason] = {written: reason for reason, written in STOP_TYPES.items()}


class _Request(Struct):
    input_prefix: str = ""
    input_suffix: str = ""
    input_extra: list[SourceFile] = []
    prompt: str = ""  # goes on from the prefix


class LlamaInfill(LlamaCompletion, BackendConversation):
    editor = InfillEditor
    stop_member = "stop"

    def read_request(self, call: Call) -> Request:
        wire = read_as(_Request, call)
        request = self.read_settings(call)
        for name in _Request.__struct_fields__:
            request.sampling.pop(name, None)
        request.messages = [Message("user", [Text(wire.input_prefix + wire.prompt)])]
        request.suffix, request.related_files = wire.input_suffix, wire.input_extra
        return request

    def relay(self, call: Call, target: Target) -> Exchange:
        return SelectingRelay(call, target)

    def cannot_carry(self, request: Request) -> list[str]:
        return lost_media(request, ())

    def write_request(self, request: Request, target: Target) -> dict[str, Any]:
        output = request.output_format
        return {
            **request.sampling,
            "model": target.model,
            "input_prefix": joined(request.messages[0].parts),
            "input_suffix": request.suffix,
            "input_extra": request.related_files,
            "stream": request.stream,
            **present(
                n_predict=request.max_output_tokens,
                json_schema=output and (output.schema or {"type": "object"}),
            ),
        }

    def open_reader(self, request: Request) -> ReplyReader:
        return _Reader(request)


class _Reader(ReplyReader):
    def read_event(self, payload: bytes) -> None:
        piece = decode_json(payload)
        if type(piece) is not dict or piece.get("error") or type(piece.get("content")) is not str:
            self.report((type(piece) is dict and piece.get("error")) or "The reply has no content.")
            return
        self.text(piece["content"])
        if piece.get("stop"):
            self.reason = _REASONS.get(str(piece.get("stop_type")), "end")
            self.stop_sequence = piece.get("stopping_word") or None
            self.usage = LLAMA_INFILL.read_usage(piece)

    def read_document(self, data: bytes) -> None:
        self.read_event(data)


LLAMA_INFILL = LlamaInfill("llama_infill", "text")
