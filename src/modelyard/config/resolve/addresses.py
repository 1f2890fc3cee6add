"""Where a backend is, and its path for each dialect. A URL is never quoted: it may hold a password."""

from modelyard.base.hosts import bracketed
from modelyard.config.catalog import DIALECT_PATHS, ApiFormat, Provider
from modelyard.config.origin import Origin, split_url
from modelyard.config.report import Report
from modelyard.config.resolve.clouds import address_remedy, default_address
from modelyard.config.schema.models.providers import BackendRef
from modelyard.protocols.quirks.model_names import needs_responses

_EXAMPLE = "Write host:port, or a URL such as https://example.com/v1."


def resolve_address(ref: BackendRef, provider: Provider, report: Report) -> tuple[Origin, str] | None:
    """The origin, and the path that the URL has."""
    if ref.endpoint and ref.base_url:
        report.at("base_url").error("base_url and endpoint cannot both be set", "Keep one.")
        return None
    address = (ref.endpoint or ref.base_url or provider.base_url or default_address(ref) or "").strip()
    if not address:
        report.error(f"the provider {ref.provider} has no address of its own", address_remedy(ref))
        return None
    place = report.at("endpoint" if ref.endpoint else "base_url")
    try:
        origin, path = split_url(address if "://" in address else f"{ref.protocol}://{address}")
    except ValueError as error:
        place.error(str(error), _EXAMPLE)
        return None
    if ref.protocol == "https" and not origin.is_tls:
        report.at("protocol").error(
            "the address says http, so nothing would be encrypted", "Make them agree."
        )
    if origin.is_tls and origin.is_ip_address and report.findings.gateway == "extproc":
        place.strict("Envoy cannot verify https to an IP address", "Use the name in its certificate.")
    if path.endswith(("/chat/completions", "/responses", "/messages")):
        place.warning(
            "each request's own path is added to this one", "End it at the API's root, such as /v1."
        )
    return origin, path


def base_url(origin: Origin, path: str = "") -> str:
    """The canonical URL, without a default port."""
    host = bracketed(origin.host)
    port = "" if origin.port == (443 if origin.is_tls else 80) else f":{origin.port}"
    return f"{'https' if origin.is_tls else 'http'}://{host}{port}{path}"


def resolve_paths(
    ref: BackendRef, provider: Provider, api_format: ApiFormat, url_path: str, report: Report
) -> dict[str, str]:
    paths = {dialect: (url_path or "/v1") + suffix for dialect, suffix in DIALECT_PATHS[api_format].items()}
    root = url_path.removesuffix("/v1").removesuffix("/beta")
    paths |= {dialect: root + path for dialect, path in provider.other_paths.items()}
    preferred = next(iter(paths))
    if api_format in provider.paths:
        paths[preferred] = url_path + provider.paths[api_format]
    if ref.chat_path and preferred == "chat":
        paths["chat"] = ref.chat_path
    elif ref.chat_path:
        report.at("chat_path").warning(f"it has no effect with api_format: {api_format}", "Remove it.")
    if ref.api_version and provider.api_version_query:
        for dialect, path in paths.items():
            if "api-version=" not in path:
                paths[dialect] = f"{path}{'&' if '?' in path else '?'}api-version={ref.api_version}"
    elif ref.api_version:
        report.at("api_version").warning(f"it has no effect with the provider {ref.provider}", "Remove it.")
    if api_format in provider.absolute_paths:
        paths[preferred] = provider.absolute_paths[api_format]
    return paths


def path_for_responses(
    ref: BackendRef, provider: Provider, model: str, url_path: str, report: Report
) -> dict[str, str]:
    """The Responses path, for a model that Chat Completions refuses, always or with tools."""
    is_makers = ref.provider == "xai" or "openai_fields" in provider.quirks
    may_be_any = "*" in model and (model.startswith("gpt-") or not (ref.endpoint or ref.base_url))
    if not is_makers or ref.chat_path or not (needs_responses(model) or may_be_any):
        return {}
    return {"responses": resolve_paths(ref, provider, "responses", url_path, report)["responses"]}
