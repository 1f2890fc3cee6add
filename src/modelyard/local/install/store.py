"""Where an installed engine lies: each build in a folder of its own, and a record of the current one.

    ENGINE/current.json
    ENGINE/builds/1a2b3c4d/...

An update writes a new folder and then the record. It moves and overwrites nothing, as Windows forbids that
for a running program, and a running engine may yet open its libraries. Version 1 of the layout has no
record: `ENGINE` itself is a conda prefix.
"""

import contextlib
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import msgspec

from modelyard.base.files import write_atomically
from modelyard.base.problems import UserError

BuildOrigin = Literal["release", "conda-forge", "source", "PyPI"]

_VERSION = 2
_RECORD, _BUILDS = "current.json", "builds"


class Installation(msgspec.Struct, frozen=True):
    origin: BuildOrigin
    label: str
    """The version and build, such as `b9222-cuda-12.8` or `9222-cuda129_heccb243_0`."""
    folder: str
    """The program's folder, relative to the engine's root."""
    version: int = _VERSION


class BuildStore:
    def __init__(self, engines: Path, engine: str) -> None:
        self.root = engines / engine

    def current(self) -> Installation | None:
        try:
            installation = msgspec.json.decode((self.root / _RECORD).read_bytes(), type=Installation)
        except (FileNotFoundError, NotADirectoryError, msgspec.DecodeError):
            return self._of_version_1()
        if installation.version > _VERSION:
            raise UserError(
                f"{self.root} was installed by a newer modelyard. Upgrade, or delete that folder."
            )
        return installation

    def _of_version_1(self) -> Installation | None:
        folder = next((each for each in ("Library/bin", "bin") if (self.root / each).is_dir()), None)
        records = (self.root / "conda-meta").glob(f"{self.root.name}-[0-9]*.json")
        label = next((record.stem.removeprefix(f"{self.root.name}-") for record in records), "unknown")
        return Installation("conda-forge", label, folder, version=1) if folder else None

    @contextlib.contextmanager
    def new_build(self) -> Iterator[Path]:
        """An empty folder, which is removed unless the block makes it the current one."""
        folder = self.root / _BUILDS / secrets.token_hex(4)
        folder.mkdir(parents=True)
        try:
            yield folder
        finally:
            if not self._is_current(folder):
                shutil.rmtree(folder, ignore_errors=True)

    def make_current(self, program: Path, origin: BuildOrigin, label: str) -> None:
        installation = Installation(origin, label, program.parent.relative_to(self.root).as_posix())
        write_atomically(self.root / _RECORD, msgspec.json.encode(installation))

    def remove_unused(self) -> None:
        """Deletes old builds and incomplete installs. A build that is running is kept until next time."""
        current = self.current()
        if current is None or current.version == 1:
            return
        unused = [[each] for each in (self.root / _BUILDS).iterdir() if not self._is_current(each)]
        if (self.root / "conda-meta").exists():
            unused.append([each for each in self.root.iterdir() if each.name not in (_RECORD, _BUILDS)])
        running = _running_programs() if unused else []
        for paths in unused:
            if not any(program.is_relative_to(path.resolve()) for path in paths for program in running):
                for path in paths:
                    shutil.rmtree(path, ignore_errors=True)
                    with contextlib.suppress(OSError):
                        path.unlink()

    def _is_current(self, build: Path) -> bool:
        current = self.current()
        return current is not None and (self.root / current.folder).is_relative_to(build)


def _running_programs() -> list[Path]:
    """The paths of running programs. Arguments are included, for scripts and for other users' processes."""
    import psutil

    return [
        Path(word)
        for process in psutil.process_iter(["exe", "cmdline"])
        for word in (process.info["exe"], *(process.info["cmdline"] or ())[:2])
        if word
    ]
