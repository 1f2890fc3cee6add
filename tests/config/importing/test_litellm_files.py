import json

import pytest
from ruamel.yaml import YAML
from typer.testing import CliRunner

from modelyard.base.problems import InvalidFile, UserError
from modelyard.cli.main import app
from modelyard.config.importing.conversion import convert_file
from modelyard.config.load import load_config, load_config_text


def deployment(name, model="gpt-4o", info=None, **params):
    return {"model_name": name, "litellm_params": {"model": model, **params}, "model_info": info}


@pytest.fixture
def imported(tmp_path):
    def convert(*deployments, text=None, **sections):
        file = tmp_path / "litellm.yaml"
        file.write_text(text or json.dumps({"model_list": deployments, **sections}, indent=1))
        converted = convert_file(file)
        losses = [each.located for each in converted.losses if "master_key" not in each.key]
        return YAML(typ="safe").load(converted.text) or {}, "\n".join(losses), converted.text

    return convert


def test_a_short_file_stays_short(imported):
    *_, text = imported(
        text="""
model_list:
  - model_name: chat
    litellm_params: {model: gpt-4o, rpm: 900, input_cost_per_token: 2.5e-6, output_cost_per_token: 0.00001}
  - model_name: chat
    litellm_params: {model: groq/llama, api_key: os.environ/SECOND_KEY, rpm: 300, tpm: 1_000_000}
  - {model_name: anthropic/*, litellm_params: {model: anthropic/*}}
litellm_settings: {fallbacks: [{chat: [anthropic/claude-sonnet-5]}], drop_params: True}
general_settings: {master_key: os.environ/MASTER}
"""
    )
    assert (
        text
        == """\
providers:
  models:
    - name: chat-openai
      provider_model_id: gpt-4o
      backend_refs: [{provider: openai, api_key_env: OPENAI_API_KEY}]
      limits: {requests_per_minute: 900}
      pricing: {prompt_per_1m: 2.5, completion_per_1m: 10}
    - name: chat-groq
      provider_model_id: llama
      backend_refs: [{provider: groq, api_key_env: SECOND_KEY}]
      limits: {requests_per_minute: 300, tokens_per_minute: 1000000}
    - name: "anthropic/*"
      provider_model_id: "*"
      backend_refs: [{provider: anthropic, api_key_env: ANTHROPIC_API_KEY}]

model_groups:
  chat: {models: [{model: chat-openai, weight: 3}, chat-groq], fallbacks: [anthropic/claude-sonnet-5]}

auth:
  admin_keys: ["${MASTER}"]
  require_key: true
"""
    )


AZURE = "https://east.openai.azure.com"


@pytest.mark.parametrize(
    ("params", "model", "backend"),
    [
        ({"model": "claude-x"}, "claude-x", {"provider": "anthropic", "api_key_env": "ANTHROPIC_API_KEY"}),
        (
            {"model": "org/x", "custom_llm_provider": "together_ai", "api_key": "a$b"},
            "org/x",
            {"provider": "together", "api_key": "a$$b"},
        ),
        (
            {"model": "ollama_chat/q:8b"},
            "q:8b",
            {"provider": "ollama", "base_url": "${OLLAMA_API_BASE:-http://localhost:11434}"},
        ),
        (
            {"model": "anthropic/x", "api_base": "https://proxy.test/anthropic/", "api_key": "k"},
            "x",
            {
                "provider": "anthropic-compatible",
                "base_url": "https://proxy.test/anthropic/v1",
                "api_key": "k",
            },
        ),
        (
            {"model": "azure/x", "api_base": f"{AZURE}/", "api_version": "2024-10-21", "tenant_id": "t"},
            "x",
            {"provider": "azure-openai", "base_url": AZURE, "api_version": "2024-10-21"},
        ),
        (
            {
                "model": "azure/x",
                "api_base": f"{AZURE}/openai/deployments/y/chat/completions?api-version=2025-01",
            },
            "x",
            {
                "provider": "azure-openai",
                "base_url": f"{AZURE}/openai/deployments/y",
                "api_key_env": "AZURE_API_KEY",
                "api_version": "2025-01",
            },
        ),
        (
            {"model": "bedrock/converse/us.anthropic.claude-x:0", "aws_region_name": "us-west-2"},
            "us.anthropic.claude-x:0",
            {"provider": "bedrock", "region": "us-west-2"},
        ),
        (
            {"model": "vertex_ai/gemini-x", "vertex_project": "ours", "vertex_location": "europe-west4"},
            "gemini-x",
            {"provider": "vertex-ai", "project": "ours", "region": "europe-west4"},
        ),
    ],
)
def test_a_deployment_becomes_a_backend_that_loads(imported, params, model, backend):
    document, _, text = imported(deployment("m", **params))
    assert document["providers"]["models"] == [
        {"name": "m", "provider_model_id": model, "backend_refs": [backend]}
    ]
    assert [each for each in load_config_text(text).warnings if "not set" not in each.message] == []


