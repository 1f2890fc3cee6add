import gguf
import pytest

from modelyard.config.schema.local import EngineSettings
from modelyard.local.engines.engine import ENGINE_KEY, CannotLaunch
from modelyard.local.engines.llama import flags as llama_flags
from modelyard.local.running.engine_process import says_out_of_memory
from modelyard.protocols.errors import GatewayError
from tests.support.stand_ins import fake_model, install


@pytest.fixture
def llama(tmp_path):
    return install("llama-server", tmp_path / "bin")


@pytest.mark.parametrize(
    ("values", "present", "absent"),
    [
        ({"gpulayers": 0}, "--n-gpu-layers 0", "--device"),
        ({"gpulayers": -1, "threads": -1, "maingpu": -1}, "--jinja", "--n-gpu-layers --threads --main-gpu"),
        ({"usecpu": True, "gpulayers": 99}, "--device none --n-gpu-layers 0", "99"),
        ({"usecuda": ["normal", "0"], "maingpu": 1}, "--device CUDA0", "--main-gpu"),
        ({"usecuda": ["0"], "tensor_split": [3, 1.5]}, "--tensor-split 3,1.5", "--device"),
        ({"usecublas": ["rowsplit"]}, "--split-mode row", ""),
        ({"usevulkan": [4]}, "--jinja", "--device"),
        ({"blasbatchsize": 256}, "--batch-size 256 --ubatch-size 256", ""),
        ({"quantkv": 1}, "--cache-type-k q8_0 --cache-type-v q8_0", "--flash-attn"),
        ({"quantkv": 2, "flashattention": False}, "--flash-attn off --cache-type-k q4_0", "--cache-type-v"),
        ({"jinja": False, "draftamount": 8, "multiuser": 9}, "--jinja", "--spec-draft-n-max --parallel"),
        ({"ropeconfig": [0.0, 10000.0]}, "--jinja", "--rope-freq-base"),
        ({"ropeconfig": [0.5, 32000.0]}, "--rope-freq-scale 0.5 --rope-freq-base 32000", ""),
        ({"parallelrequests": 4}, "--parallel 4 --kv-unified", ""),
        ({"noshift": False, "contextsize": 512}, "--ctx-size 512", "--context-shift --n-predict"),
        ({"llama_noshift": False, "contextsize": 512}, "--context-shift --n-predict 512", ""),
        ({"contextsize": 512, "llama_contextsize": 1024}, "--ctx-size 1024", "512"),
        ({"gpulayers": 20, "contextsize": 512}, "--fit off", ""),
        ({"usecpu": True, "contextsize": 512}, "--fit off", ""),
        ({"gpulayers": 20}, "--jinja", "--fit"),
        ({"gpulayers": -1, "contextsize": 512}, "--jinja", "--fit"),
        ({"gpulayers": 20, "contextsize": 512, "autofit": True}, "--fit on", "off"),
        ({"host": "0.0.0.0", "llama_host": "0.0.0.0", "port": 1}, "--host 127.0.0.1", "0.0.0.0 1"),
    ],
)
def test_settings_become_flags(bench, llama, values, present, absent):
    arguments = bench(model="m.gguf", **values).launch(llama.path).arguments
    assert f" {present} " in f" {' '.join(arguments)} "
    assert not set(absent.split()) & set(arguments)


def test_a_setting_that_cannot_be_expressed_is_reported(bench, llama):
    launch = bench(model="m.gguf", lazy_mode="on", smartcontext=True, api_key_file="k").launch(llama.path)
    assert sorted(text.split('"')[1] for text in launch.warnings) == [
        "api_key_file",
        "lazy_mode",
        "smartcontext",
    ]
    assert "--lazy-mode" not in launch.arguments


def test_no_more_experts_are_used_than_the_model_has(bench, llama, tmp_path):
    writer = gguf.GGUFWriter(tmp_path / "moe.gguf", "qwen3moe")
    writer.add_expert_count(8)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    assert (
        "qwen3moe.expert_used_count=int:8"
        in bench(model="moe.gguf", moeexperts=9).launch(llama.path).arguments
    )
    assert "--override-kv" not in bench(model="m.gguf", moeexperts=9).launch(llama.path).arguments


def test_a_newer_build_gets_its_own_flags(bench, tmp_path):
    newer = tmp_path / "newer"
    flags = "--model F\n--load-mode M\n--reasoning-preserve, --no-reasoning-preserve  keep, unlike --mlock"
    newer.write_text(f"#!/bin/sh\necho '{flags}'")
    newer.chmod(0o755)
    launch = bench(model="m.gguf", usemmap=True, usemlock=True, reasoning_preserve="false").launch(newer)
    assert launch.arguments[-3:] == ("--load-mode", "mmap+mlock", "--no-reasoning-preserve")


def test_help_is_asked_once_for_each_binary(bench, llama):
    for _ in range(2):
        bench(model="m.gguf").launch(llama.path)
    assert len(llama.records("help")) == 1
    llama.path.write_text(llama.path.read_text() + "\n")
    bench(model="m.gguf").launch(llama.path)
    assert len(llama.records("help")) == 2


def test_a_binary_that_does_not_run_is_quoted(bench, tmp_path):
    broken = tmp_path / "broken"
    broken.write_text("#!/bin/sh\necho libcuda.so.1 not found >&2; exit 127")
    broken.chmod(0o755)
    with pytest.raises(CannotLaunch, match=r"libcuda\.so\.1 not found"):
        bench(model="m.gguf").launch(broken)


