"""Where the gateway listens and who may use it."""

import re
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, IPvAnyNetwork, SecretStr, field_validator

from modelyard.config.report import Report
from modelyard.config.schema.section import DocumentPath, Duration, Section, shaped

_NAME, _IPV6 = r"[\w.-]+", r"[\w.]*:[\w.]*:[\w.:%-]*"
_PLACEHOLDERS = {"change-me", "changeme", "change_me", "replace-me", "replace_me"}

_Host = Annotated[
    str, shaped(f"^({_NAME}|{_IPV6})$", "this is not a host. Write one such as 0.0.0.0, with no port")
]
Port = Annotated[int, Field(ge=0, le=65535)]


def split_address(address: str) -> tuple[str, int]:
    """The host and port of `host:port`. With no host it means every interface."""
    host, _, port = address.rpartition(":")
    if not re.fullmatch(rf"((\[{_IPV6}\]|{_NAME})?:)?[0-9]{{1,5}}", address) or int(port) > 65535:
        raise ValueError(f'"{address}" is not an address. Write a host and a port, such as 127.0.0.1:8080')
    return host.strip("[]") or "0.0.0.0", int(port)


def _origin(text: str) -> str:
    parts = urlsplit(text)
    if text != "*" and not (parts.scheme and parts.netloc and parts.path in ("", "/")):
        raise ValueError(
            f'"{text}" is not an origin. Write a scheme and a host, such as http://localhost:3000'
        )
    return text.rstrip("/").lower()


class AccessSection(Section):
    refuses_unknown_keys = True


class KeySettings(AccessSection):
    key: SecretStr
    """The secret that a client sends. A blank one, or a placeholder such as `change-me`, is refused."""
    name: str | None = None
    """What logs and usage reports call this key. Default: `key-` and the start of its digest."""
    private_only: bool = False
    """Send requests made with this key only to local models and those marked `private`."""

    @field_validator("key")
    @classmethod
    def _is_a_real_key(cls, key: SecretStr) -> SecretStr:
        text = key.get_secret_value().strip()
        if not text or text.lower() in _PLACEHOLDERS:
            raise ValueError("the key is blank or a placeholder. Write a long random one")
        return SecretStr(text)


def _key_as_mapping(value: Any) -> Any:
    value = "" if value is None else value
    return {"key": str(value)} if isinstance(value, str | int) else value


Key = Annotated[KeySettings, BeforeValidator(_key_as_mapping, json_schema_input_type=str | KeySettings)]


class ServerSettings(Section):
    guarding_keys = ("allowed_cidrs",)

    bind: str = "127.0.0.1:8080"
    """The `HOST:PORT` to listen on when there are no `listeners`. With no keys, only this machine is served,
    whatever the address."""
    allowed_cidrs: tuple[IPvAnyNetwork, ...] | None = None
    """The only networks that may connect, checked against the socket's peer before any key. Unset, any may.
    Under `security.profile: trusted_lan`, these are the networks that need no key."""
    allowed_hosts: tuple[str, ...] = ()
    """Names that a request without a key may have in its `Host` header, besides `localhost` and IP
    addresses."""
    allowed_origins: tuple[Annotated[str, AfterValidator(_origin)], ...] = ()
    """Browser origins, such as `https://chat.example.com`, that may call the gateway and get CORS headers.
    Pages on `localhost` and desktop apps can run inference without being listed. The control API needs a
    listed origin and a key."""

    @field_validator("bind")
    @classmethod
    def _is_an_address(cls, bind: str) -> str:
        split_address(bind)
        return bind


class Security(AccessSection):
    profile: Literal["secure", "trusted_lan"] = "secure"
    """With `trusted_lan`, clients on private networks (or in `server.allowed_cidrs`) need no key to run
    inference, view status, or load and unload models. Changing config, keys or files always needs an
    admin."""


class Auth(AccessSection):
    inference_keys: tuple[Key, ...] = ()
    """Keys for calling models, each a string or a mapping. Once there is one, every client needs a key."""
    bearer_keys: tuple[Key, ...] = ()
    """Another name for `inference_keys`."""
    admin_keys: tuple[Key, ...] = ()
    """Keys that also open the dashboard, the control API and `/metrics`. None may be listed as an inference
    key too."""
    require_key: bool = False
    """Require a key for inference even when there are only admin keys. Otherwise this machine may call models
    without one."""

    def check(self, report: Report) -> None:
        listeners = report.sections(Listener)
        inference = (
            *self.inference_keys,
            *self.bearer_keys,
            *(k for each in listeners for k in each.api_keys),
        )
        for index, admin in enumerate(self.admin_keys):
            if any(admin.key == other.key for other in inference):
                report.at("admin_keys", index).error(
                    "this key is an inference key too, so every client would be an admin", "Use another key."
                )


class Tls(AccessSection):
    cert_file: DocumentPath
    """The PEM file with the certificate chain. A renewed file is picked up without a restart."""
    key_file: DocumentPath
    """The PEM file with the certificate's private key."""

    def check(self, report: Report) -> None:
        for key, path in (("cert_file", self.cert_file), ("key_file", self.key_file)):
            if not path.is_file():
                report.at(key).error(f"{path} does not exist", "Name a PEM file.")


class Identity(AccessSection):
    trust_headers: bool = False
    """Take the caller's user and groups from the headers named in `global.services.authz.identity`, which an
    authenticating proxy sets."""
    trusted_peers: tuple[IPvAnyNetwork, ...] = ()
    """The networks whose identity headers are believed. With none listed, only this machine's are."""

    def check(self, report: Report) -> None:
        if self.trust_headers and not self.trusted_peers:
            report.warning(
                "with no trusted_peers, identity headers count only from this machine",
                "List the network of the proxy that sets them.",
            )


class Listener(AccessSection):
    name: str = "http"
    """A label for people who read the config."""
    address: _Host = "127.0.0.1"
    """The host to bind, without a port. `0.0.0.0` is every interface."""
    port: Port
    """The TCP port to bind. 0 takes a free one."""
    timeout: Duration | None = None
    """The default total and idle timeout of requests on this listener. Unset, only silence from the backend
    ends a request."""
    api_keys: tuple[Key, ...] = ()
    """Further inference keys, valid on this listener only. `trusted_lan` does not waive them."""
    models: tuple[str, ...] | None = None
    """The only model names, or patterns such as `claude-*`, that can be requested or listed here. Unset, all
    can."""
    private_only: bool = False
    """Send requests on this listener only to local models and those marked `private`."""
    tls: Tls | None = None
    """Serve HTTPS, with TLS 1.2 or later. Unset, the listener serves plain HTTP."""
    identity: Identity | None = None
    """Whether a proxy in front may say who the user is."""

    @property
    def knows_users(self) -> bool:
        return self.identity is not None and self.identity.trust_headers

    def check(self, report: Report) -> None:
        others = (each for each in report.sections(Listener) if each is not self)
        if self.port and any((each.address, each.port) == (self.address, self.port) for each in others):
            report.at("port").error(f"another listener has port {self.port} too", "Give each its own.")
