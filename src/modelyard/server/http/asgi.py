"""Runs an ASGI application as a route's handler."""

import asyncio
from collections.abc import Awaitable, Callable, MutableMapping
from typing import Any
from urllib.parse import unquote

from modelyard.delivery.replies.sink import Sink
from modelyard.server.route import HttpRequest

AsgiMessage = MutableMapping[str, Any]
App = Callable[
    [AsgiMessage, Callable[[], Awaitable[AsgiMessage]], Callable[[AsgiMessage], Awaitable[None]]],
    Awaitable[None],
]


async def run_asgi(app: App, incoming: HttpRequest, sink: Sink) -> None:
    path, _, query = incoming.target.partition("?")
    scope = {
        "type": "http",
        "asgi": {"version": "3.0", "spec_version": "2.4"},
        "http_version": "1.1",
        "method": incoming.method,
        "scheme": "http",
        "path": unquote(path),
        "raw_path": path.encode(),
        "query_string": query.encode(),
        "headers": list(incoming.headers.items()),
        "state": {"incoming": incoming},
    }
    unread: list[AsgiMessage] = [{"type": "http.request", "body": incoming.raw}]
    unsent: list[AsgiMessage] = []

    async def receive() -> AsgiMessage:
        # There is no disconnect message: a hang-up cancels the handler.
        return unread.pop() if unread else await asyncio.Future()

    async def send(message: AsgiMessage) -> None:
        if message["type"] == "http.response.start":
            unsent.append(message)
            return
        body, has_more = message.get("body", b""), message.get("more_body", False)
        if unsent:
            start = unsent.pop()
            headers = [(name, value) for name, value in start["headers"] if name != b"content-length"]
            if not has_more:
                await sink.send(start["status"], headers, body)
                return
            await sink.start(start["status"], headers)
        if not has_more:
            await sink.end(body)
        elif not sink.write(body):
            await sink.drained()

    await app(scope, receive, send)
