"""Stores tuning results per machine, engine build and model. Calls block."""

import contextlib
import hashlib
import platform
from pathlib import Path
from typing import Literal

import msgspec

from modelyard.base.files import write_atomically
from modelyard.base.folders import state_folder
from modelyard.local.engines.command import CommandLine
from modelyard.local.machine.hardware import detect_gpus
from modelyard.local.machine.processors import physical_cores, usable_processors

# These decide what fits on a GPU, so a result found under other values may not even load.
_KEYS_THAT_PLACE_THE_MODEL = (
    *("contextsize", "usecpu", "gpulayers", "device", "usecuda", "usevulkan", "tensor_split", "lowvram"),
    *("quantkv", "cache_type_k", "cache_type_v", "mmproj", "draftmodel"),
)


class _Stored(msgspec.Struct):
    version: Literal[1]
    choices: dict[str, str]


def file_for(command: CommandLine, model: Path) -> Path:
    """The file that holds a model's results. Its name covers the hardware, as machines may share a home."""
    gpus = [(gpu.name, gpu.total) for gpu in detect_gpus()]
    machine = (_processor_name(), physical_cores(), usable_processors(), gpus)
    files = [file.resolve() for file in (command.setup.binary.path, model)]
    stamps = [(str(file), (status := file.stat()).st_size, status.st_mtime_ns) for file in files]
    placement = [command.values.get(key) for key in _KEYS_THAT_PLACE_THE_MODEL]
    name = hashlib.sha256(ascii((machine, stamps, placement)).encode()).hexdigest()[:24]
    return _folder() / f"{name}.json"


def tuned_choices(command: CommandLine, model: Path) -> dict[str, str]:
    """The saved settings, or none if the file is missing or unreadable."""
    if _folder().is_dir():
        with contextlib.suppress(OSError, ValueError):
            return msgspec.json.decode(file_for(command, model).read_bytes(), type=_Stored).choices
    return {}


def keep(file: Path, choices: dict[str, str]) -> None:
    write_atomically(file, msgspec.json.encode(_Stored(1, choices)))


def _folder() -> Path:
    return state_folder() / "tuning"


def _processor_name() -> str:
    """Identifies the machine by its CPU, because a container gets a new host name at each start."""
    with contextlib.suppress(OSError, StopIteration), Path("/proc/cpuinfo").open(encoding="utf-8") as lines:
        return next(line for line in lines if line.startswith(("model name", "CPU part")))
    return platform.processor()
