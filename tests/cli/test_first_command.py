"""`modelyard serve --pull`, and the curl line that it prints."""

import json
import platform
import shutil
import subprocess
import sys

import pytest

from modelyard.cli.models.engines import install_if_no_engine
from modelyard.cli.options import load_document
from tests.support.needs import LOOPBACK_ONLY, unavailable
from tests.support.real import CHAT_REPOSITORY
from tests.support.releases import Mirror, tar_of

# An empty PATH hides any engine that this machine has.
SERVE = ["env", "PATH=", sys.executable, "-m", "modelyard", "serve", "--pull", CHAT_REPOSITORY, "--port", "0"]
SERVE_AND_TRY = """
: > log; "$@" >> log 2> errors &
until grep -q '^  curl' log; do kill -0 $! || { cat errors; exit 1; }; sleep 0.1; done
sh -c "$(grep '^  curl' log)" > answer
kill $!; wait $!
"""


def serve_and_try(folder, wrapper=()):
    subprocess.run([*wrapper, "sh", "-c", SERVE_AND_TRY, "sh", *SERVE], cwd=folder, check=True)
    return (folder / "errors").read_text() + (folder / "log").read_text(), json.loads(
        (folder / "answer").read_text()
    )


@pytest.mark.engine
@pytest.mark.usefixtures("chat_gguf")  # it fills the download cache
def test_one_command_serves_a_model_and_needs_no_network_the_second_time(
    tmp_path, home, llama_server, monkeypatch
):
    if not all(map(shutil.which, ("unshare", "ip", "curl"))) or subprocess.call([*LOOPBACK_ONLY, "true"]):
        unavailable("needs curl, and a network namespace of Linux")
    archive = tar_of({"llama-server": f'#!/bin/sh\nexec "{llama_server}" "$@"'})
    cpu = "x64" if platform.machine() == "x86_64" else "arm64"
    with Mirror() as mirror:
        mirror.publish_llama("b1", {f"llama-b1-bin-ubuntu-{cpu}.tar.gz": archive})
        monkeypatch.setenv("MODELYARD_ENGINE_MIRROR", mirror.url)
        log, answer = serve_and_try(tmp_path)
    assert f"llama.cpp: {home / 'engines'}" in log
    assert answer["model"] == "SmolLM2-135M-Instruct"
    assert answer["usage"]["completion_tokens"] > 0

    config = tmp_path / "home" / "kcpps" / "SmolLM2-135M-Instruct.kcpps"
    edits = {"gendefaults": {"temperature": 0, "max_tokens": 7}, "gendefaultsoverwrite": True}
    config.write_text(json.dumps(json.loads(config.read_text()) | edits))
    log, answer = serve_and_try(tmp_path, LOOPBACK_ONLY)
    assert answer["choices"][0]["message"]["content"] == "The capital of France is Paris."


@pytest.mark.skipif(sys.platform == "win32", reason="the stand-in programs have no .exe")
@pytest.mark.parametrize(
    ("program", "document", "installs"),
    [
        ("llama-server", "", []),
        ("koboldcpp", "", []),
        ("koboldcpp", "backend: {mode: llama_sdcpp}", ["llama.cpp"]),
        ("vllm", "backend: {mode: vllm}", ["llama.cpp"]),
    ],
)
def test_an_engine_is_installed_only_if_none_would_run_a_gguf(
    tmp_path, monkeypatch, program, document, installs
):
    (tmp_path / program).touch(0o755)
    (tmp_path / "config.yaml").write_text(document)
    monkeypatch.setenv("PATH", str(tmp_path))
    installed = []
    monkeypatch.setattr("modelyard.cli.models.engines._install", lambda engine, how: installed.append(engine))
    install_if_no_engine(load_document(tmp_path / "config.yaml", None))
    assert installed == installs
