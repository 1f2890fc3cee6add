"""Which weights are ours to delete: those that a pull downloaded or converted.

The hub's cache is shared with other programs, so a file counts only if it was not there before the pull.
"""

import contextlib
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Set
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import filelock
import msgspec

from modelyard.base.files import write_atomically
from modelyard.base.folders import models_folder, state_folder
from modelyard.base.long_paths import extended, plain_if_short
from modelyard.base.problems import UserError
from modelyard.local.weights.getting.pulled import read_pulls


class _Stored(msgspec.Struct):
    version: Literal[1]
    files: dict[str, str]  # each download, and the file or folder whose use keeps it


@dataclass(frozen=True)
class UnusedWeights:
    """One file, with our links to it in the hub's cache."""

    links: tuple[Path, ...]
    sizes: dict[Path, int]
    origin: str

    def delete(self) -> bool:
        for path in (self.links[0].resolve(), *self.links):
            path.unlink(missing_ok=True)
        with _editing() as files:
            for link in self.links:
                files.pop(str(link), None)
        return True


def note_downloads(paths: Iterable[Path], part_of: Path | None = None) -> None:
    """Call it before downloading, so that what an interrupted pull leaves is known too."""
    with _editing() as files:
        for path in paths:
            if not path.exists():
                files[str(plain_if_short(path))] = str(part_of or path)


def conversions_folder(repository: str, commit: str) -> Path:
    return extended(models_folder()) / repository / commit[:12]


def unused_weights(in_use: Set[Path]) -> Iterator[UnusedWeights]:
    """`in_use` holds the real paths of the files and folders that models name."""
    keepers = in_use | {path.parent for path in in_use}
    converted = {str(path): str(path) for path in models_folder().glob(f"*/*/{'[0-9a-f]' * 12}/[!.]*")}
    links_by_file = defaultdict[Path, list[Path]](list)
    for written, keeper in sorted((_read() | converted).items()):
        path, real = Path(written), _real(written)
        is_named = real in in_use or any(_real(folder) in in_use for folder in path.parents[:1])
        if real.is_file() and not is_named and _real(keeper) not in keepers:
            links_by_file[real].append(path)
    for real, links in links_by_file.items():
        snapshots = next((each for each in links[0].parents if each.name == "snapshots"), None)
        if snapshots is None:
            if not links[0].is_symlink():
                yield UnusedWeights(tuple(links), {links[0]: real.stat().st_size}, "converted")
        elif real.is_relative_to(_real(snapshots.parent)) and _are_all_links(links, real, snapshots):
            origin = snapshots.parent.name.removeprefix("models--").replace("--", "/")
            yield UnusedWeights(tuple(links), {links[0]: real.stat().st_size}, origin)


def _are_all_links(links: list[Path], real: Path, snapshots: Path) -> bool:
    """False if another program has the same file under another commit."""
    return all(path in links or _real(path) != real for path in snapshots.rglob("*"))


def _real(path: str | Path) -> Path:
    return Path(os.path.realpath(plain_if_short(Path(path))))


def _read() -> dict[str, str]:
    try:
        return msgspec.json.decode(_file().read_bytes(), type=_Stored).files
    except FileNotFoundError:  # the first release recorded only the pulls
        return {file: file for pull in read_pulls() for file in (*pull.shards, pull.projector) if file}
    except msgspec.DecodeError as error:
        raise UserError(
            f"{_file()} is damaged, or from a newer modelyard ({error}). Update, or delete it."
        ) from error


@contextlib.contextmanager
def _editing() -> Iterator[dict[str, str]]:
    with filelock.FileLock(_file().with_suffix(".lock")):
        files = _read()
        yield files
        write_atomically(_file(), msgspec.json.format(msgspec.json.encode(_Stored(1, files))))


def _file() -> Path:
    return state_folder() / "downloads.json"
