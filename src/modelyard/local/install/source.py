"""Gets an engine's source, or a fork's. Calls block."""

import re
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path
from urllib.parse import urlsplit

from modelyard.base.folders import with_home
from modelyard.base.problems import UserError
from modelyard.base.progress import Progress
from modelyard.local.install.binaries import Source
from modelyard.local.install.fetching import (
    ARCHIVE_ENDINGS,
    NotFound,
    Unavailable,
    save_url,
    unpack,
)
from modelyard.local.install.pypi import package_files
from modelyard.local.install.releases import GITHUB, Releases, tag_for

_ON_GITHUB = re.compile(
    re.escape(GITHUB) + r"([\w.-]+/[\w.-]+?)(?:\.git)?(?:(?:@|/tree/|/commit/|/releases/tag/)(.+?))?/?"
)


class SourceFetcher:
    def __init__(
        self,
        engine: str,
        upstream: Source,
        work: Path,
        releases: Releases,
        progress: Progress,
        note: Callable[[str], None],
    ) -> None:
        self._work, self._releases, self._progress, self._note = work, releases, progress, note
        self._engine, self._upstream, self._tree = engine, upstream, work / "tree"

    def fetch(self, source: str | None) -> tuple[Path, str]:
        """The folder with `CMakeLists.txt`, and a name for what is in it."""
        if source is None:
            return self._tree, self._newest()
        place = with_home(source).absolute()
        if re.match(r"\w+://|[\w.-]+@[\w.-]+:", source):
            name = self._from_url(source)
        elif place.is_dir():
            if not (place / "CMakeLists.txt").is_file():
                raise UserError(
                    f"{place} has no CMakeLists.txt. Name the top folder of {self._engine}'s source."
                )
            return place, place.name
        elif place.is_file():
            self._unpack(place)
            name = place.name
        elif source.startswith((".", "~")) or Path(source).is_absolute():
            raise UserError(f"There is no folder {place}. --source takes a tag, a URL or a folder.")
        else:
            name = tag_for(source)
            self._from_github(self._upstream.repository, name)
        return self._tree, name

    def _newest(self) -> str:
        try:
            tag = self._releases.read(self._upstream.repository, None).tag
            self._from_archive(self._releases.source_url(self._upstream.repository, tag))
        except Unavailable as error:
            self._note(
                f"{error} Taking {self._engine}'s source from {self._upstream.package} on PyPI instead."
            )
            return self._from_pypi()
        return tag

    def _from_url(self, url: str) -> str:
        path = urlsplit(url).path
        if path.endswith(ARCHIVE_ENDINGS):
            self._from_archive(url)
        elif match := _ON_GITHUB.fullmatch(url):
            self._from_github(match[1], match[2] or "")
            return "@".join(filter(None, match.groups()))
        else:
            self._clone(url)
        return Path(path).name

    def _from_github(self, repository: str, reference: str) -> None:
        try:
            self._from_archive(self._releases.source_url(repository, reference))
        except NotFound as error:
            wanted = f"tag, branch or commit {reference!r} in" if reference else "repository"
            raise UserError(f"There is no {wanted} {repository}. {error}") from error
        except Unavailable as error:
            raise UserError(
                f"{error} Name a folder or a --mirror, or name no source to take PyPI's."
            ) from error

    def _from_archive(self, url: str) -> None:
        save_url(url, self._work / "source", "Downloading the source", self._progress)
        self._unpack(self._work / "source")

    def _clone(self, url: str) -> None:
        if not shutil.which("git"):
            raise UserError("Cloning that source needs git. Install it, or name an archive or a folder.")
        self._progress("Cloning the source", 0, None)
        command = ["git", "clone", "--quiet", "--depth=1", "--recurse-submodules", "--", url, str(self._tree)]
        result = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if result.returncode:
            raise UserError(f"The source could not be cloned: {result.stderr.strip()}")
        self._progress("Cloning the source", 0, 0)

    def _from_pypi(self) -> str:
        try:
            sources = {
                tuple(map(int, match[1].split("."))): file
                for file in package_files(self._upstream.package)
                if (match := re.search(r"-(\d+(?:\.\d+)*)\.tar\.gz$", file.name))
            }
            file = sources[max(sources)]
        except (Unavailable, ValueError) as error:
            raise UserError(f"PyPI gave no source either: {error} Name a folder with --source.") from error
        self._unpack(file.download(self._work, self._progress), self._upstream.folder_in_package)
        return file.name.removesuffix(".tar.gz")

    def _unpack(self, archive: Path, only_under: str = "") -> None:
        unpacked = self._work / "unpacked"
        unpack(archive, unpacked, only_under)
        top = min(unpacked.rglob("CMakeLists.txt"), key=lambda file: len(file.parts), default=None)
        if top is None:
            raise UserError(f"That archive has no CMakeLists.txt, so it is not {self._engine}'s source.")
        top.parent.rename(self._tree)
