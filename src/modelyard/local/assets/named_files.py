"""The files that a model reads besides its assets: those that other settings or a command name. Blocks."""

import contextlib
import os
import re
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


def files_in_settings(config: Kcpps) -> Iterator[Path]:
    """Such as a chat adapter, a grammar, a control vector or a folder of voices."""
    for path in _places(config):
        yield from files_at(path)


def files_in_arguments(arguments: Sequence[str], folder: Path) -> Iterator[Path]:
    """The files that arguments name, whole or in part, and those of the folders that hold a model."""
    words = [word for argument in arguments for word in _words(argument)]
    mounts = [
        word.split(":")[:2] for flag, word in pairwise(words) if flag in ("-v", "--volume") and ":" in word
    ]
    for before, word in pairwise(["", *words]):
        is_output = (before.startswith("-") or before.isupper()) and _OUTPUT_SETTING.search(before)
        on_host = (host + word.removeprefix(inside) for host, inside in mounts if word.startswith(inside))
        for path in (folder / with_home(each) for each in (word, *on_host)):
            marks = path / "config.json", path / "adapter_config.json"
            is_model = path.suffix == ".gguf" or any(map(os.path.isfile, marks))
            if is_model or (not is_output and os.path.isfile(path)):  # noqa: PTH113 - never raises
                yield from files_at(path)


def files_at(path: Path) -> list[Path]:
    """A file with its shards, or the files directly in a folder."""
    with contextlib.suppress(OSError, ValueError):
        files: Iterable[Path] = sorted(path.glob("[!.]*")) if path.is_dir() else shards(path)
        return [file for file in files if file.suffix not in _OUTPUT_SUFFIXES and file.is_file()]
    return []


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
