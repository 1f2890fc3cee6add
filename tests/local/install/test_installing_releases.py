"""Installs from a mirror on loopback. The programs are shell scripts, but for the manual test's."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from modelyard.base.problems import UserError
from modelyard.cli.main import app
from modelyard.local.engines.slow_builds import slow_build_warning
from modelyard.local.install import conda
from modelyard.local.install.binaries import find_binary
from modelyard.local.install.installer import Installer
from modelyard.local.install.machine import Machine
from modelyard.local.machine.hardware import Gpu
from tests.cli.test_first_command import serve_and_try
from tests.local.install.test_installing import write_channel
from tests.support.needs import unavailable
from tests.support.releases import LLAMA, NO_MIRROR, tar_of, zip_of

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the stand-in programs are shell scripts")

PLAIN = Machine("linux", "x64")
NVIDIA = Machine("linux", "x64", (Gpu("nvidia", "RTX 9000", 0, 0),), cuda=(12, 9))


def script(says, then=""):
    return f"#!/bin/sh\necho '{says}'\n{then}\n"


def build(tag, says=None, then="", kind=""):
    return {f"llama-{tag}-bin-ubuntu{kind}-x64.tar.gz": tar_of({"llama-server": script(says or tag, then)})}


def install(engine="llama.cpp", machine=PLAIN, notes=None, **options):
    return Installer(engine, note=([] if notes is None else notes).append, machine=machine).install(**options)


def current_says(engine="llama.cpp"):
    return subprocess.check_output(find_binary(engine, None).command, text=True, input="").strip()


@pytest.fixture(autouse=True)
def nothing_else_to_find(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.setattr(conda, "_CHANNEL", write_channel(tmp_path / "channel", []))


def test_the_stable_release_leads_to_the_prerelease_that_has_the_archives(mirror):
    mirror.publish_llama("b20", build("b20"))
    mirror.publish(LLAMA, "b21", build("b21"), is_latest=False)
    for version, tag in [(None, "b20"), ("21", "b21"), ("1.0.0", "b20"), ("b21", "b21")]:
        install(version=version)
        assert current_says() == tag


def test_what_is_up_to_date_is_not_downloaded_again(mirror):
    mirror.publish_llama("b1", build("b1"))
    first = install()
    mirror.requests.clear()
    assert install() == first
    assert not any(path.endswith(".tar.gz") for path, _ in mirror.requests)


def test_a_github_token_is_not_sent_to_a_mirror(mirror, monkeypatch):
    monkeypatch.setenv("GITHUB_TOKEN", "made-up")
    mirror.publish_llama("b1", build("b1"))
    install()
    assert not any("Authorization" in headers for _, headers in mirror.requests)


@pytest.mark.parametrize(
    "fault", ["SHA-256", "does not run here", "holds no llama-server", "not a tar or zip"]
)
def test_a_bad_update_leaves_the_old_engine(mirror, home, fault):
    mirror.publish_llama("b1", build("b1"))
    install()
    [(name, content)] = build("b2", then="exit 127" if fault == "does not run here" else "").items()
    content = {"holds no llama-server": tar_of({"README": ""}), "not a tar or zip": b"<html>"}.get(
        fault, content
    )
    mirror.publish_llama("b2", {name: content})
    if fault == "SHA-256":
        mirror.files[f"/{LLAMA}/releases/download/b2/{name}"] = content[:-1] + b"x"
    notes = []
    with pytest.raises(UserError) as raised:
        install(notes=notes)
    assert fault in " ".join([*notes, str(raised.value)])
    assert current_says() == "b1"
    assert len(list((home / "engines/llama.cpp/builds").iterdir())) == 1


def test_an_outage_does_not_replace_a_release_with_a_slower_build(mirror, monkeypatch):
    mirror.publish_llama("b1", build("b1"))
    install()
    monkeypatch.setenv("MODELYARD_ENGINE_MIRROR", NO_MIRROR)
    with pytest.raises(UserError, match=r"(?s)nothing was changed.*could not be reached") as raised:
        install()
    assert "conda" not in str(raised.value)


@pytest.mark.parametrize("fault", ["does not run", "cannot be downloaded"])
def test_an_update_does_not_fall_from_the_gpu_to_the_cpu(mirror, fault):
    mirror.publish_llama("b1", build("b1", "cuda", kind="-cuda-12.8"))
    install(machine=NVIDIA)
    mirror.publish_llama("b2", build("b2") | build("b2", then="exit 127", kind="-cuda-12.8"))
    if fault == "cannot be downloaded":
        del mirror.files[f"/{LLAMA}/releases/download/b2/llama-b2-bin-ubuntu-cuda-12.8-x64.tar.gz"]
    with pytest.raises(UserError, match="othing was changed"):
        install(machine=NVIDIA)
    assert current_says() == "cuda"


def test_cuda_gets_its_runtime_beside_the_program(mirror):
    runtime = {"cudart-llama-b1-bin-ubuntu-cuda-12.8-x64.tar.gz": tar_of({"libcudart.so.12": ""}, "cudart")}
    mirror.publish_llama("b1", build("b1") | build("b1", "cuda", kind="-cuda-12.8") | runtime)
    assert install(machine=NVIDIA).path.with_name("libcudart.so.12").exists()
    assert current_says() == "cuda"


def test_a_build_that_finds_no_gpu_gives_way_to_the_next_unless_it_was_asked_for(mirror):
    blind = build("b1", "Available devices:", kind="-cuda-12.8")
    seeing = build("b1", "Available devices:\n  Vulkan0: RTX (1 MiB, 1 MiB free)", kind="-vulkan")
    mirror.publish_llama("b1", build("b1") | blind | seeing)
    install(machine=NVIDIA, notes=(notes := []))
    assert notes == ["llama.cpp b1-cuda-12.8 finds no GPU that it can use."] and "Vulkan0" in current_says()
    install(machine=NVIDIA, build="cuda")
    assert current_says() == "Available devices:"


def test_koboldcpp_is_one_file_and_stable_diffusion_cpp_a_zip(mirror):
    mirror.publish("LostRuins/koboldcpp", "v1.115", {"koboldcpp-linux-x64": script("kobold").encode()})
    archive = zip_of({"sd-server": script("--model", '[ "$1" != --help ]'), "libggml-cpu.so": ""})
    mirror.publish(
        "leejet/stable-diffusion.cpp", "master-1", {"sd-a-bin-Linux-Ubuntu-24.04-x86_64.zip": archive}
    )
    assert slow_build_warning(install("koboldcpp", NVIDIA, version="1.115"), NVIDIA.gpus) is None
    assert "cannot use the RTX" in slow_build_warning(install("stable-diffusion.cpp"), NVIDIA.gpus)
    assert (current_says("koboldcpp"), current_says("stable-diffusion.cpp")) == ("kobold", "--model")


@pytest.mark.parametrize("layout", [1, 2])
def test_a_running_engine_keeps_its_files_through_an_update(mirror, home, layout):
    waits = '[ "$1" = --help ] || read line'
    if layout == 1:
        prefix = home / "engines" / "llama.cpp"
        for file in (prefix / "bin" / "llama-server", prefix / "conda-meta" / "llama.cpp-9222-cpu_0.json"):
            file.parent.mkdir(parents=True)
            file.touch(0o755)
            file.write_text(script("b1", waits))
    else:
        mirror.publish_llama("b1", build("b1", then=waits))
        install()
    old = find_binary("llama.cpp", None).path
    mirror.publish_llama("b2", build("b2"))
    with subprocess.Popen([old], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as running:
        assert running.stdout.readline() == b"b1\n"
        new = install()
        assert old.exists() and current_says() == "b2"
    install()
    assert not old.exists()
    assert sorted(each.name for each in (home / "engines/llama.cpp").iterdir()) == ["builds", "current.json"]
    assert find_binary("llama.cpp", old) == new  # a binary_path that names the old one goes on working


def test_the_command_takes_a_mirror_and_says_what_it_installed(mirror, monkeypatch):
    monkeypatch.setenv("MODELYARD_ENGINE_MIRROR", NO_MIRROR)
    archive = tar_of({"llama-server": script("b1")})
    targets = [f"{system}-{cpu}" for system in ("ubuntu", "macos") for cpu in ("x64", "arm64")]
    mirror.publish_llama("b1", {f"llama-b1-bin-{target}.tar.gz": archive for target in targets})
    result = CliRunner().invoke(
        app, ["engine", "install", "llama.cpp", "--build", "cpu", "--mirror", mirror.url]
    )
    assert result.stdout.endswith("(installed, b1-cpu from release)\n")


@pytest.mark.manual
@pytest.mark.usefixtures("chat_gguf")
def test_the_first_command_answers_from_a_real_release_archive(mirror, tmp_path, monkeypatch):
    if not (path := os.environ.get("MODELYARD_TEST_LLAMA_ARCHIVE")):
        unavailable(
            "MODELYARD_TEST_LLAMA_ARCHIVE must name an archive such as llama-b1-bin-ubuntu-x64.tar.gz"
        )
    archive = Path(path)
    mirror.publish_llama(archive.name.split("-")[1], {archive.name: archive.read_bytes()})
    monkeypatch.setenv("PATH", os.defpath)
    log, answer = serve_and_try(tmp_path)
    assert "from release)" in log and "no AVX" not in log
    assert answer["usage"]["completion_tokens"] > 0
