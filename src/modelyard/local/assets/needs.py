"""What a config needs fetched before it can load, and where its engine will then find it.

A portable file is never rewritten. In memory, each hash is replaced by a path derived from it, and a link to
the verified file is created at that path once it is found. So engines only ever see ordinary paths.
"""

import hashlib
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from modelyard.base.folders import models_folder
from modelyard.base.task import Task
from modelyard.config.schema.document import Document
from modelyard.kcpps.assets import Asset
from modelyard.kcpps.config import ASSET_PREFIXES, Kcpps
from modelyard.kcpps.portable import LORA_FOLDERS_KEY, PORTABLE_KEYS, Bundle, BundleFile, HubOrigin
from modelyard.kcpps.reading import parse_kcpps
from modelyard.kcpps.unload_policy import Family
from modelyard.kcpps.values import Values


@dataclass(frozen=True)
class NeededAsset:
    bundle: Bundle
    place: Path  # the folder of its links; for a URL, the config's
    config: Kcpps = field(compare=False, repr=False)
    url: Asset | None = None  # set for an asset given by URL, which is kept in the hub's cache

    @property
    def is_optional(self) -> bool:
        return self.url is not None and self.config.values.get("ignoremissing") is True


def shared_dir(document: Document) -> Path:
    store = document.cluster.store_dir
    return document.models.shared_dir or (store / "model-assets" if store else models_folder() / "shared")


def with_paths(config: Kcpps, document: Document) -> Kcpps:
    return _with_paths(config, shared_dir(document)) if config.bundles else config


def needs_of(
    config: Kcpps, document: Document, family: Family, tasks: Iterable[Task]
) -> tuple[NeededAsset, ...]:
    saved = config.as_saved
    prefixes = ("vllm", *(prefix for task in tasks for prefix in ASSET_PREFIXES[task]))
    needs = [NeededAsset(each, place_of(each, shared_dir(document)), saved) for each in saved.used_bundles]
    if family == "llama_sdcpp":  # KoboldCpp downloads by itself
        needs += _addresses(saved)
        prefixes += tuple(f"llama_{prefix}" for prefix in prefixes)
    return tuple(need for need in needs if need.bundle.key.startswith(prefixes))


def _addresses(config: Kcpps) -> Iterator[NeededAsset]:
    for key, assets in config.used_assets.items():
        for asset in assets:
            if origin := HubOrigin.of_url(str(asset)):
                pieces = tuple(BundleFile(Path(shard.path).name, None, shard) for shard in origin.shards)
                yield NeededAsset(Bundle(key, pieces), asset.folder, config, asset)


def place_of(bundle: Bundle, shared: Path) -> Path:
    content = [(piece.name, piece.digest or str(piece.origin)) for piece in bundle.pieces]
    return shared / "named" / hashlib.sha256(ascii(content).encode()).hexdigest()[:24]


@lru_cache(maxsize=4096)  # so that a file which did not change stays the same object
def _with_paths(config: Kcpps, shared: Path) -> Kcpps:
    raw = {key: value for key, value in config.raw.items() if key not in PORTABLE_KEYS}
    folders = {}
    for bundle in config.used_bundles:
        place, key = place_of(bundle, shared), bundle.key
        path = str(place if bundle.folder else place / bundle.pieces[0].name)
        if key == "vllm":
            folders[str(bundle.folder)] = path
        elif (key == "sdlora" and LORA_FOLDERS_KEY in config.raw) or isinstance(
            config.raw[f"{key}_hash"], list
        ):
            raw.setdefault(key, []).append(path)
        else:
            raw[key] = path
    if config.vllm:
        raw["vllm"] = _with_folders(config, folders)
    bound = parse_kcpps(json.dumps(raw).encode(), config.file, config.mtime)
    return replace(bound, portable=config)


def _with_folders(config: Kcpps, folders: dict[str, str]) -> dict[str, Any]:
    def placed(tree: dict[str, Any]) -> dict[str, Any]:
        return {**tree, "path": folders.get(str(tree["path"]), tree["path"])}

    block = Values(config.values.mapping("vllm"))
    adapters = [placed(tree) for tree in block.items_of("static_adapters")]
    return {**block, "snapshot": placed(block.mapping("snapshot")), "static_adapters": adapters}
