import json
import subprocess
import sys

import pytest

from tests.config.documents import load, one_model, only_error, spec_of

RUNTIME, MANTLE = (
    "https://bedrock-runtime.eu-west-1.amazonaws.com",
    "https://bedrock-mantle.us-east-1.api.aws",
)
VERTEX = "https://us-east5-aiplatform.googleapis.com"
AZURE = "https://ours.openai.azure.com"


def backend(provider, model="x", **ref):
    return spec_of({"provider": provider, **ref}, provider_model_id=model).backends[0]


def identity(provider, **ref):
    cloud = backend(provider, **ref).cloud
    return cloud and cloud.identity


@pytest.mark.parametrize(
    ("provider", "model", "ref", "url"),
    [
        ("bedrock", "x", {"region": "eu-west-1"}, f"{RUNTIME}/openai/v1/chat/completions"),
        ("bedrock", "x", {"base_url": RUNTIME, "api_key": "k"}, f"{RUNTIME}/openai/v1/chat/completions"),
        ("bedrock", "x", {"base_url": f"{RUNTIME}/v1"}, f"{RUNTIME}/v1/chat/completions"),
        ("bedrock", "eu.anthropic.claude-opus-5", {"base_url": RUNTIME}, f"{RUNTIME}/anthropic/v1/messages"),
        ("bedrock", "arn:aws:x", {"base_url": f"{MANTLE}/anthropic"}, f"{MANTLE}/anthropic/v1/messages"),
        ("bedrock", "qwen.qwen3-32b", {"base_url": MANTLE}, f"{MANTLE}/v1/chat/completions"),
        ("bedrock", "xai.grok-4.6", {"base_url": MANTLE}, f"{MANTLE}/openai/v1/chat/completions"),
        ("bedrock", "claude", {"base_url": "https://a.test/api/v1"}, "https://a.test/api/v1/chat/completions"),
        ("vertex-ai", "x", {"project": "p"},
         "https://aiplatform.googleapis.com/v1/projects/p/locations/global/endpoints/openapi/chat/completions"),
        ("vertex-ai", "x", {"project": "p", "base_url": VERTEX},
         f"{VERTEX}/v1/projects/p/locations/us-east5/endpoints/openapi/chat/completions"),
        ("vertex-ai", "x", {"base_url": f"{VERTEX}/v1/projects/p/locations/l/endpoints/7"},
         f"{VERTEX}/v1/projects/p/locations/l/endpoints/7/chat/completions"),
        ("vertex-ai", "claude", {"project": "p", "region": "eu"},
         "https://aiplatform.eu.rep.googleapis.com/v1/projects/p/locations/eu/publishers/anthropic/models/"
         "{model:method}"),
        ("azure-openai", "d", {"base_url": AZURE}, f"{AZURE}/openai/v1/chat/completions"),
    ],
)  # fmt: skip
def test_the_url_of_a_model(provider, model, ref, url):
    spec = backend(provider, model, **ref)
    assert f"https://{spec.origin.host}{next(iter(spec.paths.values()))}" == url


def test_the_signatures_region_and_service(monkeypatch):
    monkeypatch.setenv("AWS_REGION", "ap-south-1")
    found = [identity("bedrock", **ref) for ref in ({}, {"base_url": RUNTIME}, {"base_url": MANTLE})]
    assert [(each.region, each.scope) for each in found] == [
        ("ap-south-1", "bedrock"),
        ("eu-west-1", "bedrock"),
        ("us-east-1", "bedrock-mantle"),
    ]


@pytest.mark.parametrize(
    ("provider", "host"), [("bedrock", RUNTIME), ("vertex-ai", VERTEX), ("azure-openai", AZURE)]
)
def test_credentials_go_unasked_only_to_the_clouds_own_host_and_in_place_of_a_key(
    provider, host, monkeypatch
):
    monkeypatch.setenv("GOOGLE_CLOUD_PROJECT", "p")
    assert identity(provider, base_url=host)
    for ref in (
        {"base_url": f"{host}.example.test"},
        {"base_url": host.replace("https", "http")},
        {"base_url": host, "api_key_env": "NOT_SET"},
        {"base_url": host, "extra_headers": {"Authorization": "Bearer k"}},
        {"base_url": host, "cloud_auth": False},
    ):
        assert not identity(provider, **ref)


def test_a_bedrock_key_goes_in_the_header_of_its_api():
    assert backend("bedrock", base_url=RUNTIME, api_key="k").headers == {b"authorization": b"Bearer k"}
    assert backend("bedrock", "claude", base_url=RUNTIME, api_key="k").headers[b"x-api-key"] == b"k"


@pytest.mark.parametrize(
    ("ref", "words"),
    [
        ({"provider": "bedrock"}, "Add region"),
        ({"provider": "bedrock", "base_url": "https://a.test", "profile": "p"}, "Add region"),
        ({"provider": "bedrock", "region": "a.test/"}, "us-east-1"),
        ({"provider": "bedrock", "region": "us-east-1", "profile": "p", "api_key": "k"}, "Keep one"),
        ({"provider": "vertex-ai", "api_key": "k"}, "Add project"),
    ],
)
def test_what_is_missing_is_named(ref, words):
    assert words in only_error(one_model(ref)).remedy


def test_a_setting_of_another_cloud_is_reported():
    (warning,) = load(one_model({"provider": "openai", "region": "eu"})).warnings
    assert warning.key.endswith("region")


def test_validating_loads_no_vendors_library(tmp_path):
    refs = [{"provider": "bedrock", "region": "us-east-1"}, {"provider": "vertex-ai"}]
    refs.append({"provider": "azure-openai", "base_url": AZURE})
    models = [{"name": ref["provider"], "backend_refs": [ref]} for ref in refs]
    (file := tmp_path / "config.yaml").write_text(json.dumps({"providers": {"models": models}}))
    command = [sys.executable, "-X", "importtime", "-m", "modelyard", "config", "validate", "-c", file]
    imported = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "modelyard.config.resolve.clouds" in imported
    assert [name for name in ("botocore", "google.auth", "azure.identity") if name in imported] == []
