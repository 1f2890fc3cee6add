"""Choices are made on a channel on disk, and installs from the packages that the fixtures fetched."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
import rattler

from modelyard.base.problems import UserError
from modelyard.local.install import conda, installer
from modelyard.local.install.binaries import find_binary
from modelyard.local.install.installer import Installer
from modelyard.local.install.machine import Machine
from modelyard.local.install.store import BuildStore
from modelyard.local.machine.hardware import Gpu
from tests.support.real import CACHE

CUDA_12, CUDA_13 = ["__cuda >=12"], ["__cuda >=13"]
PACKAGES = [
    ("llama.cpp", "900", "cpu_mkl_h1_0", []),
    ("llama.cpp", "900", "cuda129_h1_0", CUDA_12),
    ("llama.cpp", "1000", "cuda129_h1_0", CUDA_12),
    ("llama.cpp", "1000", "cuda130_h1_0", CUDA_13),
    ("llama.cpp", "1000", "mps_h1_0", []),
    ("llama.cpp", "1100", "cpu_mkl_h1_0", ["libvulkan-loader"]),
    ("llama.cpp", "1200", "cpu_mkl_h1_0", []),
    ("libvulkan-loader", "1", "h1_0", []),
]


def builds_for(*gpus):
    return [*Machine("linux", "x64", tuple(Gpu(kind, kind, 0, 0) for kind in gpus)).gpu_builds, "cpu"]


def write_channel(folder, records):
    for subdir in ("noarch", str(rattler.Subdir.current())):
        (folder / subdir).mkdir(parents=True)
        packages = {
            f"{r['name']}-{r['version']}-{r['build']}.conda": r for r in records if r["subdir"] == subdir
        }
        (folder / subdir / "repodata.json").write_text(json.dumps({"packages.conda": packages}))
    return folder.as_uri()


@pytest.fixture
def choose(tmp_path, monkeypatch):
    keys, common = (
        ("name", "version", "build", "depends"),
        {"build_number": 0, "subdir": str(rattler.Subdir.current())},
    )
    records = [dict(zip(keys, package, strict=True), **common) for package in PACKAGES]
    monkeypatch.setattr(conda, "_CHANNEL", write_channel(tmp_path / "channel", records))

    async def choose(builds, driver=None, version=None):
        name = rattler.PackageName("__cuda" if driver else "__unix")
        system = [
            rattler.GenericVirtualPackage(name, rattler.Version(driver or "0"), rattler.BuildString("0"))
        ]
        records = await conda.choose_packages("llama.cpp", builds, version, tmp_path, system)
        return next(f"{each.version} {each.build}" for each in records if each.name.normalized == "llama.cpp")

    return choose


@pytest.mark.parametrize(
    ("gpus", "driver", "package"),
    [
        ([], None, "1200 cpu_mkl_h1_0"),
        (["nvidia"], "13.0", "1000 cuda130_h1_0"),
        (["amd", "nvidia"], "12.4", "1000 cuda129_h1_0"),
        (["nvidia"], "11.8", "1100 cpu_mkl_h1_0"),
        (["amd"], None, "1100 cpu_mkl_h1_0"),
        (["apple"], None, "1000 mps_h1_0"),
    ],
)
async def test_the_newest_build_that_can_use_the_gpu_is_chosen(choose, gpus, driver, package):
    assert await choose(builds_for(*gpus), driver) == package


async def test_a_build_that_was_asked_for_is_not_swapped_for_another(choose):
    assert await choose(["cpu"], version="900") == "900 cpu_mkl_h1_0"
    with pytest.raises(UserError, match=r"(?s)no cuda build of llama\.cpp.*__cuda"):
        await choose(["cuda"])


@pytest.mark.manual
@pytest.mark.parametrize(
    ("gpu", "driver", "needs"), [("nvidia", "12.9", "cuda-cudart"), ("amd", "0", "libvulkan-loader")]
)
async def test_conda_forge_still_has_gpu_builds_under_the_names_we_know(tmp_path, gpu, driver, needs):
    system = [package.into_generic() for package in rattler.VirtualPackage.detect()]
    system.append(
        rattler.GenericVirtualPackage(
            rattler.PackageName("__cuda"), rattler.Version(driver), rattler.BuildString("0")
        )
    )
    records = await conda.choose_packages("llama.cpp", builds_for(gpu), None, tmp_path, system)
    assert needs in {each.name.normalized for each in records}


@pytest.fixture
def install(whisper_server, tmp_path, monkeypatch):
    records = [json.loads(file.read_bytes()) for file in whisper_server.parents[1].glob("conda-meta/*.json")]
    records = [{key: value for key, value in record.items() if key != "url"} for record in records]
    monkeypatch.setattr(conda, "_CHANNEL", write_channel(tmp_path / "channel", records))
    return lambda *progress: Installer("whisper.cpp", *progress, cache=CACHE).install()


@pytest.mark.engine
def test_two_installs_at_once_give_one_engine_that_runs(install, home):
    steps = [{}, {}]
    with ThreadPoolExecutor() as pool:
        first, second = pool.map(lambda seen: install(lambda step, *size: seen.update({step: size})), steps)
    assert first == second
    assert subprocess.run([first.path, "--help"], capture_output=True).returncode == 0
    [(done, total)] = [seen["Installing whisper.cpp"] for seen in steps if "Installing whisper.cpp" in seen]
    assert done == total > 0


@pytest.mark.engine
def test_an_interrupted_install_leaves_what_was_there(install, home, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    def install_interrupted():
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(installer, "_fault_of", interrupt)
            install()

    monkeypatch.setenv("PATH", "")
    store = BuildStore(home / "engines", "whisper.cpp")
    install_interrupted()
    assert find_binary("whisper.cpp", None) is None
    install()
    store.make_current(find_binary("whisper.cpp", None).path, "conda-forge", "1.0-old")
    install_interrupted()
    assert store.current().label == "1.0-old"
    assert install() == find_binary("whisper.cpp", None)
    assert store.current().label.startswith("1.8.3-")
    assert len(list((store.root / "builds").iterdir())) == 1


@pytest.mark.parametrize(
    ("engine", "build", "message"),
    [
        ("vllm", None, "vllm.binary_path"),
        ("llama", None, "can install llama.cpp"),
        ("llama.cpp", "tpu", "cuda"),
        ("koboldcpp", "native", "Only llama.cpp"),
    ],
)
def test_what_cannot_be_installed_is_explained(engine, build, message):
    with pytest.raises(UserError, match=message):
        Installer(engine).install(build)


def test_a_channel_that_cannot_be_read_is_explained(tmp_path, monkeypatch):
    monkeypatch.setattr(conda, "_CHANNEL", (tmp_path / "gone").as_uri())
    (tmp_path / "gone" / str(rattler.Subdir.current())).mkdir(parents=True)
    (tmp_path / "gone" / str(rattler.Subdir.current()) / "repodata.json").write_text("<html>")
    with pytest.raises(UserError, match="could not be installed"):
        Installer("llama.cpp").install()
