"""A deployment's `litellm_params` as a backend: its address and credentials."""

import re
from collections.abc import Sequence
from typing import Any
from urllib.parse import urlsplit

from modelyard.config.importing.litellm.providers import KnownProvider
from modelyard.config.importing.litellm.variables import Variables
from modelyard.config.importing.rendering import variable_in
from modelyard.config.importing.source import Settings
from modelyard.config.prices.table import price_table

# Settings that the clouds' own libraries read from these variables.
_CLOUD_VARIABLES = {
    "aws_access_key_id": "AWS_ACCESS_KEY_ID",
    "aws_secret_access_key": "AWS_SECRET_ACCESS_KEY",
    "aws_session_token": "AWS_SESSION_TOKEN",
    "tenant_id": "AZURE_TENANT_ID",
    "client_id": "AZURE_CLIENT_ID",
    "client_secret": "AZURE_CLIENT_SECRET",
}


class Params:
    """A deployment's parameters, over those of its named credential and the defaults."""

    def __init__(self, layers: Sequence[Settings], variables: Variables) -> None:
        self._layers, self.variables = layers, variables

    def __contains__(self, key: str) -> bool:
        return any(key in layer for layer in self._layers)

    def holder(self, key: str) -> Settings:
        holders = [layer for layer in self._layers if key in layer] or [self._layers[0]]
        for overridden in holders[1:]:
            overridden.take(key)
        return holders[0]

    def value(self, key: str) -> str | None:
        return self.variables.value(self.holder(key), key)

    def number(self, key: str) -> float | None:
        return self.variables.number(self.holder(key), key)

    def lose(self, key: str, message: str, remedy: str = "") -> None:
        self.holder(key).lose(key, message, remedy)


def backend_of(known: KnownProvider, model: str, params: Params) -> dict[str, Any]:
    backend: dict[str, Any] = {"provider": known.provider, "base_url": _address(known, params)}
    key = params.value("api_key")
    if key is None and known.key_variable and "tenant_id" not in params:
        key = params.variables.named(known.key_variable)
    if token := params.value("azure_ad_token"):
        key = token
        backend |= {"auth_header": "Authorization", "auth_prefix": "Bearer"}
    backend |= {"api_key_env": name} if (name := variable_in(key)) else {"api_key": key}
    if adapt := _ADAPTERS.get(known.provider):
        adapt(backend, model, params)
    params.holder("api_version").not_needed("api_version")
    _report_cloud_credentials(params)
    return backend | {"extra_headers": _headers(params)}


def _address(known: KnownProvider, params: Params) -> str | None:
    variables = params.variables
    address = params.value("api_base") or params.value("base_url")
    if address is None and known.address_variable:
        address = variables.named(known.address_variable, known.address)
    elif address is None and known.provider == "openai":
        names = ("OPENAI_BASE_URL", "OPENAI_API_BASE")
        address = next((variables.named(name) for name in names if name in variables.defined), None)
    address = (address or known.address).rstrip("/")
    return re.sub(r"/(chat/completions|embeddings|messages)$", "", address) or None


def _headers(params: Params) -> dict[str, str | None]:
    headers = {"OpenAI-Organization": params.value("organization")} if _has_one_organization(params) else {}
    for key in ("headers", "extra_headers"):
        section = params.holder(key).section(key)
        headers |= {name: params.variables.value(section, name) for name in section}
    return headers


def _has_one_organization(params: Params) -> bool:
    if isinstance(params.holder("organization").take("organization"), list):
        params.lose(
            "organization", "a list of organizations is not carried over", "Write a deployment for each."
        )
        return False
    return True


def _path(address: str | None) -> str | None:
    """None if there is no address, or if a variable or a mistake hides its path."""
    try:
        return urlsplit(address).path if address and "://" in address and not address.endswith("}") else None
    except ValueError:
        return None


def _is_sold_by(provider: str, model: str) -> bool:
    """LiteLLM prices such a model by its name behind any proxy, and here a generic backend may be free."""
    return "gpt-oss" not in model and price_table().find(provider, model) is not None


def _openai(backend: dict[str, Any], model: str, params: Params) -> None:
    address = backend["base_url"]
    if address == "https://api.openai.com/v1":
        backend["base_url"] = None
    elif address:
        if not _is_sold_by("openai", model):
            backend["provider"] = "openai-compatible"
        if "*" in model:
            params.lose(
                "model",
                "at an address of your own, these models have no prices",
                "If it leads to OpenAI, change the backend's provider to openai.",
            )
        if _path(address) == "":  # here such an address gets /v1, and there it does not
            backend["chat_path"] = "/chat/completions"


def _anthropic(backend: dict[str, Any], model: str, params: Params) -> None:
    address = backend["base_url"]
    if address and address.removesuffix("/v1") == "https://api.anthropic.com":
        backend["base_url"] = None
    elif address:
        if not ("*" in model or _is_sold_by("anthropic", model)):
            backend["provider"] = "anthropic-compatible"
        _end_in_v1(backend, model, params)


def _end_in_v1(backend: dict[str, Any], model: str, params: Params) -> None:
    if (path := _path(backend["base_url"])) and not path.endswith("/v1"):
        backend["base_url"] += "/v1"


