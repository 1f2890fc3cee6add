"""Hosts as they are written in an address."""

_LOOPBACK_OF = {"0.0.0.0": "127.0.0.1", "::": "::1"}


def bracketed(host: str) -> str:
    """Fit to stand before a port: an IPv6 address has colons of its own."""
    return f"[{host}]" if ":" in host else host


def reached_at(host: str) -> str:
    """A listener on every interface is reached at loopback."""
    return _LOOPBACK_OF.get(host, host)


def listener_url(host: str, port: int, *, is_tls: bool) -> str:
    return f"{'https' if is_tls else 'http'}://{bracketed(reached_at(host))}:{port}"
