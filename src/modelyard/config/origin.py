"""Where to connect, and how that is read from a URL."""

import re
from dataclasses import dataclass
from urllib.parse import urlsplit


@dataclass(frozen=True)
class Origin:
    host: str  # with `is_unix_socket`, the socket's path
    port: int = 0
    is_tls: bool = False
    is_unix_socket: bool = False

    @property
    def is_ip_address(self) -> bool:
        return re.fullmatch(r"[\d.]+|.*:.*", self.host) is not None


def split_url(address: str) -> tuple[Origin, str]:
    if not address.isprintable() or " " in address:
        raise ValueError("an address cannot hold spaces or control characters")
    if "@" in address.split("/")[2]:
        raise ValueError("an address cannot hold a user or a password: use api_key or extra_headers")
    if "?" in address or "#" in address:
        raise ValueError("an address cannot have a query or a fragment: use api_version or chat_path")
    try:
        url = urlsplit(address)
        host, port = (url.hostname or "").encode("idna").decode(), url.port
    except ValueError:
        raise ValueError("the host or port is not valid (an IPv6 address goes in brackets)") from None
    if url.scheme not in ("http", "https"):
        raise ValueError("the scheme must be http or https")
    if not re.fullmatch(r"[\w.:%-]+", host) or port == 0 or not url.path.isascii():
        raise ValueError("the host, port or path is not valid")
    is_tls = url.scheme == "https"
    return Origin(host, port or (443 if is_tls else 80), is_tls), url.path.rstrip("/")
