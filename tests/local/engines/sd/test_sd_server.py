import json
import os
import subprocess
from pathlib import Path

import pytest

from modelyard.protocols.dialect import Dialect
from tests.support.needs import samples, unavailable
from tests.support.stand_ins import fake_model, install

TXT2IMG = Dialect("sdapi_txt2img", "image")


@pytest.fixture
def sd(tmp_path):
    return install("sd-server", tmp_path / "bin")


def safetensors(path, *tensors):
    header = json.dumps({name: {} for name in tensors}).encode()
    path.write_bytes(len(header).to_bytes(8, "little") + header)


def file_flags(launch):
    pairs = zip(launch.arguments, launch.arguments[1:], strict=False)
    return {flag: Path(value).name for flag, value in pairs if Path(value).is_file()}


def with_local_files(sample, folder):
    values = json.loads(samples(f"kcpps/{sample}").read_text())
    for key in ("sdmodel", "sdvae", "sdllm", "sdclip1", "sdclip2"):
        if values.get(key):
            values[key] = fake_model(folder / values[key].rpartition("/")[2])
    return values


def test_a_real_templates_slots_are_sorted_into_flags(bench, sd, tmp_path):
    launch = bench("llama_sdcpp", "image", **with_local_files("Qwen-Image-2.1.kcppt", tmp_path)).launch(
        sd.path
    )
    assert file_flags(launch) == {
        "--diffusion-model": "qwen_image_2.1-Q4_K.gguf",
        "--vae": "qwen_image_2.1_vae_bf16.safetensors",
        "--llm": "Qwen3VL-8B-Instruct-Q4_K_M.gguf",
        "--llm_vision": "mmproj-Qwen3VL-8B-Instruct-Q8_0.gguf",
    }
    assert {"--fa", "--offload-to-cpu", "--vae-tiling"} <= set(launch.arguments)


@pytest.mark.parametrize(
    ("tensor", "flag"),
    [("first_stage_model.decoder.w", "--model"), ("double_blocks.0.w", "--diffusion-model")],
)
def test_tensor_names_tell_a_checkpoint_from_a_bare_model(bench, sd, tmp_path, tensor, flag):
    safetensors(tmp_path / "s.safetensors", tensor)
    slots = {"sdllm": fake_model(tmp_path / "t5xxl.gguf"), "sdclip1": fake_model(tmp_path / "clip.gguf")}
    launch = bench("llama_sdcpp", "image", sdmodel="s.safetensors", sdvae="m.gguf", **slots).launch(sd.path)
    assert file_flags(launch) == {
        flag: "s.safetensors",
        "--vae": "m.gguf",
        "--t5xxl": "t5xxl.gguf",
        "--clip_l": "clip.gguf",
    }


def test_loras_from_several_folders_reach_each_request(bench, sd, tmp_path):
    loras = [fake_model(tmp_path / folder / f"{folder}.safetensors") for folder in "ab"]
    fake_model(tmp_path / "offered" / "c.safetensors")
    saved = bench("llama_sdcpp", "image", sdmodel="m.gguf", sdlora=[*loras, "offered"], sdloramult=[0.5])
    body = saved.sent(
        {"lora": [{"path": "b.safetensors", "multiplier": 2}, {"path": "c.safetensors"}]}, TXT2IMG
    )
    assert [(lora["path"][0], lora.get("multiplier")) for lora in body["lora"]] == [
        ("a", 0.5),
        ("b", 2),
        ("c", None),
    ]
    assert saved.start(sd.path).post("/sdapi/v1/txt2img", json=body).status_code == 200
    prompt = saved.sent({"prompt": "A cat"}, Dialect("image_generations", "image"))["prompt"]
    assert prompt.startswith(
        f'A cat<sd_cpp_extra_args>{{"lora": [{{"path": "{loras[0]}", "multiplier": 0.5}}'
    )


def test_gendefaults_fill_in_an_image_request(bench):
    saved = bench(
        "llama_sdcpp", "image", sdmodel="m.gguf", gendefaults={"steps": 8, "width": 736, "stereo": True}
    )
    assert saved.sent({"steps": 2}, TXT2IMG) == {"model": "it", "steps": 2, "width": 736}


def test_gendefaults_are_read_in_any_of_koboldcpps_spellings(bench, sd):
    written = '"cfg-scale": "1.5", "sampler": "euler", "guidance": 4, "steps": null'
    saved = bench("llama_sdcpp", "image", sdmodel="m.gguf", gendefaults=written)
    assert saved.sent({}, TXT2IMG) == {"model": "it", "cfg_scale": 1.5, "sampler_name": "euler"}
    assert " ".join(saved.launch(sd.path).arguments).endswith("--seed -1 --cfg-scale 1.5 --guidance 4")


@pytest.mark.manual
@pytest.mark.parametrize(
    "sample", ["photo-normal.kcpps", "Qwen-Image-2.1.kcppt", "MiniMax-H3-Image-16GB.kcppt"]
)
def test_the_real_binary_takes_our_flags_and_stops_only_at_the_weights(bench, tmp_path, sample):
    binary = os.environ.get("MODELYARD_TEST_SD_SERVER") or unavailable("set MODELYARD_TEST_SD_SERVER")
    values = with_local_files(sample, tmp_path) | {"sdquant": 1, "sdlora": ["m.gguf"], "rng": "cpu"}
    values["gendefaults"] = {"guidance": 4, "timestep-shift": 250, "seed": 7, "flow_shift": 3}
    launch = bench("llama_sdcpp", "image", **values).launch(Path(binary))
    run = subprocess.run(launch.arguments, cwd=launch.folder, capture_output=True, text=True, timeout=60)
    assert "new_sd_ctx_t failed" in run.stdout + run.stderr
