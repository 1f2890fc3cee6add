"""Request bodies without a gateway, which is quicker: their compression, and their translation."""

import asyncio
import contextlib
import gzip
import json
import sys
import zlib
from random import Random
from typing import get_args

from fuzz.mutation import words_in
from modelyard.protocols.backend_dialects import target_for
from modelyard.protocols.compression import decoded_error
from modelyard.protocols.errors import GatewayError
from modelyard.protocols.quirks.kinds import Quirk
from modelyard.protocols.quirks.target import Traits
from modelyard.server.http.compressed import expand
from modelyard.server.routes import ROUTES
from tests.protocols.translation.test_requests import SAME
from tests.support.dialects import NAMES, PATHS

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_PLAIN, _LARGEST = json.dumps(SAME["chat"]).encode(), 50_000


class CompressedBodies:
    words = (b"a",)
    seeds = tuple(
        packed
        for body in (_PLAIN, bytes(10 * _LARGEST))
        for packed in (gzip.compress(body, mtime=0), zstd.compress(body), zlib.compress(body))
    )

    def __init__(self, folder, stack):
        self._run = stack.enter_context(asyncio.Runner()).run

    def check(self, data):
        for coding, library in ((b"gzip", gzip), (b"zstd", zstd)):
            with contextlib.suppress(GatewayError):
                body = self._run(expand(coding, data, _LARGEST, room=None))  # so small a body needs none
                assert body is None or (len(body) <= _LARGEST and body == library.decompress(data))
        assert all(len(decoded_error(it, data, 100)) <= 100 for it in (b"gzip", b"zstd", b"deflate"))


_SCHEMA = {"type": "OBJECT", "properties": {"a": {"type": "ARRAY", "items": {"$ref": "#/$defs/b"}}}}
_SCHEMA |= {
    "required": ["a"],
    "$defs": {"b": {"anyOf": [{"type": "STRING", "nullable": True, "enum": ["x"]}]}},
}
_CALL = {"functionCall": {"name": "f", "id": "1", "args": {"a": 1}}, "thoughtSignature": "U0lH"}
_PICTURE = {"inlineData": {"mimeType": "image/png", "data": "iVBORw0KGgo="}}
GEMINI = {
    "systemInstruction": {"parts": [{"text": "Be kind."}]},
    "contents": [
        {"role": "user", "parts": [{"text": "Hi"}, _PICTURE]},
        {"role": "model", "parts": [{"text": "Hm.", "thought": True}, _CALL]},
        {"role": "user", "parts": [{"functionResponse": {"name": "f", "response": {"output": "b"}}}]},
    ],
    "tools": [{"functionDeclarations": [{"name": "f", "description": "F", "parameters": _SCHEMA}]}],
    "toolConfig": {"functionCallingConfig": {"mode": "ANY", "allowedFunctionNames": ["f"]}},
    "generationConfig": {
        "maxOutputTokens": 9,
        "stopSequences": ["x"],
        "thinkingConfig": {"thinkingBudget": 5},
    }
    | {"responseMimeType": "application/json", "responseSchema": _SCHEMA, "topK": 4},
}
_OLLAMA = {
    "messages": [
        {"role": "user", "content": "Hi", "images": ["iVBORw0KGgo="]},
        {
            "role": "assistant",
            "thinking": "Hm.",
            "tool_calls": [{"function": {"name": "f", "arguments": {}}}],
        },
        {"role": "tool", "tool_name": "f", "content": "b"},
    ],
    "tools": [{"type": "function", "function": {"name": "f", "parameters": _SCHEMA}}],
    "options": {"num_predict": 5, "stop": ["x"]},
    "think": "high",
    "format": _SCHEMA,
}
_BODIES = {PATHS[name]: SAME[name] for name in NAMES} | {
    "/v1beta/models/m:generateContent": GEMINI,
    "/v1beta/models/m:streamGenerateContent": GEMINI,
    "/api/chat": _OLLAMA,
    "/api/generate": {"prompt": "a", "suffix": "b", "context": [1, 2], "system": "c", "keep_alive": "5m"},
}


class Translations:
    """An input's first line is the path. Each backend has some quirks, and is sent JSON or nothing."""

    words = words_in("protocols")
    seeds = tuple(f"{path}\n{json.dumps({'model': 'm', **body})}".encode() for path, body in _BODIES.items())

    def __init__(self, folder, stack):
        pass

    def check(self, data):
        line, _, body = data.partition(b"\n")
        if (path := line.decode("latin-1")) not in _BODIES:
            return
        dialect, chance = ROUTES.find(path)[0]["POST"].dialect, Random(data)
        for backend in NAMES:
            traits = Traits(chance.sample(get_args(Quirk), 12))
            with contextlib.suppress(GatewayError):
                call = dialect.read_call("POST", path, {}, body)
                exchange = dialect.open_exchange(call, target_for("served", [backend], traits))
                exchange.headers = dict(exchange.dialect_headers)
                exchange.fit()
                assert exchange.body.encode().startswith(b"{")
