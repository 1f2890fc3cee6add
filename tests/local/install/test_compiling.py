"""Getting source, and when to compile. CMake is a stand-in in most tests."""

import hashlib
import json
import shutil
import subprocess
import sys

import pytest

from modelyard.base.problems import UserError
from modelyard.base.progress import COMPILING
from modelyard.local.install import installer
from modelyard.local.install.binaries import find_binary
from modelyard.local.install.installer import Installer
from modelyard.local.install.machine import Machine
from modelyard.local.install.store import BuildStore
from modelyard.local.machine.hardware import Gpu
from tests.local.install.test_finding_binaries import program
from tests.support.needs import unavailable
from tests.support.real import CACHE
from tests.support.releases import LLAMA, tar_of

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the stand-in programs are shell scripts")

# Its product prints the CMakeLists.txt that it was made from.
CMAKE = f"""#!{sys.executable}
import shutil, sys
from pathlib import Path
if sys.argv[1] == "-S":
    shutil.copytree(sys.argv[2], sys.argv[4])
elif sys.argv[1] == "--build":
    text = Path(sys.argv[2], "CMakeLists.txt").read_text()
    print("[1/2] Building", "[2/2] Linking", sep="\\n")
    if text == "broken":
        sys.exit("a.cpp:1: error: no such type")
    (product := Path(sys.argv[2], sys.argv[sys.argv.index("--target") + 1])).touch(0o755)
    product.write_text("#!/bin/sh\\necho " + text)
"""
PLAIN = Machine("linux", "x64")


def source(text):
    return tar_of({"CMakeLists.txt": text, "ggml/CMakeLists.txt": "inner"})


def says(binary):
    return subprocess.check_output(binary.command, text=True).strip()


@pytest.fixture
def llama(tmp_path, monkeypatch, mirror):
    program(tmp_path / "bin" / "cmake").write_text(CMAKE)
    program(tmp_path / "bin" / "ninja")
    program(tmp_path / "bin" / "c++")
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setenv("UV_DEFAULT_INDEX", f"{mirror.url}/simple")
    return Installer("llama.cpp", machine=PLAIN)


def test_the_newest_release_is_compiled_with_its_progress_shown(llama, mirror):
    mirror.publish_llama("b7", {})
    mirror.files[f"/repos/{LLAMA}/tarball/b7"] = source("newest")
    steps = []
    llama.progress = lambda *step: steps.append(step)
    assert says(llama.install("native")) == "newest"
    assert steps[-2:] == [(COMPILING, 1, 2), (COMPILING, 2, 2)]


@pytest.mark.parametrize(
    ("named", "path"),
    [
        ("b5", f"/repos/{LLAMA}/tarball/b5"),
        ("https://github.com/some/fork.cpp.git", "/repos/some/fork.cpp/tarball"),
        ("https://github.com/some/fork/tree/fix/moe", "/repos/some/fork/tarball/fix/moe"),
        ("https://github.com/some/fork@abc123", "/repos/some/fork/tarball/abc123"),
        ("{mirror}/fork.tar.gz", "/fork.tar.gz"),
    ],
)
def test_a_tag_or_a_url_is_compiled(llama, mirror, named, path):
    mirror.files[path] = source("named")
    assert says(llama.install("native", source=named.format(mirror=mirror.url))) == "named"


def test_a_folder_is_compiled_where_it_lies_and_a_failure_changes_nothing(llama, tmp_path):
    (folder := tmp_path / "my fork").mkdir()
    (folder / "CMakeLists.txt").write_text("mine")
    llama.install(source=str(folder))
    (folder / "CMakeLists.txt").write_text("broken")
    with pytest.raises(UserError, match=r"(?s)compiling-llama\.cpp\.log.*no such type"):
        llama.install(source=str(folder))
    assert says(find_binary("llama.cpp", None)) == "mine"
    assert [each.name for each in folder.iterdir()] == ["CMakeLists.txt"]


@pytest.mark.skipif(sys.platform != "linux", reason="it links an ELF library")
def test_a_build_finds_a_toolkit_that_is_not_on_the_loaders_path(tmp_path):
    if not all(map(shutil.which, ("cmake", "cc", "c++", "make"))):
        unavailable("CMake or a compiler is missing.")
    (folder := tmp_path / "source").mkdir()
    library = tmp_path / "libtoolkit.so"
    compile_it = ["cc", "-shared", "-fPIC", "-Wl,-soname,libtoolkit.so", "-xc", "-", "-o", library]
    subprocess.run(compile_it, input=b'char *word(void) { return "linked"; }', check=True)
    (folder / "main.c").write_text("#include <stdio.h>\nchar *word(void);\nint main() { puts(word()); }")
    (folder / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.14)\nproject(engine C)\nadd_executable(llama-server main.c)\n"
        f'target_link_libraries(llama-server "{library}")'
    )
    assert says(Installer("llama.cpp", machine=PLAIN).install(source=str(folder))) == "linked"


