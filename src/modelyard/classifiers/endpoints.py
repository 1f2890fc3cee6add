"""Turns an external model's address into something that delivery can call."""

import os

from modelyard.base.problems import UserError
from modelyard.config.origin import split_url
from modelyard.config.schema.models.reliability import Reliability
from modelyard.config.schema.services.model_catalog import EmbeddingEndpoint, ExternalModel
from modelyard.config.specs import BackendSpec, Card
from modelyard.delivery.backend import Endpoint
from modelyard.delivery.http.pool import ConnectionPool
from modelyard.delivery.model import Model
from modelyard.delivery.replicas.replica import Replica


def model_at(url: str, name: str = "", key: str = "", *, is_private: bool = False, retries: int = 0) -> Model:
    try:
        origin, path = split_url(url)
    except ValueError as error:
        raise UserError(f"An external model's address cannot be used: {error}.") from error
    if not (key.isascii() and key.isprintable()):
        raise UserError(f"The key for {origin.host} holds a character that no key has. Copy it again.")
    root = path or "/v1"
    paths = {
        "chat": f"{root}/chat/completions",
        "embeddings": f"{root}/embeddings",
        "classify": f"{path.removesuffix('/classify')}/classify",
    }
    headers = {b"authorization": f"Bearer {key}".encode()} if key else {}
    spec = BackendSpec(origin.host, "external", origin, name, paths, headers, key or None)
    backend = Endpoint(spec, ConnectionPool(origin), is_private=is_private)
    reliability = Reliability(retry_count=retries, retry_on="5xx,reset,connect-failure")
    return Model(name or origin.host, [Replica(backend)], Card(), reliability=reliability)


def external_model(external: ExternalModel) -> Model:
    endpoint = external.llm_endpoint
    url = endpoint.address
    if "://" not in url:
        host = f"[{url}]" if url.count(":") > 1 and not url.startswith("[") else url
        url = f"{endpoint.protocol}://{host}" + (f":{endpoint.port}" if endpoint.port else "")
    key = external.access_key.get_secret_value().strip() if external.access_key else ""
    return model_at(url, external.llm_model_name, key, is_private=external.private)


def embedding_model(endpoint: EmbeddingEndpoint) -> Model:
    key = os.environ.get(endpoint.api_key_env, "").strip()
    if endpoint.api_key_env and not key:
        raise UserError(f"The embedding endpoint's key is missing. Set {endpoint.api_key_env}.")
    return model_at(
        endpoint.base_url, endpoint.model, key, is_private=endpoint.private, retries=endpoint.max_retries
    )
