"""Real engines and real models, fetched once by the product's own code and kept between runs.

Tests use the fixtures. Benchmarks call the `get_` functions, which raise UserError for what cannot be had.
"""

import contextlib
import os
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import filelock
import httpx
import platformdirs
import pytest

from modelyard.base.problems import UserError
from modelyard.base.progress import silent
from modelyard.local.install.binaries import installed_binary
from modelyard.local.install.store import BuildStore
from tests.support.needs import unavailable
from tests.support.releases import NO_MIRROR

CACHE = Path(os.environ.get("MODELYARD_TEST_CACHE") or platformdirs.user_cache_path("modelyard-tests"))
CHAT_REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
EMBEDDING_REPOSITORY = "sentence-transformers/all-MiniLM-L6-v2"


def get_llama_server():
    return _engine("llama.cpp", "9222")


def get_whisper_server():
    return _engine("whisper.cpp", "1.8.3")


def get_chat_gguf():
    return _model("smollm2-135m-instruct-q8_0.gguf", CHAT_REPOSITORY, _convert)


def get_larger_chat_gguf():
    return _model("smollm2-360m-instruct-q8_0.gguf", "HuggingFaceTB/SmolLM2-360M-Instruct", _convert)


def get_embedding_gguf():
    return _model("all-minilm-l6-v2-f16.gguf", EMBEDDING_REPOSITORY, _convert)


def get_whisper_model():
    return _model("ggml-whisper-tiny.bin", "openai/whisper-tiny", _convert)


def _engine(engine, version):
    folder = CACHE / "engines"
    current = BuildStore(folder, engine).current()
    if not (current and current.label.startswith(f"{version}-")):
        from modelyard.local.install.installer import Installer
        from modelyard.local.install.releases import Releases

        # conda-forge's build, so that every machine tests the same one.
        Installer(engine, releases=Releases(NO_MIRROR), folder=folder, cache=CACHE).install("cpu", version)
    return installed_binary(engine, folder).path


def _model(filename, repository, convert):
    target = CACHE / "models" / filename
    with filelock.FileLock(CACHE / "locks" / filename):
        if not target.exists():
            from modelyard.local.weights.getting.hub import Repository

            convert(Repository.look_up(repository), target)
    return target


def _convert(repository, target):
    from modelyard.local.weights.convert.conversion import Conversion, settings_files

    repository.download(settings_files(repository), silent)
    conversion = Conversion(repository.snapshot, repository.name)
    repository.download(conversion.weight_files, silent)
    conversion.run(target, silent)


def _fixture(get):
    @pytest.fixture(scope="session", name=get.__name__.removeprefix("get_"))
    def fixture():
        try:
            return get()
        except UserError as error:
            unavailable(str(error))

    return fixture


llama_server = _fixture(get_llama_server)
whisper_server = _fixture(get_whisper_server)
chat_gguf = _fixture(get_chat_gguf)
embedding_gguf = _fixture(get_embedding_gguf)
whisper_model = _fixture(get_whisper_model)


@contextlib.contextmanager
def running_llama_server(model, *flags):
    """A bare llama-server on one thread; yields its URL once it is ready. Later flags beat the defaults."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    defaults = ["-t", 1, "-c", 2048, "--offline", "--no-warmup", "--fit", "off", "--port", port]
    command = [str(word) for word in (get_llama_server(), "-m", model, *defaults, *flags)]
    url = f"http://127.0.0.1:{port}"
    with tempfile.TemporaryFile() as log, subprocess.Popen(command, stdout=log, stderr=log) as process:
        try:
            with httpx.Client(trust_env=False, verify=False) as http:
                while not _is_healthy(http, url):
                    if process.poll() is not None:
                        log.seek(0)
                        raise RuntimeError(f"llama-server exited:\n{log.read().decode(errors='replace')}")
                    time.sleep(0.02)
            yield url
        finally:
            process.kill()


def _is_healthy(http, url):
    try:
        return http.get(f"{url}/health").is_success
    except httpx.TransportError:
        return False
