"""Where the gateway is."""

import os
from typing import NamedTuple
from urllib.parse import urlsplit

from modelyard.base.problems import UserError

URL_VARIABLE = "MODELYARD_URL"
ADMIN_KEY_VARIABLE = "MODELYARD_ADMIN_KEY"
API_KEY_VARIABLE = "MODELYARD_API_KEY"
USUAL_URL = "http://127.0.0.1:8080"
_THIS_MACHINE = ("127.0.0.1", "localhost", "::1")


class Address(NamedTuple):
    url: str
    host: str
    port: int

    @property
    def is_local(self) -> bool:
        return self.host in _THIS_MACHINE

    @property
    def is_tls(self) -> bool:
        return self.url.startswith("https://")


def read_address(written: str | None = None) -> Address:
    """The address as written, or else the one in the environment, or else the usual one."""
    written = (written or os.environ.get(URL_VARIABLE, "")).strip() or USUAL_URL
    url = (written if "://" in written else f"http://{written}").rstrip("/").removesuffix("/v1")
    try:
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise ValueError("it needs http:// or https://, and a host")
        return Address(parts.geturl(), parts.hostname, parts.port or (443 if parts.scheme == "https" else 80))
    except ValueError as error:
        raise UserError(f'"{written}" is not a URL: {error}. Write one such as {USUAL_URL}.') from None
