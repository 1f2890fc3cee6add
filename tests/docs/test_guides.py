"""The tutorial's and the guides' commands work in the order given, and print what the pages show.

A real llama-server runs a small model, whichever one a page pulls. Every HTTPS request goes to one mock.
"""

import hashlib
import json
import os
import ssl
import struct

import pytest
import trustme

from modelyard.base.problems import UserError
from modelyard.classifiers.inference.model_files import find_files
from modelyard.classifiers.runtime import ENTITY_MODEL
from tests.support.backend import says
from tests.support.dialects import answers
from tests.support.hub import running_hub
from tests.support.manual import ROOT, name_of
from tests.support.needs import unavailable
from tests.support.reader import Command, Reader, steps
from tests.support.real import CHAT_REPOSITORY

PAGES = [ROOT / "docs" / "tutorial.md", *sorted(ROOT.glob("docs/guides/*.md"))]
# tests/cli runs `launch` with the real agents. This one asks one question with the settings that it is given.
CLAUDE = """#!/bin/sh
exec curl --silent --fail-with-body "$ANTHROPIC_BASE_URL/v1/messages" -H "x-api-key: $ANTHROPIC_AUTH_TOKEN" \\
  -d '{"model": "'$ANTHROPIC_MODEL'", "max_tokens": 4, "messages": [{"role": "user", "content": "Hello"}]}'
"""
# What a reader is said to have already.
OWN_FILES = {
    "tensors-router.yaml": "server: {bind: '127.0.0.1:8080'}\nmodels: {config_dir: ./kcpps}",
    "semantic-router.yaml": """
version: v0.3
providers: {models: [{name: big, backend_refs: [{provider: openai, api_key: test-key}]}]}
routing:
  signals: {keywords: [{name: proof, keywords: [prove]}]}
  decisions: [{name: hard, rules: {type: keyword, name: proof}, modelRefs: [{model: big}]}]
""",
    "config.yaml": "models: {idle_unload: 5m}",
    "prompts.txt": "\n".join(f"What is {number} squared?" for number in range(20)),
}


@pytest.fixture(scope="module")
def hub(chat_gguf):
    with running_hub() as hub:
        weights = chat_gguf.read_bytes()
        hub.repositories[CHAT_REPOSITORY] = {"SmolLM2-135M-Instruct-Q8_0.gguf": weights}
        hub.repositories["Qwen/Qwen3-8B-GGUF"] = {"Qwen3-8B-Q4_K_M.gguf": weights}
        trained = b"llama.context_length" + struct.pack("<II", 4, 8192)
        longer = weights.replace(trained, trained[:-4] + struct.pack("<I", 262_144), 1)
        hub.repositories["unsloth/Qwen3-Coder-30B-A3B-Instruct-GGUF"] = {"Qwen3-Coder-Q4_K_M.gguf": longer}
        yield hub


@pytest.fixture(scope="module")
def hub_cache(tmp_path_factory):
    """Holds only the real model that `pii` rules use."""
    folder = tmp_path_factory.mktemp("hub-cache")
    try:
        repository = find_files(ENTITY_MODEL, ("model.safetensors",)).weights.parents[2]
    except UserError as error:
        unavailable(str(error))
    (folder / repository.name).symlink_to(repository)
    return folder


@pytest.fixture
def shared_caches(home, tmp_path_factory, monkeypatch):
    """Bytecode and the converted classifier are made once, not by every command and page."""
    folder = tmp_path_factory.getbasetemp() / "guides"
    (folder / "classifiers").mkdir(parents=True, exist_ok=True)
    (home / "cache").mkdir(parents=True)
    (home / "cache" / "classifiers").symlink_to(folder / "classifiers")
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    monkeypatch.setenv("PYTHONPYCACHEPREFIX", str(folder / "bytecode"))


