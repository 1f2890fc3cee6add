"""A config as Envoy's listeners, routes and clusters. No backend's key or header is put into them."""

import hashlib
from collections.abc import Sequence
from functools import cached_property

from modelyard.base.problems import UserError
from modelyard.base.yaml_output import to_yaml
from modelyard.config.origin import Origin
from modelyard.config.schema.access import Listener
from modelyard.config.specs import Config
from modelyard.envoy.clusters import (
    MOST_HEADERS,
    Json,
    cluster,
    extension,
    is_carried,
    model_cluster,
    model_route,
    socket_address,
)
from modelyard.envoy.own_errors import NOTES, error_mappers
from modelyard.envoy.wiring import (
    MODEL_HEADER,
    PEER,
    REPLICA_PLACE,
    REPLY_DETAILS,
    ROUTE_NAME,
    TICKET_HEADER,
    TOKEN_HEADER,
    TOKEN_VARIABLE,
    Wiring,
)
from modelyard.server.http.connection import LARGEST_HEAD, SECONDS_TO_SEND_HEAD

_OVERRIDE_HEADERS = (
    "^x-envoy-(upstream-rq-timeout-ms|upstream-rq-per-try-timeout-ms"
    "|max-retries|retry-on|retriable-status-codes)$"
)
_PROCESSOR, _REPLIES = "modelyard-processor", "modelyard-replies"
_NO_LIMIT = 1_000_000
_MB = 1024 * 1024


def listener_name(address: str, port: int) -> str:
    return f"{address}:{port}"


def configured_address(listener: Listener) -> tuple[str, int]:
    """For an Envoy that may run elsewhere, so no name is looked up here."""
    address = "127.0.0.1" if listener.address == "localhost" else listener.address
    if not Origin(address).is_ip_address:
        raise UserError(f'Envoy listens on IP addresses only. Write one in place of "{address}".')
    return address, listener.port


