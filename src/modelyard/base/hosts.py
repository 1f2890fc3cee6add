"""Hosts and listener addresses as they appear in URLs."""

_LOOPBACK_OF = {"0.0.0.0": "127.0.0.1", "::": "::1"}


def bracketed(host: str) -> str:
    """Puts an IPv6 address in brackets, so that a port can follow it."""
    return f"[{host}]" if ":" in host else host


def reached_at(host: str) -> str:
    """The address to connect to: loopback, for a listener that is bound to every interface."""
    return _LOOPBACK_OF.get(host, host)


def listener_url(host: str, port: int, *, is_tls: bool) -> str:
    return f"{'https' if is_tls else 'http'}://{bracketed(reached_at(host))}:{port}"
