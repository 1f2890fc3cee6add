"""`dimensions` and `encoding_format`, which many backends ignore.

A vector that is too long is cut, and scaled back to length 1.
"""

import base64
import math
import re
from array import array
from collections.abc import Sequence
from typing import Any

import msgspec

from modelyard.protocols.body import BAD_JSON, Body, decode_json, encode_json, leniently
from modelyard.protocols.call import Call
from modelyard.protocols.errors import invalid_request, unreadable_reply
from modelyard.protocols.json_fields import raw_member
from modelyard.protocols.quirks.target import Target
from modelyard.protocols.streams.relay import Relay

_MOST_DIMENSIONS = 2**20
_decode_entries = msgspec.json.Decoder(list[dict[str, msgspec.Raw]] | None).decode
# The second group is set for base64. A vector for each token, which is a list of lists, has neither.
_FIRST_VECTOR = re.compile(rb'"embedding"\s*:\s*(?:(\[\s*[-\d])|(")|)')


class VectorRelay(Relay):
    """For OpenAI's embeddings. A reply that is already as it was asked for is not decoded."""

    def __init__(self, call: Call, target: Target) -> None:
        super().__init__(call, target)
        self._dimensions: Any = call.body and call.body.get("dimensions")
        if self._dimensions is not None and (type(self._dimensions) is not int or self._dimensions < 1):
            raise invalid_request("dimensions must be a whole number above 0.", "dimensions")
        self._encoding = (call.body and call.body.get("encoding_format")) or "float"
        # vLLM's, which shortens them itself, and packs other types.
        if call.body and "embed_dtype" in call.body:
            self._dimensions = self._encoding = None

    def whole_reply(self, media_type: bytes, data: bytes) -> tuple[bytes, bytes]:
        try:
            data = self._shorten(data) if self._dimensions else data
            data = self._encode(data)
        except (*BAD_JSON, LookupError, TypeError, OverflowError) as error:
            raise unreadable_reply(error) from error
        return super().whole_reply(media_type, data)

    def _encode(self, data: bytes) -> bytes:
        first = _FIRST_VECTOR.search(data)
        if first is None or (self._encoding, first.lastindex) not in (("base64", 1), ("float", 2)):
            return data
        convert = _packed if self._encoding == "base64" else _unpacked
        reply = leniently(Body.parse, data)
        if entries := _decode_entries(raw_member(reply, "data")):
            reply["data"] = [{**each, "embedding": convert(each["embedding"])} for each in entries]
        return reply.encode()

    def _shorten(self, data: bytes) -> bytes:
        reply = leniently(Body.parse, data)
        entries = _decode_entries(raw_member(reply, "data"))
        if not entries or (size := _size_of(entries[0]["embedding"])) == self._dimensions:
            return data
        if size < self._dimensions:
            raise invalid_request(f"dimensions can be at most {size} for this model.", "dimensions")
        reply["data"] = [
            {**each, "embedding": shortened(each["embedding"], self._dimensions)} for each in entries
        ]
        return reply.encode()


def shortened(vector: msgspec.Raw, dimensions: int) -> msgspec.Raw | bytes:
    """A base64 vector is returned as bytes, which the encoder writes as base64."""
    if _is_base64(vector):
        return array("f", _of_length_one(_floats_in(vector)[:dimensions])).tobytes()
    # Decoding numbers is slow, so those that are cut off are not decoded.
    kept = re.match(rb"(?:[^,]*+,){%d}" % min(dimensions, _MOST_DIMENSIONS), memoryview(vector))
    return msgspec.Raw(encode_json(_of_length_one(decode_json(kept[0][:-1] + b"]")))) if kept else vector


def _packed(vector: msgspec.Raw) -> bytes:
    return array("f", decode_json(vector)).tobytes()


def _unpacked(vector: msgspec.Raw) -> list[float]:
    return _floats_in(vector).tolist()


def _size_of(vector: msgspec.Raw) -> int:
    return len(_floats_in(vector) if _is_base64(vector) else decode_json(vector))


def _is_base64(vector: msgspec.Raw) -> bool:
    return memoryview(vector)[0] == ord('"')


def _floats_in(vector: msgspec.Raw) -> "array[float]":
    return array("f", base64.b64decode(decode_json(vector)))


def _of_length_one(numbers: Sequence[float]) -> list[float]:
    length = math.hypot(*numbers) or 1
    return [number / length for number in numbers]
