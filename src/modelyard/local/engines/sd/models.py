"""Sorts KoboldCpp's loose image slots into sd-server's exact flags."""

import json
from collections.abc import Collection
from pathlib import Path

from modelyard.local.engines.command import CommandLine
from modelyard.local.weights.gguf_file import BadGguf, read_gguf

_EXACT = {
    "sddiffusionmodel": "--diffusion-model",
    "sdhighnoisediffusionmodel": "--high-noise-diffusion-model",
    "sdunconddiffusionmodel": "--uncond-diffusion-model",
    "sdllmvision": "--llm_vision",
    "sdclipvision": "--clip_vision",
    "sdtokenizer": "--tokenizer",
    "sdaudioencoder": "--audio-encoder",
    "sdvae": "--vae",
    "sdaudiovae": "--audio-vae",
    "sdphotomaker": "--photo-maker",
    "sdupscaler": "--upscale-model",
    "sdcontrolnet": "--control-net",
    "sdipadapter": "--ip-adapter",
    "sdmotionmodule": "--motion-module",
    "sdembeddingsconnectors": "--embeddings-connectors",
    "sdpulidweights": "--pulid-weights",
    "sdpulididembedding": "--pulid-id-embedding",
    "sdhiresupscalersdir": "--hires-upscalers-dir",
}
# Each slot, with the flag it gets when the file's name says nothing. The first claim on a flag wins.
_ENCODER_SLOTS = {
    "sdclipl": "--clip_l",
    "sdclipg": "--clip_g",
    "sdt5xxl": "--t5xxl",
    "sdllm": "--llm",
    "sdclip1": "--llm",
    "sdclip2": "--llm",
}
_NAME_HINTS = (
    (".json", "--tokenizer"),
    ("mmproj", "--llm_vision"),
    ("clip_vision", "--clip_vision"),
    ("t5", "--t5xxl"),
    ("clip_g", "--clip_g"),
    ("clip_l", "--clip_l"),
)
_BUNDLED_PARTS = ("cond_stage_model.", "conditioner.", "text_encoders.", "first_stage_model.", "vae.")
_LONGEST_HEADER = 100 * 2**20


def add_models(command: CommandLine) -> None:
    files = {flag: (key, path) for key, flag in _EXACT.items() if (path := command.file(key))}
    has_encoder = False
    for key in _ENCODER_SLOTS:
        if path := command.file(key):
            has_encoder = True
            holder, held = files.setdefault(_encoder_flag(key, path), (key, path))
            if held != path:
                command.warnings.append(f'"{key}" is ignored: "{holder}" names the same kind of encoder.')
    if command.config.asset("sdmodel"):
        model = command.model("sdmodel")
        names = _tensor_names(model)
        is_bare = (
            not any(name.startswith(_BUNDLED_PARTS) for name in names) if names else has_encoder
        ) and "--vae" in files
        flag = "--diffusion-model" if is_bare and "--diffusion-model" not in files else "--model"
        files[flag] = ("sdmodel", model)
    for flag, (key, path) in files.items():
        command.add(key, flag, path)


def _encoder_flag(key: str, path: Path) -> str:
    name = path.name.lower().replace("-", "_")
    if hinted := next((flag for hint, flag in _NAME_HINTS if hint in name), None):
        return hinted
    if "clip" in name and key in ("sdclip1", "sdclip2"):
        return "--clip_l" if key == "sdclip1" else "--clip_g"
    # Before KoboldCpp had `sdllm`, language models went into the other slots.
    return "--llm" if any(word in name for word in ("qwen", "mistral", "gemma")) else _ENCODER_SLOTS[key]


def _tensor_names(path: Path) -> Collection[str]:
    """Empty for a format whose header we do not read."""
    try:
        if path.suffix.lower() == ".gguf":
            return read_gguf(path).tensor_sizes
        with path.open("rb") as file:
            length = int.from_bytes(file.read(8), "little")
            header = json.loads(file.read(length)) if length < _LONGEST_HEADER else None
    except (BadGguf, OSError, ValueError):
        return ()
    return header if isinstance(header, dict) else ()
