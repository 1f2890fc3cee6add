"""Finds the downloads and conversions that no config refers to. Blocks."""

import contextlib
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import filelock

from modelyard.base.folders import state_folder, store_folder, with_home
from modelyard.base.problems import UserError
from modelyard.config.schema.document import Document
from modelyard.kcpps.assets import shards
from modelyard.kcpps.config import Kcpps
from modelyard.kcpps.discovery import read_folder
from modelyard.kcpps.portable import HubOrigin, is_digest
from modelyard.local.assets.identity import local_files
from modelyard.local.assets.index import HashIndex
from modelyard.local.assets.needs import place_of, shared_dir
from modelyard.local.assets.sources import config_folders
from modelyard.local.weights.owned import UnusedWeights, unused_weights

_FOLDER_NAME = re.compile(r"[0-9a-f]{64}|[0-9a-f]{24}")
_MOST_LINKS = 40


@dataclass(frozen=True)
class UnusedFolder:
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


Unused = UnusedFolder | UnusedWeights


def find_unused(document: Document) -> Iterator[Unused]:
    """Raises UserError, and gives nothing, unless all the configs can be read."""
    return _unused(document, _known_configs(document))


def freed_by_removing(config_file: Path, document: Document) -> list[Unused]:
    """The downloads that only this config uses. Raises as `find_unused` does."""
    configs, removed = _known_configs(document), _place(config_file)
    before = list(_unused(document, configs))
    others = [config for config in configs if _place(config.file) != removed]
    return [each for each in _unused(document, others) if each not in before]


def _unused(document: Document, configs: list[Kcpps]) -> Iterator[Unused]:
    paths = [path for config in configs for path in local_files(config)]
    for model in document.models.declared.values():
        paths += _named_in((*model.command, *model.env.values()), model.working_dir)
    shared, index = shared_dir(document), HashIndex()
    in_use = _names_in_use(document, configs, paths)
    downloads = (folder for folder in shared.glob("sha256/??/*/") if is_digest(folder.name))
    for folder in (*sorted(downloads), *sorted(shared.glob(f"named/{'[0-9a-f]' * 24}/"))):
        if folder.name not in in_use:
            files = (path for path in sorted(folder.rglob("*")) if path.is_file() and not path.is_symlink())
            yield UnusedFolder(
                folder, {file: file.stat().st_size for file in files}, index.origin_of(folder.name)
            )
    for engine in (document.llama, document.kobold, document.vllm, document.whispercpp):
        paths += _named_in(engine.extra_args, Path.cwd())
    for override in document.models.overrides.values():
        paths += _named_in(override.extra_args, Path.cwd())
    # A portable config names files by hash, and may have found them among the pulled ones.
    digests = set(_FOLDER_NAME.findall(repr([dict(config.raw) for config in configs])))
    paths += (found.path for digest in digests if is_digest(digest) and (found := index.find(digest)))
    real = {
        Path(os.path.realpath(shard)) for path in paths if "\0" not in str(path) for shard in shards(path)
    }
    yield from unused_weights(real)


def _named_in(words: Iterable[str], folder: Path) -> Iterator[Path]:
    """What each word of a command, or of a shell line within it, would name if it were a path."""
    for word in words:
        for part in {word, *word.split()}:
            yield folder / with_home(part.rpartition("=")[2].strip("'\""))


def _known_configs(document: Document) -> list[Kcpps]:
    """Those of every folder that this user has served or pulled into."""
    own = document.models.folder_for_new()
    if own == document.models.config_dir and not own.is_dir():
        raise UserError(f"There is no folder {own}. Name your configs with --models or --config.")
    folders = config_folders(shared_dir(document))
    for folder, note in folders.items():
        if not folder.is_dir():
            raise UserError(
                f"The configs in {folder} have used these downloads, but that folder is missing. "
                f"Connect its drive or, if it is gone for good, delete {note}."
            )
    known = {store_folder(), own, *folders, *config_folders(state_folder())}
    return [config for folder in known for config in _configs_in(folder)]


def _names_in_use(document: Document, configs: list[Kcpps], paths: list[Path]) -> set[str]:
    shared = shared_dir(document)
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


def _place(file: Path) -> Path:
    """The same for every spelling of its folder."""
    return file.parent.resolve() / file.name


def _link_chain(path: Path) -> list[Path]:
    """Every path in the chain of symbolic links that leads to a file."""
    way = [path]
    with contextlib.suppress(OSError, ValueError):  # readlink raises at the first real file
        for _ in range(_MOST_LINKS):
            way.append(way[-1].parent.resolve() / way[-1].name)
            way.append(way[-1].parent / way[-1].readlink())
    return way
