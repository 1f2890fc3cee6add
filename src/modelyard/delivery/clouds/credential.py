"""What each cloud's module provides."""

from collections.abc import Callable, Mapping
from typing import NamedTuple, Protocol

CredentialHeaders = Mapping[bytes, bytes]
# From a request's method, path and query, headers (with `host`) and body, the headers to add. Does no I/O.
Sign = Callable[[str, str, CredentialHeaders, bytes], CredentialHeaders]


class Credential(NamedTuple):
    sign: Sign
    lifetime: float  # the seconds for which it can still be used
    project: str | None = None  # Google's


class NoCredential(Exception):
    """Its message is ours, and so is safe to show."""


class CredentialSource(Protocol):
    remedy: str

    def fetch(self) -> Credential:
        """Blocks, on files, programs or the network. Only one thread calls it at a time."""


def fixed_headers(headers: Mapping[str, str]) -> Sign:
    encoded = {name.lower().encode(): value.encode() for name, value in headers.items()}
    return lambda method, target, headers, body: encoded
