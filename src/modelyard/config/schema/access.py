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
    name: str | None = None
    private_only: bool = False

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
    allowed_cidrs: tuple[IPvAnyNetwork, ...] | None = None
    allowed_hosts: tuple[str, ...] = ()
    allowed_origins: tuple[Annotated[str, AfterValidator(_origin)], ...] = ()

    @field_validator("bind")
    @classmethod
    def _is_an_address(cls, bind: str) -> str:
        split_address(bind)
        return bind


class Security(AccessSection):
    profile: Literal["secure", "trusted_lan"] = "secure"


class Auth(AccessSection):
    inference_keys: tuple[Key, ...] = ()
    bearer_keys: tuple[Key, ...] = ()  # another name for inference_keys
    admin_keys: tuple[Key, ...] = ()
    require_key: bool = Field(
        default=False, description="Every client needs a key, even while there are only admin keys."
    )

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
    key_file: DocumentPath

    def check(self, report: Report) -> None:
        for key, path in (("cert_file", self.cert_file), ("key_file", self.key_file)):
            if not path.is_file():
                report.at(key).error(f"{path} does not exist", "Name a PEM file.")


class Identity(AccessSection):
    trust_headers: bool = False
    trusted_peers: tuple[IPvAnyNetwork, ...] = ()

    def check(self, report: Report) -> None:
        if self.trust_headers and not self.trusted_peers:
            report.warning(
                "with no trusted_peers, identity headers count only from this machine",
                "List the network of the proxy that sets them.",
            )


class Listener(AccessSection):
    name: str = "http"
    address: _Host = "127.0.0.1"
    port: Port
    timeout: Duration | None = None
    api_keys: tuple[Key, ...] = ()
    models: tuple[str, ...] | None = None
    private_only: bool = False
    tls: Tls | None = None
    identity: Identity | None = None

    @property
    def knows_users(self) -> bool:
        return self.identity is not None and self.identity.trust_headers

    def check(self, report: Report) -> None:
        others = (each for each in report.sections(Listener) if each is not self)
        if self.port and any((each.address, each.port) == (self.address, self.port) for each in others):
            report.at("port").error(f"another listener has port {self.port} too", "Give each its own.")
