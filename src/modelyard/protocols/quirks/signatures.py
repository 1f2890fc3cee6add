"""Reasoning that only its maker can vouch for: signatures, and OpenAI's encrypted content.

A seal is that token with its kind in front. Clients of other dialects are handed the whole seal in
their own opaque field and send it back, so reasoning returns to its maker and to nobody else.
"""

from typing import Literal

Kind = Literal["signature", "redacted", "encrypted", "gemini"]

# Stands alone where a dialect demands a signature and the model gave none.
OURS = "modelyard:"
GEMINI_FORMAT = "google-gemini-v1"  # OpenRouter's name for Gemini's signatures


def seal(kind: Kind, token: str | None) -> str | None:
    """For a token from a backend, or whatever a client sent back in its place."""
    if not token or token == OURS:
        return None
    return token if token.startswith(OURS) else f"{OURS}{kind}:{token}"


def unseal(kind: Kind, sealed: str | None) -> str | None:
    """The maker's token, if it is of this kind."""
    prefix = f"{OURS}{kind}:"
    return sealed[len(prefix) :] if sealed and sealed.startswith(prefix) else None
