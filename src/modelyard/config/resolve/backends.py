"""Resolves a model's `backend_refs` against the catalog, and checks that they make one pool."""

from dataclasses import dataclass

from modelyard.config import catalog
from modelyard.config.catalog import ApiFormat, CatalogModel, Offer, Provider
from modelyard.config.report import Report, choices
from modelyard.config.resolve.addresses import base_url, path_for_responses, resolve_address, resolve_paths
from modelyard.config.resolve.clouds import place_in_cloud
from modelyard.config.resolve.credentials import auth_scheme, resolve_headers, resolve_key, stored_key
from modelyard.config.resolve.reasoning import ReasoningControls
from modelyard.config.resolve.traits import known_as
from modelyard.config.schema.models.providers import BackendRef, ProviderDefaults, ProviderModel
from modelyard.config.specs import BackendSpec
from modelyard.protocols.quirks.model_names import is_responses_only
from modelyard.protocols.quirks.reasoning import Family

_LOCAL_KEYS = {"name", "provider", "weight"}


@dataclass(frozen=True)
class ResolvedBackend:
    spec: BackendSpec
    reasoning: ReasoningControls | None
    offer: Offer | None = None
    traits: dict[str, object] | None = None  # what replicas must agree on; None if exempt


def resolve_backends(
    model: ProviderModel, entry: CatalogModel | None, family: Family | None, report: Report
) -> list[ResolvedBackend]:
    backends: dict[int, ResolvedBackend] = {}
    names: set[str] = set()
    for index, ref in enumerate(model.backend_refs):
        place, name = report.at("backend_refs", index), ref.name or f"backend-{index + 1}"
        if name in names:
            place.at("name").error(f'another backend of this model is named "{name}" too', "Rename one.")
        names.add(name)
        if ref.provider == "local":
            backends[index] = _local(name, model, ref, family, place)
        elif backend := _remote(name, model, ref, entry, family, place, report):
            backends[index] = backend
    _check_pool(backends, report)
    return list(backends.values())


def _local(
    name: str, model: ProviderModel, ref: BackendRef, family: Family | None, report: Report
) -> ResolvedBackend:
    local_id = model.external_model_ids.get("local") or model.provider_model_id or model.name
    findings = report.findings
    if local_id not in findings.local_ids and not findings.has_nodes:
        report.at("provider").error(
            f'there is no "{local_id}.kcpps" in {findings.models_folder}',
            report.guess(local_id, findings.local_ids) or "Give a .kcpps file's ID as provider_model_id.",
        )
    for key in BackendRef.model_fields:
        if key in ref.model_fields_set - _LOCAL_KEYS:
            report.at(key).error(
                "provider: local starts its own engine", "Remove this, or name another provider."
            )
    effort = report.section(ProviderDefaults).reasoning_effort
    reasoning = ReasoningControls(family, "local", usual_effort=effort) if family else None
    spec = BackendSpec(name, "local", None, local_id, {}, weight=ref.weight or 1, reasoning=reasoning)
    return ResolvedBackend(spec, reasoning)