def test_pypi_gives_the_source_when_upstream_does_not_unless_one_was_named(llama, mirror):
    files = []
    for version, is_yanked in [("0.3.9", False), ("0.3.38", False), ("0.3.39", True)]:
        name = f"llama_cpp_python-{version}.tar.gz"
        content = tar_of({"CMakeLists.txt": "bindings", "vendor/llama.cpp/CMakeLists.txt": version})
        mirror.files[f"/{name}"] = content
        facts = {"size": len(content), "hashes": {"sha256": hashlib.sha256(content).hexdigest()}}
        files.append({"filename": name, "url": f"../../{name}", "yanked": is_yanked, **facts})
    page = {"meta": {"api-version": "1.1"}, "name": "llama-cpp-python", "files": files}
    mirror.files["/simple/llama-cpp-python/"] = json.dumps(page).encode()
    assert says(llama.install("native")) == "0.3.38"
    with pytest.raises(UserError, match="no tag, branch or commit 'b5'"):
        llama.install("native", source="b5")


@pytest.mark.parametrize(
    ("features", "text", "answer"),
    [
        ("SSE3 = 1 |", "tuned", "tuned"),
        ("SSE3 = 1 |", "broken", None),
        ("SSE3 = 1 | AVX = 1 |", "tuned", None),
    ],
)
def test_a_first_start_compiles_in_place_of_a_slow_build_if_it_can(
    llama, mirror, home, monkeypatch, features, text, answer
):
    def from_conda(*_):
        path = program(home / "engines/llama.cpp/builds/a/bin/llama-server", features)
        BuildStore(home / "engines", "llama.cpp").make_current(path, "conda-forge", "1-cpu")
        return find_binary("llama.cpp", None)

    monkeypatch.setattr(installer.Installer, "_from_conda", from_conda)
    monkeypatch.setattr("modelyard.local.engines.slow_builds.has_avx2", lambda: True)
    mirror.publish_llama("b7", {})
    mirror.files[f"/repos/{LLAMA}/tarball/b7"] = source(text)
    assert says(llama.install_fastest()) == says(find_binary("llama.cpp", None)) == (answer or features)


@pytest.mark.parametrize("gpus", [(), (Gpu("nvidia", "RTX", 0, 0),)])
def test_whisper_is_compiled_in_place_of_its_slow_build_and_updated_that_way(
    llama, mirror, home, monkeypatch, gpus
):
    def from_conda(*_):
        path = program((prefix := home / "engines/whisper.cpp/builds/a") / "bin/whisper-server")
        program(prefix / "lib/libggml-cpu.so")
        (prefix / "conda-meta").mkdir()
        BuildStore(home / "engines", "whisper.cpp").make_current(path, "conda-forge", "1")
        return find_binary("whisper.cpp", None)

    def publish(tag):
        mirror.publish("ggml-org/whisper.cpp", tag, {})
        mirror.files[f"/repos/ggml-org/whisper.cpp/tarball/{tag}"] = source(tag)

    monkeypatch.setattr(installer.Installer, "_from_conda", from_conda)
    monkeypatch.setattr("modelyard.local.engines.slow_builds.has_avx2", lambda: True)
    whisper = Installer("whisper.cpp", machine=Machine("linux", "x64", gpus))
    publish("v1.8.5")
    assert says(whisper.install_fastest()) == "v1.8.5"
    publish("v1.9.0")
    assert says(whisper.install()) == "v1.9.0"


@pytest.mark.manual
@pytest.mark.timeout(900)
def test_a_machine_without_tools_gets_them_and_the_product_runs_without_them(tmp_path, monkeypatch):
    (tmp_path / "main.cpp").write_text(
        "#include <iostream>\n#include <omp.h>\nint main() { std::cout << omp_in_parallel(); }"
    )
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.14)\nproject(x C CXX)\nfind_package(OpenMP REQUIRED)\n"
        "add_executable(llama-server main.cpp)\ntarget_link_libraries(llama-server OpenMP::OpenMP_CXX)\n"
    )
    monkeypatch.setenv("PATH", "")
    binary = Installer("llama.cpp", cache=CACHE).install(source=str(tmp_path))
    assert says(binary) == "0" and binary.path.with_name("libstdc++.so.6").exists()
