"""`/upstream/MODEL/...`: a local engine's own routes and page.

They can show other people's prompts, so they need an admin key or the owner's token. An engine's page is
not ours and must not share the dashboard's origin, where the token is stored. It runs freely only under a
host name of its own, and in a sandbox anywhere else.
"""

import re
from urllib.parse import unquote

from modelyard.delivery.failure import AttemptFailed
from modelyard.delivery.http.reply import BackendReply
from modelyard.delivery.http.request import OutgoingRequest
from modelyard.delivery.replies.sink import Sink
from modelyard.gateway.loading import local_names
from modelyard.local.process_specs import ProcessSpec
from modelyard.local.running.supervisor import EngineLease
from modelyard.protocols.errors import GatewayError, Headers
from modelyard.protocols.openai.chat.dialect import CHAT
from modelyard.server.route import HttpRequest, Need, Route

_PREFIX = "/upstream/"
_PAGE_LABEL = b"engine-page."
_LOOPBACK_HOST = re.compile(rb"(?:localhost|127\.0\.0\.1|\[::1\])(:[0-9]+)?")
_SANDBOX = (b"content-security-policy", b"sandbox allow-scripts allow-forms allow-downloads")
# A tab that was left open asks for these by itself, which must not swap models.
_ASSET = re.compile(r"\.(js|json|css|png|gif|jpe?g|svg|ico|txt|woff2?|webmanifest)$")
# Lists of what may pass, so that no key reaches the engine, and it sets no cookie or policy for our origin.
_REQUEST_HEADERS = (b"accept", b"content-type", b"if-none-match", b"last-event-id", b"range")
_REPLY_HEADERS = (
    *(b"cache-control", b"content-disposition", b"content-encoding", b"content-range", b"content-type"),
    *(b"etag", b"retry-after"),
)


async def _open(incoming: HttpRequest, sink: Sink) -> None:
    """A browser is sent to the page's own host before it is asked for the key, so that it is asked once."""
    headers = incoming.headers
    loopback = _LOOPBACK_HOST.fullmatch(headers.get(b"host", b"").lower())
    if loopback and headers.get(b"sec-fetch-mode") == b"navigate":
        place = b"//%blocalhost%b%b" % (_PAGE_LABEL, loopback[1] or b"", incoming.target.encode())
        await sink.send(302, [(b"location", place)], b"")
    else:
        incoming.caller = incoming.admit(incoming.peer, headers, Need.REACH_ENGINE)
        await _relay(incoming, sink)


async def _relay(incoming: HttpRequest, sink: Sink) -> None:
    path, mark, query = incoming.target.partition("?")
    spec, root = _find(incoming, path)
    if root == path:  # the page's links are relative
        await sink.send(307, [(b"location", f"./{path.rpartition('/')[2]}/{mark}{query}".encode())], b"")
        return
    headers = incoming.headers
    lease = await _lease(incoming, spec, is_asset=incoming.method == "GET" and bool(_ASSET.search(path)))
    try:
        reply = await lease.pool.send(
            OutgoingRequest(
                "GET" if incoming.method == "HEAD" else incoming.method,
                spec.path_prefix + incoming.target.removeprefix(root),
                {
                    **{name: headers[name] for name in _REQUEST_HEADERS if name in headers},
                    **lease.engine_headers,
                },
                incoming.raw,
                accepted_encodings=headers.get(b"accept-encoding", b"identity"),
            )
        )
        try:
            await _pass_on(reply, _reply_headers(incoming, reply, root, spec), sink)
        finally:
            reply.release()
    except AttemptFailed as failure:
        raise failure.error from failure
    finally:
        lease.release()


def _find(incoming: HttpRequest, path: str) -> tuple[ProcessSpec, str]:
    """The engine, and the part of the path that names it. A name may hold slashes, so the longest wins."""
    yard, aliases = incoming.gateway.yard, incoming.gateway.snapshot.models.aliases
    segments = path.removeprefix(_PREFIX).split("/", 16)
    for count in range(len(segments), 0, -1):
        written = "/".join(segments[:count])
        name = next(iter(local_names(aliases.get(unquote(written)))), unquote(written))
        if name in yard.catalog.names or count == 1:
            entry = yard.entry(name)
            if not entry.specs:
                raise entry.refusal(min(entry.tasks, default="text"))
            is_image_id = name != entry.id and name == entry.name_for("image")
            spec = entry.specs.get("image") if is_image_id else None
            return spec or entry.processes[0], _PREFIX + written
    raise AssertionError("a path has a segment")


async def _lease(incoming: HttpRequest, spec: ProcessSpec, *, is_asset: bool) -> EngineLease:
    yard = incoming.gateway.yard
    if not is_asset:
        return await yard.lease(spec, ())
    if lease := yard.borrow(spec):
        return lease
    message = (
        f'Model "{spec.footprint.config_id}" is not loaded, and a page\'s files load none. Open its page.'
    )
    raise GatewayError(409, "model_not_loaded", message)


def _reply_headers(incoming: HttpRequest, reply: BackendReply, root: str, spec: ProcessSpec) -> Headers:
    headers = [(name, reply.headers[name]) for name in _REPLY_HEADERS if name in reply.headers]
    if place := reply.headers.get(b"location"):
        if place.startswith(b"/") and not place.startswith(b"//"):
            place = root.encode() + place.removeprefix(spec.path_prefix.encode())
        headers.append((b"location", place))
    if not incoming.headers.get(b"host", b"").lower().startswith(_PAGE_LABEL):
        headers.append(_SANDBOX)
    return headers


async def _pass_on(reply: BackendReply, headers: Headers, sink: Sink) -> None:
    if reply.is_complete:
        await sink.send(reply.status, headers, reply.take())
        return
    await sink.start(reply.status, headers)
    while not reply.is_complete:
        if (data := reply.take()) and not sink.write(data):
            await sink.drained()
        else:
            await reply.more()
    await sink.end(reply.take())


_PATH = _PREFIX + "{path*}"
ROUTES = [
    Route("GET", _PATH, CHAT, _open, is_public=True),
    *(
        Route(method, _PATH, CHAT, _relay, need=Need.REACH_ENGINE)
        for method in ("POST", "PUT", "PATCH", "DELETE")
    ),
]
