import socket

import pytest

from modelyard.cli.connect.address import read_address
from modelyard.cli.connect.background import stop_gateway
from tests.support.releases import NO_MIRROR


@pytest.fixture
def free_address(tmp_path, monkeypatch):
    """The commands' address, where nothing listens yet. They run in an empty folder."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = read_address(f"127.0.0.1:{listener.getsockname()[1]}")
    monkeypatch.setenv("MODELYARD_URL", address.url)
    monkeypatch.setenv("HF_ENDPOINT", NO_MIRROR)  # a name that is not served is pulled
    monkeypatch.chdir(tmp_path)
    yield address
    stop_gateway(address)
