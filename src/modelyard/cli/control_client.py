"""Finds the running gateway and its admin key, and calls its control API."""

from __future__ import annotations

import os
import secrets
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from modelyard.base.hosts import listener_url
from modelyard.base.problems import UserError
from modelyard.cli.connect.address import ADMIN_KEY_VARIABLE, URL_VARIABLE, USUAL_URL, read_address
from modelyard.cli.options import load_document

if TYPE_CHECKING:
    import httpx2

    from modelyard.config.schema.document import Document

UrlOption = Annotated[
    str | None,
    typer.Option("--url", envvar=URL_VARIABLE, help="The running gateway.", show_default=USUAL_URL),
]


class ControlClient:
    def __init__(self, url: str | None, config: Path | None) -> None:
        import httpx2

        document = load_document(config) if config else None
        address = read_address(url or (_url_of(document) if document else None))
        self.url, self._is_local = address.url, address.is_local
        keys = document.auth.admin_keys if document else ()
        self._key = os.environ.get(ADMIN_KEY_VARIABLE, "").strip() or (
            keys[0].key.get_secret_value() if keys else ""
        )
        self._http = httpx2.Client(
            base_url=f"{self.url}/router/v1/",
            timeout=httpx2.Timeout(None, connect=5),  # loading a model can take arbitrarily long
            verify=self._trust(document),
            trust_env=not self._is_local,
        )

    def get(self, path: str, **query: str | int) -> Any:
        return self.call("GET", path, params=query)

    def post(self, path: str, body: dict[str, Any]) -> Any:
        return self.call("POST", path, json=body)

    def download(self, path: str, body: dict[str, Any]) -> httpx2.Response:
        """A POST whose answer is a JSON file, to be kept as it is."""
        response = self._authorized("POST", path, json=body)
        self._read(response)
        return response

    def delete(self, path: str) -> Any:
        return self.call("DELETE", path)

    def owner_token(self) -> str | None:
        """The owner token, if the gateway proves that it holds it too. A local port may be a tunnel."""
        from modelyard.server.access.owner_token import proof, read_token

        challenge = secrets.token_hex()
        response, address = self._send("GET", "owner/proofs", params={"challenge": challenge})
        token = read_token()
        return token if token and address and proof(token, challenge, *address[:2]) in response.text else None

    def _send(self, method: str, path: str, **content: Any) -> tuple[httpx2.Response, Any]:
        """Returns the response and the address of the server that sent it."""
        import httpx2

        headers = {b"authorization": f"Bearer {self._key}".encode()} if self._key else {}
        try:
            with self._http.stream(method, path, headers=headers, **content) as response:
                address = response.extensions["network_stream"].get_extra_info("server_addr")
                response.read()
        except (httpx2.HTTPError, OSError) as error:
            remedy = "Start one with `modelyard serve`, or say where it is with --url or --config."
            raise UserError(f"No gateway answers at {self.url} ({error}). {remedy}") from None
        return response, address

    def call(self, method: str, path: str, **content: Any) -> Any:
        return self._read(self._authorized(method, path, **content))

    def _authorized(self, method: str, path: str, **content: Any) -> httpx2.Response:
        response, _ = self._send(method, path, **content)
        if response.status_code == 401 and not self._key and (token := self.owner_token()):
            self._key = token
            response, _ = self._send(method, path, **content)
        return response

    def _read(self, response: httpx2.Response) -> Any:
        if response.status_code == 204:
            return None
        try:
            answer = response.json()
            if response.is_success:
                return answer
            message = answer["error"]["message"]
        except (ValueError, LookupError, TypeError):
            raise UserError(
                f"{self.url} answered {response.status_code}, and is not a modelyard gateway."
            ) from None
        if response.status_code in (401, 403):
            message += (
                f"\nRun this on the gateway's machine as its user, or give an admin key in "
                f"{ADMIN_KEY_VARIABLE}, or the document that holds one with --config."
            )
        raise UserError(message)

    def _trust(self, document: Document | None) -> Any:
        """The client's TLS verification. Loading certificates is slow, so plain HTTP skips it."""
        if not self.url.startswith("https://"):
            return False
        from modelyard.base.tls import new_tls_context, tls_context

        tls = document.listeners[0].tls if document and document.listeners else None
        try:
            if tls is None or not self._is_local:
                return tls_context()
            context = new_tls_context(tls.cert_file)
        except OSError as error:
            raise UserError(f"The certificate of {self.url} cannot be checked: {error}.") from None
        # The config's own certificate is trusted, under any name: it is rarely issued for 127.0.0.1.
        context.check_hostname = False
        return context


def _url_of(document: Document) -> str:
    from modelyard.config.schema.access import split_address

    first = document.listeners[0] if document.listeners else None
    host, port = (first.address, first.port) if first else split_address(document.server.bind)
    return listener_url(host, port, is_tls=bool(first and first.tls))