@pytest.mark.parametrize(
    "name", ["3.10", "no", "a: b", "007", "null", "é #1", "{x}", "2024-01-01", "5$ model"]
)
def test_names_stay_as_they_are(imported, name):
    assert [*load_config_text(imported(deployment(name))[2]).models] == [name]


@pytest.mark.parametrize("strategy", ["least-busy", "latency-based-routing", "cost-based-routing"])
def test_a_strategy_becomes_a_selector(imported, strategy):
    *_, text = imported(deployment("m"), deployment("m"), router_settings={"routing_strategy": strategy})
    assert load_config_text(text).document.model_groups["m"].algorithm.type == "multi_factor"


def test_tiers_and_default_fallbacks_are_tried_in_order(imported):
    tiers = [deployment("m", order=order) for order in (1, 2, 2)]
    document, _, text = imported(*tiers, deployment("m-1"), litellm_settings={"default_fallbacks": ["m-1"]})
    assert document["model_groups"] == {
        "m": {"models": ["m-1-2"], "fallbacks": ["m-order-2", "m-1"]},
        "m-order-2": {"models": ["m-2", "m-3"]},
    }
    load_config_text(text)


def test_retries_and_timeouts_are_written_once(imported):
    *_, text = imported(deployment("a"), deployment("b"), router_settings={"num_retries": 3, "timeout": 30})
    models = load_config_text(text).document.providers.models
    assert [(each.reliability.retry_count, each.reliability.per_try_timeout) for each in models] == [
        (3, 30)
    ] * 2
    assert text.count("retry_count") == 1


def test_includes_credentials_and_the_files_own_variables_are_followed(imported, tmp_path):
    more = {"model_list": [deployment("m", litellm_credential_name="ours")], "include": ["litellm.yaml"]}
    (tmp_path / "more.yaml").write_text(json.dumps(more))
    credentials = [
        {"credential_name": name, "credential_values": {"api_key": "os.environ/K"}} for name in ("ours", "x")
    ]
    document, losses, _ = imported(
        include=["more.yaml"], credential_list=credentials, environment_variables={"K": "k"}
    )
    assert document["providers"]["models"][0]["backend_refs"] == [{"provider": "openai", "api_key": "k"}]
    assert losses == ""


def test_what_is_lost_is_listed_with_its_line_and_no_secret(imported):
    document, losses, _ = imported(
        deployment("odd", "watsonx/granite", api_key="SECRET"),
        deployment("m", "bedrock/x", aws_region_name="us-east-1", aws_secret_access_key="SECRET", num_ctx=8),
        deployment("n", novelty="SECRET"),
        guardrails=[{"guardrail_name": "pii"}],
        general_settings={"database_url": "postgres://u:SECRET@db"},
        litellm_settings={
            "fallbacks": [{"m": ["odd"]}],
            "callbacks": ["langfuse", "prometheus"],
            "max_budget": 5,
        },
    )
    assert [each["name"] for each in document["providers"]["models"]] == ["m", "n"]
    for words in (
        'litellm.yaml:6: model_list[0].litellm_params.model: this deployment of "odd" is left out',
        *("Set AWS_SECRET_ACCESS_KEY", "num_ctx", "novelty", "guardrails: REQUESTS ARE NOT CHECKED"),
        *("database_url", 'the fallback "odd"', "langfuse", "max_budget"),
    ):
        assert words in losses
    assert "SECRET" not in losses.replace("AWS_SECRET", "")
    assert "prometheus" not in losses


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("model_list: {model_name: a}", "must be a list"),
        (
            "model_list:\n- model_name: a\n  model_info: {}\n- litellm_params: {model: gpt-4o}",
            "needs model_name",
        ),
        ("model_list: []\nrouter_settings: [a]", "must be a mapping"),
        ("providers: {models: []}", "not a file that can be imported"),
    ],
)
def test_a_misshapen_file_is_refused(imported, text, words):
    with pytest.raises(UserError, match=words):
        imported(text=text)


