"""Who may do what on one listener. Compiled from a config; it reads a request's peer and headers only."""

import hashlib
import ipaddress
import re
import socket
import time
from base64 import b64decode
from dataclasses import dataclass, replace
from functools import lru_cache
from hmac import compare_digest
from typing import TypeVar

from modelyard.accounting.keyring import NO_KEYS, StoredKeys
from modelyard.base.allowed_names import AllowedNames
from modelyard.config.schema.access import KeySettings, Listener
from modelyard.config.schema.document import Document
from modelyard.protocols.call import Caller
from modelyard.protocols.errors import GatewayError, Headers
from modelyard.server.access.identity import UserHeaders
from modelyard.server.access.key_callers import KeyCallers, key_id_of, secrets_of
from modelyard.server.route import Need
from modelyard.stores.access.terms import readable_time

T = TypeVar("T")

_FORWARDING_HEADERS = frozenset({b"forwarded", b"x-forwarded-for", b"x-forwarded-host", b"x-real-ip", b"via"})
_KEY_HEADERS = (b"authorization", b"x-api-key", b"api-key", b"x-goog-api-key", b"x-litellm-api-key")
_MOST_BEARERS = 10_000
_CLUSTER = Caller(key_id="cluster", key_name="cluster")
_PRIVATE_NETWORKS = tuple(
    map(ipaddress.ip_network, ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "fc00::/7", "fe80::/10"))
)
_HOST = re.compile(rb"(?:\[([0-9a-f:.]+)\]|([^:]*))(?::\d*)?")
# Pages that this machine serves, and desktop apps. No web site can give a page one of these origins.
_LOCAL_ORIGIN = re.compile(
    rb"https?://(([a-z0-9-]+\.)*localhost|127\.0\.0\.1|0\.0\.0\.0|\[::1\])(:\d+)?"
    rb"|(app|file|tauri|vscode-file|vscode-webview)://[!-~]*"
)

OPEN_UP = "Start with --lan, set auth.inference_keys, or set security.profile: trusted_lan."


@dataclass(frozen=True, slots=True)
class _Peer:
    is_allowed: bool
    is_loopback: bool
    is_here: bool  # loopback, or the listener's own address
    is_on_lan: bool
    vouches_for_users: bool


def _digest(key: bytes) -> bytes:
    """Keys are looked up by digest, so the time of a lookup reveals nothing about them."""
    return hashlib.sha256(key).digest()


