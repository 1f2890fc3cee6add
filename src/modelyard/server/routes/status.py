"""Probes."""

from modelyard.delivery.replies.sink import Sink
from modelyard.protocols.openai.chat.dialect import CHAT
from modelyard.server.route import HttpRequest, Route, send_json


async def _healthy(incoming: HttpRequest, sink: Sink) -> None:
    await send_json(sink, {"status": "healthy"})


async def _ready(incoming: HttpRequest, sink: Sink) -> None:
    # A listener accepts connections only once a config is applied, and stops when draining begins.
    await send_json(sink, {"status": "ready"})


ROUTES = [
    Route("GET", "/health", CHAT, _healthy, is_public=True),
    Route("GET", "/ping", CHAT, _healthy, is_public=True),
    Route("GET", "/ready", CHAT, _ready, is_public=True),
    Route("GET", "/", CHAT, _healthy),  # Claude Code and Ollama's clients probe the root
]
