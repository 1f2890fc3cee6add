"""The control API. FastAPI takes a while to import, so that waits until the listeners are open."""

import asyncio
from functools import cached_property

from modelyard.delivery.replies.sink import Sink
from modelyard.gateway.tunings import Tunings
from modelyard.protocols.dialect import parse_request_body
from modelyard.protocols.errors import invalid_request
from modelyard.server.access.owner_token import keep_token
from modelyard.server.control.controlled import Controlled
from modelyard.server.http.asgi import App, run_asgi
from modelyard.server.route import HttpRequest

_MOST_LEVELS = 64


def _check_body(raw: bytes) -> None:
    """FastAPI's parser takes NaN and lone surrogates, which no reply or file can hold."""
    body = parse_request_body(raw, repairs_surrogates=False)
    level = [body.get(key) for key in body.members]
    for _ in range(_MOST_LEVELS):
        holders = (each for each in level if isinstance(each, dict | list))
        level = [value for each in holders for value in (each.values() if isinstance(each, dict) else each)]
    if level:
        raise invalid_request(f"The request body is nested more than {_MOST_LEVELS} levels deep.")


class ControlApi:
    def __init__(self, service: Controlled) -> None:
        self._service = service
        self.tunings = Tunings(service.gateway)
        self._app: App | None = None
        self._building = asyncio.Lock()

    @cached_property
    def owner_token(self) -> str:
        return keep_token()

    async def prepare(self) -> App:
        async with self._building:  # a page opens with several calls at once
            self._app = self._app or await asyncio.to_thread(self._build)
        return self._app

    async def serve(self, incoming: HttpRequest, sink: Sink) -> None:
        app = await self.prepare()
        if incoming.raw:
            await asyncio.to_thread(_check_body, incoming.raw)
        # `curl -d` calls its JSON a form. The guard has already turned away other sites' forms.
        incoming.headers[b"content-type"] = b"application/json"
        await run_asgi(app, incoming, sink)

    async def close(self) -> None:
        """End a tuning, and wait for an edit that has begun."""
        await self.tunings.close()
        async with self._service.editing:
            pass

    def _build(self) -> App:
        from modelyard.server.control.app import build_app

        return build_app(self._service, self.owner_token, self.tunings)
