"""The vendors' real libraries, against loopback servers that check a signature or issue a token."""

import asyncio
import json
import logging
import sys
from datetime import UTC, datetime, timedelta
from urllib.parse import parse_qs, urlsplit

import anthropic
import openai
import pytest

from tests.support.backend import fails, responds
from tests.support.clouds import (
    AWS_SECRET,
    AWS_SESSION,
    AWS_VARIABLES,
    answers,
    bedrock,
    bedrock_model,
    cloud_model,
    issues_tokens,
    signed_for,
    write_service_account,
)
from tests.support.gateway import HELLO, document, eventually, provider_model, routed

CLAUDE = "claude-sonnet-4-5@20250929"
QUESTION = {"max_tokens": 9, "messages": HELLO}


@pytest.fixture(autouse=True)
async def nothing_leaves_the_machine(start_backend, monkeypatch):
    proxy = await start_backend(fails(403))
    for name in ("http_proxy", "https_proxy"):
        monkeypatch.setenv(name, f"http://{proxy.endpoint}")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    yield
    assert [each.path for each in proxy.requests] == []


@pytest.fixture
def aws_keys(monkeypatch):
    for name, value in AWS_VARIABLES.items():
        monkeypatch.setenv(name, value)


@pytest.fixture
async def google(start_backend, tmp_path, monkeypatch):
    issuer = await start_backend(issues_tokens("google-token"))
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", write_service_account(tmp_path / "key.json", issuer))
    return issuer


@pytest.fixture
async def entra(start_backend, monkeypatch):
    issuer = await start_backend(issues_tokens("entra-token"))
    monkeypatch.setenv("IDENTITY_ENDPOINT", f"http://{issuer.endpoint}/token")
    monkeypatch.setenv("IDENTITY_HEADER", "proof")
    monkeypatch.setenv("AZURE_TOKEN_CREDENTIALS", "ManagedIdentityCredential")
    return issuer


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("upstream", "path"),
    [
        ("openai.gpt-oss-20b-1:0", "/openai/v1/chat/completions"),
        ("us.anthropic.claude-sonnet-5", "/anthropic/v1/messages"),
    ],
)
async def test_bedrock_takes_the_signature_from_every_client(
    serve, start_backend, aws_keys, upstream, path, stream
):
    backend = await start_backend(bedrock)
    gateway = await serve(document(bedrock_model(backend, upstream=upstream)))
    large = [{"role": "user", "content": "é" * 600_000}]
    for route, body in (
        ("/v1/chat/completions", QUESTION),
        ("/v1/chat/completions", {"messages": large}),
        ("/v1/messages", QUESTION),
        ("/v1/responses", {"input": "Hi"}),
        ("/api/chat", {"messages": HELLO}),
    ):
        reply = await gateway.http.post(route, json={"model": "m", "stream": stream, **body})
        assert (reply.status_code, "Hello" in reply.text) == (200, True)
    sent = {(it.path, it.json["model"], signed_for(it)) for it in backend.requests}
    assert sent == {(path, upstream, ("eu-west-1", "bedrock"))}
    assert backend.requests[0].headers["x-amz-security-token"] == AWS_SESSION
    assert signed_for(backend.requests[0], "another secret") is None


async def test_claude_on_bedrock_is_asked_as_anthropics_own_client_asks(serve, start_backend, aws_keys):
    backend, upstream = await start_backend(bedrock), "anthropic.claude-sonnet-5"
    gateway = await serve(document(bedrock_model(backend, upstream=upstream)))
    address = f"http://{backend.endpoint}/anthropic"
    async with anthropic.AsyncAnthropicBedrockMantle(base_url=address, aws_region="eu-west-1") as direct:
        await direct.messages.create(model=upstream, **QUESTION)
    async with anthropic.AsyncAnthropic(base_url=gateway.url, api_key="none") as through:
        await through.messages.create(model="m", **QUESTION)
    theirs, ours = backend.requests
    assert (ours.path, ours.json) == (theirs.path, theirs.json)


async def test_a_profile_that_assumes_a_role(serve, start_backend, tmp_path, monkeypatch):
    expiry = (datetime.now(UTC) + timedelta(hours=1)).isoformat()
    granted = (
        "<AssumeRoleResponse><AssumeRoleResult><Credentials><AccessKeyId>ASIA1</AccessKeyId>"
        f"<SecretAccessKey>{AWS_SECRET}</SecretAccessKey><SessionToken>of-the-role</SessionToken>"
        f"<Expiration>{expiry}</Expiration></Credentials></AssumeRoleResult></AssumeRoleResponse>"
    )
    sts, backend = await start_backend(responds(granted.encode())), await start_backend(bedrock)
    (tmp_path / "aws").write_text(
        "[profile base]\naws_access_key_id = A\naws_secret_access_key = other\n"
        "[profile work]\nsource_profile = base\nregion = eu-west-1\n"
        "role_arn = arn:aws:iam::123456789012:role/r\n"
    )
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "aws"))
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://{sts.endpoint}")
    gateway = await serve(document(bedrock_model(backend, profile="work")))
    assert {it.status_code for it in await asyncio.gather(*(gateway.chat("m") for _ in range(5)))} == {200}
    assert (len(sts.requests), backend.requests[0].headers["x-amz-security-token"]) == (1, "of-the-role")


