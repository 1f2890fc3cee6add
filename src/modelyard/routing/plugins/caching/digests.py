"""Digests of requests."""

from blake3 import blake3


def digest(head: bytes, body: bytes) -> bytes:
    """Equal in every process. `head` must show where it ends, as JSON does."""
    return blake3(head).update(body).digest()
