import httpx
import psutil
import pytest

from modelyard.server.access.owner_token import read_token
from tests.support.gateway import HELLO, write_config
from tests.support.hub import hub_fixture  # noqa: F401
from tests.support.process import serving


class GatewayProcess:
    def __init__(self, server, http):
        self.server, self.http = server, http
        self.process = psutil.Process(server.process.pid)

    def chat(self, model="m", *, headers=None, **fields):
        body = {"model": model, "messages": HELLO, **fields}
        return self.http.post("/v1/chat/completions", json=body, headers=headers)

    async def kill(self):
        self.server.process.kill()
        await self.server.process.wait()

    async def stop(self):
        self.server.process.terminate()
        assert await self.server.process.wait() == 0, self.server.output


@pytest.fixture
async def launch(cleanup, tmp_path):
    """Start `modelyard serve` on a document, or on the one that is there. It may print no traceback."""
    servers = []

    async def start(config=None, key=None):
        if config is not None:
            write_config(tmp_path / "config.yaml", config)
        server = await cleanup.enter_async_context(serving("--config", tmp_path / "config.yaml", "--port", 0))
        servers.append(server)
        await server.has_said("Serving on")
        headers = {"x-api-key": key or read_token()}
        http = httpx.AsyncClient(base_url=server.url, timeout=120, headers=headers, verify=False)
        return GatewayProcess(server, await cleanup.enter_async_context(http))

    yield start
    for server in servers:
        assert "Traceback" not in server.output, server.output