async def test_each_try_and_health_check_is_signed_for_its_own_replica(serve, start_backend, aws_keys):
    broken, sound = await start_backend(bedrock), await start_backend(bedrock)
    settings = {"retry_count": 1, "retry_on": "5xx", "health_check_path": "/openai/v1/models?b=1&a=2"}
    gateway = await serve(document(bedrock_model(broken, sound, reliability=settings)))
    await eventually(lambda: broken.requests and sound.requests)
    broken.default = fails(500)
    assert [(await gateway.chat("m")).status_code for _ in range(4)] == [200] * 4
    for backend in (broken, sound):
        assert {(it.method, bool(signed_for(it))) for it in backend.requests} == {
            ("GET", True),
            ("POST", True),
        }


async def test_an_error_that_quotes_the_signature_is_cleaned(serve, backend, aws_keys, caplog):
    def quotes(served):
        signature = served.headers["authorization"].rpartition("=")[2]
        return served.respond({"message": f"Not {signature}, for token:{AWS_SESSION}\nhost"}, 503)

    caplog.set_level(logging.DEBUG)
    backend.default = quotes
    gateway = await serve(document(bedrock_model(backend)))
    reply = await gateway.chat("m")
    assert reply.json()["error"]["message"] == "Not [hidden], for token:[hidden]\nhost"
    shown = caplog.text + (await gateway.http.get("/router/v1/requests")).text
    secrets = (AWS_SESSION, AWS_SECRET, backend.requests[0].headers["authorization"][-64:])
    assert [each for each in secrets if each in shown] == []


@pytest.mark.parametrize(
    ("provider", "ref", "remedy"),
    [
        ("bedrock", {"region": "us-east-1"}, "aws sso login"),
        ("bedrock", {"region": "us-east-1", "profile": "absent"}, "ProfileNotFound"),
        ("vertex-ai", {}, "gcloud auth application-default login"),
        ("vertex-ai", {"credentials_file": "absent.json"}, "credentials_file does not exist"),
        ("azure-openai", {}, "az login"),
    ],
)
async def test_without_credentials_there_is_a_remedy_and_fallback(
    serve, backend, start_backend, provider, ref, remedy
):
    spare = provider_model("spare", await start_backend())
    gateway = await serve(routed([cloud_model("m", "x", provider, backend, **ref), spare]))
    reply = await gateway.chat("m")
    assert (reply.status_code, remedy in reply.json()["error"]["message"]) == (503, True)
    assert ((await gateway.chat("auto")).headers["x-vsr-selected-model"], backend.requests) == ("spare", [])


async def test_a_missing_extra_is_named(serve, backend, monkeypatch):
    monkeypatch.setitem(sys.modules, "azure.identity", None)
    monkeypatch.delitem(sys.modules, "modelyard.delivery.clouds.azure", raising=False)
    gateway = await serve(document(cloud_model("m", "x", "azure-openai", backend)))
    assert "modelyard[azure]" in gateway.service.config.warnings[0].remedy
    assert "modelyard[azure]" in (await gateway.chat("m")).json()["error"]["message"]


async def test_gemini_on_vertex_gets_one_token_when_it_is_first_needed(serve, start_backend, google):
    backend = await start_backend(answers)
    model = cloud_model("gemini-*", None, "vertex-ai", backend)
    gateway = await serve(document(model, cloud_model("llama", "meta/llama", "vertex-ai", backend)))
    assert google.requests == []
    await asyncio.gather(*(gateway.chat(name) for name in ["gemini-2.5-pro", "llama"] * 5))
    await gateway.reload(document({**model, "pricing": {"prompt_per_1m": 1}}))
    await gateway.chat("gemini-2.5-pro")
    assert {(it.path, it.headers["authorization"]) for it in backend.requests} == {
        (
            "/v1/projects/own-project/locations/global/endpoints/openapi/chat/completions",
            "Bearer google-token",
        )
    }
    assert {it.json["model"] for it in backend.requests} == {"google/gemini-2.5-pro", "meta/llama"}
    assert (len(backend.requests), len(google.requests)) == (11, 1)


