"""What backends send: the client gets an answer or an error, wherever a stream is cut."""

import base64
import contextlib
import json
import zlib
from array import array

from fuzz.mutation import words_in
from modelyard.protocols.backend_dialects import target_for
from modelyard.protocols.errors import GatewayError, read_backend_error
from modelyard.protocols.quirks.target import Traits
from modelyard.protocols.streams.sse import EventSplitter, event_data
from modelyard.server.routes import ROUTES
from tests.protocols.translation.test_bent_replies import TWO_CHAT_CALLS
from tests.support import gemini
from tests.support.backend import chunk, sse
from tests.support.dialects import NAMES, PATHS, QUESTIONS, native_reply, open_exchange

_CLIENTS = {PATHS[name]: QUESTIONS[name] for name in NAMES} | {
    "/api/chat": QUESTIONS["chat"],
    "/api/generate": {"prompt": "Hi"},
    "/api/v1/generate": {"prompt": "Hi"},
    "/api/extra/generate/stream": {"prompt": "Hi"},
    "/v1/completions": {"prompt": "Hi"},
    "/v1beta/models/m:generateContent": gemini.HELLO,
    "/v1beta/models/m:streamGenerateContent": gemini.HELLO,
}
_EMBEDDERS = {path: {"input": ["a", "b"], "dimensions": 2} for path in ("/v1/embeddings", "/api/embed")}
_ASKERS = dict.fromkeys(NAMES, _CLIENTS) | {"embeddings": _EMBEDDERS}
_ERROR = {"error": {"message": "prompt is too long: 9 tokens > 8", "code": 400, "type": "x", "n_ctx": 8}}


def _seeds():
    for name in NAMES:
        whole, stream = native_reply(name, step=40)
        error = json.dumps(_ERROR).encode()
        for reply in (json.dumps(whole).encode(), b"".join(stream), error, b"data: %b\n\n" % error):
            yield b"%b\n%b" % (name.encode(), reply)
    thinking = [chunk({"content": it}) for it in ("<thi", "nk>Hm.</think>", [{"type": "text", "text": "a"}])]
    for pieces in TWO_CHAT_CALLS.values():  # which need repairs
        yield b"".join([b"chat\n", *thinking, *pieces, sse("[DONE]")])
    for vector in ([0.5, -1, 0.25], base64.b64encode(array("f", [0.5, -1, 0.25])).decode()):
        entries = [{"index": index, "embedding": vector} for index in range(2)]
        yield b"embeddings\n" + json.dumps({"data": entries, "usage": {"prompt_tokens": 2}}).encode()


def _cut(data):
    size = 1 + zlib.crc32(data) % 200
    return [data[at : at + size] for at in range(0, len(data), size)]


class Replies:
    """An input's first line is the backend's dialect."""

    words = words_in("protocols")
    seeds = tuple(_seeds())

    def __init__(self, folder, stack):
        pass

    def check(self, data):
        name, _, reply = data.partition(b"\n")
        backend = name.decode("latin-1")
        for path, question in _ASKERS.get(backend, {}).items():
            dialect = ROUTES.find(path)[0]["POST"].dialect
            json.loads(dialect.error_body(read_backend_error(400, reply)))
            for stream in (False, True):
                body = json.dumps({"model": "m", "stream": stream, **question}).encode()
                with contextlib.suppress(GatewayError):
                    call = dialect.read_call("POST", path, {}, body)
                    _pass_on(call, dialect.open_exchange(call, target_for("served", [backend])), reply)
        if backend in NAMES:
            with contextlib.suppress(GatewayError):
                _fold(open_exchange(backend, backend, QUESTIONS[backend]), reply)


def _fold(exchange, reply):
    folder = exchange.dialect.open_folder(exchange.body, Traits())
    for piece in _cut(reply):
        folder.feed(piece)
    exchange.whole_reply(b"application/json", folder.finish())


def _pass_on(call, exchange, reply):
    is_whole = reply.startswith(b"{")
    if is_whole or not call.stream:
        exchange.whole_reply(b"application/json" if is_whole else b"text/event-stream", reply)
    else:
        for piece in _cut(reply):
            if exchange.error is None:
                exchange.feed(piece)
        if exchange.error is None:
            exchange.finish()
        if exchange.error is not None:
            assert exchange.fail(exchange.error).endswith(b"\n")
    assert exchange.usage is None or exchange.usage.input_tokens >= 0


class Events:
    words = (b"data", b"event")
    seeds = (b'event: a\r\ndata: {"b": 1}\r\n\r\n: note\n\ndata: c\ndata:d\n\n\ndata: [DONE]\n\n' * 4,)

    def __init__(self, folder, stack):
        pass

    def check(self, data):
        assert _payloads(_cut(data)) == _payloads([data])


def _payloads(pieces):
    splitter = EventSplitter()
    events = (event for piece in [*pieces, b"\n\n"] for event in splitter.feed(piece).split(b"\n\n"))
    return [payload.strip() for event in events if (payload := event_data(event)).strip()]
