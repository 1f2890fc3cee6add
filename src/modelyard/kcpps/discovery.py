"""Finds the configs in a folder: the top level only, by the suffix `.kcpps` in any letter case."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from modelyard.base.problems import InvalidFile, Problem
from modelyard.kcpps.config import Kcpps
from modelyard.kcpps.names import SUFFIX, id_of
from modelyard.kcpps.reading import read_kcpps

_Stamp = tuple[int, ...]


@dataclass(frozen=True)
class Listing:
    """A snapshot of a folder. An unchanged file keeps the same `Kcpps` object between snapshots."""

    configs: Mapping[str, Kcpps] = field(default_factory=dict)  # by ID, sorted
    invalid: Mapping[str, InvalidFile] = field(default_factory=dict)  # by ID
    problems: tuple[Problem, ...] = ()  # the errors and warnings of all files
    read: Mapping[Path, tuple[_Stamp, Kcpps | InvalidFile]] = field(default_factory=dict, repr=False)

    @cached_property
    def extra_ids(self) -> Mapping[str, Kcpps]:
        """vLLM's served names and adapters, except those that equal a config's ID or are claimed twice."""
        claims = [
            (name, config) for config in self.configs.values() for name in dict.fromkeys(config.extra_ids)
        ]
        counts = Counter(name for name, _ in claims)
        return {name: config for name, config in claims if counts[name] == 1 and name not in self.configs}


def list_ids(*folders: Path) -> list[str]:
    """Sorted, without opening a file. A folder that is missing or cannot be read has none."""
    return list(dict.fromkeys(id_of(path) for path in visible_files(folders)[0]))


def read_folder(folder: Path, previous: Listing | None = None) -> Listing:
    return read_folders([folder], previous)


def read_folders(folders: Sequence[Path], previous: Listing | None = None) -> Listing:
    """Reads the files that are new or changed since `previous`. An invalid file does not affect others."""
    paths, problems = visible_files(folders)
    known = previous.read if previous else {}
    read: dict[Path, tuple[_Stamp, Kcpps | InvalidFile]] = {}
    configs: dict[str, Kcpps] = {}
    invalid: dict[str, InvalidFile] = {}
    for path in paths:
        if id_of(path) in configs or id_of(path) in invalid:
            problems.append(Problem("warning", "has the same ID as another file", "Rename one.", path))
            continue
        stamp = _stamp(path)
        _, outcome = read[path] = (
            known[path] if path in known and known[path][0] == stamp else (stamp, _read(path))
        )
        if isinstance(outcome, InvalidFile):
            invalid[id_of(path)] = outcome
            problems += outcome.problems
        else:
            configs[id_of(path)] = outcome
            problems += outcome.warnings
    return Listing(configs, invalid, tuple(problems), read)


def visible_files(folders: Sequence[Path]) -> tuple[list[Path], list[Problem]]:
    """Sorted by ID. A file hides those with its ID in later folders."""
    paths: list[Path] = []
    problems = []
    for folder in folders:
        hidden = {id_of(path) for path in paths}
        try:
            paths += [path for path in _config_files(folder) if id_of(path) not in hidden]
        except FileNotFoundError:
            continue
        except OSError as error:
            problems.append(Problem("error", f"cannot be listed: {error.strerror}", file=folder))
    return sorted(paths, key=lambda path: (id_of(path), path.suffix != SUFFIX)), problems


def _config_files(folder: Path) -> list[Path]:
    with os.scandir(folder) as entries:
        # Skip macOS's "._" AppleDouble files and Emacs's ".#" lock files.
        return [
            folder / entry.name
            for entry in entries
            if entry.name.lower().endswith(SUFFIX)
            and len(entry.name) > len(SUFFIX)
            and not entry.name.startswith(("._", ".#"))
            and not entry.is_dir()
        ]


def _stamp(path: Path) -> _Stamp:
    try:
        status = path.stat()
    except OSError:
        return ()
    return status.st_mtime_ns, status.st_ctime_ns, status.st_size, status.st_ino


def _read(path: Path) -> Kcpps | InvalidFile:
    try:
        return read_kcpps(path)
    except InvalidFile as error:
        return InvalidFile(error.problems)  # without the traceback, which holds the file's content
