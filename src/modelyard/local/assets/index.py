"""The SHA-256 of files on this machine, remembered by path, size and modification time.

The store is a journal of one JSON line a file, so that a command and a running gateway can share it
without a lock. Losing it costs only time. Every method blocks, and may be called from any thread.
"""

import contextlib
import hashlib
import os
import re
import stat
import threading
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import msgspec

from modelyard.base.folders import cache_folder
from modelyard.base.problems import UserError
from modelyard.base.progress import Progress, silent
from modelyard.kcpps.portable import HubOrigin

_VERSION = 1
_CHUNK = 2**20
_IN_HUB_CACHE = re.compile(r".*/models--([^/]+?)--([^/]+)/snapshots/([0-9a-f]{40,64})/(.+)")


@dataclass(frozen=True)
class IndexedFile:
    path: Path
    digest: str
    size: int
    origin: HubOrigin | None


class _Record(msgspec.Struct, frozen=True):
    path: bytes
    real_path: bytes
    stamp: tuple[int, int]
    digest: str
    origin: str | None


class HashIndex:
    def __init__(self) -> None:
        self._journal = cache_folder() / f"hashes-v{_VERSION}.jsonl"
        self._read_up_to = 0
        self._lock = threading.Lock()
        self._by_path: dict[bytes, _Record] = {}
        self._by_digest: defaultdict[str, dict[bytes, _Record]] = defaultdict(dict)
        self._origins: dict[str, str] = {}

    def known(self, path: Path) -> str | None:
        """The file's hash, if it has not changed since it was read. Never reads it."""
        self._catch_up()
        record = self._by_path.get(os.fsencode(os.path.realpath(path)))
        return record.digest if record and record.stamp == stamp_of(path) else None

    def find(self, digest: str) -> IndexedFile | None:
        """A file that still has this hash."""
        self._catch_up()
        with self._lock:
            records = list(self._by_digest.get(digest, {}).values())
        for record in records:
            for path in map(Path, map(os.fsdecode, (record.path, record.real_path))):
                if self.known(path) == digest:
                    return IndexedFile(path, digest, record.stamp[0], self.origin_of(digest))
        return None

    def origin_of(self, digest: str) -> HubOrigin | None:
        """Where a file with this hash once came from, even if it has been deleted since."""
        self._catch_up()
        return HubOrigin.parse(self._origins.get(digest))

    def hash(self, path: Path, progress: Progress = silent) -> str:
        """Reads the file unless it is known. Raises UserError."""
        if digest := self.known(path):
            return digest
        stamp, total, done = stamp_of(path), hashlib.sha256(), 0
        if stamp is None:
            raise UserError(f"{path} is not a file.")
        block = memoryview(bytearray(_CHUNK))
        try:
            with path.open("rb", buffering=0) as file:
                while done <= stamp[0] and (count := file.readinto(block)):
                    total.update(block[:count])
                    done += count
                    progress(f"Hashing {path.name}", done, stamp[0])
        except OSError as error:
            raise UserError(f"{path} cannot be read: {error.strerror}.") from error
        if done != stamp[0] or stamp_of(path) != stamp:
            raise UserError(f"{path} changed while it was read. Try again once it is complete.")
        self._save(self._note(path, stamp, total.hexdigest(), origin_in_hub_cache(path)))
        return total.hexdigest()

    def add_verified(self, path: Path, digest: str, origin: HubOrigin | None = None) -> None:
        """Records the hash of a file that was hashed while it was written."""

        def save_once_on_disk(record: _Record) -> None:
            # After a power cut, a file may have its size and time and not its content.
            with contextlib.suppress(OSError), path.open("r+b") as file:
                os.fsync(file.fileno())
                self._save(record)

        if stamp := stamp_of(path):
            record = self._note(path, stamp, digest, origin)
            threading.Thread(target=save_once_on_disk, args=(record,), daemon=False).start()

    def _note(self, path: Path, stamp: tuple[int, int], digest: str, origin: HubOrigin | None) -> _Record:
        paths = os.fsencode(path.absolute()), os.fsencode(os.path.realpath(path))
        record = _Record(*paths, stamp, digest, str(origin) if origin else None)
        with self._lock:
            self._adopt(record)
        return record

    def _adopt(self, record: _Record) -> None:
        self._by_path[record.real_path] = self._by_digest[record.digest][record.real_path] = record
        if record.origin:
            self._origins[record.digest] = record.origin

    def _save(self, record: _Record) -> None:
        with contextlib.suppress(OSError):
            self._journal.parent.mkdir(parents=True, exist_ok=True)
            with self._journal.open("ab") as journal:
                journal.write(b"\n%b\n" % msgspec.json.encode(record))  # the first \n ends a torn write

    def _catch_up(self) -> None:
        with self._lock, contextlib.suppress(OSError):
            size = self._journal.stat().st_size
            if size == self._read_up_to:
                return
            with self._journal.open("rb") as journal:
                start = journal.seek(self._read_up_to if size > self._read_up_to else 0)
                lines, end, _ = journal.read().rpartition(b"\n")
            self._read_up_to = start + len(lines + end)
            for line in filter(None, lines.split(b"\n")):
                with contextlib.suppress(ValueError):
                    self._adopt(msgspec.json.decode(line, type=_Record))


def origin_in_hub_cache(path: Path) -> HubOrigin | None:
    """Reads a file's origin from its path in the hub's cache, where `pull` puts files."""
    match = _IN_HUB_CACHE.fullmatch(path.absolute().as_posix())
    return HubOrigin.parse("hf://{}/{}@{}/{}".format(*match.groups())) if match else None


def size_of(path: Path) -> int | None:
    """The size in bytes, or None if the path is not a regular file."""
    stamp = stamp_of(path)
    return stamp[0] if stamp else None


def stamp_of(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except (OSError, ValueError):
        return None
    return (status.st_size, status.st_mtime_ns) if stat.S_ISREG(status.st_mode) else None
