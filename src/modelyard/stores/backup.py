"""The state folder as one file, and back.

A backup is a ZIP archive of a manifest and, under `state/`, the folder's files. They are found by looking,
so a new store is included without being named here. SQLite copies its own files, with what their WALs hold.
"""

import errno
import os
import shutil
import sqlite3
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import msgspec

from modelyard.base.files import replacing
from modelyard.base.problems import UserError
from modelyard.stores.state_locks import UNFINISHED_RESTORE, restoring_into

_FORMAT = 1
_MANIFEST = "modelyard-backup.json"
_REPLACED = "replaced"  # holds what each restore set aside
_SCRATCH = ".copying-"
_LEFT_ALONE = ("logs", "background", "agents", "prompts", _REPLACED, UNFINISHED_RESTORE, "lost+found")
_SQLITE_HEADER = b"SQLite format 3\0"
_SQLITE_COMPANIONS = ("-wal", "-shm", "-journal")


class Manifest(msgspec.Struct, frozen=True):
    version: int
    created_at: datetime
    written_by: str
    files: tuple[str, ...] = ()  # since no checksum covers the list of a ZIP archive's members


class _AnyManifest(msgspec.Struct):
    version: int


class Restored(NamedTuple):
    files: list[Path]
    manifest: Manifest | None  # None if a folder was restored
    set_aside: Path | None  # where the files that were there before are now


def back_up(folder: Path, target: Path) -> list[Path]:
    """Writes `target`, readable by its owner alone, and returns the names of the files in it."""
    if target.resolve().is_relative_to(folder.resolve()):
        raise UserError(
            f"{target} is inside the state folder, and would be lost with it. Name another place."
        )
    if (folder / UNFINISHED_RESTORE).exists():
        raise UserError(f"A restore into {folder} has not finished. Run `modelyard restore` again.")
    if not _stored_files(folder):
        raise UserError(
            f"{folder} holds nothing to back up. Run this as the gateway's user, with its MODELYARD_HOME."
        )
    now, release = datetime.now(UTC).replace(microsecond=0), f"modelyard {version('modelyard')}"
    with replacing(target) as partial, _scratch(target.parent) as copies:
        names = _copy_stores(folder, copies)
        manifest = Manifest(_FORMAT, now, release, tuple(name.as_posix() for name in names))
        partial.touch(0o600, exist_ok=False)
        with partial.open("wb") as file:
            with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
                archive.writestr(_MANIFEST, msgspec.json.encode(manifest))
                for name in names:
                    archive.write(copies / name, f"state/{name.as_posix()}")
            file.flush()
            os.fsync(file.fileno())
    return names


def restore(source: Path, folder: Path) -> Restored:
    """Makes `folder` hold what `source` does, which is a backup or a copy of a state folder."""
    if sys.platform != "win32" and os.geteuid() == 0 and folder.exists() and folder.stat().st_uid != 0:
        raise UserError(
            f"{folder} belongs to another user, who could not read root's files. Restore as that user."
        )
    with restoring_into(folder), _scratch(folder) as scratch:
        for name in _stored_files(folder):
            _refuse_if_open(folder / name)
        incoming, manifest = scratch / "state", None
        if source.is_dir():
            _require_state_folder(source)
            _copy_stores(source, incoming)
        else:
            manifest = _unpack(source, scratch)
        names = _stored_files(incoming)
        for name in names:
            (incoming / name).chmod(0o600)
            with (incoming / name).open("r+b") as file:
                os.fsync(file.fileno())
        return Restored(names, manifest, _swap_in(incoming, folder))


def _files(folder: Path) -> list[Path]:
    """Names relative to `folder`, without locks, sockets, logs and files that are still being written."""

    def refuse(error: OSError) -> None:
        if not isinstance(error, FileNotFoundError):
            raise error

    found = []
    for parent, folders, files in os.walk(folder, onerror=refuse, followlinks=True):
        if Path(parent) == folder:
            folders[:] = [it for it in folders if it not in _LEFT_ALONE and not it.startswith(_SCRATCH)]
        paths = (Path(parent, it) for it in files if it != "lock" and not it.endswith((".lock", ".partial")))
        found += [path.relative_to(folder) for path in paths if path.is_file()]
    return sorted(found)


def _stored_files(folder: Path) -> list[Path]:
    return [name for name in _files(folder) if not name.name.endswith(_SQLITE_COMPANIONS)]


def _has_sqlite_header(file: Path) -> bool:
    with file.open("rb") as stream:
        return stream.read(len(_SQLITE_HEADER)) == _SQLITE_HEADER


@contextmanager
def _scratch(parent: Path) -> Iterator[Path]:
    """A private folder on the disk where the result goes. The system's own may be small, or in memory."""
    with tempfile.TemporaryDirectory(prefix=_SCRATCH, dir=parent) as name:
        yield Path(name)


