"""`context`, which a client of `/api/generate` sends back to go on with a conversation.

Ollama puts token IDs there, and clients treat them as opaque. Ours hold the conversation's text, three
bytes to a number, so it works with any backend and nothing is stored.
"""

import struct
from typing import Literal

import msgspec

from modelyard.protocols.errors import invalid_request

Turn = tuple[Literal["system", "user", "assistant"], str]

_VERSION_1 = 0x6D7901  # beyond every vocabulary


def write_context(turns: list[Turn]) -> list[int]:
    text = msgspec.json.encode(turns)
    text += b" " * (-len(text) % 3)
    words = bytearray(len(text) // 3 * 4)
    for place in range(3):
        words[place::4] = text[place::3]
    return [_VERSION_1, *struct.unpack(f"<{len(words) // 4}I", words)]


def read_context(context: list[int]) -> list[Turn]:
    if not context:
        return []
    try:
        if context[0] != _VERSION_1:
            raise ValueError
        words = bytearray(struct.pack(f"<{len(context) - 1}I", *context[1:]))
        del words[3::4]
        return msgspec.json.decode(words, type=list[Turn])
    except (ValueError, struct.error) as error:
        message = (
            "This context is not one that modelyard gave. Send back the last one whole, or leave it out."
        )
        raise invalid_request(message, "context") from error