@pytest.mark.parametrize(
    "text",
    [
        "model_list: [{model_name: m, litellm_params: {model: gpt-4o}}]",
        "replicaCount: 1\nproxy_config: {model_list: [{model_name: m, litellm_params: {model: gpt-4o}}]}",
        "kind: ConfigMap\ndata:\n  a.yaml: |\n    model_list: [{model_name: m, litellm_params: {model: o3}}]",
    ],
)
def test_loading_such_a_file_points_to_the_command_which_writes_one_that_loads(tmp_path, text):
    file, output = tmp_path / "litellm.yaml", tmp_path / "ours.yaml"
    file.write_text(text)
    with pytest.raises(InvalidFile, match=r"a LiteLLM file.*modelyard config import"):
        load_config(file)

    def run(*more):
        return CliRunner().invoke(app, ["config", "import", str(file), *map(str, more)])

    assert run("--output", output).exit_code == 0
    assert [*load_config(output).models] == ["m"]
    assert run().stdout == output.read_text()
    assert "exists" in str(run("--output", output).exception)
    assert "being imported" in str(run("--output", file, "--force").exception)


def test_models_behind_a_proxy_and_azure_deployments_keep_their_prices(imported):
    proxy = {"api_base": "http://proxy.internal/v1", "api_key": "k"}
    _, losses, text = imported(
        deployment("gpt", "openai/gpt-4o", **proxy),
        deployment("claude", "anthropic/claude-sonnet-4-5", **proxy),
        deployment("own", "openai/llama-3", **proxy),
        deployment("east", "azure/prod", {"base_model": "azure/gpt-4o"}, api_base=AZURE, api_key="k"),
        deployment("all/*", "openai/*", **proxy),
    )
    models = load_config_text(text).models
    priced = [name for name, it in models.items() if it.pricing and it.pricing.is_known("", "text")]
    assert (priced, models["east"].backends[0].model) == (["gpt", "claude", "east"], "prod")
    assert ("have no prices" in losses, "base_model" in losses) == (True, False)


@pytest.mark.parametrize(
    ("address", "version", "added"),
    [
        ("https://firm.azure-api.net/ai", "2024-10-21", "/openai/deployments/prod"),
        ("https://firm.azure-api.net/ai", "v1", "/openai/v1"),
        ("https://firm.azure-api.net/ai/openai/deployments/other", "2024-10-21", ""),
        ("https://gateway.ai.cloudflare.com/v1/firm/ai/azure-openai/east", "2024-10-21", "/prod"),
    ],
)
def test_azure_behind_a_gateway_is_called_at_the_same_path(imported, address, version, added):
    document, *_ = imported(deployment("m", "azure/prod", api_base=f"{address}/", api_version=version))
    assert document["providers"]["models"][0]["backend_refs"][0]["base_url"] == address + added


def test_numbers_may_be_quoted_or_in_the_files_own_variables(imported):
    numbers = {"rpm": 60, "timeout": 9, "temperature": 0.2, "max_tokens": 99, "presence_penalty": -0.5}
    quoted = {key: str(value) for key, value in numbers.items()}
    references = {key: f"os.environ/{key}" for key in numbers}
    expected = imported(deployment("m", **numbers))
    assert imported(deployment("m", **quoted)) == expected
    assert imported(deployment("m", **references), environment_variables=quoted) == expected


def test_a_number_that_cannot_be_read_is_reported_and_takes_no_model_out_of_its_group(imported):
    unknown = {"rpm": "os.environ/RPM", "temperature": "os.environ/HEAT"}
    document, losses, text = imported(deployment("m", rpm=60), deployment("m", **unknown))
    assert document["model_groups"]["m"]["models"] == ["m-1", "m-2"]
    assert ("rpm: a number in a variable" in losses, "temperature" in losses) == (True, True)
    assert "temperature" not in text
