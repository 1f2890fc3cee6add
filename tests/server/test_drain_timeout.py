import asyncio

import pytest

from tests.support.backend import chunk, stalls, streams
from tests.support.gateway import document, eventually, provider_model

BODY = {"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": "Hi"}]}


@pytest.fixture
async def gateway(serve, backend):
    return await serve(document(provider_model("m", backend), limits={"drain_timeout": "50ms"}))


@pytest.mark.parametrize("path", ["/v1/chat/completions", "/v1/messages", "/api/chat"])
async def test_a_stream_that_outlasts_the_drain_ends_in_an_error(gateway, backend, monkeypatch, path):
    statuses = []
    monkeypatch.setattr(
        type(gateway.service.gateway.recorder), "note", lambda *noted: statuses.append(noted[5])
    )
    backend.script(streams(chunk({"content": "Once"}), then="stall"))
    async with gateway.http.stream("POST", path, json=BODY | {"stream": True}) as reply:
        await gateway.service.drain()
        text = (await reply.aread()).decode()
    assert "Once" in text and "The gateway stopped" in text.strip().splitlines()[-1]
    assert statuses == [503]


async def test_a_request_with_no_answer_yet_gets_a_503(gateway, backend):
    backend.script(stalls)
    asking = asyncio.create_task(gateway.chat("m"))
    await eventually(lambda: backend.requests)
    await gateway.service.drain()
    reply = await asking
    assert (reply.status_code, reply.json()["error"]["code"]) == (503, "shutting_down")