class Layout:
    """`places` are the IP address and port of each of the config's listeners."""

    def __init__(self, config: Config, places: Sequence[tuple[str, int]], wiring: Wiring) -> None:
        self.carried = {name: spec for name, spec in config.models.items() if is_carried(spec)}
        self._config = config
        self._wiring = wiring
        self._listeners = {
            listener_name(settings.address, port): (settings, Origin(host, port))
            for settings, (host, port) in zip(config.document.listeners, places, strict=True)
        }

    @cached_property
    def version(self) -> str:
        """Envoy shows it with each request, which tells whether its routes are the present ones."""
        routes = [self._model_routes(settings) for settings, _ in self._listeners.values()]
        facts = routes, [spec.reliability for spec in self.carried.values()]
        return hashlib.sha256(repr(facts).encode()).hexdigest()[:12]

    def bootstrap(self, **resources: list[Json]) -> Json:
        admin = self._wiring.admin
        connections = extension(
            "resource_monitors.global_downstream_max_connections",
            "resource_monitors.downstream_connections.v3.DownstreamConnectionsConfig",
            max_active_downstream_connections=_NO_LIMIT,
        )
        return {
            "node": {"id": "modelyard", "cluster": "modelyard"},
            **({"admin": {"address": socket_address(admin)}} if admin else {}),
            # SDKs repeat these, and Envoy then joins their values.
            "inline_headers": [{"inline_header_name": name} for name in ("anthropic-beta", "openai-beta")],
            "overload_manager": {"resource_monitors": [connections]},
            "static_resources": resources,
        }

    def own_clusters(self) -> list[Json]:
        return [
            cluster(_PROCESSOR, [self._wiring.processor], _NO_LIMIT, {"http2_protocol_options": {}}, 3600),
            cluster(_REPLIES, [self._wiring.replies], _NO_LIMIT, {"http_protocol_options": {}}, 60),
        ]

    def model_clusters(self) -> list[Json]:
        return [model_cluster(spec) for spec in self.carried.values()]

    def routes(self) -> dict[str, Json]:
        """By listener. A request that the processor sent nowhere is answered by the gateway itself."""
        limits = self._config.document.limits
        tables = {}
        for name, (settings, _) in self._listeners.items():
            last = {
                "name": f"{name} {self.version}",
                "match": {"prefix": "/"},
                "route": {"cluster": _REPLIES, "timeout": "0s"},
            }
            host = {
                "name": "modelyard",
                "domains": ["*"],
                "routes": [*self._model_routes(settings), last],
                # With room to spare, because a rewritten body can be longer than the client's.
                "request_body_buffer_limit": int(
                    (2 * max(limits.max_request_body_mb, limits.max_control_body_mb) + 1) * _MB
                ),
            }
            tables[name] = {"name": name, "virtual_hosts": [host]}
        return tables

    def listener(self, name: str, routes: Json) -> Json:
        settings, place = self._listeners[name]
        manager = extension(
            "filters.network.http_connection_manager",
            "filters.network.http_connection_manager.v3.HttpConnectionManager",
            stat_prefix="modelyard",
            **routes,
            # The guard is shown the connection's own address, and forwarding headers as the client sent them.
            use_remote_address=True,
            skip_xff_append=True,
            generate_request_id=False,
            early_header_mutation_extensions=[_edge_headers()],
            http_protocol_options={
                "accept_http_10": True,
                "default_host_for_http_10": "localhost",
                # Some clients offer an upgrade unasked, which Envoy would refuse with a 403.
                "ignore_http_11_upgrade": [{"safe_regex": {"regex": ".*"}}],
            },
            max_request_headers_kb=LARGEST_HEAD // 1024,
            request_headers_timeout=f"{SECONDS_TO_SEND_HEAD}s",
            request_timeout="600s",
            common_http_protocol_options={"idle_timeout": "95s", "max_headers_count": MOST_HEADERS},
            # The gateway applies idle_timeout: Envoy's would also cut a whole answer, or a model's load.
            stream_idle_timeout="0s",
            local_reply_config={"mappers": error_mappers()},
            access_log=[self._log_of_mishaps()],
            http_filters=[
                NOTES,
                self._ext_proc(),
                extension(
                    "filters.http.router", "filters.http.router.v3.Router", suppress_envoy_headers=True
                ),
            ],
        )
        chain: Json = {"filters": [manager]}
        if settings.tls:
            pair = {
                "certificate_chain": {"filename": str(settings.tls.cert_file)},
                "private_key": {"filename": str(settings.tls.key_file)},
            }
            # A renewed certificate changes the name, which makes Envoy read the files again.
            chain["name"] = hashlib.sha256(settings.tls.cert_file.read_bytes()).hexdigest()[:12]
            chain["transport_socket"] = extension(
                "transport_sockets.tls",
                "transport_sockets.tls.v3.DownstreamTlsContext",
                common_tls_context={"tls_certificates": [pair], "alpn_protocols": ["h2", "http/1.1"]},
            )
        # With port reuse, a second gateway would silently take half of the connections.
        return {
            "name": name,
            "address": socket_address(place),
            "enable_reuse_port": False,
            "filter_chains": [chain],
        }

    def _model_routes(self, listener: Listener) -> list[Json]:
        return [model_route(spec, listener.timeout) for spec in self.carried.values()]

    def _processor(self) -> Json:
        service: Json = {"envoy_grpc": {"cluster_name": _PROCESSOR}}
        if not self._wiring.processor.is_unix_socket:
            service["initial_metadata"] = [{"key": TOKEN_HEADER, "value": f"%ENVIRONMENT({TOKEN_VARIABLE})%"}]
        return service

    def _log_of_mishaps(self) -> Json:
        at_once = {"log_name": "modelyard", "grpc_service": self._processor(), "buffer_size_bytes": 0}
        kind = "access_loggers.grpc.v3.HttpGrpcAccessLogConfig"
        log = extension("access_loggers.http_grpc", kind, common_config=at_once)
        return log | {"filter": {"response_flag_filter": {}}}

    def _ext_proc(self) -> Json:
        return extension(
            "filters.http.ext_proc",
            "filters.http.ext_proc.v3.ExternalProcessor",
            grpc_service=self._processor(),
            failure_mode_allow=False,
            message_timeout="120s",
            processing_mode={
                "request_header_mode": "SEND",
                "request_body_mode": "BUFFERED",
                "response_header_mode": "SEND",
                "response_body_mode": "FULL_DUPLEX_STREAMED",
                "response_trailer_mode": "SEND",
            },
            request_attributes=[PEER, ROUTE_NAME],
            response_attributes=[REPLY_DETAILS, REPLICA_PLACE],
            mutation_rules={"allow_expression": {"regex": _OVERRIDE_HEADERS}},
        )


def render(config: Config, address: str | None) -> str:
    """A complete configuration in YAML, for an Envoy that someone else starts."""
    places = [configured_address(each) for each in config.document.listeners]
    layout = Layout(config, places, Wiring.for_own_envoy(address, places[0][1]))
    listeners = [layout.listener(name, {"route_config": routes}) for name, routes in layout.routes().items()]
    whole = layout.bootstrap(listeners=listeners, clusters=layout.own_clusters() + layout.model_clusters())
    return to_yaml(whole)


def _edge_headers() -> Json:
    ticket = {"key": TICKET_HEADER, "value": "%UNIQUE_ID%"}
    return extension(
        "http.early_header_mutation.header_mutation",
        "http.early_header_mutation.header_mutation.v3.HeaderMutation",
        mutations=[
            {"remove": MODEL_HEADER},
            {"remove_on_match": {"key_matcher": {"prefix": "x-envoy-"}}},
            {"append": {"header": ticket, "append_action": "OVERWRITE_IF_EXISTS_OR_ADD"}},
        ],
    )
