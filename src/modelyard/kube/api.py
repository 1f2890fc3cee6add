"""Requests to one namespace of the API server.

kr8s's own requests are not used: on any 403 it closes the session that every watch shares, and its watches
split lines at characters that a prompt may hold.

httpx2 and its libraries can swallow a cancellation, or turn it into an error that a loop would outlive. So
loops that call this run in an anyio task group, which goes on cancelling its tasks until they have ended.
"""

import contextlib
import json
import re
from collections.abc import AsyncIterator
from typing import Any

import httpx2

from modelyard.base.problems import UserError
from modelyard.kube.credentials import Credentials, find_credentials
from modelyard.kube.kinds import Json, Kind, name_of

_WATCH_SECONDS = 60  # the server ends a watch after this, so a longer silence is a dead connection
# The server parses an apply's JSON as YAML, so these characters must be escaped. Escaped surrogate pairs
# would be refused, so other characters are sent as they are.
_NOT_FOR_YAML = re.compile(r"[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")


class ApiError(UserError):
    """The API server refused a request or, with status 0, did not answer."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


@contextlib.asynccontextmanager
async def connect(namespace: str | None = None) -> AsyncIterator["Api"]:
    auth = await find_credentials()
    async with httpx2.AsyncClient(
        base_url=auth.server, verify=auth.tls, proxy=auth.proxy, timeout=30
    ) as http:
        yield Api(auth, http, namespace or auth.namespace)


class Api:
    def __init__(self, auth: Credentials, http: httpx2.AsyncClient, namespace: str) -> None:
        self._auth, self._http = auth, http
        self.namespace = namespace

    async def get(self, kind: Kind, name: str) -> Json | None:
        try:
            return await self._call("GET", kind, name)
        except ApiError as error:
            if error.status != 404:
                raise
            return None

    async def get_all(self, kind: Kind, selector: str) -> Json:
        return await self._call("GET", kind, params={"labelSelector": selector})

    async def create(self, kind: Kind, body: Json, *, is_dry_run: bool = False) -> Json:
        return await self._call("POST", kind, json=body, params=_writing(is_dry_run))

    async def apply(self, kind: Kind, body: Json, *, is_dry_run: bool) -> Json:
        """Server-side apply: takes fields back from other writers, and drops those no longer wanted."""
        params = {**_writing(is_dry_run), "force": "true"}
        text = _NOT_FOR_YAML.sub(lambda it: f"\\u{ord(it[0]):04x}", json.dumps(body, ensure_ascii=False))
        return await self._call("PATCH", kind, name_of(body), "apply-patch+yaml", content=text, params=params)

    async def merge(self, kind: Kind, path: str, body: Json, *, is_dry_run: bool = False) -> Json:
        """A merge patch, which replaces each list whole."""
        return await self._call(
            "PATCH", kind, path, "merge-patch+json", json=body, params=_writing(is_dry_run)
        )

    async def delete(self, kind: Kind, name: str) -> None:
        await self._call("DELETE", kind, name)

    async def watch(self, kind: Kind, selector: str, since: str) -> AsyncIterator[Json]:
        params = {
            "watch": "true",
            "labelSelector": selector,
            "resourceVersion": since,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": _WATCH_SECONDS,
        }
        pieces: list[bytes] = []
        async with self._open("GET", kind, params=params, timeout=_WATCH_SECONDS + 15) as response:
            async for chunk in response.aiter_bytes():
                *ends, rest = chunk.split(b"\n")
                for end in ends:
                    event, pieces = json.loads(b"".join([*pieces, end])), []
                    if event["type"] == "ERROR":
                        raise ApiError(event["object"]["code"], event["object"]["message"])
                    yield event
                pieces.append(rest)

    async def _call(self, method: str, kind: Kind, path: str = "", media: str = "json", **sent: Any) -> Json:
        async with self._open(method, kind, path, media, **sent) as response:
            answer: Json = json.loads(await response.aread())
            return answer

    @contextlib.asynccontextmanager
    async def _open(
        self, method: str, kind: Kind, path: str = "", media: str = "json", **sent: Any
    ) -> AsyncIterator[httpx2.Response]:
        root = "apis" if "/" in kind.api_version else "api"
        url = f"/{root}/{kind.api_version}/namespaces/{self.namespace}/{kind.plural}/{path}".rstrip("/")
        headers = {"content-type": f"application/{media}"}
        if self._auth.token:
            headers["authorization"] = f"Bearer {self._auth.token}"
        names = {"sni_hostname": self._auth.tls_server_name}
        try:
            async with self._http.stream(method, url, headers=headers, extensions=names, **sent) as response:
                if response.status_code == 401:
                    await self._renew_token()
                if not response.is_success:
                    await response.aread()
                    raise ApiError(response.status_code, _reason(response, kind))
                yield response
        except ApiError:
            raise
        except Exception as error:  # from the network, a proxy or a credential plugin
            raise ApiError(0, f"The API server could not be asked: {error!r}") from error

    async def _renew_token(self) -> None:
        """Renews the token for the next request, unless the kubeconfig now points at another cluster."""
        renewed = await find_credentials()
        if renewed.server == self._auth.server:
            self._auth = renewed


def _writing(is_dry_run: bool) -> dict[str, str]:
    return {"fieldManager": "modelyard"} | ({"dryRun": "All"} if is_dry_run else {})


def _reason(response: httpx2.Response, kind: Kind) -> str:
    with contextlib.suppress(ValueError, KeyError, TypeError):
        return str(response.json()["message"])
    if response.status_code == 404:
        return f"The cluster has no {kind.name} kind. Run `modelyard kube crds | kubectl apply -f -`"
    return f"The API server answered {response.status_code}"