@pytest.fixture
async def providers(start_backend, tmp_path):
    """A proxy that answers as Anthropic and OpenAI itself. Returns the variables that lead there."""
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("api.anthropic.com", "api.openai.com").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")

    async def answer(served):  # a number, which also serves as a judge's grade
        if served.method == "CONNECT":
            served.writer.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
            await served.writer.start_tls(context)
        elif served.path.startswith("/v1/chat"):
            await says("7")(served)
        else:
            dialect = "messages" if served.path.startswith("/v1/messages") else "responses"
            await answers(dialect, thought="", text="7", calls=[])(served)

    proxy = await start_backend(answer)
    return {
        "HTTPS_PROXY": f"http://{proxy.endpoint}",
        "NO_PROXY": "127.0.0.1",
        "SSL_CERT_FILE": tmp_path / "ca.pem",
    }


def store_in_ollama(folder, name, weights):
    digest = hashlib.sha256(name.encode()).hexdigest()
    manifest = folder / "manifests" / "registry.ollama.ai" / "library" / name.replace(":", "/")
    manifest.parent.mkdir(parents=True)
    layer = {"mediaType": "application/vnd.ollama.image.model", "digest": f"sha256:{digest}"}
    manifest.write_text(json.dumps({"layers": [layer]}))
    (folder / "blobs").mkdir()
    (folder / "blobs" / f"sha256-{digest}").symlink_to(weights)


@pytest.fixture
async def reader(tmp_path, monkeypatch, hub, hub_cache, providers, llama_server, chat_gguf):
    folder, programs = tmp_path / "work", tmp_path / "bin"
    (folder / "models").mkdir(parents=True)
    (folder / "models" / "qwen3-8b.gguf").symlink_to(chat_gguf)
    store_in_ollama(tmp_path / "ollama", "qwen3:8b", chat_gguf)
    programs.mkdir()
    scripts = {"claude": CLAUDE, "llama-server": f'#!/bin/sh\nexec "{llama_server}" "$@" -n 16 -t 1'}
    for name, script in scripts.items():
        (programs / name).write_text(script)
        (programs / name).chmod(0o755)
    for name in list(os.environ):
        if name.upper().endswith(("_PROXY", "_API_KEY", "_ADMIN_KEY", "HF_TOKEN")):
            monkeypatch.delenv(name)
    variables = providers | {
        "PATH": f"{programs}{os.pathsep}{os.environ['PATH']}",
        "HF_ENDPOINT": hub.url,
        "HF_HOME": tmp_path / "hub-home",
        "HF_HUB_CACHE": hub_cache,
        "OLLAMA_MODELS": tmp_path / "ollama",
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, str(value))
    reader = Reader(folder)
    for name, text in OWN_FILES.items():
        reader.save(name, text)
    yield reader
    await reader.close()


@pytest.mark.engine
@pytest.mark.usefixtures("shared_caches")
@pytest.mark.xdist_group("guides")
@pytest.mark.parametrize("page", PAGES, ids=name_of)
async def test_a_reader_can_follow_the_page(page, reader):
    assert any(isinstance(step, Command) for step in steps(page))
    if page.stem == "backups-and-upgrades":
        await reader.type("MODELYARD_URL= modelyard keys new ana")  # something to back up
    await reader.follow(page)


@pytest.mark.parametrize(
    ("block", "complaint"),
    [("sh\nfalse | cat", "false"), ("console\n$ echo 403\n200", "The page shows")],
)
async def test_a_failing_command_or_other_output_is_noticed(tmp_path, block, complaint):
    (tmp_path / "work").mkdir()
    (tmp_path / "page.md").write_text(f"```{block}\n```")
    with pytest.raises(AssertionError, match=complaint):
        await Reader(tmp_path / "work").follow(tmp_path / "page.md")


def test_only_marked_figures_and_gaps_may_differ():
    assert Command("", "used  1,200 MB ... left", figures_vary=True).shows("used 3.5 MB and\nmore left")
    assert not Command("", "used 1,200 MB", figures_vary=True).shows("used 3 GB")
