"""Bedrock, Vertex AI and Azure: the address of a model there, and whether to use the cloud's credentials.

Nothing here loads a vendor's library or contacts anything.
"""

import os
import re
from dataclasses import dataclass
from urllib.parse import quote

from msgspec.structs import replace

from modelyard.config import catalog
from modelyard.config.catalog import ApiFormat, Provider
from modelyard.config.identity import (
    OWN_PROJECT,
    Cloud,
    CloudIdentity,
    CloudSpec,
    how_to_install,
    is_installed,
)
from modelyard.config.origin import Origin
from modelyard.config.report import Report
from modelyard.config.schema.models.providers import CLOUD_NAME, BackendRef
from modelyard.protocols.clouds import VERTEX_MODEL

_CLOUDS: dict[str, Cloud] = {
    "bedrock": "aws",
    "vertex-ai": "google",
    "azure-openai": "azure",
    "microsoft-foundry": "azure",
}
_SETTINGS: dict[Cloud | None, tuple[str, ...]] = {
    "aws": ("cloud_auth", "region", "profile"),
    "google": ("cloud_auth", "region", "project", "credentials_file"),
    "azure": ("cloud_auth",),
    None: (),
}
# The cloud's own hosts. The group, where it takes part, is the region.
_OWN_HOSTS: dict[Cloud, str] = {
    "aws": r"(?:[\w-]+\.)?bedrock-(?:runtime|mantle)(?:-fips)?\.([\w-]+)\.(?:vpce\.)?"
    r"(?:amazonaws\.(?:com|com\.cn|eu)|api\.aws)",
    "google": r"(?:([\w-]+)-aiplatform|aiplatform\.(\w+)\.rep|aiplatform)\.googleapis\.com",
    "azure": r"[\w-]+\.(?:openai|cognitiveservices|services\.ai)\.azure\.(?:com|us|cn)",
}
_REGION_VARIABLES = {"aws": ("AWS_REGION", "AWS_DEFAULT_REGION"), "google": ("GOOGLE_CLOUD_LOCATION",)}
_AWS_DOMAINS = {"cn": "amazonaws.com.cn", "eusc": "amazonaws.eu"}
_AZURE_DOMAINS = {"us": "us", "cn": "cn"}
# Bedrock Mantle serves these under /openai/v1, and the others under /v1.
_is_under_openai_on_mantle = re.compile(r"openai\.gpt-(?!oss)|google\.gemma-[4-9]|xai\.").match


@dataclass(frozen=True)
class CloudPlacement:
    """What a cloud decides about a backend. An empty field is left to the catalog."""

    root: str = ""
    api_format: ApiFormat | None = None
    paths: dict[str, str] | None = None
    spec: CloudSpec | None = None

    def adapt(self, provider: Provider) -> Provider:
        """Claude in a cloud takes Anthropic's version header, and on Bedrock its header for a key."""
        if self.api_format != "anthropic":
            return provider
        own = catalog.providers()["anthropic"]
        if self.paths is None:
            provider = replace(provider, auth_header=own.auth_header, auth_prefix=own.auth_prefix)
        return replace(provider, headers=own.headers, transport=own.transport)


def default_address(ref: BackendRef) -> str | None:
    cloud = _CLOUDS.get(ref.provider)
    if cloud == "aws" and (region := _region(ref, cloud)):
        domain = _AWS_DOMAINS.get(region.partition("-")[0], "amazonaws.com")
        return f"https://bedrock-runtime.{region}.{domain}"
    if cloud == "google":
        region = _region(ref, cloud) or "global"
        hosts = {"global": "aiplatform", "us": "aiplatform.us.rep", "eu": "aiplatform.eu.rep"}
        return f"https://{hosts.get(region, f'{region}-aiplatform')}.googleapis.com"
    return None


def address_remedy(ref: BackendRef) -> str:
    return (
        "Add region, such as us-east-1."
        if _CLOUDS.get(ref.provider) == "aws"
        else "Add endpoint or base_url."
    )


def place_in_cloud(
    ref: BackendRef, origin: Origin, url_path: str, model: str, api_format: ApiFormat | None, report: Report
) -> CloudPlacement:
    """`url_path` and `api_format` are as the document has them, and may be empty."""
    cloud = _CLOUDS.get(ref.provider)
    for key in sorted({*_SETTINGS["aws"], *_SETTINGS["google"]} - {*_SETTINGS[cloud]}):
        if getattr(ref, key) is not None:
            report.at(key).warning(f"it has no effect with the provider {ref.provider}", "Remove it.")
    if cloud is None:
        return CloudPlacement()
    own_host = re.fullmatch(_OWN_HOSTS[cloud], origin.host)
    signs = _uses_credentials(ref, cloud, report, is_own_host=own_host is not None and origin.is_tls)
    region = (own_host and own_host.lastindex and own_host[own_host.lastindex]) or _region(ref, cloud)
    if api_format is None and ("/anthropic" in url_path if url_path else "claude" in model.lower()):
        api_format = "anthropic"
    if cloud == "aws":
        return _bedrock(ref, origin, url_path, model, api_format, region, signs, report)
    if cloud == "google":
        if not url_path and not (own_host or signs or ref.project):
            return CloudPlacement()  # a proxy, which has paths of its own
        return _vertex(ref, url_path, api_format, region or "global", signs, report)
    return _azure(ref, origin, url_path, model, signs)


