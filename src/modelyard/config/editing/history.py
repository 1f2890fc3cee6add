"""Earlier texts of a document. They may hold secrets, so only their owner can read them."""

import hashlib
import time
from pathlib import Path
from typing import Literal

import msgspec

from modelyard.base.files import write_atomically
from modelyard.base.folders import state_folder
from modelyard.base.problems import UserError

_KEPT = 50


class Version(msgspec.Struct):
    version: Literal[1]  # of this format
    number: int
    replaced_at: float
    replaced_by: str  # what the edit did


class _WithText(Version):
    text: str


class History:
    def __init__(self, file: Path) -> None:
        name = hashlib.sha256(bytes(file.absolute())).hexdigest()[:16]
        self._folder = state_folder() / "config-history" / name

    def keep(self, text: str, replaced_by: str) -> int:
        """Returns the version's number. The oldest goes only with the next, so `drop` undoes this whole."""
        numbers = self._numbers()
        for number in numbers[_KEPT:]:
            self.drop(number)
        version = _WithText(1, max(numbers, default=0) + 1, time.time(), replaced_by, text)
        write_atomically(self._file(version.number), msgspec.json.encode(version), private=True)
        return version.number

    def drop(self, number: int) -> None:
        self._file(number).unlink(missing_ok=True)

    def newest_first(self) -> list[Version]:
        files = map(self._file, self._numbers()[:_KEPT])
        return [msgspec.json.decode(file.read_bytes(), type=Version) for file in files]

    def text_of(self, number: int) -> str:
        if number not in self._numbers():
            raise UserError(f"There is no version {number}. The last {_KEPT} are kept.")
        return msgspec.json.decode(self._file(number).read_bytes(), type=_WithText).text

    def _numbers(self) -> list[int]:
        return sorted((int(file.stem) for file in self._folder.glob("[0-9]*.json")), reverse=True)

    def _file(self, number: int) -> Path:
        return self._folder / f"{number}.json"
