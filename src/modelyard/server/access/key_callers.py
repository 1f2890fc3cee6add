"""Who a stored key is on one listener, whose own restrictions hold too."""

from modelyard.base.limits import Quota
from modelyard.protocols.call import Caller
from modelyard.stores.keys import StoredKey


def caller_for(key: StoredKey, key_id: str, anonymous: Caller) -> Caller:
    terms, allowed = key.terms, anonymous.allowed_models
    if terms.models is not None:
        allowed = frozenset(terms.models) if allowed is None else allowed.intersection(terms.models)
    quota = Quota(f"key {terms.name}", terms.requests_per_minute, terms.tokens_per_minute, 60)
    return Caller(
        key_id=key_id,
        key_name=terms.name,
        allowed_models=allowed,
        private_only=terms.private_only or anonymous.private_only,
        quotas=(quota,) if quota.requests or quota.tokens else (),
        budget=terms.allowance,
    )
