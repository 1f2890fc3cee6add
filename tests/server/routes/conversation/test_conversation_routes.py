"""Token counts, Azure's paths, and the headers of a translated reply."""

import openai
import pytest

from tests.support.backend import fails, responds
from tests.support.dialects import QUESTIONS, answers, speaking
from tests.support.gateway import HELLO, document
from tests.support.sdks import anthropic_client, openai_client


async def count(gateway, model="m"):
    async with anthropic_client(gateway.url) as client:
        tools = [{"name": "f", "description": "word " * 400, "input_schema": {"type": "object"}}]
        return (
            await client.messages.count_tokens(model=model, messages=HELLO, system="word " * 400, tools=tools)
        ).input_tokens


async def test_tokens_are_estimated_without_asking_a_backend_that_cannot_count(serve, backend):
    assert 800 < await count(await serve(document(speaking("chat", backend)))) < 1200
    assert not backend.requests


async def test_a_provider_that_counts_is_asked_and_never_blamed(serve, backend):
    gateway = await serve(
        document(speaking("messages", backend, reliability={"retry_count": 2, "retry_on": "5xx"}))
    )
    backend.script(responds({"input_tokens": 7}), fails(404), fails(500))
    assert await count(gateway) == 7
    assert (backend.requests[0].path, backend.requests[0].json["model"]) == (
        "/v1/messages/count_tokens",
        "served",
    )
    assert await count(gateway) == await count(gateway) > 800
    (replica,) = gateway.service.gateway.snapshot.models.find("m", "text").replicas
    assert (len(backend.requests), replica.failures_in_a_row) == (3, 0)


async def test_azure_clients(serve, backend):
    gateway = await serve(document(speaking("chat", backend)))
    async with openai.AsyncAzureOpenAI(
        azure_endpoint=gateway.url, api_key="unused", api_version="2025-04-01"
    ) as azure:
        assert (await azure.chat.completions.create(model="m", messages=HELLO)).choices[
            0
        ].message.content == "Hello there"
        assert (await azure.responses.create(model="m", input="Hi")).output_text == "Hello there"
    assert (
        await gateway.http.post("/openai/deployments/m/chat/completions", json={"messages": HELLO})
    ).json()["model"] == "m"
    for path, dialect in (("chat/completions", "chat"), ("responses", "responses")):
        assert (
            await gateway.http.post(f"/openai/v1/{path}", json={"model": "m", **QUESTIONS[dialect]})
        ).is_success
    assert {served.path for served in backend.requests} == {"/v1/chat/completions"}


async def test_a_translated_reply_says_what_was_done(serve, backend):
    gateway = await serve(document(speaking("chat", backend)))
    body = {"model": "m", "context_management": {}, **QUESTIONS["messages"]}
    headers = (await gateway.http.post("/v1/messages?beta=true", json=body)).headers
    assert (headers["x-vsr-client-protocol"], headers["x-vsr-upstream-protocol"]) == ("messages", "chat")
    assert headers["x-vsr-protocol-warnings"] == "warning;dropped;context_management"


@pytest.mark.parametrize("spoken", ["responses", "messages"])
async def test_a_completions_client_on_a_backend_without_completions(serve, backend, spoken):
    backend.default = answers(spoken, text="Once more.", calls=[])
    refs = [
        {
            "provider": "anthropic" if spoken == "messages" else "openai",
            "endpoint": backend.endpoint,
            "api_key": "k",
        }
    ]
    gateway = await serve(document(speaking(spoken, backend, backend_refs=refs)))
    async with openai_client(gateway.url) as client:
        assert (await client.completions.create(model="m", prompt="Once")).choices[0].text == "Once more."
    reply = await gateway.http.post("/v1/completions", json={"model": "m", "prompt": "Once", "stream": True})
    assert '"text":"Once"' in reply.text and reply.text.endswith("data: [DONE]\n\n")
