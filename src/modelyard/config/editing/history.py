"""Earlier texts of a document. They may hold secrets, so only their owner can read them."""

import hashlib
import time
from collections.abc import Iterator
from contextlib import contextmanager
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

    @contextmanager
    def keeping(self, text: str, replaced_by: str) -> Iterator[None]:
        """Wraps the write that replaces `text`. If the write fails, the history is left unchanged."""
        numbers = self._numbers()
        version = _WithText(1, max(numbers, default=0) + 1, time.time(), replaced_by, text)
        write_atomically(self._file(version.number), msgspec.json.encode(version), private=True)
        try:
            yield
        except OSError:
            self._file(version.number).unlink()
            raise
        for number in numbers[_KEPT - 1 :]:
            self._file(number).unlink()

    def newest_first(self) -> list[Version]:
        return [msgspec.json.decode(self._file(each).read_bytes(), type=Version) for each in self._numbers()]

    def text_of(self, number: int) -> str:
        if number not in self._numbers():
            raise UserError(f"There is no version {number}. The last {_KEPT} are kept.")
        return msgspec.json.decode(self._file(number).read_bytes(), type=_WithText).text

    def _numbers(self) -> list[int]:
        return sorted((int(file.stem) for file in self._folder.glob("[0-9]*.json")), reverse=True)

    def _file(self, number: int) -> Path:
        return self._folder / f"{number}.json"
