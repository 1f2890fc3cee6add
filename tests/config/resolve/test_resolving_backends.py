import pytest

from modelyard.config import catalog
from modelyard.config.origin import Origin
from tests.config.documents import LOOPBACK, load, one_model, only_error, spec_of

AZURE = {
    "provider": "azure-openai",
    "base_url": "https://a.test/openai/deployments/d",
    "api_version": "2024-10-21",
}


@pytest.mark.parametrize(
    ("ref", "api_format", "origin", "dialect", "path"),
    [
        (LOOPBACK, None, Origin("127.0.0.1", 8000), "chat", "/v1/chat/completions"),
        ({"endpoint": "[::1]:9/api/"}, None, Origin("::1", 9), "chat", "/api/chat/completions"),
        ({"endpoint": "A.test", "protocol": "https"}, "responses", Origin("a.test", 443, True), "responses",
         "/v1/responses"),
        ({"provider": "anthropic"}, None, Origin("api.anthropic.com", 443, True), "messages", "/v1/messages"),
        ({"provider": "perplexity", **LOOPBACK}, None, Origin("127.0.0.1", 8000), "chat", "/v1/sonar"),
        ({"endpoint": "a.test/v2", "chat_path": "/ask?x=1"}, None, Origin("a.test", 80), "chat", "/ask?x=1"),
        (AZURE, None, Origin("a.test", 443, True), "chat",
         "/openai/deployments/d/chat/completions?api-version=2024-10-21"),
        ({"provider": "azure-openai", "base_url": "https://a.test/"}, None, Origin("a.test", 443, True),
         "chat", "/openai/v1/chat/completions"),
        (AZURE, "responses", Origin("a.test", 443, True), "responses", "/openai/v1/responses"),
    ],
)  # fmt: skip
def test_the_address_and_the_favourite_path(ref, api_format, origin, dialect, path):
    (backend,) = spec_of(ref, api_format=api_format).backends
    assert backend.origin == origin
    assert next(iter(backend.paths.items())) == (dialect, path)


def test_only_engines_continue_raw_prompts():
    assert spec_of().backends[0].traits.is_engine
    assert not spec_of({"provider": "openai"}).backends[0].traits.is_engine


@pytest.mark.parametrize(
    ("ref", "headers"),
    [
        ({**LOOPBACK, "api_key": "k", "api_key_env": "THE_KEY"}, {b"authorization": b"Bearer k"}),
        ({**LOOPBACK, "api_key_env": "THE_KEY"}, {b"authorization": b"Bearer from-env"}),
        ({**LOOPBACK, "api_key": "k", "auth_header": "X-Key", "auth_prefix": ""}, {b"x-key": b"k"}),
        (
            {"provider": "anthropic", "api_key": "k"},
            {b"x-api-key": b"k", b"anthropic-version": b"2023-06-01"},
        ),
        ({"provider": "anthropic", "extra_headers": {"Anthropic-Version": 2}}, {b"anthropic-version": b"2"}),
    ],
)
def test_headers(monkeypatch, ref, headers):
    monkeypatch.setenv("THE_KEY", "from-env\n")
    assert spec_of(ref).backends[0].headers == headers


def test_an_unset_key_variable_is_named_but_lets_the_document_load():
    (warning,) = load(one_model({**LOOPBACK, "api_key_env": "NOT_SET_ANYWHERE"})).warnings
    assert "NOT_SET_ANYWHERE is not set" in warning.message


@pytest.mark.parametrize(
    ("fields", "upstream"),
    [
        ({}, "m"),
        ({"provider_model_id": "p", "external_model_ids": {"openai": "o"}}, "p"),
        ({"provider_model_id": "p", "external_model_ids": {"vllm": "v"}}, "v"),
        ({"catalog": "qwen/qwen3.8-27b"}, "Qwen/Qwen3.8-27B"),
        ({"catalog": "qwen/qwen3.8-27b", "provider_model_id": "p"}, "p"),
    ],
)
def test_what_the_backend_calls_the_model(fields, upstream):
    assert spec_of(**fields).backends[0].model == upstream


def test_the_catalogs_price_applies_only_to_its_own_offer_and_yields_to_a_written_one():
    ref, name = {"provider": "compactifai"}, "qwen/qwen3.8-27b"
    assert spec_of(ref, catalog=name).pricing.rates().completion == 2
    assert spec_of(ref, catalog=name, provider_model_id="other").pricing.rates() is None
    assert spec_of(ref, catalog=name, pricing={"completion_per_1m": 1}).pricing.rates().completion == 1


