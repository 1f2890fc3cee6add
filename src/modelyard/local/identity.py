"""What makes a local model the same as one on another machine: its config, and what the document adds."""

import contextlib
import hashlib
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from modelyard.config.schema.document import Document
from modelyard.kcpps.config import ASSET_PREFIXES, Kcpps
from modelyard.kcpps.shareable import is_private_key
from modelyard.local.assets.identity import config_hash, without_folders
from modelyard.local.assets.named_files import files_in_arguments
from modelyard.local.catalog import Entry
from modelyard.local.declared import DeclaredSpec
from modelyard.local.engines.engine import CannotLaunch
from modelyard.local.engines.model_files import require_file
from modelyard.local.install.binaries import ENGINES
from modelyard.local.machine.visible_gpus import GPU_VARIABLES
from modelyard.local.process_specs import ProcessSpec

_OF_THE_MACHINE = (*GPU_VARIABLES, "PATH", "LD_LIBRARY_PATH")
# Flags that fit an engine to its hardware, or say what it reports. Any other may change its answers.
_MACHINE_FLAG = re.compile(
    r"thread|gpu|cpu|cuda|vulkan|cublas|device|numa|prio|poll|batch|parallel|mmap|mlock|offload|vram|split"
    r"|flash|warmup|timeout|verbos|quiet|debug|metrics|webui|slots?($|-save)|(^|-)log($|-)|override-tensor"
    r"|^(fit|rpc|cache-(ram|reuse|prompt)|swap-space|max-num-seqs|enforce-eager|multiuser)"
    r"|^(t|tb|b|ub|np|cb|fa|ngld?|ts|sm|mg|dev|ot|n?cmoe|nkvo|cram|tp|pp|v|lv)$"
)


def settings_hash(entry: Entry, document: Document) -> str:
    models = document.models
    added: list[object] = []
    if entry.config:
        if override := models.overrides.get(entry.id):
            added += map(without_folders, (*override.extra_args, *_shared_variables(override.env)))
        for arguments in _engines_arguments(entry, document):
            added += map(without_folders, _shared_arguments(arguments))
        if not models.inject_request_defaults:
            added.append("no request defaults")
        if not added:
            return config_hash(entry.config)
        added.append(config_hash(entry.config))
    elif declared := models.declared.get(entry.id):
        added += (declared.command, declared.serves, declared.served_as, declared.context_size, declared.url)
        added += (_shared_variables(declared.env), declared.parameters and declared.parameters.model_dump())
    return hashlib.sha256(ascii(added).encode()).hexdigest()


def files_from_document(entry: Entry, document: Document) -> list[Path]:
    """Those that a declared model's command names, or a config's extra arguments. Blocks."""
    models = document.models
    if entry.config:
        arguments = [word for each in _engines_arguments(entry, document) for word in _shared_arguments(each)]
        if override := models.overrides.get(entry.id):
            arguments += (*override.extra_args, *_variables(override.env))
        return list(dict.fromkeys(files_in_arguments(arguments, entry.config.file.parent)))
    if declared := models.declared.get(entry.id):
        files = files_in_arguments((*declared.command, *_variables(declared.env)), declared.working_dir)
        return [file for file in dict.fromkeys(files) if not _is_a_compiled_program(file)]
    return []


def missing_file(entry: Entry) -> str | None:
    """What is wrong, if each of its engines lacks a file that no load would fetch. Blocks."""
    if isinstance(spec := next(iter(entry.specs.values()), None), DeclaredSpec):
        return spec.missing_file()
    if entry.config is None or not entry.specs:
        return None
    faults = [next(_absences(entry.config.as_saved, spec), None) for spec in entry.processes]
    return faults[0] if all(faults) else None


def _absences(config: Kcpps, spec: ProcessSpec) -> Iterator[str]:
    if config.vllm and not config.bundles and not os.path.isdir(config.vllm.snapshot):  # noqa: PTH112
        yield f"there is no folder {config.vllm.snapshot}. Correct the path in {config.file.name}."
    prefixes = tuple(prefix for task in spec.tasks for prefix in ASSET_PREFIXES[task])
    assets = [it for key, group in config.used_assets.items() if key.startswith(prefixes) for it in group]
    faults = []
    for asset in assets:
        try:
            if not (asset.digest or asset.is_url):
                require_file(config, asset)
        except CannotLaunch as error:
            faults.append(error.message.partition("cannot be loaded: ")[2])
    if len(faults) == len(assets) or config.values.get("ignoremissing") is not True:
        yield from faults


def _engines_arguments(entry: Entry, document: Document) -> Iterator[Sequence[str]]:
    sections = dict.fromkeys(ENGINES[spec.engine_name].section for spec in entry.processes)
    return (getattr(document, section).extra_args for section in sections)


def _shared_arguments(arguments: Sequence[str]) -> Iterator[str]:
    """Without secrets and the machine's own flags, each of which goes together with its values."""
    is_shared = True
    for argument in arguments:
        words = [argument]
        if flag := re.match(r"--?([a-z][\w.-]*)", argument, re.I):
            name, words = flag[1].replace("_", "-"), argument.split("=", 1)
            is_shared = not (_MACHINE_FLAG.search(name) or is_private_key(name))
        yield from words if is_shared else ()


def _variables(env: Mapping[str, str]) -> list[str]:
    return [f"{name}={value}" for name, value in sorted(env.items())]


def _shared_variables(env: Mapping[str, str]) -> list[str]:
    return _variables(
        {name: env[name] for name in env if name not in _OF_THE_MACHINE and not is_private_key(name)}
    )


def _is_a_compiled_program(file: Path) -> bool:
    """Each machine has its own build of an engine. A script may choose the weights."""
    with contextlib.suppress(OSError), file.open("rb") as content:
        return content.read(4).startswith((b"\x7fELF", b"MZ", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe"))
    return False
