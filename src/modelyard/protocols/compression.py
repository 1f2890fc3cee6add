"""The content codings that are read."""

import gzip
import io
import sys
import zlib

CODINGS = (b"gzip", b"x-gzip", b"zstd")


class Undecodable(Exception):
    """The data is not in its coding, or is cut short."""


class Decoder:
    """Gives out a bounded piece at a time, since a few kilobytes can stand for gigabytes."""

    def __init__(self, coding: bytes, data: bytes) -> None:
        self._errors: tuple[type[Exception], ...] = (OSError, EOFError, zlib.error)
        self._file: io.BufferedIOBase
        if coding == b"zstd":
            if sys.version_info >= (3, 14):
                from compression import zstd
            else:
                from backports import zstd
            self._file = zstd.ZstdFile(io.BytesIO(data))
            self._errors += (zstd.ZstdError,)
        else:
            self._file = gzip.GzipFile(fileobj=io.BytesIO(data))

    def read(self, most: int) -> bytes:
        """A result shorter than `most` is the end of the data."""
        try:
            return self._file.read(most)
        except self._errors as error:
            raise Undecodable(error) from error


def coding_of(headers: dict[bytes, bytes]) -> bytes:
    """Empty for a body that is not compressed."""
    coding = headers.get(b"content-encoding", b"").strip().lower()
    return b"" if coding == b"identity" else coding


def decoded_error(coding: bytes, body: bytes, most: int) -> bytes:
    """The start of a backend's compressed error, or words that say why it cannot be shown."""
    try:
        if coding == b"deflate":
            return zlib.decompressobj().decompress(body, most)
        if coding in CODINGS:
            return Decoder(coding, body).read(most)
    except (Undecodable, zlib.error):
        pass
    return b"The backend's error is compressed (%b) and cannot be read." % coding[:40]
