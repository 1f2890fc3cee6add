"""What a route is, and how a path finds one. Nothing here depends on which door the request came through."""

import asyncio
import logging
import re
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from enum import Enum, auto
from typing import TYPE_CHECKING
from urllib.parse import unquote

from msgspec import Struct

from modelyard.delivery.replies.sink import Sink
from modelyard.gateway.gateway import Gateway
from modelyard.protocols.body import encode_json
from modelyard.protocols.call import Call, Caller
from modelyard.protocols.dialect import Dialect
from modelyard.protocols.errors import JSON_HEADER, GatewayError, Headers
from modelyard.server.http.response import ClientSink
from modelyard.telemetry.record import HUNG_UP, STOPPING, stopped

if TYPE_CHECKING:
    from modelyard.server.state import RouteState

log = logging.getLogger(__name__)


class Need(Enum):
    INFER = auto()
    OPERATE = auto()  # look, load and unload
    CONFIGURE = auto()  # write config, keys or files, or read the document or prompts
    MANAGE_MODELS = auto()  # pull, copy and remove models by name; with no keys, this machine may
    REACH_ENGINE = auto()  # as CONFIGURE, but a browser may give the key as a password
    BE_HERE = auto()  # no key, but only from this machine
    NODE = auto()  # the cluster token, in every profile


class HttpRequest(Struct, eq=False):
    """One request at the door, with either the handler that will answer it or the reason why none will."""

    gateway: Gateway
    state: "RouteState"
    dialect: Dialect
    method: str
    target: str
    params: dict[str, str]  # what stood in the braces of the route's path
    headers: dict[bytes, bytes]
    raw: bytes
    caller: Caller
    request_id: bytes
    timeout: float | None
    peer: str  # the client's address
    admit: Callable[[str, dict[bytes, bytes], Need], Caller]  # its listener's guard
    route: "Route | None"
    reply_headers: Headers
    handler: "Handler"
    refusal: GatewayError | None = None
    largest_body: int = 0
    limit_key: str = "max_request_body_mb"  # the setting that `largest_body` comes from
    latest_call: Call | None = None  # whose trace is recorded
    proxy: object = None  # see `Call.proxy`

    def require(self, need: Need) -> None:
        """For a request that turns out to ask for more than its route does. Raises GatewayError."""
        self.admit(self.peer, self.headers, need)

    def call(self) -> Call:
        call = self.latest_call = self.dialect.read_call(self.method, self.target, self.headers, self.raw)
        call.caller, call.request_id, call.timeout = self.caller, self.request_id, self.timeout
        call.proxy = self.proxy
        return call

    def refuse_size(self) -> None:
        self.refusal = self.refusal or too_large(self.largest_body, self.limit_key)

    async def answer(self, body: bytes, response: ClientSink) -> None:
        route, failure = self.route, None
        recorder = self.gateway.recorder
        began = recorder.now()
        try:
            if self.refusal is not None:
                raise self.refusal
            self.raw = body
            await self.handler(self, response)
        except GatewayError as error:
            await self._fail(failure := error, response)
        except asyncio.CancelledError as cancelled:
            if cancelled.args != (STOPPING,) or _is_still_cancelled():
                raise
            if response.status and self.latest_call and self.latest_call.trace.was_answered:
                if not response.is_complete:
                    await response.end(b"")
            elif not response.is_complete:
                await self._fail(failure := stopped(), response)
        except Exception:
            log.exception("A request failed unexpectedly.")
            message = "The gateway failed on this request. Its log has the details."
            await self._fail(failure := GatewayError(500, "internal_error", message), response)
        finally:
            status = failure.status if failure else response.status if response.is_complete else HUNG_UP
            request_id, caller, method = self.request_id, self.caller, self.method
            if route is not None and method == "POST":
                recorder.note(request_id, route.path, caller, self.latest_call, status, failure, began)
            elif failure or not self._is_routine():
                path = self.target.partition("?")[0]
                recorder.note_other(request_id, method, path, caller, status, failure, began)
            del failure  # its traceback leads back here

    def _is_routine(self) -> bool:
        """Probes, scrapes and an open dashboard would drown the log."""
        route = self.route
        is_for_clients = route is not None and route.need is Need.INFER and not route.is_public
        return self.method in ("GET", "HEAD", "OPTIONS") and not is_for_clients

    async def _fail(self, error: GatewayError, response: ClientSink) -> None:
        dialect = self.dialect
        if not response.status:
            headers = [JSON_HEADER, *error.headers]
            await response.send(error.status, headers, dialect.error_body(error))
        elif not response.is_complete:
            if event := dialect.error_event(error):
                await response.end(event)
            else:
                response.keeps_alive = False  # closing without the last chunk says that it was cut off


