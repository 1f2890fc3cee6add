"""A JSON object whose members stay as the bytes they came in until someone reads or edits them."""

import re
from collections.abc import Callable
from typing import Any, Self, TypeVar

import msgspec

from modelyard.protocols.errors import GatewayError
from modelyard.protocols.surrogates import replace_lone_surrogates

T = TypeVar("T")

_Raw = msgspec.Raw
_decode_members = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
decode_json = msgspec.json.Decoder().decode
encode_json = msgspec.json.Encoder().encode

# msgspec's own errors are ValueErrors, and so is bad UTF-8.
BAD_JSON = (ValueError, RecursionError)

starts_as_object = re.compile(rb"(?:\xef\xbb\xbf)?\s*\{").match
_TEXT_OR_NOT_FINITE = re.compile(rb'"(?:[^"\\]++|\\.)*+"?|-?Infinity|NaN')
_FINITE = {b"-Infinity": b"-9999.0", b"Infinity": b"9999.0", b"NaN": b"null"}  # OpenAI's least logprob


class BadMember(GatewayError, ValueError):
    """Parsing only skims a member, which may yet hold bad UTF-8 or a number out of range."""


def leniently(read: Callable[[bytes], T], reply: bytes) -> T:
    """Accepts lone surrogates, and the -Infinity and NaN that engines written in Python reply with."""
    try:
        return read(reply)
    except msgspec.DecodeError:
        if not starts_as_object(reply):
            raise
        mended = replace_lone_surrogates(reply)
        if b"Infinity" in mended or b"NaN" in mended:
            mended = _TEXT_OR_NOT_FINITE.sub(lambda match: _FINITE.get(match[0], match[0]), mended)
        if mended == reply:
            raise
    return read(mended)


class Body(msgspec.Struct, eq=False):
    """Costs one scan to parse and one copy to write, however deep its `messages` go."""

    members: dict[str, Any]  # each a msgspec.Raw, or a value that was set

    @classmethod
    def parse(cls, data: bytes) -> Self:
        """Raises one of `BAD_JSON` unless `data` is a JSON object."""
        return cls(_decode_members(data))

    def get(self, key: str) -> Any:
        """The member's value, or None. To change it, build a new value and set that."""
        value = self.members.get(key)
        try:
            return decode_json(value) if type(value) is _Raw else value
        except BAD_JSON as error:
            raise BadMember(400, "invalid_json", f"{key[:100]} cannot be read: {error}") from error

    def __contains__(self, key: str) -> bool:
        return key in self.members

    def __setitem__(self, key: str, value: Any) -> None:
        self.members[key] = value

    def remove(self, key: str) -> None:
        self.members.pop(key, None)

    def copy(self) -> "Body":
        return Body(self.members.copy())

    def encode(self) -> bytes:
        return encode_json(self.members)