def _region(ref: BackendRef, cloud: Cloud) -> str:
    return ref.region or _from_environment(*_REGION_VARIABLES.get(cloud, ()))


def _from_environment(*variables: str) -> str:
    values = (os.environ.get(each, "").strip() for each in variables)
    return next((each for each in values if re.fullmatch(CLOUD_NAME, each)), "")


def _uses_credentials(ref: BackendRef, cloud: Cloud, report: Report, *, is_own_host: bool) -> bool:
    """They open a whole account, so they go to another host only if the document says so."""
    headers = {name.lower() for name in ref.extra_headers}
    names_a_key = bool(ref.api_key or ref.api_key_env or ref.api_key_stored) or bool(
        headers & {"authorization", "api-key", "x-api-key", "x-goog-api-key"}
    )
    is_asked_for = ref.cloud_auth
    if is_asked_for is None and (
        ref.profile if cloud == "aws" else cloud == "google" and ref.credentials_file
    ):
        is_asked_for = True
    if is_asked_for and names_a_key:
        report.error("this backend has both a key and the cloud's credentials", "Keep one.")
    uses = is_own_host and not names_a_key if is_asked_for is None else is_asked_for
    if uses and not is_installed(cloud):
        report.at("provider").warning(
            f"with no key, {ref.provider} needs a library that is not installed", how_to_install(cloud)
        )
    return uses


def _bedrock(
    ref: BackendRef,
    origin: Origin,
    url_path: str,
    model: str,
    api_format: ApiFormat | None,
    region: str,
    signs: bool,
    report: Report,
) -> CloudPlacement:
    is_mantle = "bedrock-mantle" in origin.host
    if api_format == "anthropic":
        root = "/anthropic/v1" if url_path in ("", "/anthropic") else url_path
    else:
        root = url_path or ("/v1" if is_mantle and not _is_under_openai_on_mantle(model) else "/openai/v1")
    if signs and not region:
        report.error("a signature for Bedrock needs a region", "Add region, such as us-east-1.")
    identity = CloudIdentity("aws", "bedrock-mantle" if is_mantle else "bedrock", region, ref.profile)
    is_plain = not signs and api_format != "anthropic"
    return CloudPlacement(root, api_format, spec=None if is_plain else CloudSpec(identity if signs else None))


def _vertex(
    ref: BackendRef, url_path: str, api_format: ApiFormat | None, region: str, signs: bool, report: Report
) -> CloudPlacement:
    scope = "https://www.googleapis.com/auth/cloud-platform"
    identity = CloudIdentity("google", scope, credentials_file=ref.credentials_file) if signs else None
    project = ref.project or _from_environment("GOOGLE_CLOUD_PROJECT")
    if url_path in ("", "/v1", "/v1beta1"):
        if not (project or signs):
            report.error("a request to Vertex AI needs a project", "Add project.")
        url_path = f"{url_path or '/v1'}/projects/{project or OWN_PROJECT}/locations/{region}"
    location = re.match(r".*/projects/[^/]+/locations/[^/]+", url_path)
    if location and api_format == "anthropic":
        models = f"{location[0]}/publishers/anthropic/models"
        paths = {"messages": f"{models}/{VERTEX_MODEL}", "count_tokens": f"{models}/count-tokens:rawPredict"}
        return CloudPlacement(location[0], api_format, paths, CloudSpec(identity, is_claude_on_vertex=True))
    if location and location[0] == url_path:
        url_path += "/endpoints/openapi"
    publisher = "google/" if url_path.endswith("/endpoints/openapi") else ""
    return CloudPlacement(
        url_path, api_format, spec=CloudSpec(identity, publisher) if identity or publisher else None
    )


def _azure(ref: BackendRef, origin: Origin, url_path: str, model: str, signs: bool) -> CloudPlacement:
    domain = _AZURE_DOMAINS.get(origin.host.rpartition(".azure.")[2], "com")
    identity = CloudIdentity("azure", f"https://cognitiveservices.azure.{domain}/.default")
    # /openai/v1 refuses a dated version, which belongs to the API that names the deployment in its path.
    is_dated = ref.provider == "azure-openai" and (ref.api_version or "")[:1].isdigit()
    if is_dated and not url_path and "*" not in model:
        url_path = f"/openai/deployments/{quote(model, safe='')}"
    return CloudPlacement(url_path, spec=CloudSpec(identity) if signs else None)
