"""Named keys, teams, their spending and the audit log, for all replicas.

Valkey may come back from an old snapshot, or empty, or be replaced by a server that lags. So it is trusted to
pass changes on, and not to remember them:

- A process never forgets a record that it has seen, and answers from all that it has seen. So a key that it
  knows to be revoked never works again, and no other key is lost. `journal.py` has the rules.
- What it has seen is in its machine's copy before anyone is told of it, and so outlives the process.
- Whenever it reads the server, it writes back what the server lacks. One machine that remembers mends all.
"""

import asyncio
import contextlib
import logging
import secrets
import sys
from collections.abc import Iterable, Iterator, Mapping

import msgspec

from modelyard.stores.access.audit import AuditEntry, entry_for
from modelyard.stores.access.keys import Account, Change, Roster, SqliteKeys, StoredKey
from modelyard.stores.database import StoreError, StoreUnreachable
from modelyard.stores.valkey.connection import Valkey
from modelyard.stores.valkey.journal import Journal, Record, Stamp
from modelyard.stores.valkey.local_copy import LocalCopy
from modelyard.stores.valkey.spending import SharedSpending

log = logging.getLogger(__name__)

_MOVED = "keys.move"  # in the audit log

# The journal is a list in which each batch of records is followed by a random revision. So a list that has a
# revision in the place where it was last seen also has all the batches before it.
#
# The hash `keys` is the first format: `revision`, `count`, `key:N`, `revoked:N`, and `name:NAME`, which has
# the N of the active key. It is read if its revision is not the journal's. It is written with each batch, so
# that a revocation reaches every replica in the middle of an upgrade.
_READ = """
return {redis.call('HGET', KEYS[1], 'revision') or '', redis.call('LRANGE', KEYS[2], ARGV[1], -1)}
"""
# ARGV: the expected revision and length, the batch and its revision, then the hash's fields and values.
_APPEND = """
if (redis.call('HGET', KEYS[1], 'revision') or '') ~= ARGV[1] then return 0 end
if redis.call('LLEN', KEYS[2]) ~= tonumber(ARGV[2]) then return 0 end
redis.call('RPUSH', KEYS[2], ARGV[3], ARGV[4])
redis.call('DEL', KEYS[1])
for i = 5, #ARGV, 2 do redis.call('HSET', KEYS[1], ARGV[i], ARGV[i + 1]) end
return 1
"""