def test_a_config_cannot_add_flags_or_other_machines(bench, llama):
    with pytest.raises(CannotLaunch, match='"device" must be a value'):
        bench(model="m.gguf", device="--log-file").launch(llama.path)
    launch = bench(model="m.gguf", rpctargets="127.0.0.1:1").launch(llama.path)
    assert "models.trust_configs" in launch.warnings[0]


def test_the_operators_arguments_go_last(bench, llama):
    settings = EngineSettings(extra_args=["--no-warmup"])
    launch = bench(model="m.gguf").launch(llama.path, settings, extra_args=("--slots",))
    assert launch.arguments[-2:] == ("--no-warmup", "--slots")


def test_the_environment_has_our_key_and_no_one_elses(bench, llama, monkeypatch):
    for name in ("LLAMA_ARG_HOST", "OPENAI_API_KEY", "CUDA_VISIBLE_DEVICES"):
        monkeypatch.setenv(name, "inherited")
    launch = bench(model="m.gguf").launch(llama.path)
    assert [name for name, value in launch.environment.items() if value == "inherited"] == [
        "CUDA_VISIBLE_DEVICES"
    ]
    assert launch.environment["LLAMA_API_KEY"] == ENGINE_KEY
    assert ENGINE_KEY not in repr(launch)


@pytest.mark.parametrize(
    "written", ["sub\\..\\m.gguf", "C:\\AI\\m.gguf", "https://example.invalid/m.gguf?a=1", '"m.gguf"']
)
def test_a_path_is_found_as_people_save_it(bench, llama, tmp_path, written):
    (tmp_path / "sub").mkdir()
    arguments = bench(model=written).launch(llama.path).arguments
    assert (tmp_path / "m.gguf").samefile(arguments[arguments.index("--model") + 1])


@pytest.mark.parametrize(
    ("values", "said"),
    [
        ({"model": "gone.gguf"}, "no such file .*Correct the path in it.kcpps"),
        ({"model": "m.gguf", "mmproj": "gone.gguf"}, '"mmproj" is gone.gguf'),
        ({"model": "x" * 5000}, "no such file"),
        ({"model": "D:\temp\new.gguf"}, "doubled backslashes"),
        ({"model": "s-00001-of-00002.gguf"}, "Put s-00002-of-00002.gguf in"),
        ({"model": "https://example.invalid/x.gguf"}, "from Hugging Face only. Save it as"),
        ({"model_hash": "a" * 64, "model_filename": "m.gguf"}, "portable file"),
    ],
)
def test_a_missing_file_stops_the_launch(bench, llama, tmp_path, values, said):
    fake_model(tmp_path / "s-00001-of-00002.gguf")
    with pytest.raises(CannotLaunch, match=said):
        bench(**values).launch(llama.path)


def test_a_lora_whose_path_would_be_split_gets_another_name(bench, llama, tmp_path):
    fake_model(tmp_path / "a,b.gguf")
    launch = bench(model="m.gguf", lora=["a,b.gguf"], loramult=0.5).launch(llama.path)
    name, scale = launch.arguments[launch.arguments.index("--lora-scaled") + 1].split(":")
    assert scale == "0.5"
    assert (launch.folder / name).samefile(tmp_path / "a,b.gguf")


@pytest.mark.parametrize(
    ("family", "task", "said"),
    [
        ("llama_sdcpp", "speech", "Install KoboldCpp"),
        ("llama_sdcpp", "embeddings", '"embeddingsmodel"'),
        ("vllm", "speech", 'no "vllm" object'),
    ],
)
def test_a_task_that_cannot_be_served_is_refused(bench, family, task, said):
    with pytest.raises(GatewayError, match=said) as caught:
        bench(family, task, ttsmodel="m.gguf")
    assert caught.value.status == 400


@pytest.mark.parametrize(
    ("line", "verdict"),
    [
        ("allocating 9000.00 MiB on device 0: cudaMalloc failed: out of memory", True),
        ("ggml_vulkan: vk::Device::allocateMemory: ErrorOutOfDeviceMemory", True),
        ("alloc_tensor_range: failed to allocate CPU buffer of size 99", True),
        ("ValueError: No available memory for the cache blocks.", True),
        ("gguf_init_from_file: invalid magic characters", False),
        (
            "warning: failed to mlock 1000-byte buffer: Cannot allocate memory",
            False,
        ),
    ],
)
def test_out_of_memory_is_recognised(line, verdict):
    assert says_out_of_memory(["loading", line]) is verdict


@pytest.mark.parametrize(
    ("gpus", "extra_args", "is_skipped"),
    [
        ((), (), True),
        (("one that the binary did not list",), (), False),
        ((), ("--rpc", "127.0.0.1:1"), False),
    ],
)
def test_fitting_is_left_on_while_a_gpu_may_be_there(bench, llama, monkeypatch, gpus, extra_args, is_skipped):
    monkeypatch.setattr(llama_flags, "known_devices", lambda binary: frozenset())
    monkeypatch.setattr(llama_flags, "detect_gpus", lambda environment: gpus)
    launch = bench(model="m.gguf", contextsize=512).launch(llama.path, extra_args=extra_args)
    assert ("--fit" in launch.arguments) == is_skipped
