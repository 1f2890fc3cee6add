"""Other people's documents load and serve, once every address in them is a mock's."""

import shutil

import pytest
from ruamel.yaml import YAML

from modelyard.config.load import load_config
from modelyard.delivery.http.pool import ConnectionPool
from tests.support.dialects import answers
from tests.support.needs import samples

COMPLETE = [
    *("agent", "authz-rbac", "crd-base", "domains-istio", "exhaustive", "fallback.values", "feedback"),
    *("loopers", "multi-provider", "privacy", "remote-embedding", "routing-strategies.values", "starter"),
    "two-protocols",
]
OTHER_SERVICES = {
    *("observability", "management_api", "startup_status", "looper", "mcp", "vector_store", "state_store"),
    *("store_backend", "backend_type", "redis", "valkey", "postgres", "milvus", "qdrant", "memory"),
}
QUESTIONS = ["What is the derivative of x squared?", "Write a Python function that sorts a list."]


async def any_service(served):
    if served.method == "GET":
        return await served.respond({})
    if "embeddings" in served.path:
        return await served.respond({"data": [{"embedding": [1, len(it)]} for it in served.json["input"]]})
    speaks = next((name for name in ("messages", "responses") if name in served.path), "chat")
    return await answers(speaks, calls=[])(served)


def read_sample(name):
    tree = YAML(typ="safe").load(samples(f"v0.3/{name}.yaml"))
    return tree.get("configOverride") or tree.get("config") or tree


def point_at(backend, tree):
    for model in tree["providers"].get("models") or ():
        usual = {"provider": "anthropic"} if model.get("api_format") == "anthropic" else {}
        for ref in model.setdefault("backend_refs", [usual]):
            ref.pop("base_url", None)
            ref |= {"endpoint": backend.endpoint, "protocol": "http"}
    catalog = tree.get("global", {}).get("model_catalog", {})
    for external in catalog.get("external", ()):
        external["llm_endpoint"] = {"address": "127.0.0.1", "port": backend.port}
    if endpoint := catalog.get("embeddings", {}).get("semantic", {}).get("endpoint"):
        endpoint |= {"base_url": f"http://{backend.endpoint}/v1", "api_key_env": ""}
    tree.pop("listeners", None)
    tree.get("global", {}).get("router", {}).pop("config_source", None)  # tests/kube has the API server
    drop_other_services(tree.get("global", {}))
    return tree


def drop_other_services(section):
    for key, value in list(section.items()):
        if key in OTHER_SERVICES:
            del section[key]
        elif isinstance(value, dict):
            drop_other_services(value)


@pytest.fixture
async def mock(start_backend, monkeypatch):
    backend, make_pool = await start_backend(any_service), ConnectionPool.__init__

    def to_the_mock_only(pool, origin):
        assert (origin.host, origin.port) == ("127.0.0.1", backend.port)
        make_pool(pool, origin)

    monkeypatch.setattr(ConnectionPool, "__init__", to_the_mock_only)
    return backend


@pytest.mark.parametrize("name", COMPLETE)
def test_it_validates_as_it_is(name):
    assert load_config(samples(f"v0.3/{name}.yaml")).document.version == "v0.3"


@pytest.mark.parametrize("name", COMPLETE)
async def test_it_serves(serve, mock, tmp_path, name):
    shutil.copytree(samples("v0.3/knowledge_bases"), tmp_path / "knowledge_bases")
    gateway = await serve(point_at(mock, read_sample(name)))
    config = gateway.service.config
    for model in [*gateway.service.gateway.snapshot.router.routed_names(), *config.models]:
        for question in QUESTIONS:
            response = await gateway.chat(model, messages=[{"role": "user", "content": question}])
            assert response.status_code == 200, (model, response.text)
