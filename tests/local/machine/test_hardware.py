import subprocess
import sys
from types import SimpleNamespace

import pynvml
import pytest

from modelyard.local.machine import hardware
from modelyard.local.machine.hardware import Gpu, Hardware, MemoryUse, container_limit, drm_gpus, memory_use
from modelyard.local.machine.visible_gpus import visible_to_rocm

GIB = 2**30


@pytest.mark.skipif(sys.platform == "win32", reason="the folders' names hold colons")
def test_cards_are_found_and_integrated_gpus_are_not(tmp_path):
    devices = {
        "0000:00:02.0": {"vendor": "0x8086"},
        "0000:03:00.0": {"vendor": "0x1002", "mem_info_vram_total": 16 * GIB, "mem_info_vram_used": GIB},
        "0000:04:00.0": {"vendor": "0x8086"},
        "0000:05:00.0": {"vendor": "0x1002", "mem_info_vram_total": GIB // 2},
        "0000:06:00.0": {"vendor": "0x10de"},
    }
    for number, (address, files) in enumerate(devices.items(), 128):
        (tmp_path / address).mkdir()
        for name, value in files.items():
            (tmp_path / address / name).write_text(f"{value}\n")
        (tmp_path / f"renderD{number}").mkdir()
        (tmp_path / f"renderD{number}" / "device").symlink_to(tmp_path / address)
    assert drm_gpus(tmp_path) == [Gpu("amd", "AMD GPU", 16 * GIB, 15 * GIB), Gpu("intel", "Intel GPU", 0, 0)]
    (tmp_path / "0000:03:00.0" / "unique_id").write_text("04b5c1d2e3f40506\n")
    for chosen, kinds in {"GPU-04b5c1d2e3f40506": ["amd", "intel"], "1": ["intel"]}.items():
        assert [gpu.kind for gpu in drm_gpus(tmp_path, {"ROCR_VISIBLE_DEVICES": chosen})] == kinds


@pytest.fixture
def nvidia_cards(monkeypatch):
    """Cards of 8, 24 and 12 GB in the order of the bus, and a slice of 5. The larger, the faster."""
    uuids = {8: "GPU-aa11-0", 24: "GPU-bb22-0", 12: "GPU-bb33-0"}
    nvml = SimpleNamespace(
        NVMLError=pynvml.NVMLError,
        NVML_CLOCK_SM=pynvml.NVML_CLOCK_SM,
        nvmlDeviceGetUUID=uuids.get,
        nvmlDeviceGetHandleByUUID={"MIG-cc44": 5}.get,
        nvmlDeviceGetName=str,
        nvmlDeviceGetNumGpuCores=int,
        nvmlDeviceGetMaxClockInfo=lambda card, clock: 2000,
        nvmlDeviceGetMemoryInfo=lambda card: SimpleNamespace(total=card * GIB, free=0),
    )
    monkeypatch.setattr(hardware, "_nvml", lambda: (nvml, list(uuids)))


@pytest.mark.skipif(sys.platform == "darwin", reason="macOS has no CUDA")
@pytest.mark.parametrize(
    ("visible", "order", "sizes"),
    [
        (None, None, [24, 8, 12]),
        ("0", None, [24]),
        ("0", "PCI_BUS_ID", [8]),
        ("2, 1", "PCI_BUS_ID", [12, 24]),
        ("0,7,1", "PCI_BUS_ID", [8]),
        ("GPU-bb33-0,GPU-aa", None, [12, 8]),
        ("MIG-cc44", None, [5]),
        *((none, None, []) for none in ("", "-1", "none", "GPU-bb")),
    ],
)
def test_only_the_cards_that_cuda_may_use_count(nvidia_cards, visible, order, sizes):
    variables = {"CUDA_VISIBLE_DEVICES": visible, "CUDA_DEVICE_ORDER": order}
    gpus = hardware.detect_gpus({name: value for name, value in variables.items() if value is not None})
    assert [gpu.total // GIB for gpu in gpus if gpu.kind == "nvidia"] == sizes


@pytest.mark.parametrize(
    ("variables", "cards"),
    [
        ({}, [0, 1, 2]),
        ({"HIP_VISIBLE_DEVICES": "1", "CUDA_VISIBLE_DEVICES": "0"}, [1]),
        ({"CUDA_VISIBLE_DEVICES": "2"}, [2]),
        ({"ROCR_VISIBLE_DEVICES": "GPU-c,1", "HIP_VISIBLE_DEVICES": "0"}, [2]),
        ({"ROCR_VISIBLE_DEVICES": ""}, []),
    ],
)
def test_only_the_cards_that_rocm_may_use_count(variables, cards):
    assert visible_to_rocm(["GPU-a", "GPU-b", "GPU-c"], variables) == cards


@pytest.mark.parametrize(("written", "limit"), [("max\n", None), (f"{GIB}\n", GIB)])
def test_a_containers_limit(tmp_path, written, limit):
    (tmp_path / "memory.max").write_text(written)
    assert container_limit(tmp_path) == limit


def test_unified_memory_is_not_counted_twice():
    assert Hardware(24 * GIB, 0, (Gpu("apple", "M", 16 * GIB, 0),)).vram_total == 0


def test_a_process_is_charged_for_its_children():
    child = "block = b'x' * 2**27; print(flush=True); input()"
    parent = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {child!r}])"
    with subprocess.Popen(
        [sys.executable, "-c", parent], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as process:
        process.stdout.readline()
        used = memory_use(process.pid)
        process.communicate(b"\n")
    assert 2**27 < used.ram < 2**28
    assert memory_use(process.pid) == MemoryUse(0, 0)