class Guard:
    def __init__(
        self,
        document: Document,
        listener: Listener,
        stored: StoredKeys = NO_KEYS,
        owner_token: str | None = None,
        key_callers: KeyCallers | None = None,
    ) -> None:
        self.listener = listener
        self._server = document.server
        self._users = UserHeaders(document.global_.services.authz)
        auth = document.auth
        self._anonymous = Caller(
            allowed_models=None if listener.models is None else AllowedNames.of(listener.models),
            private_only=listener.private_only,
        )
        self._admins = self._callers(auth.admin_keys)
        clients = self._callers((*auth.inference_keys, *auth.bearer_keys, *listener.api_keys))
        self._expired: dict[bytes, int] = {}
        now = time.time()
        for key, caller in (key_callers or KeyCallers()).of(stored, self._anonymous):
            for digest, ends_at in secrets_of(key):
                if ends_at is not None and ends_at <= now:
                    self._expired[digest] = ends_at
                elif caller is not None:
                    (self._admins if key.terms.admin else clients)[digest] = caller
        self._keys = clients | self._admins
        self._owner = {_digest(owner_token.encode()): self._anonymous} if owner_token else {}
        token = document.cluster.secret
        self._nodes = {_digest(token.encode()): _CLUSTER} if token else {}
        self._node_bearer = f"Bearer {token}".encode()
        self.has_inference_keys = bool(clients) or stored.had_clients or auth.require_key
        self._has_admin_keys = bool(self._admins) or stored.had_admins
        self._has_any_key = self.has_inference_keys or any(each.api_keys for each in document.listeners)
        self._trusts_lan = document.security.profile == "trusted_lan"
        machine = socket.gethostname().lower()
        self._host_names = {"localhost", *(name.lower() for name in document.server.allowed_hosts)}
        if self._trusts_lan:
            self._host_names |= {machine, f"{machine}.local", "host.docker.internal"}
        self._origins = frozenset(origin.encode() for origin in document.server.allowed_origins)
        self._bearers: dict[bytes, Caller] = {}  # valid Authorization headers, cached to save hashing them
        self._peer = lru_cache(maxsize=4096)(self._classify)
        self._is_our_host = lru_cache(maxsize=16)(self._matches_a_host_name)

    @property
    def serves_other_machines(self) -> bool:
        return self.has_inference_keys or self._trusts_lan

    def admit(self, address: str, headers: dict[bytes, bytes], need: Need) -> Caller:
        peer = self._peer(address)
        if not peer.is_allowed:
            raise _forbidden(f"{address} is not in server.allowed_cidrs.")
        if need is not Need.INFER:
            if need is Need.REACH_ENGINE:
                return self._admit_to_engine(address, headers)
            is_node, bearer = need is Need.NODE, headers.get(b"authorization", b"")
            if is_node and self._nodes and compare_digest(bearer, self._node_bearer):
                return _CLUSTER
            caller = _find_key(self._nodes if is_node else self._admins, headers)
        elif not self._keys:
            caller = None
        elif (caller := self._bearers.get(bearer := headers.get(b"authorization", b""))) is None:
            caller = _find_key(self._keys, headers) or _find_password(self._keys, bearer)
            if caller and len(self._bearers) < _MOST_BEARERS and headers.keys().isdisjoint(_KEY_HEADERS[1:]):
                self._bearers[bearer] = caller
        if caller is None:
            try:
                self._admit_without_key(peer, headers, need)
            except GatewayError:
                self._refuse_expired_key(headers)
                if need is Need.NODE or not self._is_owner(peer, headers):
                    raise
            caller = self._anonymous
        if (peer.vouches_for_users or self._users.are_customized) and need is Need.INFER:
            return self._users.read(caller, headers, is_trusted=peer.vouches_for_users)
        return caller

    def cors_headers(self, origin: bytes, *, is_inference: bool = True) -> Headers:
        is_listed = origin.lower() in self._origins or b"*" in self._origins
        if is_listed or (is_inference and _LOCAL_ORIGIN.fullmatch(origin.lower())):
            return [
                (b"access-control-allow-origin", origin),
                (b"access-control-expose-headers", b"*"),
                (b"vary", b"origin"),
            ]
        return []

    def preflight(self, headers: dict[bytes, bytes]) -> Headers:
        """Browsers send no key with a preflight, so only the origin decides."""
        if not self.cors_headers(headers.get(b"origin", b"")):
            raise _unlisted_origin(headers.get(b"origin", b""))
        return [
            (b"access-control-allow-methods", b"GET, POST, PUT, PATCH, DELETE"),
            (b"access-control-allow-headers", headers.get(b"access-control-request-headers", b"*")),
            (b"access-control-allow-private-network", b"true"),
            (b"access-control-max-age", b"600"),
        ]

    def _refuse_expired_key(self, headers: dict[bytes, bytes]) -> None:
        if ended_at := _find_key(self._expired, headers):
            raise _has_expired(ended_at) from None

    def _admit_to_engine(self, address: str, headers: dict[bytes, bytes]) -> Caller:
        """A browser keeps a password from scripts, but adds it to other sites' requests too."""
        if password := _password_in(headers.get(b"authorization", b"")):
            origin = headers.get(b"origin")
            if (
                origin is not None
                and origin.lower().partition(b"://")[2] != headers.get(b"host", b"").lower()
            ):
                raise _forbidden("Other sites' pages may not call an engine's own routes.")
            headers = {**headers, b"authorization": password}
        try:
            return self.admit(address, headers, Need.CONFIGURE)
        except GatewayError as refusal:
            if refusal.status == 401:
                refusal.headers = [(b"www-authenticate", b'Basic realm="modelyard"'), *refusal.headers]
                refusal.message += " In a browser, give it as the password, with any user name."
            raise

    def _is_owner(self, peer: _Peer, headers: dict[bytes, bytes]) -> bool:
        """The token works from this machine only, since `serve` prints it and others may read that log."""
        is_here = peer.is_here and _FORWARDING_HEADERS.isdisjoint(headers)
        return is_here and _find_key(self._owner, headers) is not None

    def _admit_without_key(self, peer: _Peer, headers: dict[bytes, bytes], need: Need) -> None:
        if need is Need.NODE:
            raise _unauthorized("the cluster token", is_wrong=b"authorization" in headers)
        is_direct = _FORWARDING_HEADERS.isdisjoint(headers)
        is_waived = self._trusts_lan and peer.is_on_lan and is_direct and not self.listener.api_keys
        if need is Need.INFER:
            if not is_waived and self.has_inference_keys:
                raise _unauthorized("an API key", is_wrong=_has_a_key(headers))
            if not (is_waived or (peer.is_loopback and is_direct)):
                raise _forbidden(
                    f"With no keys, only this machine is served, and not through a proxy. {OPEN_UP}"
                )
        elif need is Need.BE_HERE and peer.is_here and is_direct:
            return
        else:
            is_keyless = peer.is_loopback and is_direct and not (self._has_admin_keys or self._has_any_key)
            # A plain reverse proxy comes from loopback too, so being there never allows more than this.
            may_operate = need is Need.OPERATE and (is_waived or is_keyless)
            if not (may_operate or (need is Need.MANAGE_MODELS and is_keyless)):
                raise self._lacks_admin_key(peer.is_here and is_direct, headers)
        self._check_browser(headers, is_inference=need is Need.INFER)

    def _lacks_admin_key(self, is_here: bool, headers: dict[bytes, bytes]) -> GatewayError:
        if is_here:
            hint = " `modelyard dashboard` prints a link that signs in, and with --token the token itself."
            return _unauthorized("an admin key or the owner's token", is_wrong=_has_a_key(headers), hint=hint)
        if self._has_admin_keys:
            return _unauthorized("an admin key", is_wrong=_has_a_key(headers))
        remedy = "Add one to auth.admin_keys, or run `modelyard keys new NAME --admin`."
        return _forbidden(f"This needs an admin key, and none is set. {remedy}")

    def _check_browser(self, headers: dict[bytes, bytes], *, is_inference: bool) -> None:
        """A request with no key may come from a hostile page in the user's own browser."""
        host, origin = headers.get(b"host", b"localhost").lower(), headers.get(b"origin")
        if not self._is_our_host(host):
            name = host[:200].decode(errors="replace")
            raise _forbidden(f'The host "{name}" is not known here. Add it to server.allowed_hosts.')
        if origin is not None and origin.lower().partition(b"://")[2] != host:
            # A listed origin may chat. Loading models from another site takes a key.
            if not is_inference or not self.cors_headers(origin):
                raise _unlisted_origin(origin)
        elif origin is None and headers.get(b"sec-fetch-site") == b"cross-site" and is_inference:
            raise _unlisted_origin(b"another site")

    def _matches_a_host_name(self, host: bytes) -> bool:
        match = _HOST.fullmatch(host)
        if match is None:
            return False
        name = (match[1] or match[2]).decode(errors="replace").removesuffix(".")
        # An address cannot be rebound the way a name can.
        return name in self._host_names or name.endswith(".localhost") or _is_address(name)

    def _callers(self, keys: tuple[KeySettings, ...]) -> dict[bytes, Caller]:
        callers = {}
        for settings in keys:
            digest = _digest(settings.key.get_secret_value().encode())
            private_only = settings.private_only or self.listener.private_only
            key_id = key_id_of(digest)
            name = settings.name or f"key-{key_id[:8]}"
            callers[digest] = replace(
                self._anonymous, key_id=key_id, key_name=name, private_only=private_only
            )
        return callers

    def _classify(self, text: str) -> _Peer:
        address = ipaddress.ip_address(text)
        if isinstance(address, ipaddress.IPv6Address) and address.ipv4_mapped:
            address = address.ipv4_mapped
        networks, identity = self._server.allowed_cidrs, self.listener.identity
        is_listed = any(address in network for network in networks or ())
        is_private = address.is_loopback or any(address in network for network in _PRIVATE_NETWORKS)
        vouches = identity is not None and identity.trust_headers
        if identity is not None and identity.trusted_peers:
            vouches = vouches and any(address in network for network in identity.trusted_peers)
        else:
            vouches = vouches and address.is_loopback
        is_allowed = networks is None or is_listed
        is_here = address.is_loopback or str(address) == self.listener.address
        return _Peer(is_allowed, address.is_loopback, is_here, is_listed or is_private, vouches)


