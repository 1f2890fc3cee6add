"""What a listener does with a request: find its route, guard it, and hand it on."""

import itertools
import re
import secrets
import string
from functools import partial
from urllib.parse import quote, unquote

from modelyard.config.schema.access import Listener
from modelyard.config.schema.document import Document
from modelyard.delivery.replies.sink import Sink
from modelyard.gateway.gateway import Gateway
from modelyard.protocols.call import ANONYMOUS
from modelyard.protocols.compression import coding_of
from modelyard.protocols.errors import GatewayError, Headers
from modelyard.protocols.ollama.dialect import OLLAMA
from modelyard.protocols.ollama.management import remedy_for
from modelyard.protocols.openai.chat.dialect import CHAT
from modelyard.server.access.guard import Guard
from modelyard.server.access.key_callers import KeyCallers
from modelyard.server.control.needs import CONTROL_PREFIX, need_for
from modelyard.server.http.body_memory import Room
from modelyard.server.http.compressed import check_coding, expand
from modelyard.server.route import Handler, HttpRequest, Need, infer, no_route, too_large
from modelyard.server.routes import ROUTES
from modelyard.server.routes.gemini import path_meant
from modelyard.server.state import RouteState

_MB = 1024 * 1024
_LONGEST_REQUEST_ID = 128
_ID_FORMAT = secrets.token_hex(6).encode() + b"-%x"
_numbers = itertools.count(1)
# A user and password before the host are dropped, or the log would show them.
_absolute_form = re.compile(r"https?://(?:[^/?#]*@)?([^/?#@]+)(?:/|(?=\?)|$)(.*)", re.IGNORECASE).fullmatch


class Door:
    def __init__(
        self,
        gateway: Gateway,
        state: RouteState,
        document: Document,
        listener: Listener,
        owner_token: str,
        control: Handler,
    ) -> None:
        self._gateway = gateway
        self._owner_token = owner_token
        self._control = control
        self._state = state
        self._key_callers = KeyCallers()
        self.bodies = state.bodies
        self.configure(document, listener)
        gateway.keyring.watchers.append(lambda: self.configure(self._document, self.guard.listener))

    def configure(self, document: Document, listener: Listener) -> None:
        self._document = document
        self.guard = Guard(
            document, listener, self._gateway.keyring.keys, self._owner_token, self._key_callers
        )
        self._routes = ROUTES
        if document.cluster.role != "standalone":
            from modelyard.server.routes.cluster.nodes import routes_for

            self._routes = routes_for(document.cluster.role)
        self._timeout = listener.timeout
        self._largest_body = int(document.limits.max_request_body_mb * _MB)
        self._largest_control_body = int(document.limits.max_control_body_mb * _MB)
        total = document.limits.max_total_body_mb
        self.bodies.limit = None if total is None else int(total * _MB)

    def admit(self, peer: str, method: str, target: str, headers: dict[bytes, bytes]) -> HttpRequest:
        path, _, query = target.partition("?")
        methods, params = self._routes.find(path if method != "GET" else path_meant(path, query, headers))
        route = methods.get(method)
        request_id = headers.get(b"x-request-id", b"")[:_LONGEST_REQUEST_ID] or _ID_FORMAT % next(_numbers)
        dialect = route.dialect if route else next(iter(methods.values())).dialect if methods else CHAT
        if query and dialect.key_parameter:
            target = path + _move_key(query, dialect.key_parameter, headers)
        incoming = HttpRequest(
            self._gateway,
            self._state,
            dialect,
            method,
            target,
            params,
            headers,
            b"",
            ANONYMOUS,
            request_id,
            self._timeout,
            peer,
            self.guard.admit,
            route,
            [(b"x-request-id", request_id)],
            infer,
        )
        if b"origin" in headers:
            incoming.reply_headers += self.guard.cors_headers(
                headers[b"origin"], is_inference=not path.startswith(CONTROL_PREFIX)
            )
        try:
            if route is None:
                if url := _absolute_form(target):  # RFC 9112 has its host count, and not the header's
                    return self.admit(peer, method, f"/{url[2]}", headers | {b"host": url[1].encode()})
                self._admit_other(incoming, peer, unquote(path), list(methods))
            else:
                incoming.handler = route.handler
                if not route.is_public:
                    incoming.caller = self.guard.admit(peer, headers, route.need)
                    incoming.largest_body = self._largest_body
            if b"content-encoding" in headers and (coding := coding_of(headers)):
                check_coding(coding)
                incoming.handler = partial(
                    self._expanded, incoming.handler, incoming.largest_body, incoming.limit_key
                )
        except GatewayError as error:
            incoming.refusal = error
        return incoming

    def refuse(self, error: GatewayError) -> HttpRequest:
        """For what could not be read as a request at all."""
        incoming = self.admit("0.0.0.0", "", "", {})
        incoming.refusal = error
        return incoming

    async def _expanded(
        self, handler: Handler, largest: int, limit_key: str, incoming: HttpRequest, sink: Sink
    ) -> None:
        headers = incoming.headers
        with Room(self.bodies, beside=len(incoming.raw)) as room:
            body = incoming.raw and await expand(coding_of(headers), incoming.raw, largest, room)
            if body is None:
                raise too_large(largest, limit_key)
            del headers[b"content-encoding"]
            incoming.raw, headers[b"content-length"] = body, b"%d" % len(body)
            await handler(incoming, sink)

    def _admit_other(self, incoming: HttpRequest, peer: str, path: str, methods: list[str]) -> None:
        method, headers = incoming.method, incoming.headers
        if method == "OPTIONS" and b"access-control-request-method" in headers:
            incoming.handler = _sends(self.guard.preflight(headers))
        elif path.startswith(CONTROL_PREFIX):
            incoming.caller = self.guard.admit(peer, headers, need_for(method, path))
            incoming.handler = self._control
            incoming.largest_body, incoming.limit_key = self._largest_control_body, "max_control_body_mb"
        else:
            self.guard.admit(peer, headers, Need.INFER)
            if method == "GET" and _offers_websocket(headers):
                # Clients that can do without, such as Codex, turn to HTTP on this status alone.
                raise GatewayError(426, "websocket_unsupported", "WebSockets are not served. Use plain HTTP.")
            if remedy := remedy_for(path):
                incoming.dialect = OLLAMA
            elif path.startswith("/v1/") and self._routes.find(path.removeprefix("/v1"))[0]:
                remedy = "Take /v1 off the end of this client's base URL."
            raise no_route(method, path, methods, remedy)


def _move_key(query: str, name: str, headers: dict[bytes, bytes]) -> str:
    """Moves a key to a header, where it is kept from logs and backends. Returns the rest of the query."""
    rest = []
    for field in query.split("&"):
        if field.startswith(f"{name}="):
            # Quoted again where a header could not hold it, as with a line break.
            key = quote(unquote(field.partition("=")[2]), safe=string.punctuation + " ")
            headers.setdefault(b"x-api-key", key.encode())
        else:
            rest.append(field)
    return f"?{'&'.join(rest)}" if rest else ""


def _offers_websocket(headers: dict[bytes, bytes]) -> bool:
    """Envoy takes `Upgrade` off, and leaves the key."""
    return b"sec-websocket-key" in headers or headers.get(b"upgrade", b"").lower() == b"websocket"


def _sends(headers: Headers) -> Handler:
    return lambda request, sink: sink.send(200, headers, b"")
