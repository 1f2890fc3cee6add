import asyncio
import contextlib

import httpx2
import pytest

from modelyard.kube.kinds import POOL, ROUTER
from modelyard.kube.operator.operating import operate
from modelyard.kube.source import following_resources

pytestmark = pytest.mark.xdist_group("kubernetes")


async def follow():
    async with following_resources(None):
        pytest.fail("there is no route to put in force")


@pytest.mark.parametrize("method", ["GET", "PATCH"])
@pytest.mark.parametrize("mishap", [None, httpx2.ReadError("closed")], ids=["swallowed", "converted"])
@pytest.mark.parametrize(
    ("account", "run"), [("modelyard", follow), ("modelyard-operator", lambda: operate(None, "image"))]
)
async def test_a_cancellation_that_a_library_loses_still_ends_every_loop(
    namespace, monkeypatch, account, run, mishap, method
):
    monkeypatch.setenv("KUBECONFIG", namespace.kubeconfig(account))
    namespace.apply(ROUTER.object("r", spec={}))
    namespace.apply(POOL.object("p", spec={"defaultModel": "m", "models": [{"name": "m"}]}))
    is_inside, send, others = asyncio.Event(), httpx2.AsyncClient.send, asyncio.all_tasks()

    async def losing_one(client, request, **options):
        if request.method == method and not is_inside.is_set():
            is_inside.set()
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.Future()
            if mishap:
                raise mishap
        return await send(client, request, **options)

    monkeypatch.setattr(httpx2.AsyncClient, "send", losing_one)
    task = asyncio.create_task(run())
    await is_inside.wait()
    task.cancel()
    _, left = await asyncio.wait(asyncio.all_tasks() - others, timeout=60)
    assert (task.cancelled(), left) == (True, set())
