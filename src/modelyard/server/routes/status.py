"""Probes."""

from modelyard.delivery.replies.sink import Sink
from modelyard.protocols.openai.chat.dialect import CHAT
from modelyard.server.route import HttpRequest, Need, Route, send_json


async def _healthy(incoming: HttpRequest, sink: Sink) -> None:
    await send_json(sink, {"status": "healthy"})


async def _ready(incoming: HttpRequest, sink: Sink) -> None:
    # A listener accepts connections only once a config is applied, and stops when draining begins.
    await send_json(sink, {"status": "ready"})


async def _root(incoming: HttpRequest, sink: Sink) -> None:
    accepted = incoming.headers.get(b"accept", b"")
    if b"text/html" in accepted and b"image/gif" not in accepted:  # Java's HTTP client asks for both
        await sink.send(302, [(b"location", b"dashboard/")], b"")
        return
    incoming.require(Need.INFER)
    # The connection tests of Ollama's clients look for these words.
    await sink.send(200, [(b"content-type", b"text/plain; charset=utf-8")], b"Ollama is running")


ROUTES = [
    Route("GET", "/health", CHAT, _healthy, is_public=True),
    Route("GET", "/ping", CHAT, _healthy, is_public=True),
    Route("GET", "/ready", CHAT, _ready, is_public=True),
    Route("GET", "/", CHAT, _root, is_public=True),
]
