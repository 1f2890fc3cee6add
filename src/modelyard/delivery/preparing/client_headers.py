"""Which of a client's headers a backend is sent."""

import re
from collections.abc import Callable
from functools import lru_cache

CREDENTIAL = re.compile(rb"auth|key|token|secret|passw|cookie|jwt|signature|credential")

# Anything that looks like a credential, says who or where the client is, steers a proxy,
# or describes the client's own connection and body.
_WITHHELD = re.compile(
    CREDENTIAL.pattern
    + rb"|^(x-vsr|x-envoy|x-forwarded|x-user|x-stainless|cf|sec|proxy|content|tailscale|remote)-|^x-amz"
    rb"|^(host|connection|keep-alive|te|trailer|transfer-encoding|upgrade|http2-settings|expect|origin|via"
    rb"|accept-encoding|referer|forwarded|x-real-ip|x-selected-model|x-tensors-model"
    rb"|openai-organization|openai-project)$"
)

# No list of what to withhold is ever complete, so an outside backend gets only these.
_NEEDED = frozenset(
    {
        *(b"accept", b"anthropic-version", b"anthropic-beta", b"openai-beta"),
        # Some plans are served only to certain programs: Claude Code sends x-app, and Codex originator.
        *(b"user-agent", b"x-app", b"originator"),
        # Codex's features, and the random IDs that keep its conversation on a warm cache.
        *(b"x-codex-beta-features", b"x-codex-turn-state", b"session_id", b"session-id"),
        b"traceparent",
    }
)


@lru_cache(maxsize=512)
def goes_to_private(header: bytes) -> bool:
    return _WITHHELD.search(header) is None


def header_filter(listed: frozenset[bytes], *, is_private: bool) -> Callable[[bytes], bool]:
    """`listed` is the backend's `forward_headers`."""
    if not is_private:
        return (_NEEDED | listed).__contains__
    return (lambda header: header in listed or goes_to_private(header)) if listed else goes_to_private
