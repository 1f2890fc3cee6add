import asyncio

import pytest

from modelyard.accounting.recorder import Recorder
from modelyard.stores.replays import MemoryReplays
from tests.support.backend import chunk, stalls, streams
from tests.support.gateway import HELLO, eventually
from tests.support.plugins import plugin, with_plugins


@pytest.fixture(params=["envoy", "gateway"])
async def gateway(request, behind_envoy, backend):
    """By who calls the backend. Envoy cannot send a plugin's host header."""
    plugins = [plugin("router_replay")]
    if request.param == "gateway":
        plugins.append(plugin("header_mutation", update=[{"name": "host", "value": "tenant.test"}]))
    return await behind_envoy(with_plugins(backend, *plugins, limits={"drain_timeout": "50ms"}))


async def test_requests_that_outlast_the_drain_end_in_an_error(gateway, backend, monkeypatch):
    statuses, replays = [], []
    monkeypatch.setattr(Recorder, "note", lambda *noted: statuses.append(noted[5]))
    monkeypatch.setattr(MemoryReplays, "add", lambda _, replay, most: replays.append(replay))
    backend.script(stalls, streams(chunk({"content": "Once"}), then="stall"))
    asking = asyncio.create_task(gateway.chat("auto"))
    await eventually(lambda: backend.requests)
    body = {"model": "auto", "messages": HELLO, "stream": True}
    async with gateway.http.stream("POST", "/v1/chat/completions", json=body) as reply:
        await gateway.service.drain()
        text = (await reply.aread()).decode()
    assert "Once" in text and "The gateway stopped" in text.strip().splitlines()[-1]
    assert ((await asking).status_code, (await asking).json()["error"]["code"]) == (503, "shutting_down")
    assert statuses == [503, 503]
    assert [(each.status, each.error) for each in replays] == [(503, "shutting_down")] * 2