def _remote(
    name: str,
    model: ProviderModel,
    ref: BackendRef,
    entry: CatalogModel | None,
    family: Family | None,
    report: Report,
    model_report: Report,
) -> ResolvedBackend | None:
    provider = catalog.providers().get(ref.provider)
    if provider is None:
        report.at("provider").error(
            f'there is no provider "{ref.provider}"',
            f"{choices(ref.provider, ['local', *catalog.providers()])} `modelyard catalog` lists them.",
        )
        return None
    upstream, offer = _identify(model, ref, entry, report)
    api_format = _choose_format(model, ref, provider, offer, model_report)
    key = resolve_key(ref, report)
    if (address := resolve_address(ref, provider, report)) is None:
        return None
    origin, url_path = address
    key_address = base_url(origin, url_path or provider.base_path or "/v1")
    key = key or stored_key(ref, key_address, report)
    placement = place_in_cloud(ref, origin, url_path, upstream, model.api_format, report)
    provider, api_format = placement.adapt(provider), placement.api_format or api_format
    url_path = placement.root or url_path or provider.base_path
    url = base_url(origin, url_path or "/v1")
    reasoning = None
    if family is not None:
        reasoning = ReasoningControls(
            family,
            ref.provider,
            (offer.transport if offer else None) or provider.transport,
            report.section(ProviderDefaults).reasoning_effort,
            offer.modes if offer else (),
            offer.efforts_by_format.get(api_format, offer.efforts) if offer else (),
        )
    paths = placement.paths or resolve_paths(ref, provider, api_format, url_path, report)
    if model.api_format is None or is_responses_only(known_as(model) or upstream):
        paths |= path_for_responses(ref, provider, known_as(model) or upstream, url_path, report)
    if "responses" in paths and not provider.continues_raw_prompts:
        paths.pop("completions", None)  # a provider may have the route, but not for such a model
    headers = resolve_headers(ref, provider, key)
    traits: dict[str, object] = {
        "provider": ref.provider,
        "api_format": api_format,
        "upstream model ID": upstream,
        "scheme": origin.is_tls,
        "kind of host (IP address or name)": origin.is_ip_address,
        "TLS host name": origin.is_tls and origin.host,
        "base path": url_path or "/v1",
        "credential": (ref.api_key or ref.api_key_env or key, placement.spec),
        "auth_header and auth_prefix": auth_scheme(ref, provider),
        "extra_headers": ref.extra_headers,
        "forward_headers": frozenset(ref.forward_headers),
        "api_version": ref.api_version,
        "chat_path": ref.chat_path,
    }
    weight, auth = ref.weight or 1, auth_scheme(ref, provider)
    forwarded = frozenset(map(str.encode, ref.forward_headers))
    spec = BackendSpec(
        name,
        ref.provider,
        origin,
        upstream,
        paths,
        headers,
        key,
        weight,
        reasoning,
        auth,
        url,
        forwarded_headers=forwarded,
        key_address=key_address,
        cloud=placement.spec,
    )
    return ResolvedBackend(spec, reasoning, offer, traits)


def _identify(
    model: ProviderModel, ref: BackendRef, entry: CatalogModel | None, report: Report
) -> tuple[str, Offer | None]:
    """What the backend calls the model, and the catalog's offer if that is the one meant."""
    written = model.external_model_ids.get(ref.provider) or model.provider_model_id
    offer = entry.served.get(ref.provider) if entry else None
    if written:
        return written, offer if offer and (offer.id == written or offer.needs_deployment_name) else None
    if entry and offer is None:
        report.at("provider").error(
            f"the catalog does not know what {ref.provider} calls {model.catalog}",
            f"Add provider_model_id, or use one of: {', '.join(entry.served)}.",
        )
    elif offer and offer.needs_deployment_name:
        report.at("provider").error(
            f"{ref.provider} serves {model.catalog} under a deployment name", "Add it as provider_model_id."
        )
    return offer.id if offer else model.name, offer


def _choose_format(
    model: ProviderModel, ref: BackendRef, provider: Provider, offer: Offer | None, report: Report
) -> ApiFormat:
    offered = (offer and offer.formats) or provider.formats
    if model.api_format is None:
        return provider.formats[0] if provider.formats[0] in offered else offered[0]
    if model.api_format not in offered:
        subject = f" for {model.catalog}" if model.api_format in provider.formats else ""
        generic = "anthropic-compatible" if model.api_format == "anthropic" else "openai-compatible"
        report.at("api_format").strict(
            f"the provider {ref.provider} does not speak {model.api_format}{subject}",
            f"Use {' or '.join(offered)}, or provider: {generic}.",
        )
    return model.api_format


def _check_pool(backends: dict[int, ResolvedBackend], report: Report) -> None:
    pool = [(index, each.spec.name, each.traits) for index, each in backends.items() if each.traits]
    for index, name, traits in pool[1:]:
        _, first_name, first = pool[0]
        if differing := [trait for trait in first if first[trait] != traits[trait]]:
            report.at("backend_refs", index).strict(
                f"the replicas {first_name} and {name} cannot share a pool: "
                f"they differ in {', '.join(differing)}",
                "Make them two models, and list both in a decision with fallback.",
            )
