"""Named keys, teams, their spending and the audit log, for all replicas.

Valkey may come back from an old snapshot, or empty, or be replaced by a server that lags. So it is trusted to
pass changes on, and not to remember them:

- A process never forgets a record that it has seen, until later ones have overwritten it. So a key that it
  knows to be revoked never works again, and no other key is lost. `journal.py` has the rules.
- What it has seen is in its machine's copy before anyone is told of it, and so outlives the process.
- Whenever it reads the server, it writes back what the server lacks. One machine that remembers mends all.
"""

import asyncio
import contextlib
import itertools
import logging
import secrets
import sys
from collections.abc import Iterator, Mapping, Sequence

import msgspec

from modelyard.stores.access.audit import AuditEntry, entry_for
from modelyard.stores.access.key_report import read_spending
from modelyard.stores.access.keys import Account, Change, Roster, SqliteKeys, StoredKey
from modelyard.stores.database import StoreError, StoreUnreachable
from modelyard.stores.valkey.audit import SharedAudit, item_of
from modelyard.stores.valkey.connection import Valkey
from modelyard.stores.valkey.first_format import first_records, later_records
from modelyard.stores.valkey.journal import Journal, Record, Stamp, is_wasteful
from modelyard.stores.valkey.local_copy import LocalCopy
from modelyard.stores.valkey.spending import SharedSpending

log = logging.getLogger(__name__)

_PAGE = 200  # items of a list, or fields of a hash, that are read at a time
_BATCH = 200  # records
_MOVED = "keys.move"  # in the audit log

# The journal is a list in which each batch of records is followed by a random revision. So a list that has a
# revision in the place where it was last seen also has all the batches before it.
#
# `intact` says since when this process of the server has had this list. A restart, a failover or an eviction
# changes one of the three things that it is compared with.
_NAMES = ("journal", "audit", "keys", "keys-migrated", "intact")
_READ = """
local journal, _, hash, migrated, intact = unpack(KEYS)
local function fact(section, name)
  local text = redis.pcall('INFO', section)
  return type(text) == 'string' and string.match(text, name .. ':(%x+)')
end
local run, history, age = fact('server', 'run_id'), fact('replication', 'master_replid'), 0
if run and history then
  local time, source = redis.call('TIME'), run .. history .. (redis.call('LINDEX', journal, 1) or '')
  local now = time[1] * 1000 + math.floor(time[2] / 1000)
  local seen = redis.call('HMGET', intact, 'source', 'since')
  if seen[1] == source then age = now - seen[2]
  else redis.pcall('HSET', intact, 'source', source, 'since', string.format('%d', now)) end
end
return {
  age, redis.call('HGET', hash, 'revision') or '', redis.call('HGET', migrated, 'revision') or '',
  redis.call('LRANGE', journal, ARGV[1], ARGV[2])
}
"""
# After its six named arguments come the audit entries, and then the journal's items.
# A revocation is written to the first format too, so that it reaches replicas that are not upgraded yet.
_APPEND = """
local journal, audit, hash, migrated = unpack(KEYS)
local hash_revision, list_revision, replaces, revoked, revoked_at, entries = unpack(ARGV, 1, 6)
if (redis.call('HGET', hash, 'revision') or '') ~= hash_revision then return 0 end
if (redis.call('LINDEX', journal, -1) or '') ~= list_revision then return 0 end
local length = redis.call('LLEN', journal)
for i = 7, #ARGV do redis.call('RPUSH', i < 7 + entries and audit or journal, ARGV[i]) end
if replaces == '1' then redis.call('LTRIM', journal, length, -1) end
if (redis.call('HGET', migrated, 'revision') or '') ~= hash_revision then
  local fields = redis.call('HGETALL', hash)
  redis.call('DEL', migrated)
  for i = 1, #fields, 2 do redis.call('HSET', migrated, fields[i], fields[i + 1]) end
end
local number = redis.call('HGET', hash, 'name:' .. revoked)
for _, each in ipairs(number and {hash, migrated} or {}) do
  redis.call('HSET', each, 'revoked:' .. number, revoked_at, 'revision', ARGV[#ARGV])
  redis.call('HDEL', each, 'name:' .. revoked)
end
return 1
"""


