from types import SimpleNamespace

import pytest

from modelyard.config.schema.access import Listener
from modelyard.server.http.listener import bind
from tests.support.envoy import envoy, running_behind_envoy  # noqa: F401 - a fixture


@pytest.fixture
def behind_envoy(cleanup, tmp_path, envoy):  # noqa: F811
    """As `serve`, with the Envoy that the gateway starts in front."""

    async def start(config, **options):
        file = tmp_path / "behind-envoy.yaml"
        return await cleanup.enter_async_context(running_behind_envoy(file, config, **options))

    return start


@pytest.fixture
def hold_port(cleanup):
    """Its port refuses connections until a server binds it too, and no other test is given it meanwhile."""

    def hold(port=0):
        return cleanup.enter_context(bind(Listener(address="127.0.0.1", port=port))).getsockname()[1]

    return hold


@pytest.fixture
def nobody(hold_port):
    """A backend that refuses connections."""
    return SimpleNamespace(endpoint=f"127.0.0.1:{hold_port()}")