def _copy_stores(folder: Path, copies: Path) -> list[Path]:
    with ExitStack() as opened:
        # Every database's snapshot is opened before any is copied, so that they show the same moment.
        snapshots = {}
        for name in _stored_files(folder):
            file = folder / name
            (copies / name).parent.mkdir(parents=True, exist_ok=True)
            with suppress(FileNotFoundError), _naming_errors(file):  # a gateway may delete a file meanwhile
                if file.suffix in (".db", ".sqlite") or _has_sqlite_header(file):
                    snapshots[name] = opened.enter_context(
                        closing(sqlite3.connect(file, isolation_level=None))
                    )
                    snapshots[name].execute("BEGIN").execute("SELECT count(*) FROM sqlite_master").fetchall()
                else:
                    shutil.copyfile(file, copies / name)
        for name, snapshot in snapshots.items():
            with _naming_errors(folder / name), closing(sqlite3.connect(copies / name)) as copy:
                snapshot.backup(copy)
                snapshot.close()
                if (verdict := copy.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
                    raise sqlite3.DatabaseError(verdict)
    return _stored_files(copies)


@contextmanager
def _naming_errors(database: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.OperationalError as error:
        raise UserError(
            f"{database} cannot be copied: {error}. Check the free space and permissions."
        ) from error
    except sqlite3.DatabaseError as error:
        raise UserError(f"{database} is damaged: {error}. Move it away to copy the other stores.") from error


def _require_state_folder(folder: Path) -> None:
    if not any(file for pattern in ("*.db", "*.sqlite", "owner-token.json") for file in folder.glob(pattern)):
        raise UserError(
            f"{folder} is not a state folder. Name a backup, or the folder that holds keys.db or usage.db."
        )


def _unpack(backup: Path, into: Path) -> Manifest:
    try:
        with zipfile.ZipFile(backup) as archive:
            text = archive.read(_MANIFEST)
            if (written := msgspec.json.decode(text, type=_AnyManifest).version) > _FORMAT:
                raise UserError(
                    f"{backup} has format {written}, and this modelyard reads {_FORMAT}. "
                    "Restore it with the version that wrote it, or a later one."
                )
            manifest = msgspec.json.decode(text, type=Manifest)
            for name in manifest.files:
                archive.getinfo(f"state/{name}")
            archive.extractall(into)  # checks each file's CRC, and keeps every name inside `into`
            return manifest
    except FileNotFoundError:
        raise UserError(f"{backup} does not exist. Name a file that `modelyard backup` wrote.") from None
    except (
        zipfile.BadZipFile,
        zlib.error,
        LookupError,
        EOFError,
        ValueError,
        RuntimeError,
        OSError,
    ) as error:
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
            raise  # such as a full disk, and not a wrong offset or method of compression
        raise UserError(
            f"{backup} is damaged, or is not a file that `modelyard backup` wrote. Nothing was changed."
        ) from error


def _refuse_if_open(file: Path) -> None:
    """Finds programs that hold no serving lock, such as a command or the sqlite3 shell."""
    if not _has_sqlite_header(file):
        return
    try:
        with closing(sqlite3.connect(file, timeout=0.5, isolation_level=None)) as connection:
            connection.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE; ROLLBACK")
    except sqlite3.Error as error:  # a damaged file is no reason to refuse: it is why one restores
        if error.sqlite_errorname.startswith("SQLITE_BUSY"):
            raise UserError(
                f"{file} is in use. Stop the gateway or program that has it open, then restore."
            ) from None


def _swap_in(incoming: Path, folder: Path) -> Path | None:
    """Sets the folder's files aside, and moves the incoming ones in. If a move fails, all are undone."""
    aside, moves = None, []
    if present := _files(folder):
        (folder / _REPLACED).mkdir(0o700, exist_ok=True)
        aside = Path(tempfile.mkdtemp(prefix=f"{datetime.now(UTC):%Y-%m-%d-%H%M%S}-", dir=folder / _REPLACED))
        moves = [(folder / name, aside / name) for name in present]
    moves += [(incoming / name, folder / name) for name in _stored_files(incoming)]
    marker = folder / UNFINISHED_RESTORE
    was_unfinished = marker.exists()
    marker.mkdir(exist_ok=True)
    done = []
    try:
        for old, new in moves:
            new.parent.mkdir(0o700, parents=True, exist_ok=True)
            shutil.move(old, new)
            done.append((old, new))
    except BaseException:
        for old, new in reversed(done):
            shutil.move(new, old)
        if not was_unfinished:
            marker.rmdir()
        raise
    marker.rmdir()
    return aside
