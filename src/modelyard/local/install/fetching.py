"""Fetching and unpacking what an install needs. Calls block."""

import shutil
import sys
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

import httpx2

from modelyard.base.problems import UserError
from modelyard.base.progress import Progress
from modelyard.base.tls import tls_context
from modelyard.local.weights.disk import require_space
from modelyard.local.weights.getting.download import (
    Download,
    Interrupted,
    first_byte,
    is_transient,
    range_headers,
)

# The standard library cannot unpack safely before 3.11.4, and Debian 12 has 3.11.2.
if sys.version_info >= (3, 14):
    import tarfile
else:
    from backports.zstd import tarfile

ARCHIVE_ENDINGS = (".zip", ".tar.gz", ".tgz", ".tar.xz", ".tar.bz2", ".tar")
_TIMEOUT = httpx2.Timeout(30, connect=10)
_UNPACKED_SIZE_RATIO = 3


class Unavailable(UserError):
    """This source cannot supply the engine, though another may."""


class NotFound(Unavailable):
    """The server answered 404."""


@dataclass(frozen=True)
class RemoteFile:
    name: str
    url: str
    size: int
    sha256: str | None

    def download(self, folder: Path, progress: Progress) -> Path:
        """Resumes any partial download in `folder`. Raises Damaged if the digest differs."""
        target = folder / Path(self.name).name
        download = Download(self.name, target, Path(f"{target}.partial"), self.size, self.sha256)
        require_space(
            folder, download.missing + self.size * _UNPACKED_SIZE_RATIO, self.name, "MODELYARD_HOME"
        )
        try:
            download.run(self._open, progress)
        except Interrupted as error:
            raise Unavailable(f"{self.name} could not be downloaded: {error}") from error
        return target

    @contextmanager
    def _open(self, start: int) -> Iterator[tuple[int, Iterable[bytes]]]:
        with _getting(self.url, range_headers(start), transient=Interrupted) as response:
            first = first_byte(response.status_code, response.headers.get("Content-Range"), start)
            yield first, response.iter_bytes(2**20)


def read_url(url: str, headers: Mapping[str, str] | None = None) -> bytes:
    with _getting(url, headers or {}) as response:
        return response.read()


def save_url(url: str, target: Path, step: str, progress: Progress) -> None:
    """Downloads a file whose size and digest are unknown."""
    with _getting(url, {}) as response, target.open("wb") as file:
        for chunk in response.iter_bytes(2**18):
            file.write(chunk)
            progress(step, file.tell(), None)
        progress(step, file.tell(), file.tell())


def unpack(archive: Path, folder: Path, only_under: str = "") -> None:
    """`only_under` is a path below a tar archive's top folder. Nothing is written outside `folder`."""
    try:
        if not tarfile.is_tarfile(archive):
            shutil.unpack_archive(archive, folder, "zip")
            return
        with tarfile.open(archive) as tar:
            wanted = (each for each in tar if each.name.partition("/")[2].startswith(only_under))
            tar.extractall(folder, wanted, filter="data")
    except (tarfile.TarError, zipfile.BadZipFile, shutil.ReadError, zlib.error, EOFError) as error:
        raise Unavailable(
            f"{archive.name} is not a tar or zip archive that can be unpacked: {error}"
        ) from error


@contextmanager
def _getting(
    url: str, headers: Mapping[str, str], transient: type[UserError] = Unavailable
) -> Iterator[httpx2.Response]:
    """Streams a GET. A transient failure raises `transient`."""
    address = _without_secrets(url)
    try:
        with httpx2.stream(
            "GET", url, headers=headers, follow_redirects=True, timeout=_TIMEOUT, verify=tls_context()
        ) as response:
            if not response.is_success:
                status = response.status_code
                failure = NotFound if status == 404 else transient if is_transient(status) else Unavailable
                raise failure(f"{address} answered with HTTP {status}.")
            yield response
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        raise transient(f"{address} could not be reached ({str(error) or type(error).__name__}).") from error


def _without_secrets(url: str) -> str:
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
