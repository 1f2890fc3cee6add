"""What a route is, and how a path finds one. Nothing here depends on which door the request came through."""

import re
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from enum import Enum, auto
from urllib.parse import unquote

from msgspec import Struct

from modelyard.delivery.replies.sink import Sink
from modelyard.gateway.gateway import Gateway
from modelyard.protocols.body import encode_json
from modelyard.protocols.call import Call, Caller
from modelyard.protocols.dialect import Dialect
from modelyard.protocols.errors import JSON_HEADER, GatewayError


class Need(Enum):
    INFER = auto()
    OPERATE = auto()  # look, load and unload
    CONFIGURE = auto()  # write config, keys or files, or read the document or prompts
    BE_HERE = auto()  # no key, but only from this machine
    NODE = auto()  # the cluster token, in every profile


class HttpRequest(Struct):
    """A request that has passed the guard."""

    gateway: Gateway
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
    latest_call: Call | None = None  # whose trace is recorded

    def require(self, need: Need) -> None:
        """For a request that turns out to ask for more than its route does. Raises GatewayError."""
        self.admit(self.peer, self.headers, need)

    def call(self) -> Call:
        call = self.latest_call = self.dialect.read_call(self.method, self.target, self.headers, self.raw)
        call.caller, call.request_id, call.timeout = self.caller, self.request_id, self.timeout
        return call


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


def no_route(method: str, path: str, methods: Iterable[str]) -> GatewayError:
    if allowed := ", ".join(sorted(methods)):
        message = f"{path[:200]} does not take {method}. Use {allowed}."
        return GatewayError(405, "method_not_allowed", message, headers=[(b"allow", allowed.encode())])
    hint = "OpenAI clients need a base URL that ends in /v1, and Anthropic clients one that does not."
    return GatewayError(404, "not_found", f"There is no route {method} {path[:200]}. {hint}")


def _pattern(path: str) -> re.Pattern[str]:
    pattern = re.sub(r"\{(\w+)\}", r"(?P<\1>[^/]+)", path)
    return re.compile(re.sub(r"\{(\w+)\*\}", r"(?P<\1>.+)", pattern))
