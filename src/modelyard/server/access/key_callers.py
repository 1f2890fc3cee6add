"""Who a stored key is on one listener. The restrictions of the key, its team and the listener all hold."""

import hashlib
from collections.abc import Iterator

from modelyard.accounting.keyring import StoredKeys
from modelyard.base.allowed_names import AllowedNames
from modelyard.protocols.call import Caller
from modelyard.stores.access.keys import StoredKey
from modelyard.stores.access.terms import TeamTerms, Terms


class KeyCallers:
    """Outlives a guard, so that a change to one key does not hold up requests while all are made anew."""

    def __init__(self) -> None:
        self._anonymous: Caller | None = None
        self._made: dict[tuple[StoredKey, TeamTerms | None], Caller | None] = {}

    def of(self, stored: StoredKeys, anonymous: Caller) -> list[tuple[StoredKey, Caller | None]]:
        earlier = self._made if anonymous == self._anonymous else {}
        pairs = ((key, stored.teams.get(key.terms.team or "")) for key in stored.in_force)
        self._made = {pair: earlier.get(pair) or _caller_for(*pair, anonymous) for pair in pairs}
        self._anonymous = anonymous
        return [(key, caller) for (key, _), caller in self._made.items()]


def key_id_of(digest: bytes) -> str:
    return hashlib.sha256(digest).hexdigest()[:16]


def _caller_for(key: StoredKey, team: TeamTerms | None, anonymous: Caller) -> Caller | None:
    """None if its team is missing from the store: the key would be free of the team's limits."""
    if team is None and key.terms.team is not None:
        return None
    binding: list[Terms] = [key.terms] if team is None else [key.terms, team]
    allowed = anonymous.allowed_models
    for terms in binding:
        if terms.models is not None:
            allowed = (allowed or AllowedNames()).narrowed(terms.models)
    return Caller(
        key_id=key_id_of(key.identity),
        key_name=key.terms.name,
        team=key.terms.team or "",
        allowed_models=allowed,
        private_only=anonymous.private_only or any(terms.private_only for terms in binding),
        quotas=tuple(quota for terms in binding if (quota := terms.quota)),
        budget=key.terms.allowance,
        shared_budgets=tuple(budget for terms in binding[1:] if (budget := terms.allowance)),
    )


def secrets_of(key: StoredKey) -> Iterator[tuple[bytes, int | None]]:
    """The digest of each of a key's secrets, and when that secret stops working."""
    expires_at = key.terms.expires_at
    yield key.digest, expires_at
    for each in key.former:
        yield each.digest, each.ends_at if expires_at is None else min(each.ends_at, expires_at)
