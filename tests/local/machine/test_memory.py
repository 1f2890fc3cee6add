from dataclasses import replace

import pytest

from modelyard.kcpps.reading import read_kcpps
from modelyard.local import process_specs as parts
from modelyard.local import survey, yard
from modelyard.local.machine.hardware import Gpu, Hardware, MemoryUse
from modelyard.local.machine.memory import Estimate, budget_for, estimate_config
from modelyard.local.running import supervisor
from tests.support.gateway import eventually
from tests.support.local import loaded, yard_of
from tests.support.model_files import write_model
from tests.support.stand_ins import write_kcpps

GB = 2**30
GPU = Gpu("nvidia", "RTX 4090", 20 * GB, 20 * GB)
WITH_GPU = Hardware(64 * GB, 64 * GB, (GPU,))


@pytest.mark.engine
@pytest.mark.parametrize(
    ("values", "gpu_share"),
    [({}, 1), ({"gpulayers": 99}, 1), ({"gpulayers": 15}, 15 / 31), ({"gpulayers": 99, "usecpu": True}, 0)],
)
def test_an_estimate_follows_the_header_and_the_offloading(tmp_path, chat_gguf, values, gpu_share):
    config = read_kcpps(write_kcpps(tmp_path, "a", model_param=chat_gguf, model=[chat_gguf], **values))
    estimate = estimate_config(config, ["text"], 2048)
    assert estimate.weights == chat_gguf.stat().st_size
    assert estimate.cache_per_token == 30 * 3 * (64 + 64) * 2  # layers, KV heads, K and V, 16 bits
    assert estimate.on(WITH_GPU).vram == pytest.approx(estimate.total * gpu_share)
    assert estimate.on(Hardware(GB, GB)) == MemoryUse(estimate.total, 0)


@pytest.mark.parametrize(
    ("values", "extra_args", "mebibytes"),
    [
        ({}, [], 512 + 160),
        ({"parallel": 1}, [], 512 + 64),
        ({"noswa": True}, [], 1024),
        ({"parallel": 1}, ["-c", "4096", "--swa-full", "-ngl", "all"], 512),
        ({}, ["-np", "1", "-ctk", "f32", "--cache-type-v", "f32"], 1024 + 128),
    ],
)
def test_the_cache_follows_the_config_and_extra_arguments(tmp_path, values, extra_args, mebibytes):
    model = write_model(tmp_path / "m.gguf", {"llama.attention.sliding_window": 512}, architecture="gemma2")
    config = read_kcpps(write_kcpps(tmp_path, "a", model_param=model, **values))
    estimate = estimate_config(config, ["text"], 8192, extra_args=extra_args)
    assert estimate.cache_per_token * (4096 if "-c" in extra_args else 8192) == mebibytes * 2**20


async def test_a_model_whose_own_environment_hides_the_gpu_counts_as_ram(machine, serve, monkeypatch):
    def detect(environment):
        return WITH_GPU if environment["CUDA_VISIBLE_DEVICES"] else Hardware(64 * GB, 0)

    monkeypatch.setattr(parts, "detect_hardware", detect)
    machine.model("a")
    override = {"memory": "4GB", "env": {"CUDA_VISIBLE_DEVICES": ""}}
    gateway = await serve(machine.document(models={"overrides": {"a": override}}))
    assert yard_of(gateway).entry("a").specs["text"].estimate().on(WITH_GPU) == MemoryUse(4 * GB, 0)


def test_what_does_not_fit_on_the_gpu_counts_as_ram():
    assert Estimate(30 * GB).on(WITH_GPU) == MemoryUse(11 * GB, 19 * GB)


def test_measurements_correct_an_estimate_but_not_a_stated_size():
    guess = Estimate(8 * GB, weights=5 * GB)
    assert guess.corrected(WITH_GPU, MemoryUse(GB, 6 * GB)) == MemoryUse(GB, 6 * GB)
    assert guess.corrected(WITH_GPU, MemoryUse(GB, 0)) == MemoryUse(GB, 8 * GB)
    assert guess.corrected(Hardware(64 * GB, 0), MemoryUse(GB, 0)) == MemoryUse(5 * GB, 0)
    assert Estimate(8 * GB, is_stated=True).corrected(WITH_GPU, MemoryUse(GB, GB)) == MemoryUse(0, 8 * GB)


def test_an_automatic_budget_leaves_room_for_the_system():
    budget = budget_for("auto", WITH_GPU)
    assert (budget.ram, budget.vram) == (48 * GB, 19 * GB)


@pytest.mark.engine
async def test_start_up_says_when_a_gpu_would_go_unused(machine, serve, llama_server, monkeypatch, caplog):
    monkeypatch.setattr(survey, "detect_gpus", lambda: (GPU,))
    machine.model("a")
    await serve(machine.document(llama={"binary_path": str(llama_server)}))
    await eventually(lambda: "cannot use the RTX 4090" in caplog.text)


@pytest.mark.parametrize(
    ("held_by_others", "kept"), [(0, ["a", "b"]), (7, ["a", "b"]), (8, ["b"]), (20, ["b"])]
)
async def test_a_budget_counts_the_vram_that_other_programs_hold(
    machine, serve, monkeypatch, held_by_others, kept
):
    def detect():
        free = GPU.total - (held_by_others + 6 * len(machine.llama.starts)) * GB
        return replace(WITH_GPU, gpus=(replace(GPU, free=max(free, 0)),))

    monkeypatch.setattr(supervisor, "detect_hardware", detect)
    for module in (supervisor, yard):
        monkeypatch.setattr(module, "this_machine", lambda: WITH_GPU)
    for name in "ab":
        machine.model(name)
    models = {"memory_budget": "auto", "overrides": {name: {"memory": "6GB"} for name in "ab"}}
    gateway = await serve(machine.document(models=models))
    for name in "ab":
        assert (await gateway.chat(name)).status_code == 200
    assert await loaded(gateway) == kept
