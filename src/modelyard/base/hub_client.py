"""Has huggingface_hub trust whom the rest of modelyard trusts."""

import ssl
from functools import lru_cache

import httpx2
from huggingface_hub import get_session, set_client_factory

from modelyard.base.tls import tls_context


def share_trust_with_hub() -> None:
    """Call it before asking the hub. Blocks, and raises OSError."""
    _use(tls_context())


@lru_cache(maxsize=1)
def _use(context: ssl.SSLContext) -> None:
    hooks = get_session().event_hooks  # one of them keeps HF_HUB_OFFLINE
    set_client_factory(
        lambda: httpx2.Client(verify=context, event_hooks=hooks, follow_redirects=True, timeout=None)
    )
