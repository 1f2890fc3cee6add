"""A provider model as Envoy's cluster and route, with its `reliability` in Envoy's terms."""

import hashlib
import os
import ssl
from typing import Any

from modelyard.config.origin import Origin
from modelyard.config.schema.models.reliability import Reliability
from modelyard.config.specs import ModelSpec
from modelyard.delivery.http.dial import proxy_for
from modelyard.delivery.http.pool import host_header, needs_lookup
from modelyard.delivery.model import header_value
from modelyard.delivery.policy import merge_policy
from modelyard.delivery.retries import MOST_REQUESTS_PER_MODEL
from modelyard.delivery.timing.deadlines import explicit_timeout
from modelyard.envoy.wiring import MODEL_HEADER

Json = dict[str, Any]

MOST_HEADERS = 1000  # Envoy's own limit is 100
_IDLE_SECONDS = 4  # engines close an idle connection after 5
_MOST_PICKS = 1000  # a retry picks by weight until it finds an untried replica, which may be a light one
_USUAL_ROOTS = "/etc/ssl/certs/ca-certificates.crt"


def typed(kind: str, **fields: object) -> Json:
    return {"@type": f"type.googleapis.com/envoy.{kind}", **fields}


def extension(name: str, kind: str, /, **fields: object) -> Json:
    return {"name": f"envoy.{name}", "typed_config": typed(f"extensions.{kind}", **fields)}


def duration(seconds: float) -> str:
    """Envoy counts whole milliseconds, and none would mean that a timeout is off."""
    return f"{max(seconds, 0.001) if seconds else 0:.3f}".rstrip("0").removesuffix(".") + "s"


def socket_address(origin: Origin) -> Json:
    if origin.is_unix_socket:
        return {"pipe": {"path": origin.host}}
    return {"socket_address": {"address": origin.host, "port_value": origin.port}}


def is_carried(spec: ModelSpec) -> bool:
    """Whether Envoy can call this model. It sends one request, whichever replica it then picks."""
    requests = [
        (each.provider, each.model, each.paths, each.headers, each.reasoning, _kind(each.origin))
        for each in spec.backends
        if each.origin is not None and b"host" not in each.headers
        if proxy_for(each.origin) is None  # Envoy would bypass the proxy
        if each.cloud is None  # each try and each health check is signed, for the host that it goes to
    ]
    is_one_pool = 0 < len(requests) == len(spec.backends) and all(each == requests[0] for each in requests)
    return is_one_pool and spec.reliability.lb_policy != "prefix_affinity"


def _kind(origin: Origin) -> tuple[bool, object]:
    return needs_lookup(origin), origin.is_tls and origin.host


def cluster_name(spec: ModelSpec) -> str:
    """Other backends make another name, so that no route can send one backend's key to its successor."""
    backends = repr([(each.origin, each.weight) for each in spec.backends])
    return f"{header_value(spec.name).decode()}-{hashlib.sha256(backends.encode()).hexdigest()[:8]}"


def cluster(name: str, origins: list[Origin], most_requests: int, protocol: Json, idle_seconds: int) -> Json:
    endpoints = [{"endpoint": {"address": socket_address(origin)}} for origin in origins]
    options = typed(
        "extensions.upstreams.http.v3.HttpProtocolOptions",
        common_http_protocol_options={
            "idle_timeout": duration(idle_seconds),
            "max_headers_count": MOST_HEADERS,
        },
        explicit_http_config=protocol,
    )
    discovery = {"type": "STATIC"}
    if needs_lookup(origins[0]):
        kind = "LOGICAL_DNS" if len(origins) == 1 else "STRICT_DNS"
        discovery = {"type": kind, "dns_lookup_family": "V4_PREFERRED"}
    limits = dict.fromkeys(("max_connections", "max_pending_requests", "max_requests"), most_requests)
    return {
        "name": name,
        **discovery,
        "load_assignment": {"cluster_name": name, "endpoints": [{"lb_endpoints": endpoints}]},
        "circuit_breakers": {"thresholds": [limits]},
        "typed_extension_protocol_options": {
            "envoy.extensions.upstreams.http.v3.HttpProtocolOptions": options
        },
    }


