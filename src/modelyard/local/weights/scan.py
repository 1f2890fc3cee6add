"""Finds the models among a user's files, and the projector that belongs to each."""

import os
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from modelyard.base.folders import with_home
from modelyard.base.problems import UserError
from modelyard.kcpps.assets import shards
from modelyard.local.weights.configs import ModelFiles, is_voice, is_whisper_model
from modelyard.local.weights.disk import walk_once
from modelyard.local.weights.getting.speech_files import speech_model_name
from modelyard.local.weights.header import BadGguf, GgufHeader, read_header
from modelyard.local.weights.quants import NAMELESS, base_name, model_stem, projector_rank, quant_of


@dataclass
class Scan:
    models: list[ModelFiles] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    """The reason for each file that looked like a model but cannot be used."""


def scan_path(path: Path) -> Scan:
    """One file, or every model in a folder and below it."""
    path = Path(os.path.abspath(with_home(path)))  # noqa: PTH100 - links stay, since shards go by name
    if path.is_dir():
        return scan_folder(path)
    if not path.is_file():
        raise UserError(f"There is no file or folder {path}. To download a model, use `modelyard pull`.")
    first, home = shards(path)[0], _home(path)
    neighbours = _scan([*home.glob("*.[gG][gG][uU][fF]"), first], "").models
    found = (each for each in neighbours if each.model == first)
    return Scan([next(found, ModelFiles(model_stem(first.name), first))])


def scan_folder(folder: Path, label: str = "") -> Scan:
    """Finds the models in a folder. `label` replaces the folder's name for files like `model.gguf`."""
    files = []
    for parent, folders, names in walk_once(folder, set()):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        files += [Path(parent, name) for name in names if not name.startswith(".")]
    return _scan(files, label)


def _scan(files: Iterable[Path], label: str) -> Scan:
    scan, by_home = Scan(), defaultdict[Path, dict[Path, GgufHeader]](dict)
    for path in sorted({shards(file)[0] for file in files}):
        if path.suffix.lower() == ".gguf":
            try:
                by_home[_home(path)][path] = read_header(path)
            except BadGguf as error:
                scan.skipped.append(str(error))
        elif path.suffix.lower() == ".bin" and os.access(path, os.R_OK) and is_whisper_model(path):
            scan.models.append(ModelFiles(speech_model_name(path.name), path))
        elif is_voice(path):
            scan.models.append(ModelFiles(path.stem, path))
    for home, headers in by_home.items():
        models = {path: header for path, header in headers.items() if not header.is_projector}
        projectors = {path: header for path, header in headers.items() if header.is_projector}
        paired = {path: _projector_for(path, models, projectors) for path in models}
        scan.models += [ModelFiles(_name(path, label or home.name), path, paired[path]) for path in models]
        used = {base_name(path.name) for path in paired.values() if path}
        scan.skipped += [
            f"{path} is a projector whose model is not clear. Use `modelyard add MODEL --mmproj FILE`."
            for path in projectors
            if base_name(path.name) not in used
        ]
    return scan


def _home(path: Path) -> Path:
    """The folder to look for a projector in. Large quants each have a subfolder, below a shared projector."""
    folder = path.parent
    return folder.parent if quant_of(folder.name) == folder.name.upper() else folder


def _name(path: Path, folder_name: str) -> str:
    if base_name(path.name) in NAMELESS:
        return "-".join(filter(None, [folder_name, quant_of(path.name)]))
    return model_stem(path.name)


def _projector_for(
    model: Path, models: dict[Path, GgufHeader], projectors: dict[Path, GgufHeader]
) -> Path | None:
    """The model's projector, only if it is unambiguous: a wrong one may load and give wrong results."""
    if not projectors or models[model].is_embedding:
        return None
    own = base_name(model.name)

    def is_named_for_it(projector: Path) -> bool:
        name = base_name(projector.name)
        return name not in NAMELESS and f"{own}-".startswith(f"{name}-")

    def fits_only_it(projector: Path) -> bool:
        chat = {path: header for path, header in models.items() if not header.is_embedding}
        fitting = [p for p, h in chat.items() if h.embedding_length == projectors[projector].projected_length]
        return base_name(projector.name) in NAMELESS and {base_name(p.name) for p in fitting or chat} == {own}

    candidates = list(filter(is_named_for_it, projectors)) or list(filter(fits_only_it, projectors))
    return min(candidates, key=lambda p: (-len(base_name(p.name)), projector_rank(p.name)), default=None)
