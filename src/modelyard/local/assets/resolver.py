"""Gets the files that a config needs: from this machine, then from a peer, then from the hub. Blocks."""

import os
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import filelock

from modelyard.base.problems import UserError
from modelyard.base.progress import Progress
from modelyard.config.schema.document import Document
from modelyard.kcpps.assets import shards
from modelyard.kcpps.config import Kcpps
from modelyard.kcpps.portable import BundleFile, HubOrigin, stated_size
from modelyard.local.assets.identity import local_files
from modelyard.local.assets.index import HashIndex, size_of
from modelyard.local.assets.needs import NeededAsset, shared_dir
from modelyard.local.assets.sources import AssetOffer, SharedFolder
from modelyard.local.engines.model_files import find_file, in_hub_cache, link
from modelyard.local.weights.disk import walk_once
from modelyard.local.weights.getting.download import Interrupted

if TYPE_CHECKING:
    from modelyard.local.weights.getting.hub import HubFile

AssetSource = Literal["local", "peer", "huggingface"]

_LISTING_SECONDS = 2.0


@dataclass(frozen=True)
class Found:
    path: Path
    source: AssetSource


@dataclass
class Resolver:
    document: Document
    index: HashIndex
    configs: Callable[[], Iterable[Kcpps]]  # their files are searched too
    offers: Callable[[str], Sequence[AssetOffer]] = lambda digest: ()
    _shared: SharedFolder = field(init=False)
    _transfers: threading.Semaphore = field(init=False)
    _by_name: dict[str, list[Path]] = field(init=False, default_factory=dict)
    _listed_until: float = field(init=False, default=0.0)

    def __post_init__(self) -> None:
        self._shared = SharedFolder(shared_dir(self.document), self.index)
        self._transfers = threading.Semaphore(self.document.models.concurrent_asset_transfers)

    def in_place(self, need: NeededAsset) -> list[Path] | None:
        """The paths that the engine would be given, if all exist and are unchanged. Hashes nothing."""
        pieces = need.bundle.pieces
        if need.url:
            first = find_file(need.config, need.url)
            return list(shards(first)) if first and all(map(os.path.exists, shards(first))) else None
        paths = [need.place / piece.name for piece in pieces]
        are_sound = (
            self.index.known(path) == piece.digest if piece.digest else size_of(path) is not None
            for piece, path in zip(pieces, paths, strict=True)
        )
        return paths if all(are_sound) else None

    def resolve(self, need: NeededAsset, progress: Progress, *, is_quick: bool = False) -> list[Found]:
        """Finds or downloads each file. Raises UserError.

        With `is_quick`, it hashes only local files of the same name, and downloads nothing.
        """
        pieces = need.bundle.pieces
        if not need.url:
            self._shared.note_user(need.config.file.parent)
        if paths := self.in_place(need):
            return [Found(path.resolve(), "local") for path in paths]
        if need.url:
            return self._into_hub_cache(pieces, progress, is_quick)
        found: list[Found] = []
        for piece in pieces:
            if piece.digest is None:
                found.append(self._undescribed_shard(piece, found[0].path, progress, is_quick))
            elif path := self._first_with_hash(
                self._same_name(need, piece, is_quick), piece.digest, progress
            ):
                found.append(Found(path, "local"))
            elif is_quick:
                raise _not_found(piece, [])
            else:
                found.append(
                    self._search(piece, piece.digest, stated_size(need.config.raw, piece.digest), progress)
                )
        self._put_in_place(need, found)
        return found

    def _same_name(self, need: NeededAsset, piece: BundleFile, is_quick: bool) -> Iterator[Path]:
        name = piece.name.rpartition("/")[2]
        yield from self._shared.held(str(piece.digest))
        yield from in_hub_cache(piece.origin)
        yield need.config.file.parent / name
        # Quick lookups for a whole folder of configs share one directory walk.
        if not is_quick or time.monotonic() > self._listed_until:
            by_name = defaultdict(list)
            for path in self._own_files():
                by_name[path.name].append(path)
            self._by_name, self._listed_until = dict(by_name), time.monotonic() + _LISTING_SECONDS
        yield from self._by_name.get(name, ())

    def _own_files(self) -> Iterator[Path]:
        yield from chain.from_iterable(map(local_files, self.configs()))
        seen = {os.path.realpath(self._shared.root)}
        for root in self.document.models.file_roots:
            for folder, _, names in walk_once(root, seen):
                yield from (Path(folder, name) for name in names)

    def _first_with_hash(self, paths: Iterable[Path], digest: str, progress: Progress) -> Path | None:
        if known := self.index.find(digest):
            return known.path
        for path in paths:
            with suppress(UserError):
                if self.index.hash(path, progress) == digest:
                    return path
        return None

    def _search(self, piece: BundleFile, digest: str, size: int | None, progress: Progress) -> Found:
        failures: list[str] = []
        offers = self.offers(digest)
        remote = None if offers else self._on_hub(piece, digest, failures, progress)
        # Knowing the size spares reading every file that might be this one under another name.
        sizes = {offer.size for offer in offers} | ({size, remote and remote.size} - {None})
        # If the hub gives no size, the file is small, and downloading it is faster than searching.
        others = [it for it in self._own_files() if size_of(it) in sizes or not (sizes or remote)]
        others.sort(key=lambda path: not piece.name.endswith(path.suffix or "/"))
        if path := self._first_with_hash(others, digest, progress):
            return Found(path, "local")
        name = piece.name.rpartition("/")[2]
        with self._transfer_slot(piece, progress):
            for offer in offers:
                with _recording_failure(failures, offer.node):
                    return Found(
                        self._shared.download(digest, name, offer.size, offer.opener, progress), "peer"
                    )
            if remote := self._on_hub(piece, digest, failures, progress) if offers else remote:
                with _recording_failure(failures, str(remote.origin)):
                    return Found(self._from_hub(remote, digest, name, progress), "huggingface")
        raise _not_found(piece, failures)

    def _on_hub(
        self, piece: BundleFile, digest: str, failures: list[str], progress: Progress
    ) -> "HubFile | None":
        for origin in filter(None, dict.fromkeys((piece.origin, self.index.origin_of(digest)))):
            with _recording_failure(failures, str(origin)):
                remote = _pinned(origin, progress)
                if remote.digest not in (None, digest):
                    raise UserError(f"that file's SHA-256 is {remote.digest}, so it was not downloaded.")
                return remote
        return None

    def _from_hub(self, remote: "HubFile", digest: str, name: str, progress: Progress) -> Path:
        from modelyard.local.weights.getting.hub import fetch_into_cache

        if remote.is_resumable and remote.size is not None:
            return self._shared.download(digest, name, remote.size, remote.open, progress, remote.origin)
        (path,) = fetch_into_cache([remote.origin], progress, self.index)
        if self.index.hash(path, progress) != digest:
            raise UserError(f"{path} has the wrong SHA-256. Delete it, and try again.")
        return path

    def _undescribed_shard(self, piece: BundleFile, first: Path, progress: Progress, is_quick: bool) -> Found:
        """Other tools hash only the first shard. The rest are found beside it, or by their commit."""
        for path in (first.with_name(piece.name), *in_hub_cache(piece.origin)):
            if size_of(path) is not None:
                return Found(path, "local")
        if piece.origin is None or is_quick:
            raise UserError(
                f"the shard {piece.name} has no hash in this file, and is not beside {first}. "
                "Put it there, or export the config again with `modelyard export`."
            )
        _pinned(piece.origin, progress)
        return self._into_hub_cache([piece], progress, is_quick)[0]

    def _into_hub_cache(
        self, pieces: Sequence[BundleFile], progress: Progress, is_quick: bool
    ) -> list[Found]:
        if is_quick:
            raise _not_found(pieces[0], [])
        from modelyard.local.weights.getting.hub import fetch_into_cache

        origins = [piece.origin for piece in pieces if piece.origin]
        with self._transfer_slot(pieces[0], progress):
            return [Found(path, "huggingface") for path in fetch_into_cache(origins, progress, self.index)]

    @contextmanager
    def _transfer_slot(self, piece: BundleFile, progress: Progress) -> Iterator[None]:
        while not self._transfers.acquire(timeout=0.5):
            progress(f"Waiting to download {piece.name}", 0, None)
        try:
            yield
        finally:
            self._transfers.release()

    def _put_in_place(self, need: NeededAsset, found: Sequence[Found]) -> None:
        try:
            with filelock.FileLock(need.place.with_suffix(".lock")):
                if self.in_place(need):
                    return
                need.place.mkdir(exist_ok=True)
                for piece, each in zip(need.bundle.pieces, found, strict=True):
                    source, target = each.path.resolve(), need.place / piece.name
                    if source != need.place.resolve() / piece.name:
                        link(source, target)
                    if piece.digest and not target.is_symlink():
                        self.index.add_verified(target, piece.digest)
        except OSError as error:
            raise self._shared.cannot_write(error) from error


def _pinned(origin: HubOrigin, progress: Progress) -> "HubFile":
    from modelyard.local.weights.getting.hub import HubFile

    remote = HubFile.look_up(origin, progress)
    if not remote.origin.revision.startswith(origin.revision):
        raise UserError(f"the hub answers with another commit, {remote.origin.revision}.")
    return remote


@contextmanager
def _recording_failure(failures: list[str], source: str) -> Iterator[None]:
    """Records a source's failure instead of raising it, so that the next source is tried."""
    try:
        yield
    except Interrupted as error:
        failures.append(f"From {source}: the transfer broke off ({error}), and goes on at the next try.")
    except UserError as error:
        failures.append(f"From {source}: {str(error).rstrip('.')}.")


def _not_found(piece: BundleFile, failures: list[str]) -> UserError:
    remedy = "Put it beside the config, or in a folder of models.file_roots."
    cause = " ".join(failures) or f"No peer or origin on Hugging Face is known for it. {remedy}"
    return UserError(f"no file here has the SHA-256 of {piece.name} ({piece.digest}). {cause}")