class ValkeyKeys:
    def __init__(self, valkey: Valkey, copy: LocalCopy | None = None) -> None:
        self._valkey = valkey
        self._names = [valkey.key(name) for name in _NAMES]
        self._copy = copy or LocalCopy(None)
        self._spending = SharedSpending(valkey, self._copy)
        self._audit = SharedAudit(valkey, self._copy)
        self._journal = Journal()
        self._turn = asyncio.Lock()
        # The copy, as it was last read and written.
        self._copied: list[Record] = []  # not in the journal yet
        self._unsaved: list[Record] = []
        self._dropped: list[Stamp] = []
        # The server, as it was last read.
        self._stored: set[Stamp] = set()
        self._lacking: list[Record] = []
        self._length = 0
        self._list_revision = self._hash_revision = self._migrated_revision = b""
        self._seconds_intact = 0.0

    async def revision(self) -> int:
        return (await self.roster()).revision

    async def roster(self) -> Roster:
        async with self._turn:
            await self._catch_up()
            return self._journal.roster

    def remembered(self) -> Roster:
        return self._journal.roster

    def seconds_intact(self) -> float:
        return self._seconds_intact

    async def commit(self, revision: int, *changes: Change) -> bool:
        async with self._turn:
            await self._catch_up()
            if self._journal.roster.revision != revision:
                return False
            records = await asyncio.to_thread(self._journal.records_of, changes)
            if not await self._append(records, [each.entry for each in changes], changes[0].key):
                return False
            await self._learn(records)
            with contextlib.suppress(StoreError):  # the change is made
                await self._catch_up()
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
                records = self._journal.records_to_copy(roster)
                if await self._append(records, [*entries, moved]):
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
        await self._audit.note(entry)

    async def audit(self, before: int | None, limit: int) -> list[tuple[int, AuditEntry]]:
        await self.roster()
        return await self._audit.entries(before, limit)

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
        self._copied += await self._copy.new_records()
        await self._merge(self._copied)
        self._copied = []
        await self._read()
        if self._copy.damage and not self._journal.records:  # it may have held keys, so one must be asked for
            raise StoreError(f"{self._valkey.name} has no keys, and their copy {self._copy.damage}")
        with _unless_refused():
            await self._mend()
            await self._spending.write_back()
            await self._audit.keep()

    async def _mend(self) -> None:
        """Gives the server the records that it lacks, and rewrites its list if much of it has no effect."""
        while (
            (replaces := is_wasteful(len(self._stored), len(self._journal.records)))
            or self._lacking
            or self._is_migration_due
        ):
            is_loss = bool(self._lacking) and not self._is_migration_due
            lacking = len(self._lacking)
            if not await self._append([], replaces=replaces):
                await self._read()
            elif is_loss:
                self._seconds_intact = 0.0
                log.warning("Wrote %d changes to keys that %s lacked.", lacking, self._valkey.name)

    @property
    def _is_migration_due(self) -> bool:
        return self._hash_revision not in (b"", self._migrated_revision)

    async def _read(self) -> None:
        """Its place moves only at the end, since the caller may be cancelled."""
        length, last, is_from_start = self._length, self._list_revision, False
        batches: list[bytes] = []
        while True:
            page = (max(length - 1, 0), length + _PAGE - 1)
            age, hash_revision, migrated_revision, items = await self._valkey.run(_READ, self._names, *page)
            if length and items[:1] != [last]:
                length, last, is_from_start, batches = 0, b"", True, []
                continue
            items = items[bool(length) :]
            batches += items[::2]
            length, last = length + len(items), items[-1] if items else last
            if len(items) < _PAGE:
                break
        records = await asyncio.to_thread(self._decode, batches) if batches else []
        await self._learn(records)
        if is_from_start:
            self._stored, self._lacking = set(), list(self._journal.records.values())
        self._note_stored(records)
        self._length, self._list_revision, self._seconds_intact = length, last, age / 1000
        if hash_revision in (b"", migrated_revision, self._hash_revision) or await self._migrate(
            hash_revision
        ):
            self._hash_revision, self._migrated_revision = hash_revision, migrated_revision
        else:
            await self._read()

    async def _migrate(self, revision: bytes) -> bool:
        """False if the hash has changed while it was read."""
        _, audit, first, last, _ = self._names
        fields, migrated = await self._fields_of(first), await self._fields_of(last)
        changes = await self._valkey.call("LLEN", audit)
        if await self._valkey.call("HGET", first, "revision") != revision:
            return False
        if migrated:
            changed = later_records(self._valkey, fields, migrated, self._journal)
            await self._learn(await asyncio.to_thread(list, changed))
        else:
            await self._learn(await asyncio.to_thread(first_records, self._valkey, fields, changes))
            roster = self._journal.roster  # what they have spent is copied as it is read
            await read_spending(
                self, (*(key.terms for key in roster.active.values()), *roster.teams.values())
            )
        return True

    async def _fields_of(self, name: str) -> dict[bytes, bytes]:
        fields: dict[bytes, bytes] = {}
        cursor = None
        while cursor != 0:
            cursor, found = await self._valkey.call("HSCAN", name, cursor or 0, "COUNT", _PAGE)
            fields |= found
        return fields

    async def _learn(self, records: list[Record]) -> None:
        new = await self._merge(records)
        self._unsaved += new
        if await self._copy.save_records(tuple(self._unsaved), tuple(self._dropped)):
            self._unsaved, self._dropped = [], []

    async def _merge(self, records: list[Record]) -> list[Record]:
        """Returns those that were new."""
        known = self._journal.records
        new = [record for record in records if record.stamp not in known]
        if self._journal.can_extend(new):
            self._journal.extend(new)
        else:
            self._journal, new, dropped = await asyncio.to_thread(_merged, self._journal, new)
            self._dropped += dropped
        self._lacking += [record for record in new if record.stamp not in self._stored]
        return new

    async def _append(
        self,
        new: list[Record],
        entries: Sequence[AuditEntry] = (),
        key: StoredKey | None = None,
        *,
        replaces: bool = False,
    ) -> bool:
        """With all that the server lacks. False if it has changed since it was read."""
        records = [*(self._journal.records.values() if replaces else self._lacking), *new]
        items = await asyncio.to_thread(_items_of, records)
        entry_items = await asyncio.to_thread(list, map(item_of, entries))
        expected = (self._hash_revision, self._list_revision)
        revoked = (key.terms.name, key.revoked_at) if key and key.revoked_at else ("", "")
        arguments = (*expected, int(replaces), *revoked, len(entries), *entry_items, *items)
        if not await self._valkey.run(_APPEND, self._names, *arguments):
            return False
        if replaces:
            self._stored, self._length, self._lacking = set(), 0, []
        self._note_stored(records)
        self._length, self._list_revision = self._length + len(items), items[-1]
        self._migrated_revision = self._hash_revision
        return True

    def _note_stored(self, records: list[Record]) -> None:
        self._stored.update(record.stamp for record in records)
        self._lacking = [record for record in self._lacking if record.stamp not in self._stored]

    def _decode(self, batches: list[bytes]) -> list[Record]:
        return [record for batch in batches for record in self._valkey.decode(batch, list[Record])]


async def has_moved(own: SqliteKeys) -> bool:
    """Its keys are then out of date for good: one that is revoked in Valkey still looks good there."""
    return any(entry.action == _MOVED for _, entry in await own.audit(None, sys.maxsize))


def _merged(old: Journal, new: list[Record]) -> tuple[Journal, list[Record], list[Stamp]]:
    """With the records that it has gained, and the stamps of those that it has dropped. Blocks."""
    records = {record.stamp: record for record in itertools.chain(old.records.values(), new)}
    journal = Journal(records.values())
    gained = [record for stamp, record in journal.records.items() if stamp not in old.records]
    return journal, gained, [stamp for stamp in records if stamp not in journal.records]


def _items_of(records: list[Record]) -> list[bytes]:
    batches = (records[start : start + _BATCH] for start in range(0, len(records) or 1, _BATCH))
    return [
        it for batch in batches for it in (msgspec.msgpack.encode(batch), b"%d" % (secrets.randbits(62) + 1))
    ]


@contextlib.contextmanager
def _unless_refused() -> Iterator[None]:
    """A full server refuses writes, and the connection logs that. What was read from it still holds."""
    try:
        yield
    except StoreUnreachable:
        raise
    except StoreError:
        pass
