"""Errors that Envoy makes itself, put into words and into the client's format."""

from collections import defaultdict

from modelyard.delivery.failure import AttemptFailed, Cause, no_response
from modelyard.envoy.clusters import Json, extension
from modelyard.envoy.wiring import OUR_REPLY, TICKET_HEADER
from modelyard.protocols.errors import GatewayError
from modelyard.protocols.openai.chat.dialect import CHAT
from modelyard.server.routes import ROUTES

# By the time of an error the path may be the provider's, and the ticket is gone, so both are noted first.
_NO_QUERY = {"regex_value_rewrite": {"pattern": {"regex": "[?].*"}, "substitution": ""}}
NOTES = extension(
    "filters.http.header_to_metadata",
    "filters.http.header_to_metadata.v3.Config",
    request_rules=[
        {"header": header, "on_header_present": {"metadata_namespace": "modelyard", "key": key, **how}}
        for header, key, how in ((":path", "path", _NO_QUERY), (TICKET_HEADER, "ticket", {}))
    ],
)

# Words in Envoy's details, which are not passed on because they can hold a backend's address.
_NO_RESPONSE = (
    ("per_try_timeout", Cause.TRY_TIMEOUT, "per_try_timeout ran out"),
    ("response_timeout", Cause.TOTAL_TIMEOUT, "total_timeout ran out"),
    (
        "overflow",
        Cause.OVERLOADED,
        "Envoy has too many requests in flight for this model. Try again shortly.",
    ),
    ("CERTIFICATE_VERIFY_FAILED", Cause.CONNECT, "its TLS certificate is not trusted"),
    ("connection_timeout", Cause.CONNECT, "no connection within connect_timeout"),
    ("connection_failure", Cause.CONNECT, "cannot connect"),
    ("no_healthy_upstream", Cause.CONNECT, "cannot connect (its name has no address)"),
    ("protocol_error", Cause.RESET, "its reply is not HTTP/1.1"),
    ("upstream_reset", Cause.RESET, "it closed the connection without replying"),
)
# For the errors that do not pass through the processor. The first condition that holds is taken.
_UNPROCESSED = (
    (
        "response.code_details.startsWith('ext_proc')",
        GatewayError(503, "gateway_unavailable", "Envoy cannot reach modelyard. Check that it is running."),
    ),
    (
        "response.code == 413",
        GatewayError(413, "request_too_large", "The request body is too large. Send less."),
    ),
    ("response.code == 504", GatewayError(504, "backend_timeout", "The backend did not answer in time.")),
    ("response.code >= 500", GatewayError(503, "backend_unavailable", "The backend gave no whole response.")),
)


def read_own_error(details: str) -> AttemptFailed:
    for word, cause, message in _NO_RESPONSE:
        if word in details:
            return no_response(cause, message)
    return no_response(Cause.RESET, f"Envoy reports {details.partition('{')[0]}")


def error_mappers() -> list[Json]:
    mappers = [{"filter": _when(f"response.code_details == '{OUR_REPLY}'")}]  # left as they are
    for condition, error in _UNPROCESSED:
        usual, paths_by_body = CHAT.error_body(error), defaultdict(set)
        for route in ROUTES.routes:
            if (body := route.dialect.error_body(error)) != usual:
                paths_by_body[body].add(route.path)
        for body, paths in paths_by_body.items():
            mappers.append(_mapper(f"{condition} && ({_is_at(paths)})", error.status, body))
        mappers.append(_mapper(condition, error.status, usual))
    return mappers


def _is_at(paths: set[str]) -> str:
    """A path with a parameter is known by how it starts and ends."""
    noted = "metadata.filter_metadata.modelyard.path"
    tests = [
        f"{noted}.startsWith({path.partition('{')[0]!r}) && {noted}.endsWith({path.rpartition('}')[2]!r})"
        for path in sorted(paths)
        if "{" in path
    ]
    return " || ".join([f"{noted} in {sorted(path for path in paths if '{' not in path)}", *tests])


def _mapper(condition: str, status: int, body: bytes) -> Json:
    text = {"content_type": "application/json", "text_format_source": {"inline_string": body.decode()}}
    return {"filter": _when(condition), "status_code": status, "body_format_override": text}


def _when(condition: str) -> Json:
    kind = "access_loggers.filters.cel.v3.ExpressionFilter"
    return {"extension_filter": extension("access_loggers.extension_filters.cel", kind, expression=condition)}
