"""Makes the span exporter, which uses requests, trust whom the gateway's other connections trust."""

import os
import ssl
from functools import lru_cache
from typing import Any

import requests
from requests.adapters import HTTPAdapter

from modelyard.base.tls import new_tls_context, tls_context


def collector_session() -> requests.Session:
    session = requests.Session()
    session.mount("https://", _Adapter())
    return session


class _Adapter(HTTPAdapter):
    def build_connection_pool_key_attributes(
        self, request: requests.PreparedRequest, verify: Any, cert: Any = None
    ) -> tuple[Any, Any]:
        host, settings = super().build_connection_pool_key_attributes(request, verify, cert)
        return host, {**settings, "ssl_context": _own_context(verify, cert, tls_context())}


@lru_cache(maxsize=1)
def _own_context(verify: bool | str, cert: object, shared: ssl.SSLContext) -> ssl.SSLContext:
    """Renewed with the shared one, but apart from it: urllib3 loads the exporter's own files into it."""
    named = verify if isinstance(verify, str) and os.path.isfile(verify) else None  # noqa: PTH113
    return new_tls_context(named or os.environ.get("SSL_CERT_FILE") or None)