def _gemini(backend: dict[str, Any], model: str, params: Params) -> None:
    address = backend["base_url"] or ""
    if re.fullmatch(r"https://generativelanguage\.googleapis\.com(/v1\w*)?", address):
        backend["base_url"] = None
    elif address and not address.endswith("/openai"):
        params.lose(
            "api_base",
            "Gemini is called through its OpenAI-compatible API, which this address may lack",
            "Check the model's base_url.",
        )


def _cloudflare(backend: dict[str, Any], model: str, params: Params) -> None:
    if address := backend["base_url"]:
        backend["base_url"] = re.sub(r"/ai/run$", "/ai/v1", address)
    else:
        account = params.variables.named("CLOUDFLARE_ACCOUNT_ID")
        backend["base_url"] = f"https://api.cloudflare.com/client/v4/accounts/{account}/ai/v1"


def _azure(backend: dict[str, Any], model: str, params: Params) -> None:
    address, _, query = (backend["base_url"] or "").partition("?")
    backend["base_url"] = re.sub(r"(/openai)?/?$|/(chat/completions|embeddings)$", "", address)
    version = params.value("api_version") or next(iter(re.findall(r"api-version=([\w-]+)", query)), None)
    backend["api_version"] = None if version in ("v1", "latest") else version
    path = _path(backend["base_url"])
    if path and "/openai/" not in path:  # a gateway before Azure; here a path is taken as whole
        backend["base_url"] += _azure_path(address, model, backend["api_version"])
    if ".azure." not in address:
        _sign_at_any_address(backend)


def _azure_path(address: str, model: str, version: str | None) -> str:
    if "gateway.ai.cloudflare.com" in address:
        return f"/{model}"
    return f"/openai/deployments/{model}" if version and "*" not in model else "/openai/v1"


def _foundry(backend: dict[str, Any], model: str, params: Params) -> None:
    written = backend["base_url"] or ""
    address = re.sub(r"/(models|anthropic(/v1)?)(/chat/completions)?(\?.*)?$", "", written)
    if "claude" in model.lower():
        backend |= {"provider": "anthropic-compatible", "base_url": f"{address}/anthropic/v1"}
    elif re.search(r"\.(models\.ai|inference\.ai)\.azure\.com", address):  # one model's own endpoint
        backend |= {"provider": "openai-compatible", "base_url": address}
    else:
        backend |= {"provider": "azure-openai", "base_url": address}


def _bedrock(backend: dict[str, Any], model: str, params: Params) -> None:
    backend["base_url"] = backend["base_url"] or params.value("aws_bedrock_runtime_endpoint")
    backend["region"] = params.value("aws_region_name") or params.variables.named("AWS_REGION_NAME")
    backend["profile"] = params.value("aws_profile_name")
    _sign_at_any_address(backend)
    if not re.search(r"claude|openai\.", model):
        params.lose(
            "model",
            "Bedrock is called by Messages or Chat Completions, and not by Converse or InvokeModel",
            "Check that AWS serves this model that way.",
        )


def _vertex(backend: dict[str, Any], model: str, params: Params) -> None:
    variables = params.variables
    backend["project"] = params.value("vertex_project") or params.value("vertex_ai_project")
    if backend["project"] is None and "VERTEXAI_PROJECT" in variables.defined:
        backend["project"] = variables.named("VERTEXAI_PROJECT")
    region = params.value("vertex_location") or params.value("vertex_ai_location")
    backend["region"] = region or variables.named("VERTEXAI_LOCATION", "us-central1")
    credentials = params.value("vertex_credentials") or ""
    if credentials.startswith("{"):
        params.lose(
            "vertex_credentials", "a key in the file is not carried over", "Save it, as credentials_file."
        )
    elif credentials and variable_in(credentials) != "GOOGLE_APPLICATION_CREDENTIALS":
        backend["credentials_file"] = credentials
    if re.search("embed|imagen", model):
        params.lose(
            "model", "Vertex AI is called by its OpenAI-compatible API", "Check that it serves this model."
        )
    _sign_at_any_address(backend)


def _sign_at_any_address(backend: dict[str, Any]) -> None:
    if backend["base_url"] and not (backend.get("api_key") or backend.get("api_key_env")):
        backend["cloud_auth"] = True


def _report_cloud_credentials(params: Params) -> None:
    for key, variable in _CLOUD_VARIABLES.items():
        if (value := params.value(key)) and variable_in(value) != variable:
            params.lose(key, "the cloud's credentials come from the environment", f"Set {variable} to this.")
    if "aws_role_name" in params:
        params.lose(
            "aws_role_name", "a role is taken from an AWS profile", "Name one that has role_arn as profile."
        )


_ADAPTERS = {
    "openai": _openai,
    "anthropic": _anthropic,
    "ollama": _end_in_v1,
    "gemini": _gemini,
    "cloudflare-workers-ai": _cloudflare,
    "azure-openai": _azure,
    "microsoft-foundry": _foundry,
    "bedrock": _bedrock,
    "vertex-ai": _vertex,
}
