import contextlib
import os

import pytest

from tests.support.backend import ScriptedBackend
from tests.support.gateway import running_gateway
from tests.support.releases import NO_MIRROR

pytest_plugins = ["tests.support.real", "tests.support.tls"]

# With nothing else to go on, the clouds' libraries would use the developer's own login, or ask the
# instance metadata address. This is set on import, so that it holds for every fixture and child process.
for name in [name for name in os.environ if name.startswith(("AWS_", "AZURE_", "GOOGLE_", "GCE_"))]:
    del os.environ[name]
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    AWS_CONFIG_FILE=os.devnull,
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
    BOTO_CONFIG=os.devnull,
    NO_GCE_CHECK="true",
    CLOUDSDK_CONFIG=os.devnull,
    AZURE_TOKEN_CREDENTIALS="EnvironmentCredential",
)


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """No test touches the user's own engines, keys or databases."""
    monkeypatch.setenv("MODELYARD_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("MODELYARD_ENGINE_MIRROR", NO_MIRROR)
    return tmp_path / "home"


@pytest.fixture
async def cleanup():
    async with contextlib.AsyncExitStack() as stack:
        yield stack


@pytest.fixture
def start_backend(cleanup):
    async def start(default=None, **options):
        backend = await ScriptedBackend(default).start(**options)
        cleanup.push_async_callback(backend.stop)
        return backend

    return start


@pytest.fixture
async def backend(start_backend):
    return await start_backend()


@pytest.fixture
def serve(cleanup, tmp_path):
    """Start a gateway on a document, as YAML text or a dict. Its models are in `tmp_path / "kcpps"`."""

    async def start(config, **options):
        return await cleanup.enter_async_context(running_gateway(tmp_path / "config.yaml", config, **options))

    return start