@pytest.mark.parametrize(
    ("ref", "fields", "key", "words"),
    [
        ({"provider": "vllm"}, {}, "backend_refs[0]", "no address"),
        ({**LOOPBACK, "base_url": "http://a.test"}, {}, "base_url", "both"),
        ({"endpoint": "a.test:99999"}, {}, "endpoint", "port"),
        ({"endpoint": "::1:8000"}, {}, "endpoint", "brackets"),
        ({"endpoint": "ftp://a.test"}, {}, "endpoint", "http or https"),
        ({"endpoint": "a.test/v1 HTTP/1.1"}, {}, "endpoint", "spaces"),
        ({"endpoint": "http://a.test", "protocol": "https"}, {}, "protocol", "encrypted"),
        ({**LOOPBACK, "chat_path": "/a\r\nx: y"}, {}, "chat_path", "request path"),
        ({**AZURE, "api_version": "1&x=y"}, {}, "api_version", "version"),
        ({**LOOPBACK, "auth_prefix": "a\nb"}, {}, "auth_prefix", "line breaks"),
        ({**LOOPBACK, "auth_header": "a b"}, {}, "auth_header", "header name"),
        ({**LOOPBACK, "extra_headers": {"Content-Length": "1"}}, {}, "Content-Length", "itself"),
        (LOOPBACK, {"name": "a\nb"}, "name", "control characters"),
        ({"provider": "groq"}, {"api_format": "anthropic"}, "api_format", "does not speak anthropic"),
        (LOOPBACK, {"catalog": "openai/gpt-5.6-soll"}, "catalog", '"openai/gpt-5.6-sol"'),
        (LOOPBACK, {"catalog": "openai/gpt-5.6-sol"}, "provider", "Add provider_model_id"),
        (AZURE, {"catalog": "openai/gpt-6-astra"}, "provider", "deployment name"),
        (LOOPBACK, {"pricing": {"prompt_per_1m": -1}}, "prompt_per_1m", "greater than or equal to 0"),
    ],
)
def test_an_invalid_backend_is_refused_by_name(ref, fields, key, words):
    problem = only_error(one_model(ref, **fields))
    assert problem.key.endswith(key)
    assert words in str(problem)


def test_https_to_an_ip_address_is_refused_only_behind_envoy():
    document = one_model({"endpoint": "https://127.0.0.1"})
    assert load(document).warnings == ()
    assert "IP address" in only_error(document, gateway="extproc").message


def test_replicas_may_differ_in_host_port_and_weight():
    backends = spec_of({**LOOPBACK, "weight": 0}, {"endpoint": "127.0.0.2:1/v1", "weight": 3}).backends
    assert [(each.name, each.weight) for each in backends] == [("backend-1", 1), ("backend-2", 3)]


@pytest.mark.parametrize(
    ("other", "differing"),
    [
        ({"provider": "sglang"}, "provider"),
        ({"endpoint": "localhost:1"}, "kind of host (IP address or name)"),
        ({"endpoint": "127.0.0.1/api"}, "base path"),
        ({"protocol": "https"}, "scheme, TLS host name"),
        ({"api_key": "secret"}, "credential"),
        ({"extra_headers": {"a": "secret"}, "chat_path": "/c"}, "extra_headers, chat_path"),
    ],
)
def test_a_pool_that_disagrees_is_refused_with_the_fields(other, differing):
    assert only_error(one_model(LOOPBACK, LOOPBACK | other)).message.endswith(f"differ in {differing}")


def test_a_local_model_joins_any_pool(tmp_path):
    document = one_model({"provider": "local"}, {"provider": "openai"}, provider_model_id="small")
    assert "small.kcpps" in only_error(document, models_dir=tmp_path).message
    (tmp_path / "small.kcpps").write_text("{}")
    local, _ = load(document, models_dir=tmp_path).models["m"].backends
    assert (local.origin, local.model) == (None, "small")


def test_a_model_needs_a_backend_once_there_are_listeners():
    document = one_model(backend_refs=[])
    assert load(document, gateway="extproc").warnings == ()
    assert "no backend" in only_error({**document, "listeners": [{"port": 1}]}).message


def test_a_pattern_alias_answers_for_the_names_it_matches():
    document = one_model(name="claude-*")
    document["providers"]["defaults"] = {"model": "claude-opus"}
    assert load(document).models["claude-*"].backends[0].model == "claude-*"


def test_specs_are_equal_across_loads_until_something_changes(monkeypatch):
    document = one_model({"provider": "openrouter", "api_key_env": "THE_KEY"}, catalog="qwen/qwen3.8-27b")
    monkeypatch.setenv("THE_KEY", "one")
    first = load(document).models
    assert load(document).models == first
    monkeypatch.setenv("THE_KEY", "two")
    assert load(document).models != first


def test_every_offer_in_the_catalog_resolves():
    models = [
        {
            "name": f"{name} on {provider}",
            "catalog": name,
            "provider_model_id": "deployment" if offer.needs_deployment_name else None,
            "backend_refs": [{"provider": provider, **LOOPBACK}],
        }
        for name, model in catalog.models().items()
        for provider, offer in model.served.items()
    ]
    config = load({"providers": {"models": models}})
    assert (len(config.models), config.warnings) == (len(models), ())
    assert all("text" in spec.card.capabilities for spec in config.models.values())
