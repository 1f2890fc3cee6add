"""Reasoning that only its maker can vouch for: signatures, and OpenAI's encrypted content.

It is kept tagged with its kind. Clients of other dialects are handed the tagged form in their own
opaque field and send it back, so reasoning returns to its maker and to nobody else.
"""

from typing import Literal

SignatureKind = Literal["signature", "redacted", "encrypted", "gemini"]

# Sent by itself where a dialect demands a signature and the model gave none.
TAG_PREFIX = "modelyard:"
GEMINI_FORMAT = "google-gemini-v1"  # OpenRouter's name for Gemini's signatures


def tagged(kind: SignatureKind, token: str | None) -> str | None:
    """Tags a backend's token. One that a client sent back already tagged is left as it is."""
    if not token or token == TAG_PREFIX:
        return None
    return token if token.startswith(TAG_PREFIX) else f"{TAG_PREFIX}{kind}:{token}"


def untagged(kind: SignatureKind, signature: str | None) -> str | None:
    """The maker's token, if it is of this kind."""
    prefix = f"{TAG_PREFIX}{kind}:"
    return signature[len(prefix) :] if signature and signature.startswith(prefix) else None
