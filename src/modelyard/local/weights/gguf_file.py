"""Reads the metadata of one GGUF file.

The `gguf` package's reader makes an array for every token, and takes seconds for a modern vocabulary.
This one steps over long lists. Every count is checked against the file, which may be cut or corrupt.
"""

import math
import mmap
import stat
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from modelyard.base.problems import UserError

_STRING, _ARRAY = 8, 9
_SCALARS = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}
# By tensor type, to detect a truncated download. Other types are assumed to take at least one bit.
_BITS_PER_ELEMENT = {
    0: 32,
    1: 16,
    2: 4.5,
    8: 8.5,
    10: 2.625,
    11: 3.4375,
    12: 4.5,
    13: 5.5,
    14: 6.5625,
    30: 16,
}
_ALIGNMENT = 32
_LONGEST_KEPT_LIST = 1024
_LONGEST_STRING = 2**26
_MOST_ENTRIES = 2**17
_MOST_STRINGS = 2**23


class BadGguf(UserError):
    """A file that is missing, incomplete or not a GGUF."""


class IncompleteGguf(BadGguf):
    """One that ends too soon, so no engine can load it."""


@dataclass(frozen=True)
class GgufFile:
    metadata: dict[str, Any]
    """A long list is replaced by a range of its length."""
    tensor_sizes: dict[str, int]
    """The number of elements, by name."""
    size: int


def read_gguf(path: Path) -> GgufFile:
    try:
        if not stat.S_ISREG(path.stat().st_mode):  # reading a pipe or a terminal might never end
            raise BadGguf(f"{path} is not a GGUF file.")
        with path.open("rb") as file:
            if file.read(4) != b"GGUF":
                raise BadGguf(f"{path} is not a GGUF file. If it should be, download it again.")
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
                return _Reader(data).read()
    except OSError as error:
        raise BadGguf(f"{path} cannot be read: {error.strerror}.") from error
    except (struct.error, EOFError, ValueError, KeyError, OverflowError) as error:
        kind = IncompleteGguf if isinstance(error, struct.error | EOFError) else BadGguf
        raise kind(f"{path} is incomplete or damaged. Download it again.") from error


class _Reader:
    def __init__(self, data: mmap.mmap) -> None:
        self.data, self.at = data, 4

    def read(self) -> GgufFile:
        version, tensor_count, key_count = self._take("IQQ")
        if version not in (2, 3) or max(tensor_count, key_count) > _MOST_ENTRIES:
            raise ValueError("not a header")
        metadata = {self._string(): self._value(*self._take("I")) for _ in range(key_count)}
        tensor_sizes, end = {}, 0
        for _ in range(tensor_count):
            name, (dimensions,) = self._string(), self._take("I")
            if dimensions > 8:
                raise ValueError("too many dimensions")
            *shape, kind, offset = self._take(f"{dimensions}QIQ")
            tensor_sizes[name] = math.prod(shape)
            end = max(end, offset + int(tensor_sizes[name] * _BITS_PER_ELEMENT.get(kind, 1)) // 8)
        padding = 0 if "general.alignment" in metadata else -self.at % _ALIGNMENT
        if end and self.at + padding + end > len(self.data):
            raise EOFError("tensors beyond the end")
        return GgufFile(metadata, tensor_sizes, len(self.data))

    def _take(self, layout: str) -> tuple[Any, ...]:
        values = struct.unpack_from(f"<{layout}", self.data, self.at)
        self.at += struct.calcsize(f"<{layout}")
        return values

    def _string(self) -> str:
        (length,) = self._take("Q")
        if length > _LONGEST_STRING:
            raise ValueError("string too long")
        text: bytes = self._take(f"{length}s")[0]
        return text.decode(errors="replace")

    def _value(self, kind: int) -> Any:
        if kind == _STRING:
            return self._string()
        if kind != _ARRAY:
            return self._take(_SCALARS[kind])[0]
        kind, count = self._take("IQ")
        if count <= _LONGEST_KEPT_LIST and kind == _STRING:
            return [self._string() for _ in range(count)]
        if count <= _LONGEST_KEPT_LIST:
            return list(self._take(f"{count}{_SCALARS[kind]}"))
        if kind == _STRING:
            self._skip_strings(count)
        else:
            self.at += count * struct.calcsize(f"<{_SCALARS[kind]}")
        return range(count)

    def _skip_strings(self, count: int) -> None:
        if count > _MOST_STRINGS:
            raise ValueError("too many strings")
        data, at, length_at = self.data, self.at, struct.Struct("<Q").unpack_from
        for _ in range(count):
            at += length_at(data, at)[0] + 8
        self.at = at
