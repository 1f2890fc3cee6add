"""Whom an outgoing TLS connection trusts. These functions read files, so call them off the event loop."""

import os
import ssl
import sys
from functools import lru_cache


def tls_context() -> ssl.SSLContext:
    """Shared, and made again when the file of trusted certificates has changed. Raises OSError."""
    named = os.environ.get("SSL_CERT_FILE") or None
    # On Linux truststore loads the certificates again for every handshake, on the event loop,
    # and OpenSSL's own defaults are the system's anyway.
    file = named or (sys.platform == "linux" and ssl.get_default_verify_paths().cafile)
    if not file:
        return _system_context()
    try:
        status = os.stat(file)  # noqa: PTH116
        return _context_at(named, (status.st_mtime_ns, status.st_ctime_ns, status.st_size, status.st_ino))
    except OSError as error:
        reason = "it holds no PEM certificate" if isinstance(error, ssl.SSLError) else error.strerror
        raise OSError(f"{'SSL_CERT_FILE' if named else file} cannot be used: {reason}") from None


def new_tls_context(authorities: str | os.PathLike[str] | None = None) -> ssl.SSLContext:
    """Verifies as curl does, on any Python.

    Python 3.13 would refuse an authority with no key usage, which is what `openssl req -x509` makes.
    """
    context = ssl.create_default_context(cafile=authorities)
    context.verify_flags = context.verify_flags & ~ssl.VERIFY_X509_STRICT | ssl.VERIFY_X509_PARTIAL_CHAIN
    return context


@lru_cache(maxsize=1)
def _context_at(authorities: str | None, stamp: object) -> ssl.SSLContext:
    return new_tls_context(authorities)


@lru_cache(maxsize=1)
def _system_context() -> ssl.SSLContext:
    import truststore

    return truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