class ValkeyKeys:
    def __init__(self, valkey: Valkey, copy: LocalCopy | None = None) -> None:
        self._valkey = valkey
        self._names = [valkey.key("keys"), valkey.key("journal")]
        self._copy = copy or LocalCopy(None)
        self._spending = SharedSpending(valkey, self._copy)
        self._journal = Journal()
        self._unsaved: list[Record] = []
        self._turn = asyncio.Lock()
        # The server, as it was last read.
        self._stored: set[Stamp] = set()
        self._length = 0
        self._list_revision = b""
        self._hash_revision = b""

    async def revision(self) -> int:
        return (await self.roster()).revision

    async def roster(self) -> Roster:
        async with self._turn:
            await self._catch_up()
            return self._journal.roster

    def remembered(self) -> Roster:
        return self._journal.roster

    async def commit(self, revision: int, change: Change) -> bool:
        async with self._turn:
            await self._catch_up()
            if self._journal.roster.revision != revision:
                return False
            record = self._journal.record_of(change)
            if not await self._append(_keys_after(self._journal.roster, change.key), record):
                return False
            await self._learn([record])
            return True

    async def take_over(self, own: SqliteKeys) -> None:
        """Copies this machine's keys, teams, spending and audit log to the server, unless that has keys."""
        roster = await own.roster()
        entries = [entry for _, entry in reversed(await own.audit(None, sys.maxsize))]
        moved = entry_for(None, _MOVED, self._valkey.name, {})
        async with self._turn:
            await self._catch_up()
            while not self._journal.roster.keys:
                self._spending.take_over(await own.spending())
                await self._spending.write_back()
                records = self._journal.records_to_copy(roster, [*entries, moved])
                if await self._append(roster.keys, *records):
                    await self._learn(records)
                    log.info("Copied this machine's keys, teams and spending to %s.", self._valkey.name)
                await self._catch_up()
        known = {key.identity for key in self._journal.roster.keys}
        if left := [name for name, key in roster.active.items() if key.identity not in known]:
            log.warning(
                "%s has keys of its own, so these no longer work: %s.", self._valkey.name, ", ".join(left)
            )
        await own.note(moved)

    async def note(self, entry: AuditEntry) -> None:
        while not await self.commit(self._journal.roster.revision, Change(entry)):
            pass

    async def audit(self, before: int | None, limit: int) -> list[tuple[int, AuditEntry]]:
        await self.roster()
        entries = self._journal.entries
        end = len(entries) if before is None else min(len(entries), before - 1)
        return [(number, entries[number - 1]) for number in range(end, max(end - limit, 0), -1)]

    async def spend(self, amounts: Mapping[Account, float]) -> dict[Account, float]:
        return await self._spending.spend(amounts)

    async def claim(self, alert: str, seconds: float) -> bool:
        name = self._valkey.key(f"alert:{alert}")
        return bool(await self._valkey.call("SET", name, "claimed", "NX", "PX", round(seconds * 1000)))

    async def mark_sent(self, alert: str) -> None:
        await self._valkey.call("SET", self._valkey.key(f"alert:{alert}"), "sent")

    async def close(self) -> None:
        await self._spending.save()
        await self._copy.close()
        await self._valkey.close()

    async def _catch_up(self) -> None:
        await self._spending.save()
        self._journal.merge(await self._copy.new_records())
        await self._read()
        if self._copy.damage and not self._journal.records:  # it may have held keys, so one must be asked for
            raise StoreError(f"{self._valkey.name} has no keys, and their copy {self._copy.damage}")
        with _unless_refused():
            while (lacking := len(self._journal.records) - len(self._stored)) or self._is_hash_behind:
                if not await self._append(self._journal.roster.keys):
                    await self._read()
                elif lacking:
                    log.warning("Wrote %d changes to keys that %s lacked.", lacking, self._valkey.name)
            await self._spending.write_back()

    @property
    def _is_hash_behind(self) -> bool:
        return self._hash_revision != self._list_revision

    async def _read(self) -> None:
        revision, items = await self._valkey.run(_READ, self._names, max(self._length - 1, 0))
        if self._length and items[:1] != [self._list_revision]:
            self._stored, self._length, self._list_revision = set(), 0, b""
            await self._read()
            return
        items = items[bool(self._length) :]
        records = [record for batch in items[::2] for record in self._valkey.decode(batch, list[Record])]
        self._stored.update(record.stamp for record in records)
        self._length, self._list_revision = (
            self._length + len(items),
            items[-1] if items else self._list_revision,
        )
        self._hash_revision = revision
        await self._learn(records)
        if self._is_hash_behind:
            fields = await self._valkey.call("HGETALL", self._names[0])
            await self._learn(self._journal.records_for(self._keys_in(fields)))

    async def _learn(self, records: Iterable[Record]) -> None:
        self._unsaved += self._journal.merge(records)
        if await self._copy.save_records(self._unsaved):
            self._unsaved = []

    async def _append(self, keys: list[StoredKey], *new: Record) -> bool:
        """With all that the server lacks. False if it has changed since it was read."""
        records = [*(it for stamp, it in self._journal.records.items() if stamp not in self._stored), *new]
        revision = b"%d" % (secrets.randbits(62) + 1)
        expected, batch = (self._hash_revision, self._length), (msgspec.msgpack.encode(records), revision)
        fields = ("revision", revision, *_fields_of(keys))
        if not await self._valkey.run(_APPEND, self._names, *expected, *batch, *fields):
            return False
        self._stored.update(record.stamp for record in records)
        self._length, self._list_revision, self._hash_revision = self._length + 2, revision, revision
        return True

    def _keys_in(self, fields: dict[bytes, bytes]) -> Iterator[StoredKey]:
        for number in range(1, int(fields.get(b"count", 0)) + 1):
            key = self._valkey.decode(fields.get(b"key:%d" % number, b""), StoredKey)
            revoked_at = fields.get(b"revoked:%d" % number)
            yield msgspec.structs.replace(key, revoked_at=int(revoked_at)) if revoked_at else key


async def has_moved(own: SqliteKeys) -> bool:
    """Its keys are then out of date for good: one that is revoked in Valkey still looks good there."""
    return any(entry.action == _MOVED for _, entry in await own.audit(None, sys.maxsize))


def _keys_after(roster: Roster, changed: StoredKey | None) -> list[StoredKey]:
    return list({key.identity: key for key in (*roster.keys, changed) if key}.values())


def _fields_of(keys: list[StoredKey]) -> Iterator[object]:
    yield from ("count", len(keys))
    for number, key in enumerate(keys, 1):
        yield from (f"key:{number}", msgspec.msgpack.encode(key))
        if key.revoked_at:
            yield from (f"revoked:{number}", key.revoked_at)
        else:
            yield from (f"name:{key.terms.name}", number)


@contextlib.contextmanager
def _unless_refused() -> Iterator[None]:
    """A full server refuses writes, and the connection logs that. What was read from it still holds."""
    try:
        yield
    except StoreUnreachable:
        raise
    except StoreError:
        pass
