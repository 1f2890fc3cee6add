"""A record of what was pulled and from which commit, so that a repeated pull works offline."""

from pathlib import Path

import filelock
import msgspec

from modelyard.base.files import write_atomically
from modelyard.base.folders import state_folder
from modelyard.base.problems import UserError

_VERSION = 1


class Reference(msgspec.Struct, frozen=True):
    repository: str
    wanted: str = ""  # a quant or a file
    revision: str = ""  # a branch, tag or commit

    def __str__(self) -> str:
        return (
            self.repository
            + f"@{self.revision}" * bool(self.revision)
            + f":{self.wanted}" * bool(self.wanted)
        )

    @property
    def is_short(self) -> bool:
        """Whether it is a name such as `qwen3:8b`, whose repository is yet to be found."""
        return "/" not in self.repository

    def means(self, other: "Reference") -> bool:
        ours, theirs = ((it.repository.lower(), it.wanted.lower(), it.revision) for it in (self, other))
        return ours == theirs


class PullRecord(msgspec.Struct, frozen=True):
    reference: Reference
    commit: str
    name: str
    shards: list[str]
    projector: str | None = None
    chosen: Reference | None = None  # what a short name was taken to mean

    @property
    def files(self) -> list[Path]:
        return [Path(file) for file in (*self.shards, self.projector) if file]

    @property
    def is_on_disk(self) -> bool:
        return all(file.is_file() for file in self.files)


class _Store(msgspec.Struct):
    version: int
    pulls: msgspec.Raw


def read_pulls() -> list[PullRecord]:
    """The recorded pulls, oldest first."""
    file = _file()
    try:
        store = msgspec.json.decode(file.read_bytes(), type=_Store)
        if store.version != _VERSION:
            raise UserError(f"{file} was written by another version of modelyard. Update modelyard.")
        return msgspec.json.decode(store.pulls, type=list[PullRecord])
    except FileNotFoundError:
        return []
    except msgspec.DecodeError as error:
        raise UserError(f"{file} is damaged ({error}). Delete it; no model is lost with it.") from error


def record_pull(pull: PullRecord) -> None:
    with filelock.FileLock(_file().with_suffix(".lock")):
        pulls = [*(each for each in read_pulls() if each != pull), pull]
        write_atomically(
            _file(), msgspec.json.format(msgspec.json.encode({"version": _VERSION, "pulls": pulls}))
        )


def _file() -> Path:
    return state_folder() / "pulls.json"
