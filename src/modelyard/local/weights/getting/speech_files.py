"""Which files of a repository are the whisper.cpp model, or the Piper voice, that was asked for."""

import re
from collections.abc import Collection
from pathlib import Path

from modelyard.base.problems import UserError, nearest

_WHISPER = re.compile(r"ggml-(.+)\.bin")
_VOICE = re.compile(r"([a-z]{2,3}_[A-Z]{2}-.+)\.onnx")
# In whisper.cpp's and Piper's own collections. The voice is one whose recordings are in the public domain.
_USUAL = ("base", "en_US-ljspeech-medium")
_MOST_OFFERED = 30


def speech_files(files: Collection[str]) -> dict[str, list[str]]:
    """Each model's files by its short name, such as `base.en` or `en_US-john-medium`."""
    models: dict[str, list[str]] = {}
    for name in files:
        if match := _WHISPER.fullmatch(Path(name).name):
            models.setdefault(match[1], [name])
        elif (match := _VOICE.fullmatch(Path(name).name)) and f"{name}.json" in files:
            models.setdefault(match[1], [name, f"{name}.json"])
    return models


def choose_speech_files(repository: str, files: Collection[str], wanted: str) -> list[str]:
    """`wanted` is a short name, whole words of one, or a file's name."""
    models, key = speech_files(files), wanted.lower()
    if key:
        found = [
            name
            for name, (file, *_) in models.items()
            if key in (name.lower(), file.lower(), Path(file).name.lower())
        ] or [name for name in models if f"-{key}-" in f"-{name.lower()}-"]
    else:
        found = [name for name in _USUAL if name in models] or list(models)
    if len(found) == 1:
        return models[found[0]]
    offered = sorted(found or models)
    fact = f"holds several models{f' named {wanted}' * bool(wanted)}" if found else f"has no {wanted}"
    example = (not found and nearest(wanted, models)) or offered[0]
    others = ", ".join(offered[:_MOST_OFFERED]) + ", ..." * (len(offered) > _MOST_OFFERED)
    raise UserError(f"{repository} {fact}. Name one, as in {repository}:{example}. It has: {others}.")


def speech_model_name(file: str) -> str:
    return re.sub(r"^ggml-(whisper-)?", "whisper-", Path(file).stem)
