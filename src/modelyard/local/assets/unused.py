"""Finds the downloads in `shared_dir` that no config refers to. Blocks."""

import contextlib
import re
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import filelock

from modelyard.base.folders import store_folder
from modelyard.base.problems import UserError
from modelyard.config.schema.document import Document
from modelyard.kcpps.config import Kcpps
from modelyard.kcpps.discovery import read_folder
from modelyard.kcpps.portable import HubOrigin, is_digest
from modelyard.local.assets.identity import local_files
from modelyard.local.assets.index import HashIndex
from modelyard.local.assets.needs import place_of, shared_dir
from modelyard.local.assets.sources import config_folders

_FOLDER_NAME = re.compile(r"[0-9a-f]{64}|[0-9a-f]{24}")
_MOST_LINKS = 40


@dataclass(frozen=True)
class Unused:
    """The folder of one download, or of one model's links."""

    folder: Path
    sizes: dict[Path, int]  # of its files, except symbolic links
    origin: HubOrigin | None

    def delete(self) -> bool:
        """Returns False, and deletes nothing, if it is being written."""
        lock = filelock.FileLock(self.folder.with_suffix(".lock"), timeout=0)
        with contextlib.suppress(filelock.Timeout), lock:
            shutil.rmtree(self.folder)
            return True
        return False


def find_unused(document: Document) -> Iterator[Unused]:
    """Raises UserError, and gives nothing, unless all the configs can be read."""
    shared, in_use, index = shared_dir(document), _names_in_use(document), HashIndex()
    downloads = (folder for folder in shared.glob("sha256/??/*/") if is_digest(folder.name))
    for folder in (*sorted(downloads), *sorted(shared.glob(f"named/{'[0-9a-f]' * 24}/"))):
        if folder.name not in in_use:
            files = (path for path in sorted(folder.rglob("*")) if path.is_file() and not path.is_symlink())
            yield Unused(folder, {file: file.stat().st_size for file in files}, index.origin_of(folder.name))


def _names_in_use(document: Document) -> set[str]:
    shared, own = shared_dir(document), document.models.folder_for_new()
    if own == document.models.config_dir and not own.is_dir():
        raise UserError(f"There is no folder {own}. Name your configs with --models or --config.")
    folders = config_folders(shared)
    for folder, note in folders.items():
        if not folder.is_dir():
            raise UserError(
                f"The configs in {folder} have used these downloads, but that folder is missing. "
                f"Connect its drive or, if it is gone for good, delete {note}."
            )
    configs = [config for folder in {store_folder(), own, *folders} for config in _configs_in(folder)]
    paths = [path for config in configs for path in local_files(config)]
    for model in document.models.declared.values():
        words = (*model.command, *model.env.values())
        paths += (model.working_dir / word.rpartition("=")[2] for word in words)
    # Any setting may name a download, or the folder of its link, by hash or by path.
    mentions = [document, *(dict(config.raw) for config in configs), *map(_link_chain, paths)]
    names = set(_FOLDER_NAME.findall(repr(mentions)))
    names |= {place_of(bundle, shared).name for config in configs for bundle in config.bundles}
    links = [link for name in names for link in (shared / "named" / name).rglob("*")]
    return names | {link.resolve().parent.name for link in links}


def _configs_in(folder: Path) -> Iterable[Kcpps]:
    listing = read_folder(folder)
    if errors := [problem for problem in listing.problems if problem.severity == "error"]:
        raise UserError(f"{errors[0]}\nMend or remove it first: it may name one of the downloads.")
    return listing.configs.values()


def _link_chain(path: Path) -> list[Path]:
    """Every path in the chain of symbolic links that leads to a file."""
    way = [path]
    with contextlib.suppress(OSError, ValueError):  # readlink raises at the first real file
        for _ in range(_MOST_LINKS):
            way.append(way[-1].parent.resolve() / way[-1].name)
            way.append(way[-1].parent / way[-1].readlink())
    return way
