"""What a gateway keeps through a restart, and through signals that come as soon as it is ready."""

import asyncio
import contextlib
import signal
import sys
from functools import partial

import httpx
import psutil
import pytest

from modelyard.stores.access.keys import SqliteKeys, issue_key
from tests.support.backend import says
from tests.support.cluster import reserve_port
from tests.support.gateway import HELLO, document, eventually, provider_model, write_config
from tests.support.process import serving

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and limits")

CHAT = {"model": "m", "messages": HELLO}
WITH_NO_ROOM = ("sh", "-c", 'ulimit -f 0 && exec "$@"', "sh")


@pytest.fixture
def start(cleanup, tmp_path):
    """Returns at the first answer from /ready, which may come before the start has finished."""
    port = reserve_port(cleanup)

    async def start(config, *arguments):
        write_config(tmp_path / "config.yaml", config)
        address = ("--host", "127.0.0.1", "--port", port)
        server = await cleanup.enter_async_context(
            serving("-c", tmp_path / "config.yaml", *address, *arguments)
        )
        http = httpx.AsyncClient(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False)
        await cleanup.enter_async_context(http)
        while True:
            assert server.process.returncode is None, server.output
            with contextlib.suppress(httpx.TransportError):
                if (await http.get("/ready")).is_success:
                    return server, http
            await asyncio.sleep(0.01)

    return start


async def stop(server):
    server.process.terminate()
    assert await server.process.wait() == 0, server.output


@pytest.mark.parametrize("workers", [1, 2])
async def test_sighup_as_soon_as_it_is_ready_reloads(start, backend, workers):
    server, http = await start(document(provider_model("m", backend)), "--workers", workers)
    server.process.send_signal(signal.SIGHUP)
    await server.has_said("Reloaded the config")
    assert (await http.post("/v1/chat/completions", json=CHAT)).status_code == 200
    await stop(server)


@pytest.mark.parametrize(("workers", "to_all"), [(1, False), (2, False), (2, True)])
async def test_sigterm_as_soon_as_it_is_ready_drains(start, backend, workers, to_all):
    may_answer = asyncio.Event()

    async def when_told(served):
        await may_answer.wait()
        await says("Hi")(served)

    backend.script(when_told)
    server, http = await start(document(provider_model("m", backend)), "--workers", workers)
    asking = asyncio.create_task(http.post("/v1/chat/completions", json=CHAT))
    await eventually(lambda: backend.requests)
    owner = psutil.Process(server.process.pid)
    for process in (owner, *(owner.children() if to_all else ())):
        with contextlib.suppress(psutil.NoSuchProcess):
            process.terminate()
    await server.has_said("Stopping once running requests have ended")
    may_answer.set()
    assert ((await asking).status_code, await server.process.wait()) == (200, 0)


async def test_a_spent_daily_limit_holds_across_a_restart(start, backend):
    limits = {"providers": [{"rules": [{"name": "daily", "unit": "day", "requests_per_unit": 2}]}]}
    config = document(provider_model("m", backend), **{"global": {"services": {"ratelimit": limits}}})
    statuses = []
    for requests in (1, 2):
        server, http = await start(config)
        statuses += [
            (await http.post("/v1/chat/completions", json=CHAT)).status_code for _ in range(requests)
        ]
        await stop(server)
    assert statuses == [200, 200, 429]


async def test_with_no_room_to_write_it_starts_and_knows_its_keys_and_conversations(
    start, backend, monkeypatch
):
    store = SqliteKeys()
    key, _ = await issue_key(store, {"name": "ana"})
    await store.close()
    config, as_ana = document(provider_model("m", backend)), {"authorization": f"Bearer {key}"}
    server, http = await start(config)
    first = await http.post("/v1/responses", json={"model": "m", "input": "Cats?"}, headers=as_ana)
    await stop(server)

    # As under `ulimit -f 0`, no file can grow.
    monkeypatch.setattr(
        asyncio, "create_subprocess_exec", partial(asyncio.create_subprocess_exec, *WITH_NO_ROOM)
    )
    server, http = await start(config)
    turn = {"model": "m", "input": "More?", "previous_response_id": first.json()["id"]}
    assert (await http.post("/v1/responses", json=turn)).status_code == 401
    second = await http.post("/v1/responses", json=turn, headers=as_ana)
    assert (second.status_code, second.json()["store"]) == (200, False)
    assert b"Cats?" in backend.requests[-1].raw
    await server.has_said("Free some space")
    await stop(server)
