"""Reads a project's releases from GitHub, or from a mirror that answers at the same paths."""

import os
from dataclasses import dataclass
from urllib.parse import quote, urljoin

import msgspec

from modelyard.base.problems import UserError
from modelyard.local.install.fetching import RemoteFile, Unavailable, read_url

MIRROR_VARIABLE = "MODELYARD_ENGINE_MIRROR"
GITHUB = "https://github.com/"
_GITHUB_API = "https://api.github.com"
# llama.cpp's stable releases hold this file alone. It names the prerelease that has the archives.
_POINTER = "nightly-tag.txt"


class _Asset(msgspec.Struct):
    name: str
    size: int
    browser_download_url: str
    digest: str | None = None


class _Listing(msgspec.Struct):
    tag_name: str
    assets: list[_Asset]


@dataclass(frozen=True)
class Release:
    tag: str
    assets: tuple[RemoteFile, ...]


class Releases:
    def __init__(self, mirror: str | None = None) -> None:
        self._mirror = (mirror or os.environ.get(MIRROR_VARIABLE, "")).strip().rstrip("/")
        if self._mirror and not self._mirror.lower().startswith(("http://", "https://")):
            raise UserError(
                f"The mirror {self._mirror!r} must be an address that starts with https:// or http://."
            )

    def read(self, repository: str, version: str | None) -> Release:
        """The release that has the files of a version, or of the newest stable one."""
        release = self._read(repository, version and tag_for(version))
        if pointer := next((each for each in release.assets if each.name == _POINTER), None):
            return self._read(repository, read_url(pointer.url).decode(errors="replace").strip())
        return release

    def source_url(self, repository: str, reference: str) -> str:
        """An empty reference is the default branch."""
        return f"{self._api(repository)}/tarball/{quote(reference)}".rstrip("/")

    def _api(self, repository: str) -> str:
        return f"{self._mirror or _GITHUB_API}/repos/{repository}"

    def _read(self, repository: str, tag: str | None) -> Release:
        url = f"{self._api(repository)}/releases/" + (f"tags/{quote(tag, safe='')}" if tag else "latest")
        # Without a token, GitHub allows 60 requests an hour per IP address.
        token = None if self._mirror else os.environ.get("GITHUB_TOKEN")
        try:
            answer = read_url(url, {"Authorization": f"Bearer {token}"} if token else None)
            listing = msgspec.json.decode(answer, type=_Listing)
        except msgspec.DecodeError as error:
            raise Unavailable(f"The answer about {repository} is not a release's list of files.") from error
        return Release(listing.tag_name, tuple(self._file(asset, url) for asset in listing.assets))

    def _file(self, asset: _Asset, listed_at: str) -> RemoteFile:
        url = urljoin(listed_at, asset.browser_download_url)
        if self._mirror and url.startswith(GITHUB):
            url = f"{self._mirror}/{url.removeprefix(GITHUB)}"
        algorithm, _, digest = (asset.digest or "").lower().partition(":")
        return RemoteFile(asset.name, url, asset.size, digest if algorithm == "sha256" else None)


def tag_for(version: str) -> str:
    """`9222` is the build `b9222`, and `1.115` the release `v1.115`."""
    if version.isdecimal():
        return f"b{version}"
    return f"v{version}" if "." in version and version.replace(".", "").isdecimal() else version
