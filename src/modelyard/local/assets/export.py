"""Makes the portable form of a config. Blocks."""

import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from modelyard.base.problems import UserError
from modelyard.base.progress import Progress
from modelyard.kcpps.assets import Asset, shards
from modelyard.kcpps.config import Kcpps
from modelyard.kcpps.legacy import RENAMED
from modelyard.kcpps.portable import (
    FOLDERS_KEY,
    LORA_FOLDERS_KEY,
    SHARDS_SUFFIX,
    SIZES_KEY,
    Bundle,
    BundleFile,
    HubOrigin,
    name_fault,
    stated_size,
)
from modelyard.kcpps.shareable import shareable
from modelyard.local.assets.identity import files_in, loras_in, vllm_folders
from modelyard.local.assets.index import HashIndex, origin_in_hub_cache, size_of
from modelyard.local.engines.engine import CannotLaunch
from modelyard.local.engines.model_files import find_file, require_file


@dataclass(frozen=True)
class Export:
    content: bytes
    left_out: list[str]  # keys that held a secret, a path or a machine-specific setting
    without_origin: list[str]  # files that only a copy or a peer can supply


def export_config(config: Kcpps, index: HashIndex, progress: Progress) -> Export:
    """Raises UserError."""
    config = config.as_saved
    try:
        return _Exporter(config, index, progress).run()
    except CannotLaunch as error:
        raise UserError(error.message.replace("cannot be loaded", "cannot be exported", 1)) from error
    except (UserError, OSError) as error:
        raise UserError(f'Model "{config.id}" cannot be exported: {error}') from error


class _Exporter:
    def __init__(self, config: Kcpps, index: HashIndex, progress: Progress) -> None:
        self._config, self._index, self._progress = config, index, progress
        self._pieces: list[BundleFile] = []
        self._sizes: dict[str | None, int | None] = {}

    def run(self) -> Export:
        config = self._config
        shared = shareable(config)
        document = shared.settings
        for key in dict.fromkeys((*config.assets, "sdlora")):
            document |= self._fields(key)
        if folders := vllm_folders(config):
            document[FOLDERS_KEY] = {
                name: _described(self._folder(each, files_in)) for name, each in folders.items()
            }
        sizes = {it.digest: stated_size(config.raw, it.digest) for it in self._pieces} | self._sizes
        if known := {digest: size for digest, size in sizes.items() if size is not None}:
            document[SIZES_KEY] = known
        return Export(
            json.dumps(document, indent=2, sort_keys=True).encode() + b"\n",
            sorted({*shared.private, *shared.places}),
            sorted({piece.name for piece in self._pieces if piece.origin is None}),
        )

    def _fields(self, key: str) -> dict[str, Any]:
        config = self._config
        written = config.raw.get(f"{key}_hash") or config.raw.get(key)
        # Only its legacy key is set, and that is exported.
        if not written and key not in ("sdmodel", "sdlora"):
            return {}
        bundles = [bundle for bundle in config.bundles if bundle.key == key]
        if not bundles:
            if key not in config.assets or (key not in config.used_assets and self._is_stale(key)):
                return {}
            bundles = [self._asset(asset, position) for position, asset in enumerate(config.assets[key])]
        self._pieces += (piece for bundle in bundles for piece in bundle.pieces)
        groups = [bundle.pieces for bundle in bundles if not bundle.folder]
        columns: dict[str, list[str | None]] = {
            "_hash": [group[0].digest for group in groups],
            "_filename": [group[0].name for group in groups],
            "_hf": [str(group[0].origin) if group[0].origin else None for group in groups],
        }
        fields: dict[str, Any] = {
            key + suffix: column if isinstance(written, list) else column[0]
            for suffix, column in columns.items()
            if any(column)
        }
        if further := _described(tuple(piece for group in groups for piece in group[1:])):
            fields[key + SHARDS_SUFFIX] = further
        if folders := {bundle.folder: _described(bundle.pieces) for bundle in bundles if bundle.folder}:
            fields[LORA_FOLDERS_KEY] = folders
        return fields

    def _is_stale(self, older_key: str) -> bool:
        """Whether a legacy key holds a missing path beside its replacement, as saved files often do."""
        config = self._config
        is_replaced = config.raw.get(RENAMED[older_key]) or f"{RENAMED[older_key]}_hash" in config.raw
        return bool(is_replaced) and not all(find_file(config, asset) for asset in config.assets[older_key])

    def _asset(self, asset: Asset, position: int) -> Bundle:
        key, origin = asset.key, HubOrigin.of_url(str(asset))
        if origin and find_file(self._config, asset) is None:
            return Bundle(key, tuple(map(self._on_hub, origin.shards)))
        path = require_file(self._config, asset)
        if not path.is_dir():
            return Bundle(key, tuple(self._file(shard.name, shard) for shard in shards(path)))
        if key != "sdlora":
            raise UserError(f'"{key}" is a folder. Name the file in it.')
        return Bundle(key, self._folder(path, loras_in), str(position))

    def _folder(
        self, folder: Path | Bundle, list_files: Callable[[Path], dict[str, Path]]
    ) -> tuple[BundleFile, ...]:
        if isinstance(folder, Bundle):
            pieces = folder.pieces
        elif not (pieces := tuple(self._file(name, path) for name, path in list_files(folder).items())):
            raise UserError(
                f"there are no model files in {folder}. Correct the path in {self._config.file.name}."
            )
        self._pieces += pieces
        return pieces

    def _file(self, name: str, path: Path) -> BundleFile:
        _check_name(name, path)
        digest = self._index.hash(path, self._progress)
        self._sizes[digest] = size_of(path)
        return BundleFile(name, digest, origin_in_hub_cache(path) or self._index.origin_of(digest))

    def _on_hub(self, origin: HubOrigin) -> BundleFile:
        """Describes a file on the hub. The hub reports large files' hashes, so those are not downloaded."""
        from modelyard.local.weights.getting.hub import HubFile, fetch_into_cache

        name = origin.path.rpartition("/")[2]
        _check_name(name, origin)
        remote = HubFile.look_up(origin)
        if remote.digest:
            self._sizes[remote.digest] = remote.size
            return BundleFile(name, remote.digest, remote.origin)
        (path,) = fetch_into_cache([origin], self._progress, self._index)
        return replace(self._file(name, path), origin=remote.origin)


def _check_name(name: str, file: object) -> None:
    if fault := next(filter(None, map(name_fault, name.split("/"))), None):
        raise UserError(f"the name of {file} {fault}, which not every system allows. Rename the file.")


def _described(pieces: tuple[BundleFile, ...]) -> dict[str, dict[str, str]]:
    return {
        piece.name: {"sha256": piece.digest, **({"origin": str(piece.origin)} if piece.origin else {})}
        for piece in pieces
        if piece.digest
    }