def model_cluster(spec: ModelSpec) -> Json:
    settings, origins = spec.reliability, [each.origin for each in spec.backends if each.origin]
    http1: Json = {"http_protocol_options": {}}
    made = cluster(cluster_name(spec), origins, MOST_REQUESTS_PER_MODEL, http1, _IDLE_SECONDS)
    for place, member in enumerate(made["load_assignment"]["endpoints"][0]["lb_endpoints"]):
        host = host_header(origins[place]).decode()
        member["endpoint"] |= {"hostname": host, "health_check_config": {"hostname": host}}
        member["load_balancing_weight"] = spec.backends[place].weight
        member["metadata"] = {"filter_metadata": {"modelyard": {"place": str(place)}}}
    made |= {"lb_policy": settings.lb_policy.upper(), "connect_timeout": duration(settings.connect_timeout)}
    # Or a replica that fails just after another stays in use for up to a second.
    made["common_lb_config"] = {"update_merge_window": "0s"}
    percent, least = settings.retry_budget_percent, settings.retry_budget_min_concurrency
    if percent is not None or least is not None:
        made["circuit_breakers"]["thresholds"][0]["retry_budget"] = {
            "budget_percent": {"value": 20 if percent is None else percent},
            "min_retry_concurrency": 3 if least is None else least,
        }
    if settings.consecutive_5xx and len(origins) > 1:
        made["outlier_detection"] = {
            "consecutive_5xx": settings.consecutive_5xx,
            "interval": "10s",
            "base_ejection_time": duration(settings.base_ejection_time),
            "max_ejection_percent": settings.max_ejection_percent,
            "enforcing_success_rate": 0,
            # A replica can pass its checks and fail its requests.
            "successful_active_health_check_uneject_host": False,
        }
    if settings.health_check_path:
        made["health_checks"] = [_health_check(settings)]
    if origins[0].is_tls:
        made["transport_socket"] = _tls(origins[0])
    return made


def model_route(spec: ModelSpec, listener_timeout: float | None) -> Json:
    selected = {"name": MODEL_HEADER, "string_match": {"exact": header_value(spec.name).decode()}}
    return {
        "match": {"prefix": "/", "headers": [selected]},
        "route": {
            "cluster": cluster_name(spec),
            "auto_host_rewrite": True,
            # With none set, the gateway times out silence. Envoy's default would cut a running stream.
            "timeout": duration(explicit_timeout(spec.reliability.total_timeout, listener_timeout) or 0),
            "retry_policy": _retry_policy(spec.reliability),
        },
        "request_headers_to_remove": [MODEL_HEADER, "x-envoy-external-address", "x-forwarded-proto"],
    }


def _retry_policy(settings: Reliability) -> Json:
    """Rendered for every model, because a decision may add retries to one that has none."""
    policy = merge_policy(settings)
    made: Json = {
        "num_retries": policy.retry_count,
        "retry_back_off": {
            "base_interval": duration(policy.back_off_base),
            "max_interval": duration(policy.back_off_max),
        },
        "retry_host_predicate": [
            extension(
                "retry_host_predicates.previous_hosts", "retry.host.previous_hosts.v3.PreviousHostsPredicate"
            )
        ],
        "host_selection_retry_max_attempts": _MOST_PICKS,
    }
    if settings.retry_count or settings.retry_on:
        made["retry_on"] = ",".join(sorted(policy.conditions))
    if policy.statuses:
        made["retriable_status_codes"] = sorted(policy.statuses)
    if policy.per_try_timeout:
        made["per_try_timeout"] = duration(policy.per_try_timeout)
    if policy.retry_after_max:
        made["rate_limited_retry_back_off"] = {
            "reset_headers": [{"name": "retry-after", "format": "SECONDS"}],
            "max_interval": duration(policy.retry_after_max),
        }
    return made


def _health_check(settings: Reliability) -> Json:
    return {
        "http_health_check": {"path": settings.health_check_path},
        "interval": duration(settings.health_check_interval),
        "no_traffic_interval": duration(settings.health_check_interval),
        "timeout": duration(settings.health_check_timeout),
        "unhealthy_threshold": 1,
        "healthy_threshold": 1,
    }


def trusted_file() -> str:
    return os.environ.get("SSL_CERT_FILE") or ssl.get_default_verify_paths().cafile or _USUAL_ROOTS


def _tls(origin: Origin) -> Json:
    name = origin.host.encode("idna").decode()
    subject = {"san_type": "IP_ADDRESS" if origin.is_ip_address else "DNS", "matcher": {"exact": name}}
    return extension(
        "transport_sockets.tls",
        "transport_sockets.tls.v3.UpstreamTlsContext",
        **({} if origin.is_ip_address else {"sni": name}),
        common_tls_context={
            "tls_params": {
                "tls_minimum_protocol_version": "TLSv1_2",
                "tls_maximum_protocol_version": "TLSv1_3",
            },
            "validation_context": {
                "trusted_ca": {"filename": trusted_file()},
                "match_typed_subject_alt_names": [subject],
            },
        },
    )
