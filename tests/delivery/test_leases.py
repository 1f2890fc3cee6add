"""A lease is handed the request as it will be sent, and may still change it."""

import asyncio
import hashlib

import pytest

from modelyard.delivery.backend import PoolLease
from tests.support.backend import says
from tests.support.gateway import document, provider_model


@pytest.mark.parametrize("stream", [False, True])
async def test_a_lease_can_sign_the_final_body(serve, backend, monkeypatch, stream):
    async def sign_and_send(lease, request, exchange, trace):
        await asyncio.sleep(0)  # as if fetching a credential
        request.body = body = request.payload()
        request.headers = {**request.headers, b"x-signature": hashlib.sha256(body).hexdigest().encode()}
        request.target += "?signed"
        return await lease.pool.send(request)

    monkeypatch.setattr(PoolLease, "send", sign_and_send)
    backend.script(says("Hi"))
    gateway = await serve(document(provider_model("m", backend, provider_model_id="theirs")))
    assert (await gateway.chat("m", stream=stream)).status_code == 200
    sent = backend.requests[0]
    assert (sent.json["model"], sent.path) == ("theirs", "/v1/chat/completions?signed")
    assert sent.headers["x-signature"] == hashlib.sha256(sent.raw).hexdigest()
