"""Compressed request bodies. The limits apply to what they expand to."""

import asyncio

from modelyard.protocols.compression import CODINGS, Decoder, Undecodable
from modelyard.protocols.errors import GatewayError, invalid_request
from modelyard.server.http.body_memory import SMALL_BODY, Room, no_room

_LARGEST_INLINE = 32 * 1024  # compressed; the work on it is bounded by this and by the first piece
_FIRST_PIECE = 256 * 1024
_PIECE = 4 * 1024 * 1024


def check_coding(coding: bytes) -> None:
    if coding not in CODINGS:
        name = coding[:40].decode(errors="replace")
        message = f'A body compressed as "{name}" cannot be read. Use gzip or zstd, or send it plain.'
        raise GatewayError(
            415, "unsupported_encoding", message, headers=[(b"accept-encoding", b"gzip, zstd")]
        )


async def expand(coding: bytes, body: bytes, largest: int, room: Room) -> bytes | None:
    """None if it is over `largest`. Raises GatewayError."""
    decoder = Decoder(coding, body)
    try:
        if len(body) <= _LARGEST_INLINE:
            start = decoder.read(_FIRST_PIECE)
        else:
            start = await asyncio.to_thread(decoder.read, _FIRST_PIECE)
        is_all = len(start) < _FIRST_PIECE
        # It is measured before it is kept, so that it can wait for its room holding nothing.
        size = len(start) + (0 if is_all else await asyncio.to_thread(_measure, decoder, largest))
        if size > largest:
            return None
        if size > SMALL_BODY and not (room.grow_to(size) or await room.wait_for(size)):
            raise no_room()
        return start if is_all else await asyncio.to_thread(Decoder(coding, body).read, size)
    except Undecodable as error:
        message = f"The request body is not valid {coding.decode()}: {error}. Check its Content-Encoding."
        raise invalid_request(message, code="invalid_encoding") from error


def _measure(decoder: Decoder, largest: int) -> int:
    size = 0
    while size <= largest and (piece := decoder.read(_PIECE)):
        size += len(piece)
    return size
