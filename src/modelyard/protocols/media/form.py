"""A multipart body, whose files are never copied."""

import secrets
from dataclasses import dataclass, field
from typing import Self

from modelyard.protocols.errors import invalid_request

MOST_PARTS = 1000


@dataclass(slots=True)
class FormPart:
    name: str
    head: list[bytes]  # its header lines
    pieces: list[bytes | memoryview] = field(default_factory=list)


class Form:
    def __init__(self, parts: list[FormPart] | None = None) -> None:
        self._parts = parts or []

    @classmethod
    def parse(cls, media_type: bytes, raw: bytes) -> Self:
        try:
            return cls(_PartReader().read(media_type, raw))
        except ValueError as error:
            raise invalid_request(
                f"The multipart body cannot be read: {error}. Let your HTTP library write it and its"
                " Content-Type."
            ) from error

    def data(self, name: str) -> bytes | memoryview:
        pieces = next((part.pieces for part in self._parts if part.name == name), [])
        return pieces[0] if len(pieces) == 1 else b"".join(pieces)

    def texts(self, name: str) -> list[str]:
        try:
            return [b"".join(part.pieces).decode() for part in self._parts if part.name == name]
        except UnicodeDecodeError as error:
            raise invalid_request(f"{name} must be text in UTF-8.", name) from error

    def text(self, name: str) -> str:
        return next(iter(self.texts(name)), "")

    def with_texts(self, fields: dict[str, str]) -> "Form":
        """A copy that starts with these fields, in place of any with their names. Names are not escaped."""
        added = [FormPart(name, [_disposition(name)], [value.encode()]) for name, value in fields.items()]
        return Form(added + [part for part in self._parts if part.name not in fields])

    def with_wav(self, name: str, audio: bytes | memoryview) -> "Form":
        head = [_disposition(name) + b'; filename="audio.wav"', b"Content-Type: audio/wav"]
        return Form([*self._parts, FormPart(name, head, [audio])])

    def in_pieces(self) -> tuple[bytes, list[bytes | memoryview]]:
        """The media type and the body."""
        boundary = secrets.token_hex(16).encode()
        pieces: list[bytes | memoryview] = []
        for part in self._parts:
            pieces += (b"--%b\r\n%b\r\n\r\n" % (boundary, b"\r\n".join(part.head)), *part.pieces, b"\r\n")
        pieces.append(b"--%b--\r\n" % boundary)
        return b"multipart/form-data; boundary=" + boundary, pieces


def _disposition(name: str) -> bytes:
    return b'Content-Disposition: form-data; name="%b"' % name.encode()


class _PartReader:
    def __init__(self) -> None:
        self._parts: list[FormPart] = []
        self._header = self._value = b""
        self._has_ended = False

    def read(self, media_type: bytes, raw: bytes) -> list[FormPart]:
        from python_multipart.multipart import MultipartParser, parse_options_header

        self._options = parse_options_header
        boundary = parse_options_header(media_type)[1].get(b"boundary")
        if not boundary:
            raise ValueError("its Content-Type names no boundary")
        parser = MultipartParser(
            boundary,
            {
                "on_part_begin": self._begin_part,
                "on_header_field": self._add_to_header,
                "on_header_value": self._add_to_value,
                "on_header_end": self._end_header,
                "on_part_data": self._add_data,
                "on_end": self._end,
            },
        )
        parser.write(raw)
        parser.finalize()
        if not self._has_ended:
            raise ValueError("it ends before its closing boundary")
        return self._parts

    def _begin_part(self) -> None:
        if len(self._parts) >= MOST_PARTS:
            raise ValueError(f"it has over {MOST_PARTS} parts")
        self._parts.append(FormPart("", []))

    def _add_to_header(self, data: bytes, start: int, end: int) -> None:
        self._header += data[start:end]

    def _add_to_value(self, data: bytes, start: int, end: int) -> None:
        self._value += data[start:end]

    def _end_header(self) -> None:
        part = self._parts[-1]
        part.head.append(self._header + b": " + self._value)
        if self._header.lower() == b"content-disposition":
            part.name = self._options(self._value)[1].get(b"name", b"").decode(errors="replace")
        self._header = self._value = b""

    def _add_data(self, data: bytes, start: int, end: int) -> None:
        self._parts[-1].pieces.append(memoryview(data)[start:end])

    def _end(self) -> None:
        self._has_ended = True
