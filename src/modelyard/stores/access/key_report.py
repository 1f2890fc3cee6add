"""Keys and teams as the control API and the command line show them. `spent` covers the current period."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Any, NamedTuple

from msgspec.structs import asdict

from modelyard.stores.access.keys import Account, KeyStore, StoredKey, account_of
from modelyard.stores.access.terms import TeamTerms, Terms

_ACCOUNTS_AT_A_TIME = 200  # Valkey serves nobody else while a script runs


class Spending(NamedTuple):
    account: Account
    limit: float
    spent: float


async def read_spending(store: KeyStore, holders: Iterable[Terms]) -> dict[Terms, Spending]:
    """The spending of each key or team that has a budget."""
    budgets = [
        (it, account_of(budget.account or it.name, budget), budget.amount)
        for it in holders
        if (budget := it.allowance)
    ]
    spent = await spend_in_batches(store, {account: 0.0 for _, account, _ in budgets})
    return {terms: Spending(account, limit, spent[account]) for terms, account, limit in budgets}


async def spend_in_batches(store: KeyStore, amounts: dict[Account, float]) -> dict[Account, float]:
    """As `KeyStore.spend`, for any number of accounts, and not atomic."""
    pairs = [*amounts.items()]
    totals: dict[Account, float] = {}
    for start in range(0, len(pairs), _ACCOUNTS_AT_A_TIME):
        totals |= await store.spend(dict(pairs[start : start + _ACCOUNTS_AT_A_TIME]))
    return totals


async def describe_terms(store: KeyStore, holders: Sequence[Terms]) -> list[dict[str, Any]]:
    spending = await read_spending(store, holders)
    described = (asdict(terms) | describe_spending(terms, spending.get(terms)) for terms in holders)
    return await asyncio.to_thread(list, described)


def describe_spending(terms: Terms, spending: Spending | None) -> dict[str, Any]:
    if spending is None:
        return dict.fromkeys(("spent", "remaining", "resets_at"))
    return {
        "spent": round(spending.spent, 10),
        "remaining": round(max(spending.limit - spending.spent, 0), 10),
        "resets_at": _end_of(terms.budget_period, int(time.time()) // 86400),
    }


async def describe_keys(store: KeyStore, keys: Sequence[StoredKey] | None = None) -> list[dict[str, Any]]:
    """Describes these keys, or else all keys, revoked ones too."""
    keys = (await store.roster()).keys if keys is None else keys
    described, now = await describe_terms(store, [key.terms for key in keys]), time.time()
    pairs = zip(keys, described, strict=True)
    return await asyncio.to_thread(lambda: [terms | _facts(key, now) for key, terms in pairs])


async def describe_teams(store: KeyStore, teams: Sequence[TeamTerms] | None = None) -> list[dict[str, Any]]:
    """Describes these teams, or else all teams."""
    roster, members = await store.roster(), defaultdict(list)
    for name, key in roster.active.items():
        members[key.terms.team].append(name)
    teams = [roster.teams[name] for name in sorted(roster.teams)] if teams is None else teams
    return [each | {"keys": members[each["name"]]} for each in await describe_terms(store, teams)]


def _facts(key: StoredKey, now: float) -> dict[str, Any]:
    has_expired = key.terms.expires_at is not None and key.terms.expires_at <= now
    state = "revoked" if key.revoked_at else "expired" if has_expired else "active"
    former = [each for each in key.former if each.ends_at > now and state == "active"]
    return {
        "hint": key.hint,
        "state": state,
        "created_at": key.created_at,
        "revoked_at": key.revoked_at,
        "former_secrets": [{"hint": each.hint, "ends_at": each.ends_at} for each in former],
    }


@lru_cache(maxsize=16)
def _end_of(period: str, day: int) -> int | None:
    today = datetime.fromtimestamp(day * 86400, UTC)
    ends = {
        "day": today + timedelta(1),
        "week": today + timedelta(7 - today.weekday()),
        "month": (today.replace(day=1) + timedelta(32)).replace(day=1),
    }
    return int(ends[period].timestamp()) if period in ends else None
