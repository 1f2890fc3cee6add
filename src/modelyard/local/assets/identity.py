"""The two hashes that identify a model across machines. Exporting a config changes neither."""

import hashlib
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from itertools import zip_longest
from pathlib import Path

from modelyard.kcpps.assets import LORA_SUFFIXES, Asset, shards
from modelyard.kcpps.config import Kcpps
from modelyard.kcpps.legacy import RENAMED
from modelyard.kcpps.portable import Bundle, BundleFile, HubOrigin
from modelyard.kcpps.shareable import folder_names, shareable
from modelyard.kcpps.values import is_unset
from modelyard.local.assets.index import size_of
from modelyard.local.assets.named_files import files_in_settings
from modelyard.local.engines.model_files import find_file

_DigestOf = Callable[[Path | HubOrigin], str | None]
# The folders of a path that stands alone, or after = or a comma. A relative one must end in a file's suffix.
_FOLDERS = re.compile(
    r"""(^|(?<=[=,]))"?((~|\.{0,2}|[a-z]:)(?=[\\/])[^=,{}<>\n]*[\\/]"""
    r"""|[\w./\\-]+[\\/](?=[^\\/\s]+\.[a-z]{2,}$))""",
    re.I,
)


@lru_cache(maxsize=4096)
def config_hash(config: Kcpps) -> str:
    """A hash of the settings. It ignores secrets, folders, empty keys and how assets are referred to."""
    shared = shareable(config.as_saved)
    settings = {key: value for key, value in shared.settings.items() if not is_unset(value)}
    if settings.get("nobostoken") is False:  # KoboldCpp's launcher saves this default, and other tools do not
        del settings["nobostoken"]
    places = {label: " ".join(map(without_folders, texts)) for label, texts in shared.places.items()}
    text = json.dumps([settings, places | shared.unshared], sort_keys=True)
    plain = json.loads(text, parse_float=lambda word: int(n) if (n := float(word)).is_integer() else n)
    return hashlib.sha256(json.dumps(plain, separators=(",", ":")).encode()).hexdigest()


def without_folders(text: str) -> str:
    return _FOLDERS.sub("", text.rstrip("\\/"))


def model_hash(config: Kcpps | None, digest_of: _DigestOf, others: Iterable[Path] = ()) -> str | None:
    """A hash of all the model's files, or None while `digest_of` lacks any of them. Blocks.

    A file that is not downloaded yet is looked up by its origin, so downloading it does not change the hash.
    """
    contents = [*(_contents(config) if config else ()), *_numbered("other", others)]
    lines = [(label, it if isinstance(it, str) else digest_of(it)) for label, it in contents]
    if any(digest is None for _, digest in lines):
        return None
    text = "\n".join(sorted(f"{label}={digest}" for label, digest in lines))
    return hashlib.sha256(text.encode(errors="replace")).hexdigest() if text else ""


def local_files(config: Kcpps) -> list[Path]:
    """The existing files that the config refers to by path. Blocks."""
    return [content for _, content in _contents(config) if isinstance(content, Path)]


def files_in(folder: Path) -> dict[str, Path]:
    """A folder's files by relative path, sorted. Hidden files, such as git's, are skipped."""
    found = {path.relative_to(folder).as_posix(): path for path in folder.rglob("*")}
    return {name: found[name] for name in sorted(found) if "/." not in f"/{name}" and found[name].is_file()}


def loras_in(folder: Path) -> dict[str, Path]:
    return {name: path for name, path in files_in(folder).items() if name.lower().endswith(LORA_SUFFIXES)}


def vllm_folders(config: Kcpps) -> dict[str, Path | Bundle]:
    """Each vLLM folder by name: its bundle in a portable config, or else its path."""
    saved = config.as_saved
    if saved.vllm is None:
        return {}
    described = {bundle.folder: bundle for bundle in saved.bundles}
    paths = (saved.vllm.snapshot, *saved.vllm.adapters.values())
    return {
        name: described.get(path.name, path) for name, path in zip(folder_names(saved), paths, strict=True)
    }


def _contents(config: Kcpps) -> Iterator[tuple[str, str | Path | HubOrigin]]:
    """Each file's role, with its hash where the config states one."""
    bundles = config.as_saved.used_bundles
    for key, assets in config.used_assets.items():
        role = RENAMED.get(key, key)
        stated = [each for each in bundles if RENAMED.get(each.key, each.key) == role]
        for position, asset in enumerate(assets[:1] if key in RENAMED else assets):
            bundle, label = stated[position] if stated else None, f"{role}.{position}"
            path = find_file(config, asset) or asset.path
            if bundle and bundle.folder:
                yield from _of_folder(label, bundle, loras_in)
            elif key == "sdlora" and os.path.isdir(path):  # noqa: PTH112 - never raises
                yield from _of_folder(label, path, loras_in)
            else:
                pieces = bundle.pieces if bundle else _addressed(asset)
                for shard, (file, piece) in enumerate(zip_longest(shards(path), pieces)):
                    yield f"{label}.{shard}", _content(asset, file, piece)
    for name, folder in vllm_folders(config).items():
        yield from _of_folder(name, folder, files_in)
    yield from _numbered("setting", dict.fromkeys(files_in_settings(config)))


def _numbered(label: str, files: Iterable[Path]) -> Iterator[tuple[str, Path]]:
    return ((f"{label}.{position}", file) for position, file in enumerate(files))


def _addressed(asset: Asset) -> list[BundleFile]:
    origin = HubOrigin.of_url(str(asset))
    return [BundleFile(shard.path, None, shard) for shard in origin.shards] if origin else []


def _content(asset: Asset, file: Path | None, piece: BundleFile | None) -> str | Path | HubOrigin:
    if piece and piece.digest:
        return piece.digest
    if file and size_of(file) is not None:
        return file
    return (piece and piece.origin) or f"missing:{asset if asset.is_url else asset.name}"


def _of_folder(
    label: str, folder: Path | Bundle, list_files: Callable[[Path], dict[str, Path]]
) -> Iterator[tuple[str, str | Path]]:
    if isinstance(folder, Bundle):
        yield from ((f"{label}/{piece.name}", str(piece.digest)) for piece in folder.pieces)
    elif files := list_files(folder):
        yield from ((f"{label}/{inside}", path) for inside, path in files.items())
    else:
        yield label, f"missing:{folder.name}"
