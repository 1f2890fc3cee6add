import os
import sys

import pytest
from typer.testing import CliRunner

from modelyard.base.problems import UserError
from modelyard.cli.main import app
from modelyard.local.engines.flags import known_flags
from modelyard.local.engines.slow_builds import slow_build_warning
from modelyard.local.install.binaries import Binary, find_binary
from modelyard.local.machine.hardware import Gpu
from tests.support.real import CACHE

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the stand-in programs are shell scripts")

CARD = [Gpu("nvidia", "RTX 9000", 2**34, 2**34)]


def program(path, output=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\necho '{output}'\n")
    path.chmod(0o755)
    return path


@pytest.fixture(autouse=True)
def empty_path(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))


def test_a_configured_path_wins_then_path_then_our_own(tmp_path, home):
    assert find_binary("llama.cpp", None) is None
    ours = program(home / "engines" / "llama.cpp" / "bin" / "llama-server")
    assert find_binary("llama.cpp", None).path == ours
    on_path = program(tmp_path / "bin" / "llama-server")
    assert find_binary("llama.cpp", None).path == on_path
    configured = program(tmp_path / "build" / "llama-server")
    assert find_binary("llama.cpp", configured).path == configured
    assert find_binary("llama.cpp", configured.parent).path == configured


def test_a_configured_path_that_cannot_run_is_not_passed_over(tmp_path):
    program(tmp_path / "bin" / "whisper-server")
    with pytest.raises(UserError, match=r"whispercpp\.binary_path is .*no such program"):
        find_binary("whisper.cpp", tmp_path / "server")
    (tmp_path / "server").touch()
    with pytest.raises(UserError, match="chmod"):
        find_binary("whisper.cpp", tmp_path / "server")


def test_llama_is_found_and_run_as_llama_serve(tmp_path):
    llama = program(tmp_path / "bin" / "llama")
    llama.write_text('#!/bin/sh\n[ "$1" = serve ] && printf -- "-m, --model FILE\\n-c, --ctx-size N\\n"')
    for configured in (None, llama, llama.parent):
        binary = find_binary("llama.cpp", configured)
        assert binary.command == (str(llama), "serve") and "--ctx-size" in known_flags(binary)


def test_another_program_called_llama_is_passed_over(tmp_path, home):
    program(tmp_path / "bin" / "llama", "usage: llama {model,stack,download}")
    ours = program(home / "engines" / "llama.cpp" / "bin" / "llama-server")
    assert find_binary("llama.cpp", None).path == ours


def test_only_koboldcpp_is_looked_for_beside_the_configs(tmp_path):
    kobold = program(tmp_path / "koboldcpp-linux-x64")
    program(tmp_path / "llama-server")
    assert find_binary("koboldcpp", None, tmp_path).path == kobold
    assert find_binary("llama.cpp", None, tmp_path) is None


@pytest.mark.skipif(sys.platform != "linux", reason="the variable is Linux's")
def test_a_release_archive_finds_its_libraries(tmp_path, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", "/theirs")
    server = program(tmp_path / "release" / "llama-server")
    assert find_binary("llama.cpp", server).environment == {}
    server.with_name("libggml.so").touch()
    assert find_binary("llama.cpp", server).environment == {
        "LD_LIBRARY_PATH": f"{server.parent}{os.pathsep}/theirs"
    }


@pytest.mark.engine
def test_a_real_cpu_build_beside_a_gpu_is_pointed_out(whisper_server, monkeypatch):
    monkeypatch.setenv("MODELYARD_HOME", str(CACHE))
    binary = find_binary("whisper.cpp", None)
    assert "cannot use the RTX 9000" in slow_build_warning(binary, CARD)
    monkeypatch.setattr("modelyard.local.engines.slow_builds.has_avx2", lambda: False)
    assert slow_build_warning(binary, []) is None


@pytest.mark.parametrize(
    ("features", "warns"),
    [("SSE3 = 1 | LLAMAFILE = 1 |", True), ("SSE3 = 1 | AVX = 1 | AVX2 = 1 |", False), ("NEON = 1 |", False)],
)
def test_an_installed_build_without_avx_is_pointed_out(tmp_path, monkeypatch, features, warns):
    monkeypatch.setattr("modelyard.local.engines.slow_builds.has_avx2", lambda: True)
    binary = Binary("llama.cpp", program(tmp_path / "server", f"CPU : {features}"), "installed")
    assert ("engine install llama.cpp --build native" in (slow_build_warning(binary, []) or "")) == warns


@pytest.mark.parametrize(
    ("device", "warns"),
    [("BLAS: MKL (0 MiB, 0 MiB free)", True), ("", True), ("CUDA0: RTX (24080 MiB, 23664 MiB free)", False)],
)
def test_llama_server_is_asked_which_devices_it_sees(tmp_path, device, warns):
    binary = find_binary("llama.cpp", program(tmp_path / "server", f"Available devices:\n  {device}"))
    assert (slow_build_warning(binary, CARD) is not None) == warns


def test_the_list_shows_every_engine_whatever_is_wrong_with_one(tmp_path):
    program(tmp_path / "bin" / "vllm")
    (tmp_path / "c.yaml").write_text("llama: {binary_path: gone}")
    lines = CliRunner().invoke(app, ["engine", "list", "-c", str(tmp_path / "c.yaml")]).stdout.splitlines()
    assert "no such program" in lines[0]
    assert lines[1].endswith("`modelyard engine install whisper.cpp`")
    assert lines[4].split() == ["vllm", str(tmp_path / "bin" / "vllm"), "(PATH)"]
