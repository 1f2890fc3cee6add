"""The three ways in which a document names a Valkey or Redis server."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, NamedTuple, Self
from urllib.parse import unquote, urlsplit

from pydantic import BeforeValidator, Field, SecretStr, field_validator

from modelyard.config.report import Report
from modelyard.config.schema.section import EMPTY, DocumentPath, NoEffect, Section, Unread

_PREFIX = "modelyard:"
_USES_TLS = {"valkey": False, "valkeys": True, "redis": False, "rediss": True}
_File = Annotated[DocumentPath | None, BeforeValidator(lambda written: written or None)]


class TlsFiles(NamedTuple):
    authority: Path | None = None
    certificate: Path | None = None
    key: Path | None = None


@dataclass(frozen=True)
class ValkeyServer:
    host: str
    port: int
    database: int = 0
    username: str = ""
    password: str = field(default="", repr=False)
    prefix: str = _PREFIX
    timeout: float = 1.0
    tls: TlsFiles | None = None

    @classmethod
    def from_url(cls, url: str) -> Self:
        """Raises ValueError, which quotes nothing: the URL may hold a password."""
        try:
            parts = urlsplit(url.strip())
            if not parts.hostname or parts.query or parts.fragment:
                raise ValueError
            database = int(parts.path.strip("/") or 0)
            username, password = unquote(parts.username or ""), unquote(parts.password or "")
            tls = TlsFiles() if _USES_TLS[parts.scheme] else None
            return cls(parts.hostname, parts.port or 6379, database, username, password, tls=tls)
        except (ValueError, KeyError):
            raise ValueError(
                "this is not a Valkey address. Write valkey://HOST:PORT/DATABASE, or valkeys:// for TLS"
            ) from None


class _Login(Section):
    username: str = ""
    """The user to log in as, with no URL escaping. It overrides one in a URL."""
    password: SecretStr = SecretStr("")
    """The password to log in with, with no URL escaping. It overrides one in a URL."""


class _Tls(Section):
    enabled: bool = False
    """Connect over TLS. For `global.stores.valkey`, a `valkeys://` URL or any file here does so too."""
    ca_file: _File = None
    """A PEM file with the private certificate authority to trust."""
    cert_file: _File = None
    """A PEM file with the client certificate to present."""
    key_file: _File = None
    """A PEM file with the client certificate's private key."""

    @property
    def files(self) -> TlsFiles:
        return TlsFiles(self.ca_file, self.cert_file, self.key_file)


class SharedValkey(_Login):
    """Holds the response cache, stored responses, keys, budgets and rate limits of all replicas."""

    refuses_unknown_keys = True

    url: SecretStr
    """The server, as `valkey://USER:PASSWORD@HOST:PORT/DATABASE`. `valkeys://` uses TLS, and `redis://` and
    `rediss://` work too. Valkey Cluster and Sentinel are not supported."""
    key_prefix: str = _PREFIX
    """The start of every key on the server. Gateways with different prefixes share nothing."""
    timeout_seconds: float = Field(default=1, gt=0)
    """The server counts as unreachable when a command takes longer than this."""
    tls: _Tls = EMPTY
    """A private certificate authority, and a client certificate."""

    @field_validator("url")
    @classmethod
    def _is_an_address(cls, url: SecretStr) -> SecretStr:
        ValkeyServer.from_url(url.get_secret_value())
        return url

    @property
    def server(self) -> ValkeyServer:
        at, tls = ValkeyServer.from_url(self.url.get_secret_value()), self.tls
        login = self.username or at.username, self.password.get_secret_value() or at.password
        security = tls.files if at.tls or tls.enabled or any(tls.files) else None
        return ValkeyServer(
            at.host, at.port, at.database, *login, self.key_prefix, self.timeout_seconds, security
        )


class _Connection(_Login):
    host: str = "localhost"
    """The server's host name or IP address."""
    port: int = Field(default=6379, ge=1, le=65535)
    """The server's TCP port."""
    database: int = Field(default=0, ge=0)
    """The number of the logical database to use."""
    timeout: float = Field(default=1, ge=0)
    """The time limit for a command, in seconds. It is capped at 1, and a slower lookup counts as a miss."""
    tls: _Tls = EMPTY
    """Whether to connect over TLS, and with which certificates."""


class _Index(Unread):
    prefix: str = _PREFIX
    """The start of every cache key on the server."""


class CacheValkey(Section):
    connection: _Connection = EMPTY
    """The server's address and login."""
    index: _Index = EMPTY
    """Holds the key prefix. Its other keys are ignored, as no search module is needed."""
    search: Annotated[Unread | None, NoEffect()] = None
    """Has no effect, and gives a warning."""
    development: Annotated[Unread | None, NoEffect()] = None
    """Has no effect, and gives a warning."""
    logging: Annotated[Unread | None, NoEffect()] = None
    """Has no effect, and gives a warning."""

    @property
    def server(self) -> ValkeyServer:
        at, tls = self.connection, self.connection.tls
        login = at.username, at.password.get_secret_value()
        security = tls.files if tls.enabled else None
        timeout = min(at.timeout or 1, 1)  # a slower lookup counts as a miss
        return ValkeyServer(at.host, at.port, at.database, *login, self.index.prefix, timeout, security)


class ResponsesValkey(Unread, _Login):
    """Its other keys are ignored: they size the connection pool, which grows on demand here."""

    address: str = "localhost:6379"
    """The server, as `HOST:PORT`."""
    db: int = Field(default=0, ge=0)
    """The number of the logical database to use."""
    key_prefix: str = _PREFIX
    """The start of every stored response's key on the server."""
    read_timeout: float = Field(default=5, ge=0)
    """The time limit for a command, in seconds; 0 means 5."""
    tls_enabled: bool = False
    """Connect over TLS."""
    tls_ca_path: _File = None
    """A PEM file with the private certificate authority to trust."""
    tls_cert_path: _File = None
    """A PEM file with the client certificate to present."""
    tls_key_path: _File = None
    """A PEM file with the client certificate's private key."""
    cluster_mode: bool = False
    """Valkey Cluster. Not supported: enabling it gives a warning."""
    config_path: str = ""
    """A separate file of these settings. Not supported: setting it gives a warning."""

    model_config = Unread.model_config

    @field_validator("address")
    @classmethod
    def _is_an_address(cls, address: str) -> str:
        try:
            is_bare = (
                "/" not in address and "@" not in address and ValkeyServer.from_url(f"redis://{address}")
            )
        except ValueError:
            is_bare = False
        if not is_bare:
            raise ValueError("this is not a server's address. Write HOST:PORT")
        return address

    def check(self, report: Report) -> None:
        if self.cluster_mode:
            report.at("cluster_mode").warning(
                "Valkey Cluster is not supported: only the server at address is used", "Name a single server."
            )
        if self.config_path:
            report.at("config_path").warning("this file is not read", "Write its settings here.")

    @property
    def server(self) -> ValkeyServer:
        at = ValkeyServer.from_url(f"redis://{self.address}")
        login = self.username, self.password.get_secret_value()
        files = TlsFiles(self.tls_ca_path, self.tls_cert_path, self.tls_key_path)
        security = files if self.tls_enabled else None
        return ValkeyServer(
            at.host, at.port, self.db, *login, self.key_prefix, self.read_timeout or 5, security
        )
