"""Who a stored key is on one listener. The restrictions of the key, its team and the listener all hold."""

from collections.abc import Iterator, Mapping

from modelyard.base.allowed_names import AllowedNames
from modelyard.protocols.call import Caller
from modelyard.stores.access.keys import StoredKey
from modelyard.stores.access.terms import TeamTerms, Terms


def caller_for(
    key: StoredKey, teams: Mapping[str, TeamTerms], key_id: str, anonymous: Caller
) -> Caller | None:
    """None if its team is missing from the store: the key would be free of the team's limits."""
    binding: list[Terms] = [key.terms]
    if (team := key.terms.team) is not None:
        if team not in teams:
            return None
        binding.append(teams[team])
    allowed = anonymous.allowed_models
    for terms in binding:
        if terms.models is not None:
            allowed = (allowed or AllowedNames()).narrowed(terms.models)
    return Caller(
        key_id=key_id,
        key_name=key.terms.name,
        team=team or "",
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
