"""Reads the keys by which a portable file names its assets: `K_hash`, `K_filename` and `K_hf`.

The format lets no other key end like those. So the further shards of a split GGUF are under `K_shards`,
the files of folders under `vllm_folders` and `sdlora_folders`, and sizes under `asset_sizes`.
Every name here is untrusted input.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from modelyard.base.problems import nearest
from modelyard.kcpps.assets import ASSET_KEYS, shards
from modelyard.kcpps.values import BadValue

SUFFIXES = ("_hash", "_filename", "_hf")
SHARDS_SUFFIX = "_shards"
FOLDERS_KEY = "vllm_folders"
LORA_FOLDERS_KEY = "sdlora_folders"
SIZES_KEY = "asset_sizes"
PORTABLE_KEYS = {
    *(FOLDERS_KEY, LORA_FOLDERS_KEY, SIZES_KEY),
    *(key + end for key in ASSET_KEYS for end in (*SUFFIXES, SHARDS_SUFFIX)),
}

_MOST_SHARDS = 1024
_DIGEST = re.compile(r"[0-9a-f]{64}")
_ORIGIN = re.compile(r"hf://([^/@]+/[^/@]+)@([0-9a-f]{7,64})/(.+)")
_HUB_URL = re.compile(r"https://(?:huggingface|hf)\.co/([^/]+/[^/]+)/(?:resolve|blob)/([^/]+)/(.+)")
_NOT_IN_AN_ORIGIN = re.compile(r"[\\@?#\x00-\x1f\x7f\ud800-\udfff]")
_NOT_IN_A_NAME = re.compile(r'[\\/:"<>|?*\x00-\x1f\x7f-\x9f\ud800-\udfff]')
_DEVICE = re.compile(r"(CON|PRN|AUX|NUL|COM[1-9]|LPT[1-9]) *(\.|$)", re.I)


@dataclass(frozen=True)
class HubOrigin:
    """A file on the Hugging Face hub. The host is always the configured endpoint."""

    repository: str
    revision: str
    path: str

    def __str__(self) -> str:
        return f"hf://{self.repository}@{self.revision}/{self.path}"

    @classmethod
    def parse(cls, text: object) -> "HubOrigin | None":
        """Parses `hf://OWNER/REPO@COMMIT/PATH`. None unless it is pinned to a commit."""
        match = _ORIGIN.fullmatch(text) if isinstance(text, str) else None
        return cls._checked(*match.groups()) if match else None

    @classmethod
    def of_url(cls, url: str) -> "HubOrigin | None":
        """Parses a file's URL on the hub's website. Its revision may be a branch."""
        match = _HUB_URL.fullmatch(url)
        return cls._checked(*map(unquote, match.groups())) if match else None

    @classmethod
    def _checked(cls, repository: str, revision: str, path: str) -> "HubOrigin | None":
        text = f"{repository}/{revision}/{path}"
        if (
            repository.count("/") != 1
            or _NOT_IN_AN_ORIGIN.search(text)
            or {"", ".", ".."} & {*text.split("/")}
        ):
            return None
        return cls(repository, revision, path)

    @property
    def shards(self) -> tuple["HubOrigin", ...]:
        return tuple(replace(self, path=shard.as_posix()) for shard in shards(Path(self.path)))


@dataclass(frozen=True)
class BundleFile:
    """One file of a bundle."""

    name: str  # for a file in a folder, its relative path
    digest: str | None  # None for a shard that the file does not describe
    origin: HubOrigin | None = None


@dataclass(frozen=True)
class Bundle:
    """Files that must be stored together: one file, the shards of a split GGUF, or a folder."""

    key: str
    pieces: tuple[BundleFile, ...]
    folder: str | None = None  # what the `vllm` object calls it, or its position under `sdlora`


def is_digest(value: object) -> bool:
    return isinstance(value, str) and _DIGEST.fullmatch(value) is not None


def name_fault(name: object) -> str | None:
    """Why the name is not a valid file name on every OS, or None if it is."""
    if not isinstance(name, str) or not name:
        return "is empty, or not text"
    if match := _NOT_IN_A_NAME.search(name):
        return f"holds {match[0]!a}"
    if len(name.encode()) > 255:
        return "is longer than 255 bytes"
    if name.endswith((".", " ")):
        return "ends in a dot or a space"
    return "is a device on Windows" if _DEVICE.match(name) else None


def read_bundles(raw: Mapping[str, Any]) -> tuple[Bundle, ...]:
    """Raises BadValue."""
    keys: dict[str, None] = {}
    for written in raw:
        key = written.rpartition("_")[0]
        if written.endswith(SUFFIXES) and key not in ASSET_KEYS:
            guess = nearest(key, ASSET_KEYS)
            remedy = f'Did you mean "{guess}{written[len(key) :]}"?' if guess else "Remove it"
            raise BadValue(written, f"ends like a portable key, and {key!a} is not an asset. {remedy}")
        if written.endswith((*SUFFIXES, SHARDS_SUFFIX)) and key in ASSET_KEYS:
            if f"{key}_hash" not in raw:
                raise BadValue(written, f'needs "{key}_hash" beside it. Export the config again')
            keys[key] = None
    bundles = {key: list(_bundles(raw, key)) for key in keys}
    for position, folder in _lora_folders(raw):
        bundles.setdefault("sdlora", []).insert(position, folder)
    return (*(bundle for group in bundles.values() for bundle in group), *_folders(raw))


def stated_size(raw: Mapping[str, Any], digest: str | None) -> int | None:
    """The size that the config states. It is only a hint, to avoid hashing files of other sizes."""
    sizes = raw.get(SIZES_KEY)
    size = sizes.get(digest) if isinstance(sizes, dict) else None
    return size if type(size) is int else None


def _bundles(raw: Mapping[str, Any], key: str) -> Iterator[Bundle]:
    digests = raw[f"{key}_hash"]
    if key in raw:
        raise BadValue(key, f'cannot stand beside "{key}_hash", even empty. Remove one of them')
    if f"{key}_filename" not in raw:
        raise BadValue(f"{key}_hash", f'needs "{key}_filename" beside it. Export the config again')
    is_list = isinstance(digests, list)
    count = len(digests) if is_list else 1
    columns = []
    for written in (key + suffix for suffix in SUFFIXES):
        value = raw.get(written, [None] * count if is_list else None)
        if isinstance(value, list) != is_list or (is_list and len(value) != count):
            shape = f"a list of {count}" if is_list else "one value"
            raise BadValue(written, f'must be {shape}, as "{key}_hash" is')
        columns.append(value if is_list else [value])
    shards_key = key + SHARDS_SUFFIX
    further = _described(shards_key, raw.get(shards_key, {}))
    unclaimed = set(further)
    for digest, name, origin in zip(*columns, strict=True):
        own = BundleFile(
            _name(f"{key}_filename", name), _digest(f"{key}_hash", digest), _origin(f"{key}_hf", origin)
        )
        names = [shard.name for shard in shards(Path(own.name))]
        if len(names) > _MOST_SHARDS or own.name != names[0]:
            raise BadValue(f"{key}_filename", f"must name the first of at most {_MOST_SHARDS} shards")
        origins = dict(zip(names, own.origin.shards, strict=False)) if own.origin else {}
        unclaimed -= set(names[1:])
        yield Bundle(key, (own, *(further.get(n) or BundleFile(n, None, origins.get(n)) for n in names[1:])))
    if unclaimed:
        raise BadValue(shards_key, f'has {min(unclaimed)!a}, which is no further shard of "{key}_filename"')


def _folders(raw: Mapping[str, Any]) -> Iterator[Bundle]:
    for name, files in _object(FOLDERS_KEY, raw.get(FOLDERS_KEY, {})).items():
        yield Bundle("vllm", tuple(_described(FOLDERS_KEY, files).values()), _name(FOLDERS_KEY, name))


def _lora_folders(raw: Mapping[str, Any]) -> Iterator[tuple[int, Bundle]]:
    key = LORA_FOLDERS_KEY
    folders = _object(key, raw.get(key, {}))
    if folders and "sdlora" in raw:
        raise BadValue("sdlora", f'cannot stand beside "{key}", even empty. Remove one of them')
    if not all(re.fullmatch(r"[0-9]{1,4}", position) for position in folders):
        raise BadValue(key, 'must name each folder by its position under "sdlora", counted from 0')
    for position in sorted(folders, key=int):
        yield int(position), Bundle("sdlora", tuple(_described(key, folders[position]).values()), position)


def _described(key: str, files: object) -> dict[str, BundleFile]:
    return {
        path: BundleFile(
            "/".join(_name(key, segment) for segment in path.split("/")),
            _digest(key, _object(key, facts).get("sha256")),
            _origin(key, facts.get("origin")),
        )
        for path, facts in _object(key, files).items()
    }


def _object(key: str, value: object) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise BadValue(key, 'must describe each file by name, as in {"NAME": {"sha256": "HASH"}}')
    return value


def _name(key: str, name: object) -> str:
    if fault := name_fault(name):
        raise BadValue(key, f"has the unsafe file name {ascii(name)[:80]}, which {fault}. Write a plain name")
    return str(name)


def _digest(key: str, digest: object) -> str:
    if not is_digest(digest):
        raise BadValue(key, f"needs a SHA-256 of 64 lower-case hex digits, not {ascii(digest)[:80]}")
    return str(digest)


def _origin(key: str, text: object) -> HubOrigin | None:
    origin = HubOrigin.parse(text)
    if origin is None and text is not None:
        raise BadValue(key, "needs an origin such as hf://OWNER/REPO@COMMIT/PATH, with a commit in hex")
    return origin
