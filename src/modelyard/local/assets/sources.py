"""Peers' offers of files, and verified downloads into the shared folder."""

import hashlib
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Protocol

from modelyard.base.files import is_disk_full, write_atomically
from modelyard.base.problems import UserError
from modelyard.base.progress import Progress
from modelyard.kcpps.portable import HubOrigin, is_digest, name_fault
from modelyard.local.assets.index import HashIndex
from modelyard.local.weights.disk import require_space, sole_writer
from modelyard.local.weights.getting.download import Download, Opener, open_url

_PARTIAL = ".partial"
_CONFIG_FOLDERS = "config-folders-v1"


@dataclass(frozen=True)
class AssetOffer:
    """A peer's copy of a file. `headers` go to `url` alone: no redirect is followed."""

    url: str
    size: int
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    node: str = "a peer"  # for messages

    @property
    def opener(self) -> Opener:
        return partial(open_url, self.url, self.headers)


class PeerSource(Protocol):
    """Finds files on other machines. A cluster assigns one to `Assets.peers`."""

    async def offers(self, digest: str) -> Sequence[AssetOffer]:
        """The peers that hold this hash, the best first."""


class SharedFolder:
    """The download folder, laid out as `sha256/<first two digits>/<hash>/<name>`."""

    def __init__(self, root: Path, index: HashIndex) -> None:
        self.root = root
        self._index = index

    def note_user(self, config_folder: Path) -> None:
        """Records that a config folder uses this one, so that `prune` keeps the files of its configs."""
        note_config_folder(self.root, config_folder)

    def held(self, digest: str) -> list[Path]:
        """The finished downloads of this hash, which are found even if the index was lost."""
        return [path for path in self._folder(digest).glob("*") if path.name != _PARTIAL]

    def download(
        self,
        digest: str,
        name: str,
        size: int,
        opener: Opener,
        progress: Progress,
        origin: HubOrigin | None = None,
    ) -> Path:
        """Downloads and verifies a file, resuming any partial download. Blocks, and raises UserError."""
        if fault := name_fault(name) or (None if is_digest(digest) else "comes with no SHA-256"):
            raise UserError(f"The file name {name!a} {fault}.")
        folder = self._folder(digest)
        target = folder / (digest if name.lower() == _PARTIAL else name)
        download = Download(name, target, folder / _PARTIAL, size, digest)
        try:
            with sole_writer(folder.with_suffix(".lock"), name, progress):
                if found := self._index.find(digest):
                    return found.path
                require_space(folder, download.missing, name, "models.shared_dir")
                download.run(opener, progress)
                self._index.add_verified(target, digest, origin)
        except OSError as error:
            raise self.cannot_write(error) from error
        return target

    def cannot_write(self, error: OSError) -> UserError:
        if is_disk_full(error):
            return UserError(
                f"The disk of {self.root} is full. Free some space, and it goes on where it stopped."
            )
        return UserError(f"{self.root} cannot be written ({error}). Set models.shared_dir to another folder.")

    def _folder(self, digest: str) -> Path:
        return self.root / "sha256" / digest[:2] / digest


def note_config_folder(root: Path, config_folder: Path) -> None:
    path = os.fsencode(config_folder.absolute())
    note = root / _CONFIG_FOLDERS / hashlib.sha256(path).hexdigest()[:16]
    with suppress(OSError):  # a read-only folder is still usable
        if not note.exists():
            write_atomically(note, path)


def config_folders(shared: Path) -> dict[Path, Path]:
    """The config folders that were noted in this folder, each with the file that records it."""
    return {Path(os.fsdecode(note.read_bytes())): note for note in shared.glob(f"{_CONFIG_FOLDERS}/[!.]*")}