async def test_claude_on_vertex_is_asked_as_anthropics_own_client_asks(serve, start_backend, google):
    backend = await start_backend(answers)
    model = cloud_model("m", CLAUDE, "vertex-ai", backend, project="p", region="us-east5")
    gateway = await serve(document(model))
    direct = anthropic.AsyncAnthropicVertex(
        base_url=f"http://{backend.endpoint}/v1",
        project_id="p",
        region="us-east5",
        access_token="google-token",
    )
    through = anthropic.AsyncAnthropic(base_url=gateway.url, api_key="none")
    for client, name in ((direct, CLAUDE), (through, "m")):
        async with client:
            assert (await client.messages.create(model=name, **QUESTION)).content[0].text == "Hello"
            async with client.messages.stream(model=name, **QUESTION) as stream:
                assert await stream.get_final_text() == "Hello"
            assert (await client.messages.count_tokens(model=name, messages=HELLO)).input_tokens == 42
    sent = [(it.path, it.headers["authorization"], it.json) for it in backend.requests]
    assert sent[3:] == sent[:3]


async def test_vertex_is_asked_for_a_stream_when_fallback_wants_one(serve, start_backend, backend, google):
    vertex = await start_backend(answers)
    gateway = await serve(
        routed([cloud_model("m", CLAUDE, "vertex-ai", vertex), provider_model("b", backend)])
    )
    assert (await gateway.chat("auto")).json()["choices"][0]["message"]["content"] == "Hello"
    (sent,) = vertex.requests
    assert (sent.path.rpartition("/")[2], sent.json["stream"]) == (f"{CLAUDE}:streamRawPredict", True)
    assert (sent.json["anthropic_version"], "model" in sent.json) == ("vertex-2023-10-16", False)


async def test_betas_that_a_cloud_refuses_are_dropped_and_named(serve, start_backend, aws_keys):
    backend = await start_backend(bedrock)
    gateway = await serve(document(bedrock_model(backend, upstream="us.anthropic.claude-sonnet-5")))
    betas = {"anthropic-beta": "prompt-caching-scope-2026-01-05, advanced-tool-use-2025-11-20,unheard-of"}
    reply = await gateway.http.post("/v1/messages", json={"model": "m", **QUESTION}, headers=betas)
    assert backend.requests[0].headers["anthropic-beta"] == "tool-search-tool-2025-10-19,unheard-of"
    assert "dropped;prompt-caching-scope" in reply.headers["x-vsr-protocol-warnings"]


async def test_a_token_endpoints_words_are_not_repeated(serve, backend, google, caplog):
    caplog.set_level(logging.DEBUG)
    google.default = responds({"error": "invalid_grant", "error_description": "leaked-assertion"}, 400)
    reply = await (await serve(document(cloud_model("m", "x", "vertex-ai", backend)))).chat("m")
    assert "(RefreshError, invalid_grant)" in reply.text
    assert "leaked-assertion" not in reply.text + caplog.text


async def test_azure_is_asked_as_openais_own_client_asks(serve, backend, entra):
    version = "2024-10-21"
    gateway = await serve(document(cloud_model("m", "ours", "azure-openai", backend, api_version=version)))
    async with openai.AsyncAzureOpenAI(
        azure_endpoint=f"http://{backend.endpoint}", api_version=version, azure_ad_token="entra-token"
    ) as direct:
        await direct.chat.completions.create(model="ours", messages=HELLO)
    await gateway.chat("m")
    theirs, ours = [
        (it.path, it.json, it.headers["authorization"], it.headers.get("api-key")) for it in backend.requests
    ]
    assert ours == theirs
    assert parse_qs(urlsplit(entra.requests[0].path).query)["resource"] == [
        "https://cognitiveservices.azure.com"
    ]


async def test_models_are_discovered_with_the_token(serve, backend, entra):
    backend.default = responds(json.dumps({"data": [{"id": "a"}]}).encode())
    gateway = await serve(document())
    ref = {"provider": "azure-openai", "endpoint": backend.endpoint, "cloud_auth": True}
    assert (await gateway.http.post("/router/v1/providers/discover", json=ref)).json() == {"data": ["a"]}
    assert backend.requests[0].headers["authorization"] == "Bearer entra-token"


async def test_a_users_own_key_replaces_the_signature(serve, backend, aws_keys):
    sources = [{"type": "header-injection", "headers": {"bedrock": "x-user-key"}}, {"type": "static-config"}]
    services = {"global": {"services": {"authz": {"providers": sources}}}}
    gateway = await serve(document(bedrock_model(backend), **services))
    await gateway.chat("m", headers={"x-user-key": "mine"})
    await gateway.chat("m")
    own, shared = backend.requests
    assert (own.headers["authorization"], "x-amz-security-token" in own.headers) == ("Bearer mine", False)
    assert signed_for(shared)


async def test_a_key_typed_into_the_dashboard_suits_any_model_at_its_address(serve, start_backend):
    backend, gateway = await start_backend(answers), await serve(document())
    ref = {"provider": "bedrock", "endpoint": backend.endpoint, "api_key": "typed-key"}
    model = {"name": "m", "provider_model_id": "anthropic.claude-sonnet-5", "backend_refs": [ref]}
    await gateway.http.post("/router/v1/config/apply", json={"put": [{"model": model}]})
    assert (await gateway.chat("m")).status_code == 200
    assert backend.requests[0].headers["x-api-key"] == "typed-key"
