"""A SQLite file that the event loop never waits for.

One thread writes and another reads, so a long query delays no commit. WAL lets other processes share
the file. The schema's version is the number of migrations that have been applied. A file can still be read
on a full disk.

Writes are checkpointed within a second, so that a copy of the file without its WAL is nearly current.
"""

import asyncio
import sqlite3
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from filelock import FileLock

from modelyard.base.files import is_disk_full, replacing
from modelyard.base.problems import UserError

T = TypeVar("T")

_BUSY_SECONDS = 5.0
_SECONDS_TO_OPEN = 30.0
_STILL_BUSY_SECONDS = 0.01
_SECONDS_BETWEEN_CHECKPOINTS = 1.0
_NO_ROOM = ("SQLITE_FULL", "SQLITE_IOERR_SHMSIZE", "SQLITE_IOERR_SHMOPEN", "SQLITE_IOERR_WRITE")


class StoreError(UserError):
    """The store cannot be opened, read or written."""


class StoreUnreachable(StoreError):
    """The store's server is not answering. Its data may well be intact."""


class Database:
    """Opened on first use. Each migration is an SQL script; add to the list, and never change an entry."""

    def __init__(self, path: Path, migrations: Sequence[str], page_size: int = 4096) -> None:
        self._page_size = page_size  # of a new file
        self.path = path
        self._migrations = migrations
        self._writer = ThreadPoolExecutor(1, f"{path.stem}-writer")
        self._reader = ThreadPoolExecutor(1, f"{path.stem}-reader")
        self._connections: dict[int, sqlite3.Connection] = {}  # by thread
        self._locked_out: set[int] = set()  # threads whose last attempt found the file locked
        self._needs_checkpoint = False
        self._checkpointing: asyncio.Task[None] | None = None

    async def read(self, query: Callable[[sqlite3.Connection], T]) -> T:
        """Sees every write that has returned. Fetch the rows inside `query`."""
        return await asyncio.wrap_future(self._reader.submit(self._run, "BEGIN", query))

    async def write(self, change: Callable[[sqlite3.Connection], T]) -> T:
        """One transaction, committed on return. It goes ahead even if the caller is cancelled."""
        written = self._writer.submit(self._run, "BEGIN IMMEDIATE", change)
        self._needs_checkpoint = True
        if self._checkpointing is None or self._checkpointing.done():
            self._checkpointing = asyncio.create_task(self._keep_checkpointing())
        return await asyncio.shield(asyncio.wrap_future(written))

    def is_outdated(self) -> bool:
        """Whether using the file would migrate it, after which an older release could not. This blocks."""
        try:
            with closing(sqlite3.connect(self.path)) as connection:
                return self._version(connection) < len(self._migrations)
        except sqlite3.Error as error:
            raise StoreError(f"{self.path} cannot be used: {error}. {_remedy(error)}") from error

    async def scrub(self) -> None:
        """Truncates the WAL, where deleted rows linger. It does not wait if the file is in use."""
        await asyncio.wrap_future(self._writer.submit(self._run, "PRAGMA busy_timeout = 0", _empty_wal))

    async def close(self) -> None:
        """Waits for the writes that are queued."""
        if self._checkpointing is not None:
            self._checkpointing.cancel()
            # SQLite checkpoints on closing only if no other process has the file open.
            self._writer.submit(self._checkpoint)
        for thread in (self._reader, self._writer):
            await asyncio.wrap_future(thread.submit(self._disconnect))
            thread.shutdown()

    async def _keep_checkpointing(self) -> None:
        while self._needs_checkpoint:
            self._needs_checkpoint = False
            if await asyncio.wrap_future(self._writer.submit(self._checkpoint)):
                self._needs_checkpoint = True
            await asyncio.sleep(_SECONDS_BETWEEN_CHECKPOINTS)

    def _checkpoint(self) -> bool:
        """Waits for nobody. Returns whether a reader or another process held part of the WAL back."""
        if connection := self._connections.get(threading.get_ident()):
            with suppress(sqlite3.Error):  # as on a full disk; the WAL keeps the data
                is_busy, frames, moved = connection.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchone()
                return bool(is_busy or moved < frames)
        return False

    def _run(self, begin: str, work: Callable[[sqlite3.Connection], T]) -> T:
        thread = threading.get_ident()
        # After one full wait for a lock, queued writes fail fast instead of each waiting again.
        timeout = _STILL_BUSY_SECONDS if thread in self._locked_out else _BUSY_SECONDS
        self._locked_out.discard(thread)
        try:
            with self._connection(timeout, is_reading=begin == "BEGIN") as connection:
                connection.execute(f"PRAGMA busy_timeout = {timeout * 1000:.0f}")
                with connection:
                    connection.execute(begin)
                    return work(connection)
        except (sqlite3.Error, OSError) as error:
            if _name_of(error).startswith("SQLITE_BUSY"):
                self._locked_out.add(thread)
            raise StoreError(f"{self.path} cannot be used: {error}. {_remedy(error)}") from error

    @contextmanager
    def _connection(self, timeout: float, *, is_reading: bool) -> Iterator[sqlite3.Connection]:
        thread = threading.get_ident()
        if thread not in self._connections:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            # SQLite ignores the busy timeout when two connections switch a new file to WAL.
            with FileLock(f"{self.path}.lock", timeout=_SECONDS_TO_OPEN):
                if not self.path.exists():
                    self._create()
                try:
                    self._connections[thread] = self._connect(timeout)
                except sqlite3.Error as error:
                    if not (is_reading and _lacks_room(error)):
                        raise
                    # In exclusive mode SQLite needs no disk space for the WAL's shared index.
                    with closing(sqlite3.connect(self.path, timeout, isolation_level=None)) as alone:
                        alone.execute("PRAGMA locking_mode = EXCLUSIVE")
                        self._version(alone)
                        yield alone
                    return
        yield self._connections[thread]

    def _connect(self, timeout: float) -> sqlite3.Connection:
        connection = sqlite3.connect(self.path, timeout=timeout, isolation_level=None)
        try:
            connection.executescript(
                "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA secure_delete = ON"
            )
            self._migrate(connection)
        except BaseException:
            connection.close()
            raise
        return connection

    def _create(self) -> None:
        """Creates the file atomically: a half-written key database would lock everyone out."""
        with replacing(self.path) as partial:
            partial.touch(0o600)  # its WAL takes the same mode
            with closing(sqlite3.connect(partial, isolation_level=None)) as connection:
                connection.executescript(
                    f"PRAGMA page_size = {self._page_size}; PRAGMA journal_mode = MEMORY"
                )
                self._migrate(connection)
            for suffix in ("-wal", "-shm"):  # left over from a database that was moved away
                Path(f"{self.path}{suffix}").unlink(missing_ok=True)

    def _version(self, connection: sqlite3.Connection) -> int:
        (version,) = connection.execute("PRAGMA user_version").fetchone()
        if version > len(self._migrations):
            raise StoreError(
                f"{self.path} has format {version}, and this modelyard reads {len(self._migrations)}. "
                "Run the version that wrote it, or a later one."
            )
        return int(version)

    def _migrate(self, connection: sqlite3.Connection) -> None:
        version = self._version(connection)
        for number, script in enumerate(self._migrations[version:], version + 1):
            connection.executescript(f"BEGIN IMMEDIATE; {script}; PRAGMA user_version = {number}; COMMIT;")

    def _disconnect(self) -> None:
        if connection := self._connections.pop(threading.get_ident(), None):
            connection.close()


def _name_of(error: Exception) -> str:
    return str(getattr(error, "sqlite_errorname", ""))


def _lacks_room(error: Exception) -> bool:
    """SQLite reports a quota, a size limit and a WAL index that cannot grow as I/O errors."""
    return _name_of(error) in _NO_ROOM or is_disk_full(error)


def _remedy(error: Exception) -> str:
    if _lacks_room(error):
        return "Free some space on its disk. Nothing in the file is lost."
    if _name_of(error).startswith("SQLITE_BUSY"):
        return "Close the program that is holding it."
    if isinstance(error, sqlite3.DataError) or _name_of(error).startswith(
        ("SQLITE_CORRUPT", "SQLITE_NOTADB")
    ):
        return "Restore it from a backup, or copy what it still holds with the .recover command of sqlite3."
    return "Check its folder's space and permissions."


def _empty_wal(connection: sqlite3.Connection) -> None:
    connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
