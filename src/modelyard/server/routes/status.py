"""Probes."""

import asyncio

from modelyard.delivery.replies.sink import Sink
from modelyard.kube.pod_report import REPORT_PATH
from modelyard.protocols.openai.chat.dialect import CHAT
from modelyard.server.route import HttpRequest, Need, Route, no_route, send_json


async def _healthy(incoming: HttpRequest, sink: Sink) -> None:
    await send_json(sink, {"status": "healthy"})


async def _ready(incoming: HttpRequest, sink: Sink) -> None:
    # A listener accepts connections only once a config is applied, and stops when draining begins.
    await send_json(sink, {"status": "ready"})


async def _report_to_operator(incoming: HttpRequest, sink: Sink) -> None:
    reporter = incoming.state.pod_reporter
    if not reporter.admits(incoming.headers.get(b"authorization", b"")):
        raise no_route(incoming.method, REPORT_PATH, ())
    await send_json(sink, (await asyncio.to_thread(reporter.report))._asdict())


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
    # Where the load balancers and Kubernetes probes of a LiteLLM proxy look.
    Route("GET", "/health/liveliness", CHAT, _healthy, is_public=True),
    Route("GET", "/health/liveness", CHAT, _healthy, is_public=True),
    Route("GET", "/health/readiness", CHAT, _ready, is_public=True),
    Route("GET", REPORT_PATH, CHAT, _report_to_operator, is_public=True),
    Route("GET", "/", CHAT, _root, is_public=True),
]
