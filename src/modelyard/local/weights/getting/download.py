"""A resumable download, which is renamed into place only once its size and SHA-256 are verified."""

import hashlib
import http.client
import itertools
import math
import os
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar
from urllib.parse import urlsplit, urlunsplit

from modelyard.base.problems import UserError
from modelyard.base.progress import Progress
from modelyard.base.tls import tls_context

T = TypeVar("T")

_TRIES_WITHOUT_PROGRESS = 4
_LONGEST_RATE_LIMIT_SECONDS = 900  # three of the hub's windows
_SILENCE_SECONDS = 30
_CHUNK = 2**20
_CHUNKS_AHEAD = 8

Opener = Callable[[int], AbstractContextManager[tuple[int, Iterable[bytes | memoryview]]]]
"""Opens a file from an offset. Yields the offset at which the response really starts, and its chunks."""


class Interrupted(UserError):
    """The connection failed. What had arrived is kept."""


class RateLimited(Interrupted):
    def __init__(self, message: str, seconds: float | None) -> None:
        super().__init__(message)
        self.seconds = seconds  # until the limit lifts, if the server said


def waiting_out_rate_limits(ask: Callable[[], T], progress: Progress) -> T:
    """Blocks. Raises RateLimited, without waiting, for a limit that would last too long."""
    waited = 0.0
    while True:
        try:
            return ask()
        except RateLimited as limit:
            seconds = max(limit.seconds or min(waited, 60), 1)
            waited += seconds
            if waited > _LONGEST_RATE_LIMIT_SECONDS:
                raise
        for _ in range(math.ceil(seconds)):  # cancellation is raised from the progress callback
            progress(f"Waiting {seconds:.0f}s for a rate limit to lift", 0, None)
            time.sleep(1)


class Damaged(UserError):
    """The size or hash was wrong, and the partial file was deleted."""


@dataclass(frozen=True)
class Download:
    name: str
    target: Path
    partial: Path
    size: int
    digest: str | None  # None checks the size alone

    @property
    def missing(self) -> int:
        return max(self.size - self._held, 0)

    @property
    def _held(self) -> int:
        return self.partial.stat().st_size if self.partial.exists() else 0

    def run(self, opener: Opener, progress: Progress) -> None:
        """Blocks. The caller must ensure that no other download writes to `partial`."""
        self.partial.parent.mkdir(parents=True, exist_ok=True)
        # A resumed file may be corrupt from an earlier source, so it gets one retry from the start.
        for _ in range(2 if self._held else 1):
            if _Transfer(self, opener, progress).complete():
                self.partial.replace(self.target)
                return
            self.partial.unlink()
        raise Damaged(f"{self.name} arrived damaged, with the wrong size or SHA-256, and was thrown away.")


class _Transfer:
    def __init__(self, download: Download, opener: Opener, progress: Progress) -> None:
        self._download, self._opener, self._progress = download, opener, progress
        self._hash, self._done = hashlib.sha256(), 0

    def complete(self) -> bool:
        download = self._download
        download.partial.touch()
        held = download.partial.stat().st_size
        with download.partial.open("rb") as file:
            while self._done < held and (chunk := file.read(_CHUNK)):
                self._hash.update(chunk)
                self._advance(len(chunk))
        failures, furthest = 0, held
        while self._done < download.size:
            try:
                waiting_out_rate_limits(self._append, self._progress)
            except RateLimited:
                raise
            except Interrupted:
                failures, furthest = 0 if self._done > furthest else failures + 1, max(furthest, self._done)
                if failures == _TRIES_WITHOUT_PROGRESS:
                    raise
                time.sleep(failures / 2)
        return self._done == download.size and download.digest in (None, self._hash.hexdigest())

    def _append(self) -> None:
        download = self._download
        with self._opener(self._done) as (start, chunks):
            # Truncate only if needed: ext4 flushes a truncated file when it is closed.
            if start == 0 and self._done:
                os.truncate(download.partial, 0)
                self._hash, self._done = hashlib.sha256(), 0
            if start != self._done:
                raise Interrupted(f"asked for byte {self._done}, it answered from byte {start}")
            with download.partial.open("ab") as file, ThreadPoolExecutor(1) as hasher:
                hashing: deque[Future[None]] = deque()
                for chunk in chunks:  # each is hashed while the next ones arrive
                    hashing.append(hasher.submit(self._hash.update, chunk))
                    if len(hashing) > _CHUNKS_AHEAD:
                        hashing.popleft().result()
                    file.write(chunk)
                    self._advance(len(chunk))
                    if self._done > download.size:
                        return
        if self._done < download.size:
            raise Interrupted(f"the connection ended after {self._done} of {download.size} bytes")

    def _advance(self, count: int) -> None:
        self._done += count
        self._progress(f"Downloading {self._download.name}", self._done, self._download.size)


def range_headers(start: int) -> dict[str, str]:
    return {"Accept-Encoding": "identity", **({"Range": f"bytes={start}-"} if start else {})}


def is_transient(status: int) -> bool:
    """Whether the HTTP status is worth retrying."""
    return status >= 500 or status in (408, 429)


def first_byte(status: int, content_range: str | None, asked: int) -> int:
    if status != 206:
        return 0
    with suppress(ValueError):
        return int((content_range or "").removeprefix("bytes ").partition("-")[0])
    return asked


@contextmanager
def open_url(url: str, headers: Mapping[str, str], start: int) -> Iterator[tuple[int, Iterable[memoryview]]]:
    """An opener that follows no redirect and uses no proxy, so `headers` reach that host alone.

    On the standard library's client, which reads large blocks at several times the speed of httpx2.
    A block's memory is used again as soon as a transfer can no longer be hashing it.
    """
    address = urlsplit(url)
    connection = (
        http.client.HTTPSConnection(address.netloc, timeout=_SILENCE_SECONDS, context=tls_context())
        if address.scheme == "https"
        else http.client.HTTPConnection(address.netloc, timeout=_SILENCE_SECONDS)
    )

    def blocks() -> Iterator[memoryview]:
        for block in itertools.cycle(memoryview(bytearray(_CHUNK)) for _ in range(_CHUNKS_AHEAD + 1)):
            with _interruptible():
                count = response.readinto(block)
            if not count:
                return
            yield block[:count]

    with closing(connection):
        with _interruptible():
            target = urlunsplit(("", "", address.path, address.query, ""))
            connection.request("GET", target, headers={**headers, **range_headers(start)})
            response = connection.getresponse()
        with response:
            if response.status not in (200, 206):
                raise (Interrupted if is_transient(response.status) else UserError)(f"HTTP {response.status}")
            yield first_byte(response.status, response.getheader("Content-Range"), start), blocks()


@contextmanager
def _interruptible() -> Iterator[None]:
    try:
        yield
    except (OSError, http.client.HTTPException) as error:
        raise Interrupted(str(error) or type(error).__name__) from error
