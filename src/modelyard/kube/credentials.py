"""Where the API server is, and who we are to it: from KUBECONFIG, else the pod, else ~/.kube/config."""

import asyncio
import os
import ssl
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from modelyard.base.hosts import bracketed
from modelyard.base.problems import UserError
from modelyard.base.tls import tls_context

if TYPE_CHECKING:
    from kr8s._auth import KubeAuth

ACCOUNT_FOLDER = Path("/var/run/secrets/kubernetes.io/serviceaccount")


class Credentials(NamedTuple):
    server: str
    namespace: str
    token: str | None
    tls: ssl.SSLContext | bool
    tls_server_name: str | None = None
    proxy: str | None = None


async def find_credentials() -> Credentials:
    is_pod = "KUBERNETES_SERVICE_HOST" in os.environ and await asyncio.to_thread(ACCOUNT_FOLDER.is_dir)
    try:
        if is_pod and not os.environ.get("KUBECONFIG"):
            return await asyncio.to_thread(_of_pod)
        return await _of_kubeconfig()
    except ImportError:
        raise UserError('A kubeconfig needs kr8s. Install modelyard again, as ".[kubernetes]".') from None
    except Exception as error:  # from reading the files, parsing them or a credential plugin
        raise UserError(
            f"No Kubernetes credentials were found ({_cause(error)}). "
            "Set KUBECONFIG, or run in a pod that mounts its service account's token."
        ) from None


def _cause(error: Exception) -> str:
    """PyYAML's own message would quote the line, which may hold a token."""
    mark = getattr(error, "problem_mark", None)
    return f"line {mark.line + 1} of the kubeconfig is not valid YAML" if mark else str(error).strip()


def _of_pod() -> Credentials:
    """The pod's credentials. kr8s is avoided: it takes 17 MB to import, and gets the namespace wrong."""
    host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ["KUBERNETES_SERVICE_PORT"]
    namespace, token = ((ACCOUNT_FOLDER / name).read_text().strip() for name in ("namespace", "token"))
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.load_verify_locations(ACCOUNT_FOLDER / "ca.crt")
    return Credentials(f"https://{bracketed(host)}:{port}", namespace, token, tls)


async def _of_kubeconfig() -> Credentials:
    from kr8s._auth import KubeAuth  # its public factory fails while the server is away

    auth = KubeAuth(serviceaccount="")
    try:
        await auth.reauthenticate()
        tls = await auth.ssl_context()  # type: ignore[no-untyped-call]
    finally:
        _remove_copies(auth)
    if tls is True:  # the kubeconfig names no authority
        tls = await asyncio.to_thread(tls_context)
    return Credentials(auth.server, auth.namespace, auth.token, tls, auth.tls_server_name, auth.proxy)


def _remove_copies(auth: "KubeAuth") -> None:
    """kr8s copies a kubeconfig's inline key and certificates to temporary files, and leaves them."""
    for file, entry, key in (
        (auth.client_key_file, auth._user, "client-key"),
        (auth.client_cert_file, auth._user, "client-certificate"),
        (auth.server_ca_file, auth._cluster, "certificate-authority"),
    ):
        if file and key not in entry:  # otherwise the file is the user's own
            Path(file).unlink()
