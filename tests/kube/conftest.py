import asyncio
import sys

import pytest

from modelyard.kube.kinds import ROUTER
from modelyard.kube.operator.operating import operate
from tests.support.kubernetes import ApiServer, Namespace
from tests.support.needs import unavailable
from tests.support.routers import endpoint


@pytest.fixture(scope="session")
def api_server(tmp_path_factory):
    """A module that uses it is marked `xdist_group("kubernetes")`, so that only one worker starts it."""
    if sys.platform != "linux":
        unavailable("the Kubernetes API server runs on Linux only")
    with ApiServer(tmp_path_factory.mktemp("kubernetes")).running() as server:
        yield server


@pytest.fixture
def namespace(api_server, tmp_path, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    return Namespace(api_server, tmp_path)


@pytest.fixture
async def operator(namespace, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", namespace.kubeconfig("modelyard-operator"))
    task = asyncio.create_task(operate(None, "images.test:5000/modelyard:1"))
    yield
    assert task.cancel()
    await asyncio.wait([task])


@pytest.fixture
def declare(namespace):
    """Applies the router `r`. With no pod running, an accepted one stays `Applying`."""

    def apply(outcome="Applying", **spec):
        namespace.apply(ROUTER.object("r", spec={"vllmEndpoints": [endpoint("small")], **spec}))
        return namespace.status(ROUTER, "r", outcome)

    return apply
