"""Named keys, teams, their spending and the audit log, for all replicas."""

import secrets
from collections.abc import Mapping

import msgspec

from modelyard.stores.access.audit import AuditEntry
from modelyard.stores.access.keys import Account, Change, Roster, StoredKey
from modelyard.stores.access.terms import TeamTerms
from modelyard.stores.database import StoreError
from modelyard.stores.valkey.connection import Valkey

# The roster is one hash, so that Valkey cannot evict a revocation and keep its key. The fields are
# `revision`, `count`, `key:N`, `revoked:N`, `team:NAME`, and `name:NAME`, which has the N of the active key.
_COMMIT = """
local roster, audit = KEYS[1], KEYS[2]
local expected, revision, entry, name, key, revoked_at, team, terms = unpack(ARGV)
if (redis.call('HGET', roster, 'revision') or '0') ~= expected then return 0 end
redis.call('RPUSH', audit, entry)
if name ~= '' then
  local number = redis.call('HGET', roster, 'name:' .. name) or redis.call('HINCRBY', roster, 'count', 1)
  redis.call('HSET', roster, 'key:' .. number, key, 'name:' .. name, number)
  if revoked_at ~= '' then
    redis.call('HSET', roster, 'revoked:' .. number, revoked_at)
    redis.call('HDEL', roster, 'name:' .. name)
  end
end
if terms ~= '' then
  redis.call('HSET', roster, 'team:' .. team, terms)
elseif team ~= '' then
  redis.call('HDEL', roster, 'team:' .. team)
end
redis.call('HSET', roster, 'revision', revision)
return 1
"""
# An account stores each process's running total, so a retry after a lost reply counts only once. ARGV: the
# process, then its total for each account.
_SPEND = """
local shares = {}
for i, account in ipairs(KEYS) do
  if tonumber(ARGV[i + 1]) > tonumber(redis.call('HGET', account, ARGV[1]) or 0) then
    redis.call('HSET', account, ARGV[1], ARGV[i + 1])
  end
  shares[i] = redis.call('HVALS', account)
end
return shares
"""


class ValkeyKeys:
    def __init__(self, valkey: Valkey) -> None:
        self._valkey = valkey
        self._hash = valkey.key("keys")
        self._audit = valkey.key("audit")
        self._process = secrets.token_hex(8)
        self._spent: dict[Account, float] = {}  # by this process, as far as the server has confirmed
        self._had_keys = False

    async def revision(self) -> int:
        revision = int(await self._valkey.call("HGET", self._hash, "revision") or 0)
        if self._had_keys and not revision:
            raise StoreError(f"{self._valkey.name} has lost its keys. Restore its data, or make them anew.")
        self._had_keys = bool(revision)
        return revision

    async def roster(self) -> Roster:
        fields, keys = await self._valkey.call("HGETALL", self._hash), []
        for number in range(1, int(fields.get(b"count", 0)) + 1):
            key = self._valkey.decode(fields.get(b"key:%d" % number, b""), StoredKey)
            revoked_at = fields.get(b"revoked:%d" % number)
            keys.append(msgspec.structs.replace(key, revoked_at=int(revoked_at)) if revoked_at else key)
        teams = [
            self._valkey.decode(it, TeamTerms) for name, it in fields.items() if name.startswith(b"team:")
        ]
        return Roster(int(fields.get(b"revision", 0)), keys, {team.name: team for team in teams})

    async def commit(self, revision: int, change: Change) -> bool:
        encode, key, team = msgspec.msgpack.encode, change.key, change.team
        # Random, because a counter would repeat after the server is restored from a backup.
        arguments: list[object] = [revision, secrets.randbits(62) + 1, encode(change.entry)]
        arguments += [key.terms.name, encode(key), key.revoked_at or ""] if key else ["", "", ""]
        arguments += [team.name, encode(team)] if team else [change.deleted_team or "", ""]
        return bool(await self._valkey.run(_COMMIT, [self._hash, self._audit], *arguments))

    async def note(self, entry: AuditEntry) -> None:
        await self._valkey.call("RPUSH", self._audit, msgspec.msgpack.encode(entry))

    async def audit(self, before: int | None, limit: int) -> list[tuple[int, AuditEntry]]:
        count = await self._valkey.call("LLEN", self._audit)
        end = count if before is None else min(count, before - 1)
        start = max(end - limit, 0)
        found = await self._valkey.call("LRANGE", self._audit, start, end - 1) if end > 0 else []
        return [*enumerate((self._valkey.decode(each, AuditEntry) for each in found), start + 1)][::-1]

    async def spend(self, amounts: Mapping[Account, float]) -> dict[Account, float]:
        own = {account: self._spent.get(account, 0.0) + amount for account, amount in amounts.items()}
        names = [self._valkey.key("spent:" + ":".join(account)) for account in own]
        shares = await self._valkey.run(_SPEND, names, self._process, *own.values())
        self._spent |= {account: total for account, total in own.items() if amounts[account]}
        return {account: sum(map(float, each), 0.0) for account, each in zip(own, shares, strict=True)}

    async def claim(self, alert: str, seconds: float) -> bool:
        name = self._valkey.key(f"alert:{alert}")
        return bool(await self._valkey.call("SET", name, "claimed", "NX", "PX", round(seconds * 1000)))

    async def mark_sent(self, alert: str) -> None:
        await self._valkey.call("SET", self._valkey.key(f"alert:{alert}"), "sent")

    async def close(self) -> None:
        await self._valkey.close()