def _is_still_cancelled() -> bool:
    """Takes back one cancellation. A frame that kept the task would form a cycle with its traceback."""
    task = asyncio.current_task()
    return task is None or task.uncancel() > 0


Handler = Callable[[HttpRequest, Sink], Awaitable[None]]


def infer(incoming: HttpRequest, sink: Sink) -> Awaitable[None]:
    return incoming.gateway.pipeline.handle(incoming.call(), sink)


async def send_json(sink: Sink, document: object, status: int = 200) -> None:
    await sink.send(status, [JSON_HEADER], encode_json(document))


@dataclass(frozen=True, slots=True)
class Route:
    method: str
    path: str  # `{name}` stands for one segment, and `{name*}` for the rest
    dialect: Dialect  # reads the request and writes its errors
    handler: Handler = infer
    is_public: bool = False  # answers anyone, with no key
    need: Need = Need.INFER
    runs_in_workers: bool = False  # its body names the model, and it leaves nothing in memory


class RouteTable:
    def __init__(self, routes: Iterable[Route]) -> None:
        self.routes = tuple(routes)
        self._exact: dict[str, dict[str, Route]] = {}
        self._patterns: dict[re.Pattern[str], dict[str, Route]] = {}
        for route in self.routes:
            if "{" in route.path:
                methods = self._patterns.setdefault(_pattern(route.path), {})
            else:
                methods = self._exact.setdefault(route.path, {})
            methods[route.method] = route
            if route.method == "GET":
                methods.setdefault("HEAD", route)

    def find(self, path: str) -> tuple[dict[str, Route], dict[str, str]]:
        """The routes at a path, still percent-encoded, by method; and its parameters."""
        methods = self._exact.get(path) or self._exact.get(path.removesuffix("/"))
        if methods:
            return methods, {}
        for pattern, methods in self._patterns.items():
            if match := pattern.fullmatch(path):
                return methods, {name: unquote(value) for name, value in match.groupdict().items()}
        return {}, {}


def too_large(largest: int, limit_key: str) -> GatewayError:
    message = f"The request body is over {largest / 2**20:g} MB. Send less, or raise limits.{limit_key}."
    return GatewayError(413, "request_too_large", message)


def no_route(method: str, path: str, methods: Iterable[str], remedy: str = "") -> GatewayError:
    if allowed := ", ".join(sorted(methods)):
        message = f"{path[:200]} does not take {method}. Use {allowed}."
        return GatewayError(405, "method_not_allowed", message, headers=[(b"allow", allowed.encode())])
    return GatewayError(404, "not_found", f"modelyard does not serve {method} {path[:200]}. {remedy}".strip())


def _pattern(path: str) -> re.Pattern[str]:
    pattern = re.sub(r"\{(\w+)\}", r"(?P<\1>[^/]+)", path)
    return re.compile(re.sub(r"\{(\w+)\*\}", r"(?P<\1>.+)", pattern))


def always(reply: object) -> Handler:
    """A handler whose JSON reply never changes."""
    return lambda incoming, sink: send_json(sink, reply)
