"""What a listener does with a request: find its route, guard it, and hand it on."""

import itertools
import logging
import re
import secrets
from functools import partial
from urllib.parse import unquote

from msgspec import Struct

from modelyard.config.schema.access import Listener
from modelyard.config.schema.document import Document
from modelyard.delivery.replies.sink import Sink
from modelyard.gateway.gateway import Gateway
from modelyard.protocols.call import ANONYMOUS
from modelyard.protocols.compression import coding_of
from modelyard.protocols.errors import JSON_HEADER, GatewayError, Headers
from modelyard.protocols.openai.chat.dialect import CHAT
from modelyard.server.access.guard import Guard
from modelyard.server.control.needs import CONTROL_PREFIX, need_for
from modelyard.server.http.body_memory import BodyMemory, Room
from modelyard.server.http.compressed import check_coding, expand
from modelyard.server.http.response import ClientSink
from modelyard.server.route import Handler, HttpRequest, Need, Route, infer, no_route
from modelyard.server.routes import ROUTES
from modelyard.telemetry.record import HUNG_UP

log = logging.getLogger(__name__)

_MB = 1024 * 1024
_LONGEST_REQUEST_ID = 128
_ID_FORMAT = secrets.token_hex(6).encode() + b"-%x"
_numbers = itertools.count(1)
# A user and password before the host are dropped, or the log would show them.
_absolute_form = re.compile(r"https?://(?:[^/?#]*@)?([^/?#@]+)(?:/|(?=\?)|$)(.*)", re.IGNORECASE).fullmatch


class Visit(Struct, eq=False):
    """One request at the door, with either the handler that will answer it or the reason why none will."""

    incoming: HttpRequest
    route: Route | None
    reply_headers: Headers
    handler: Handler = infer
    refusal: GatewayError | None = None
    largest_body: int = 0
    limit_key: str = "max_request_body_mb"

    def refuse_size(self) -> None:
        self.refusal = self.refusal or _too_large(self.largest_body, self.limit_key)

    async def answer(self, body: bytes, response: ClientSink) -> None:
        incoming, route, failure = self.incoming, self.route, None
        recorder = incoming.gateway.recorder
        began = recorder.now()
        try:
            if self.refusal is not None:
                raise self.refusal
            incoming.raw = body
            await self.handler(incoming, response)
        except GatewayError as error:
            await self._fail(failure := error, response)
        except Exception:
            log.exception("A request failed unexpectedly.")
            message = "The gateway failed on this request. Its log has the details."
            await self._fail(failure := GatewayError(500, "internal_error", message), response)
        finally:
            status = failure.status if failure else response.status if response.is_complete else HUNG_UP
            request_id, caller, method = incoming.request_id, incoming.caller, incoming.method
            if route is not None and method == "POST":
                recorder.note(request_id, route.path, caller, incoming.latest_call, status, failure, began)
            elif failure or not self._is_routine():
                path = incoming.target.partition("?")[0]
                recorder.note_other(request_id, method, path, caller, status, failure, began)
            del failure  # its traceback leads back here

    def _is_routine(self) -> bool:
        """Probes, scrapes and an open dashboard would drown the log."""
        route = self.route
        is_for_clients = route is not None and route.need is Need.INFER and not route.is_public
        return self.incoming.method in ("GET", "HEAD", "OPTIONS") and not is_for_clients

    async def _fail(self, error: GatewayError, response: ClientSink) -> None:
        dialect = self.incoming.dialect
        if not response.status:
            headers = [JSON_HEADER, *error.headers]
            await response.send(error.status, headers, dialect.error_body(error))
        elif not response.is_complete:
            if event := dialect.error_event(error):
                await response.end(event)
            else:
                response.keeps_alive = False  # closing without the last chunk says that it was cut off


