"""What a request's headers say of its user: who they are, and their own keys for providers."""

from dataclasses import replace

from modelyard.config.schema.services.authz import AuthzSettings
from modelyard.protocols.call import Caller
from modelyard.protocols.errors import invalid_request


class UserHeaders:
    """Takes the headers that it reads out of the request, so that no backend is sent them."""

    def __init__(self, authz: AuthzSettings) -> None:
        self._user = authz.identity.user_id_header.encode()
        self._groups = authz.identity.user_groups_header.encode()
        self._key_headers = [each for provider in authz.providers for each in provider.headers.items()]
        has_fallback = any(provider.type == "static-config" for provider in authz.providers)
        self._without_a_key: dict[str, str | None] = {
            provider: "" if authz.fail_open else None for provider, _ in self._key_headers if not has_fallback
        }
        self.are_customized = bool(self._key_headers or authz.identity.model_fields_set)

    def read(self, caller: Caller, headers: dict[bytes, bytes], *, is_trusted: bool) -> Caller:
        user, groups = (
            headers.pop(name, b"").decode(errors="replace") for name in (self._user, self._groups)
        )
        if is_trusted:
            names = frozenset(filter(None, map(str.strip, groups.split(","))))
            caller = replace(caller, user=user or None, groups=names)
        if not self._key_headers:
            return caller
        # Anyone who was admitted may bring a key: it claims nothing, and spends only their own credit.
        keys = dict(self._without_a_key)
        brought = {
            header: headers.pop(header.encode(), b"") for header in {it for _, it in self._key_headers}
        }
        for provider, header in reversed(self._key_headers):
            if key := brought[header].removeprefix(b"Bearer ").strip():
                if not (key.isascii() and key.decode().isprintable()):
                    raise invalid_request(f"The key in {header} holds characters that no key has.")
                keys[provider] = key.decode()
        return replace(caller, upstream_keys=keys)
