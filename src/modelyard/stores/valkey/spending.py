"""What accounts have spent, for all replicas.

An account is a hash of each process's running total. A total only rises, so a retry after a lost reply counts
once, and anyone may write back the totals that the server has forgotten. Each process leaves a mark beside
the totals that it knows of, and writes them all back if it finds another mark than its last.
"""

import secrets
from collections import defaultdict
from collections.abc import Mapping
from itertools import islice

from modelyard.stores.access.keys import Account, current_periods
from modelyard.stores.valkey.connection import Valkey
from modelyard.stores.valkey.local_copy import LocalCopy, Share

_SHARES_AT_A_TIME = 500  # Valkey serves nobody else while a script runs

_RAISE = """
local function raise(account, process, total)
  if tonumber(total) > tonumber(redis.call('HGET', account, process) or 0) then
    redis.call('HSET', account, process, total)
  end
end
"""
# ARGV: the process, then its total for each account.
_SPEND = f"""{_RAISE}
local shares = {{}}
for i, account in ipairs(KEYS) do
  raise(account, ARGV[1], ARGV[i + 1])
  shares[i] = redis.call('HGETALL', account)
end
return shares
"""
# KEYS: the mark, then accounts. ARGV: the new mark, then a process and its total for each account.
_CONFIRM = f"""{_RAISE}
local mark = redis.call('GET', KEYS[1])
redis.call('SET', KEYS[1], ARGV[1], 'EX', 86400)
for i = 2, #KEYS do raise(KEYS[i], ARGV[2 * i - 2], ARGV[2 * i - 1]) end
return mark
"""


class SharedSpending:
    def __init__(self, valkey: Valkey, copy: LocalCopy) -> None:
        self._valkey = valkey
        self._copy = copy
        self._process = secrets.token_hex(8)
        self._mark_name = valkey.key(f"mark:{self._process}")
        self._mark: bytes | None = None
        self._periods: set[str] = set()  # as of the last recall
        self._own: dict[Account, float] = {}  # as far as the server has confirmed
        self._known: defaultdict[Account, dict[str, float]] = defaultdict(dict)  # by process
        self._unmarked: dict[Share, float] = {}  # learned since the last mark
        self._unsaved: dict[Share, float] = {}

    async def spend(self, amounts: Mapping[Account, float]) -> dict[Account, float]:
        own = {account: self._own.get(account, 0.0) + amount for account, amount in amounts.items()}
        found = await self._valkey.run(_SPEND, list(map(self._name, own)), self._process, *own.values())
        self._own |= {account: total for account, total in own.items() if amounts[account]}
        for account, fields in zip(own, found, strict=True):
            for process, total in zip(fields[::2], fields[1::2], strict=True):
                self._learn((account, process.decode()), float(total))
        return {account: sum(self._known[account].values(), 0.0) for account in own}

    def take_over(self, totals: Mapping[Account, float]) -> None:
        """What was spent before there was a server. Doing it twice counts it once."""
        for account, total in totals.items():
            self._learn((account, "earlier"), total)

    async def save(self) -> None:
        shares, self._unsaved = self._unsaved, {}
        if not await self._copy.save_shares(shares):
            self._unsaved = shares | self._unsaved

    async def write_back(self) -> None:
        """Gives the server the totals that it has forgotten. Not to be run twice at once."""
        found = await self._valkey.call("GET", self._mark_name) if self._mark else None
        if found != self._mark or self._periods != current_periods():
            await self._recall()
            self._mark = found
        for _ in range(0, len(self._unmarked), _SHARES_AT_A_TIME):
            shares, mark = dict(islice(self._unmarked.items(), _SHARES_AT_A_TIME)), secrets.token_bytes(8)
            names = [self._mark_name, *(self._name(account) for account, _ in shares)]
            totals = [each for (_, process), total in shares.items() for each in (process, total)]
            found = await self._valkey.run(_CONFIRM, names, mark, *totals)
            if found != self._mark:
                await self._recall()
            else:
                for share in shares:
                    if self._unmarked[share] == shares[share]:
                        del self._unmarked[share]
            self._mark = mark

    async def _recall(self) -> None:
        """Every total of the present periods is due to be written. Those of past periods are forgotten."""
        periods = current_periods()
        for share, total in (await self._copy.shares(periods)).items():
            self._learn(share, total)
        self._periods = periods
        for account in [account for account in self._known if account.period not in periods]:
            del self._known[account]
            self._own.pop(account, None)
        self._unmarked |= {
            (account, process): total
            for account, totals in self._known.items()
            for process, total in totals.items()
        }

    def _learn(self, share: Share, total: float) -> None:
        account, process = share
        if total > self._known[account].get(process, 0.0):
            self._known[account][process] = self._unmarked[share] = self._unsaved[share] = total

    def _name(self, account: Account) -> str:
        return self._valkey.key("spent:" + ":".join(account))