class Door:
    def __init__(
        self, gateway: Gateway, document: Document, listener: Listener, owner_token: str, control: Handler
    ) -> None:
        self._gateway = gateway
        self._owner_token = owner_token
        self._control = control
        self.bodies = gateway.part(BodyMemory)
        self.configure(document, listener)
        gateway.keyring.watchers.append(lambda: self.configure(self._document, self.guard.listener))

    def configure(self, document: Document, listener: Listener) -> None:
        self._document = document
        self.guard = Guard(document, listener, self._gateway.keyring.keys, self._owner_token)
        self._routes = ROUTES
        if document.cluster.role != "standalone":
            from modelyard.server.routes.cluster.nodes import routes_for

            self._routes = routes_for(document.cluster.role)
        self._timeout = listener.timeout
        self._largest_body = int(document.limits.max_request_body_mb * _MB)
        self._largest_control_body = int(document.limits.max_control_body_mb * _MB)
        total = document.limits.max_total_body_mb
        self.bodies.limit = None if total is None else int(total * _MB)

    def admit(self, peer: str, method: str, target: str, headers: dict[bytes, bytes]) -> Visit:
        path = target.partition("?")[0]
        methods, params = self._routes.find(path)
        route = methods.get(method)
        request_id = headers.get(b"x-request-id", b"")[:_LONGEST_REQUEST_ID] or _ID_FORMAT % next(_numbers)
        dialect = route.dialect if route else next(iter(methods.values())).dialect if methods else CHAT
        incoming = HttpRequest(
            self._gateway,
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
        )
        visit = Visit(incoming, route, [(b"x-request-id", request_id)])
        if b"origin" in headers:
            visit.reply_headers += self.guard.cors_headers(headers[b"origin"])
        try:
            if route is None:
                if url := _absolute_form(target):  # RFC 9112 has its host count, and not the header's
                    return self.admit(peer, method, f"/{url[2]}", headers | {b"host": url[1].encode()})
                self._admit_other(visit, peer, unquote(path), list(methods))
            else:
                visit.handler = route.handler
                if not route.is_public:
                    incoming.caller = self.guard.admit(peer, headers, route.need)
                    visit.largest_body = self._largest_body
            if b"content-encoding" in headers and (coding := coding_of(headers)):
                check_coding(coding)
                visit.handler = partial(self._expanded, visit.handler, visit.largest_body, visit.limit_key)
        except GatewayError as error:
            visit.refusal = error
        return visit

    def refuse(self, error: GatewayError) -> Visit:
        """For what could not be read as a request at all."""
        visit = self.admit("0.0.0.0", "", "", {})
        visit.refusal = error
        return visit

    async def _expanded(
        self, handler: Handler, largest: int, limit_key: str, incoming: HttpRequest, sink: Sink
    ) -> None:
        headers = incoming.headers
        with Room(self.bodies, beside=len(incoming.raw)) as room:
            body = incoming.raw and await expand(coding_of(headers), incoming.raw, largest, room)
            if body is None:
                raise _too_large(largest, limit_key)
            del headers[b"content-encoding"]
            incoming.raw, headers[b"content-length"] = body, b"%d" % len(body)
            await handler(incoming, sink)

    def _admit_other(self, visit: Visit, peer: str, path: str, methods: list[str]) -> None:
        method, headers = visit.incoming.method, visit.incoming.headers
        if method == "OPTIONS" and b"access-control-request-method" in headers:
            visit.handler = _sends(self.guard.preflight(headers))
        elif path.startswith(CONTROL_PREFIX):
            visit.incoming.caller = self.guard.admit(peer, headers, need_for(method, path))
            visit.handler = self._control
            visit.largest_body, visit.limit_key = self._largest_control_body, "max_control_body_mb"
        else:
            self.guard.admit(peer, headers, Need.INFER)
            if method == "GET" and _offers_websocket(headers):
                # Clients that can do without, such as Codex, turn to HTTP on this status alone.
                raise GatewayError(426, "websocket_unsupported", "WebSockets are not served. Use plain HTTP.")
            raise no_route(method, path, methods)


def _too_large(largest: int, limit_key: str) -> GatewayError:
    message = f"The request body is over {largest / _MB:g} MB. Send less, or raise limits.{limit_key}."
    return GatewayError(413, "request_too_large", message)


def _offers_websocket(headers: dict[bytes, bytes]) -> bool:
    """Envoy takes `Upgrade` off, and leaves the key."""
    return b"sec-websocket-key" in headers or headers.get(b"upgrade", b"").lower() == b"websocket"


def _sends(headers: Headers) -> Handler:
    return lambda incoming, sink: sink.send(200, headers, b"")
