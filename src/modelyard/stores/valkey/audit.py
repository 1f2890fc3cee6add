"""The audit log in Valkey: a list that only grows. It is read by the page, and never held in memory.

A machine's copy takes in every item. So if the copy has more of them than the list, the server has lost some.
"""

import hashlib
import secrets
from typing import Any

import msgspec

from modelyard.stores.access.audit import AuditEntry
from modelyard.stores.valkey.connection import Valkey
from modelyard.stores.valkey.local_copy import LocalCopy

_PAGE = 200
_PAGES_AT_A_TIME = 5  # a long log is copied over many calls, and holds up no change to a key

# ARGV: the expected length, then the items.
_RESTORE = """
if redis.call('LLEN', KEYS[1]) ~= tonumber(ARGV[1]) then return 0 end
return redis.call('RPUSH', KEYS[1], unpack(ARGV, 2))
"""


def item_of(entry: AuditEntry) -> bytes:
    return msgspec.msgpack.encode({**msgspec.structs.asdict(entry), "id": secrets.token_bytes(12)})


class SharedAudit:
    def __init__(self, valkey: Valkey, copy: LocalCopy) -> None:
        self.name = valkey.key("audit")
        self._valkey = valkey
        self._copy = copy

    async def note(self, entry: AuditEntry) -> None:
        await self._valkey.call("RPUSH", self.name, item_of(entry))

    async def entries(self, before: int | None, limit: int) -> list[tuple[int, AuditEntry]]:
        count = await self._valkey.call("LLEN", self.name)
        end = count if before is None else min(count, before - 1)
        start = max(end - limit, 0)
        found = await self._valkey.call("LRANGE", self.name, start, end - 1) if end > 0 else []
        return [*enumerate((self._valkey.decode(each, AuditEntry) for each in found), start + 1)][::-1]

    async def keep(self) -> None:
        """Copies what is new, and writes back what the server has lost."""
        for _ in range(_PAGES_AT_A_TIME):
            if (copied := await self._copy.audit_progress()) is None:
                return
            count, length, last = copied
            items = await self._page(max(length - 1, 0))
            if length and items[:1] != [last]:
                await self._copy.save_audit({}, 0, b"")
            elif new := items[bool(length) :]:
                await self._copy.save_audit(self._by_id(new, length), length + len(new), new[-1])
            elif count > length:
                await self._write_back()
            else:
                return

    async def _write_back(self) -> None:
        stored: set[bytes] = set()
        length = after = 0
        while items := await self._page(length):
            stored.update(self._by_id(items, length))
            length += len(items)
        while rows := await self._copy.audit_items(after, _PAGE):
            after = rows[-1][0]
            if lost := [self._restored(item, its_id) for _, its_id, item in rows if its_id not in stored]:
                length = await self._valkey.run(_RESTORE, [self.name], length, *lost)
                if not length:  # another replica is at it, or has added an entry
                    return

    async def _page(self, start: int) -> list[bytes]:
        return list(await self._valkey.call("LRANGE", self.name, start, start + _PAGE - 1))

    def _by_id(self, items: list[bytes], start: int) -> dict[bytes, bytes]:
        """Items from before the journal have no ID, and two may be equal but for their places."""
        return {
            self._fields(item).get("id") or hashlib.sha256(b"%d%b" % (place, item)).digest()[:12]: item
            for place, item in enumerate(items, start)
        }

    def _restored(self, item: bytes, its_id: bytes) -> bytes:
        """Unlike any earlier item, so that one item in its place vouches for all before it."""
        return msgspec.msgpack.encode(self._fields(item) | {"id": its_id, "restored": secrets.token_bytes(8)})

    def _fields(self, item: bytes) -> dict[str, Any]:
        return self._valkey.decode(item, dict[str, Any])
