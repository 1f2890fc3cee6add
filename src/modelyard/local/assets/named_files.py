"""The files that a model reads besides its assets: those that other settings or a command name. Blocks."""

import contextlib
import os
import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import pairwise
from pathlib import Path

from modelyard.base.folders import with_home
from modelyard.kcpps.assets import local_path, shards
from modelyard.kcpps.config import Kcpps
from modelyard.kcpps.shareable import shareable

_SEPARATORS = re.compile(r"""[\s=,"']+""")
# What an engine writes changes as it runs, and says nothing of the model.
_OUTPUT_SETTING = re.compile(
    r"(^|[-_. ])(logs?|pid|cache|save|out|output|dump|tmp)(file|dir)?($|[-_. ])|^-o$", re.I
)
_OUTPUT_SUFFIXES = (".log", ".pid", ".lock", ".out", ".db", ".sqlite", ".jsonl", ".csv")
_WEIGHTS_SUFFIXES = (".gguf", ".safetensors", ".ckpt", ".pt", ".pth", ".onnx", ".bin")
_MODEL_FLAGS = ("-m", "--model", "--model-path", "serve")
_NAMES_NO_INPUT = re.compile(rf"^-.*(hf|alias|name|url)|^-a$|^(?=-).*({_OUTPUT_SETTING.pattern})", re.I)
_RUNS_ELSEWHERE = ("docker", "podman", "nerdctl", "kubectl", "ssh", "wsl", "apptainer", "singularity")
_ROOTED = re.compile(r"(~|\.{0,2}|[a-z]:)[\\/]", re.I)


def files_in_settings(config: Kcpps) -> Iterator[Path]:
    """Such as a chat adapter, a grammar, a control vector or a folder of voices."""
    for path in _places(config):
        yield from files_at(path)


def files_in_arguments(arguments: Sequence[str], folder: Path) -> Iterator[Path]:
    """The files that arguments name, whole or in part, and those of the folders that hold a model."""
    words = [word for argument in arguments for word in _words(argument)]
    mounts = _mounts(words)
    for before, word in pairwise(["", *words]):
        is_output = (before.startswith("-") or before.isupper()) and _OUTPUT_SETTING.search(before)
        on_host = (host + word.removeprefix(inside) for host, inside in mounts if word.startswith(inside))
        for path in (folder / with_home(each) for each in (word, *on_host)):
            marks = path / "config.json", path / "adapter_config.json"
            is_model = path.suffix == ".gguf" or any(map(os.path.isfile, marks))
            if is_model or (not is_output and os.path.isfile(path)):  # noqa: PTH113 - never raises
                yield from files_at(path)


def missing_weights(command: Sequence[str], folder: Path) -> Path | None:
    """A file or folder of weights that the command would look for on this machine, and not find."""
    words = [word for argument in command for word in _command_words(argument)]
    runs_elsewhere = any(Path(word).stem in _RUNS_ELSEWHERE for word in words)
    mounts = [(host, inside) for host, inside in _mounts(words) if _ROOTED.match(host)]
    for before, word in pairwise(words):
        is_weights = word.lower().endswith(_WEIGHTS_SUFFIXES) or (
            before in _MODEL_FLAGS and _ROOTED.match(word)
        )
        if not is_weights or _NAMES_NO_INPUT.search(before) or re.search(r"..:|[$*{]", word):
            continue
        if runs_elsewhere:
            places = [host + word.removeprefix(it) for host, it in mounts if word.startswith(it)]
        else:
            places = [word] if "cd" not in words or with_home(word).is_absolute() else []
        if (paths := [folder / with_home(each) for each in places]) and not any(map(os.path.exists, paths)):
            return paths[0]
    return None


def files_at(path: Path) -> list[Path]:
    """A file with its shards, or the files directly in a folder."""
    with contextlib.suppress(OSError, ValueError):
        files: Iterable[Path] = sorted(path.glob("[!.]*")) if path.is_dir() else shards(path)
        return [file for file in files if file.suffix not in _OUTPUT_SUFFIXES and file.is_file()]
    return []


def _mounts(words: Sequence[str]) -> list[list[str]]:
    """A container's folders, each as it is on this machine and inside."""
    return [it.split(":")[:2] for flag, it in pairwise(words) if flag in ("-v", "--volume") and ":" in it]


def _command_words(argument: str) -> list[str]:
    """An argument with a flag inside it is a shell's line. Any other may be a path with spaces."""
    if " -" in argument and " - " not in argument:
        with contextlib.suppress(ValueError):
            return [part for word in shlex.split(argument) for part in word.split("=", 1)]
    return argument.split("=", 1) if argument.startswith("-") else argument.split(",")


def _words(argument: str) -> list[str]:
    """Its parts, and what is a path if it has spaces in it."""
    parts = filter(None, _SEPARATORS.split(argument))
    return list(dict.fromkeys((*parts, argument.partition("=")[2] or argument, argument))) if argument else []


def _places(config: Kcpps) -> Iterator[Path]:
    return (local_path(word, config.file.parent) for word in _written_places(config))


@lru_cache(maxsize=4096)
def _written_places(config: Kcpps) -> list[str]:
    places = shareable(config.as_saved).places
    texts = (text for label in sorted(places) if not _OUTPUT_SETTING.search(label) for text in places[label])
    # llama.cpp takes FILE:SCALE.
    return [re.sub(r":[\d.-]+$", "", word) for text in texts for word in _words(text)]
