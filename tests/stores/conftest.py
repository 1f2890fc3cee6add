import sys
from dataclasses import replace

import pytest

from modelyard.config.schema.services.valkey import ValkeyServer
from modelyard.stores.valkey.connection import Valkey
from tests.support.valkey import running_valkey


@pytest.fixture
async def valkey(cleanup, tmp_path):
    return await cleanup.enter_async_context(running_valkey(tmp_path))


@pytest.fixture
def connect(valkey, cleanup):
    """Opens a connection to the test's Valkey server, as one more replica would."""

    def connect(timeout=20):
        connection = Valkey(replace(ValkeyServer.from_url(valkey.url), timeout=timeout))
        cleanup.push_async_callback(connection.close)
        return connection

    return connect


@pytest.fixture(
    params=[
        "built-in",
        pytest.param("valkey", marks=pytest.mark.skipif(sys.platform == "win32", reason="No Windows build")),
    ]
)
def shared(request):
    """Runs a test on both kinds of store: None for the built-in one, and `connect` for Valkey."""
    return request.getfixturevalue("connect") if request.param == "valkey" else None
