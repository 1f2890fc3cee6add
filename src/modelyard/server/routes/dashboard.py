"""`/dashboard`: static files, under the control API's rules except that they need no key."""

import asyncio

from modelyard.dashboard import assets
from modelyard.delivery.replies.sink import Sink
from modelyard.protocols.errors import GatewayError
from modelyard.protocols.openai.chat.dialect import CHAT
from modelyard.server.route import HttpRequest, Need, Route


async def _send_file(incoming: HttpRequest, sink: Sink) -> None:
    try:
        incoming.require(Need.OPERATE)
    except GatewayError as refusal:
        if refusal.status != 401:  # a visitor with no key still gets the page, which asks for one
            raise
    if "file" not in incoming.params and not incoming.target.partition("?")[0].endswith("/"):
        # The pages' links are relative, so that they work under a reverse proxy's prefix.
        await sink.send(302, [(b"location", b"dashboard/")], b"")
        return
    files = assets() if assets.cache_info().currsize else await asyncio.to_thread(assets)
    asset = files.get(incoming.params.get("file", "index.html"))
    if asset is None:
        raise GatewayError(404, "not_found", "The dashboard has no such file. Open /dashboard.")
    is_cached = incoming.headers.get(b"if-none-match") == asset.etag
    await sink.send(304 if is_cached else 200, [*asset.headers], b"" if is_cached else asset.content)


ROUTES = [
    Route("GET", path, CHAT, _send_file, is_public=True) for path in ("/dashboard", "/dashboard/{file*}")
]