def _has_a_key(headers: dict[bytes, bytes]) -> bool:
    return not headers.keys().isdisjoint(_KEY_HEADERS)


def _find_password(callers: dict[bytes, Caller], authorization: bytes) -> Caller | None:
    """Clients of `/sdapi` can send only `user:password`."""
    password = _password_in(authorization)
    return callers.get(_digest(password)) if password else None


def _password_in(authorization: bytes) -> bytes:
    scheme, _, credentials = authorization.partition(b" ")
    try:
        return b64decode(credentials).partition(b":")[2] if scheme.lower() == b"basic" else b""
    except ValueError:
        return b""


def _find_key(callers: dict[bytes, T], headers: dict[bytes, bytes]) -> T | None:
    """Any of the headers will do: some clients send a token of their own beside the key."""
    for name in _KEY_HEADERS:
        if value := headers.get(name):
            key = value[7:] if value[:7].lower() == b"bearer " else value
            if caller := callers.get(_digest(key.strip())):
                return caller
    return None


def _is_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True


def _forbidden(message: str) -> GatewayError:
    return GatewayError(403, "forbidden", message)


def _unlisted_origin(origin: bytes) -> GatewayError:
    name = origin[:200].decode(errors="replace")
    return _forbidden(
        f"Pages from {name} may not call this gateway. Add the origin to server.allowed_origins."
    )


def _has_expired(ended_at: int) -> GatewayError:
    message = f"This key expired at {readable_time(ended_at)}. Ask an admin for a current one."
    return GatewayError(401, "invalid_api_key", message, headers=[(b"www-authenticate", b"Bearer")])


def _unauthorized(wanted: str, *, is_wrong: bool, hint: str = "") -> GatewayError:
    problem = f"This is not {wanted} of this gateway." if is_wrong else f"This needs {wanted}."
    return GatewayError(
        401,
        "invalid_api_key",
        f'{problem} Send it as "Authorization: Bearer KEY" or "x-api-key: KEY".{hint}',
        headers=[(b"www-authenticate", b"Bearer")],
    )
