"""Every change to keys and teams, as a set that only grows. The roster and the audit log follow from it.

Two journals merge by union, so it does not matter which is newer, or whether a change was made on a server
that had forgotten others. In any order of merging:

- The same records give the same roster.
- A key that is revoked stays revoked, and a secret that was rotated away never ends later than it did.
- A record sets only the terms that it changed. Of two that set one term, the later wins.
- A key ends only if it is revoked, or if a later key takes its name.
- A team lasts while a key is in it, so that no key is freed of its team's limits.
"""

import secrets
import time
from collections.abc import Iterable
from typing import TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from modelyard.stores.access.audit import AuditEntry, differences
from modelyard.stores.access.keys import Change, Roster, StoredKey
from modelyard.stores.access.terms import TeamTerms, Terms

T = TypeVar("T", bound=Terms)
Stamp = tuple[int, int]  # nanoseconds, later than all that its writer knew of; and a random number


class Record(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    stamp: Stamp
    entry: AuditEntry | None = None  # None for what was stored before there was a journal
    key: StoredKey | None = None  # as the change left it
    team: TeamTerms | None = None
    changed_terms: tuple[str, ...] | None = None  # None if the key or team is new
    secrets_end_at: int | None = None  # of a rotation: when all earlier secrets have ended
    deleted_team: str | None = None


class Journal:
    def __init__(self) -> None:
        self.records: dict[Stamp, Record] = {}
        self._clear()

    def _clear(self) -> None:
        self.entries: list[AuditEntry] = []  # oldest first
        self._revision = 0
        self._latest: Stamp = (0, 0)
        self._keys: dict[bytes, StoredKey] = {}  # by identity
        self._named: dict[str, bytes] = {}  # the identity of the last key that was made under each name
        self._teams: dict[str, TeamTerms] = {}
        self._deleted_teams: set[str] = set()
        self._roster: Roster | None = None

    @property
    def roster(self) -> Roster:
        if self._roster is None:
            keys = list(self._keys.values())
            gone = self._deleted_teams - {key.terms.team for key in keys if key.revoked_at is None}
            teams = {name: team for name, team in self._teams.items() if name not in gone}
            self._roster = Roster(self._revision, keys, teams)
        return self._roster

    def merge(self, records: Iterable[Record]) -> list[Record]:
        """Returns those that were new."""
        new = {record.stamp: record for record in records if record.stamp not in self.records}
        self.records |= new
        due = new
        if new and min(new) < self._latest:
            self._clear()
            due = self.records
        for stamp in sorted(due):
            self._apply(due[stamp])
        return list(new.values())

    def record_of(self, change: Change) -> Record:
        """For a change that was worked out from the present roster."""
        entry, key, team, deleted_team = change
        changed, end = None, None
        if key and (old := self._keys.get(key.identity)):
            changed = tuple(differences(old.terms, key.terms))
            if key.digest != old.digest:
                end = max((each.ends_at for each in key.former), default=0)
        elif team and (old_team := self.roster.teams.get(team.name)):
            changed = tuple(differences(old_team, team))
        return Record(self._next_stamp(), entry, key, team, changed, end, deleted_team)

    def records_for(self, keys: Iterable[StoredKey]) -> list[Record]:
        """For the keys and revocations among `keys` that the journal lacks."""
        at, number = self._next_stamp()
        return [
            Record((at + place, number), key=key)
            for place, key in enumerate(keys)
            if (known := self._keys.get(key.identity)) is None or (key.revoked_at and not known.revoked_at)
        ]

    def records_to_copy(self, roster: Roster, entries: Iterable[AuditEntry]) -> list[Record]:
        """For all that another store holds. A team that the journal has keeps its terms."""
        at, number = self._next_stamp()
        records = [
            *(Record((0, 0), entry) for entry in entries),
            *(Record((0, 0), team=it) for it in roster.teams.values() if it.name not in self.roster.teams),
            *(Record((0, 0), key=key) for key in roster.keys),
        ]
        return [replace(record, stamp=(at + place, number)) for place, record in enumerate(records)]

    def _next_stamp(self) -> Stamp:
        return max(time.time_ns(), self._latest[0] + 1), secrets.randbits(62)

    def _apply(self, record: Record) -> None:
        self._latest = record.stamp
        if record.entry:
            self.entries.append(record.entry)
        if record.key:
            self._apply_to_key(record, record.key)
        elif (team := record.team) and record.changed_terms is not None and team.name in self._teams:
            self._teams[team.name] = _amended(self._teams[team.name], team, record.changed_terms)
        elif team:
            self._teams[team.name] = team
            self._deleted_teams.discard(team.name)
        elif record.deleted_team:
            self._deleted_teams.add(record.deleted_team)
        else:
            return
        self._revision, self._roster = self._revision + 1, None

    def _apply_to_key(self, record: Record, key: StoredKey) -> None:
        name, known = key.terms.name, self._keys.get(key.identity)
        if known is None:
            self._keys[key.identity] = key
            if key.revoked_at is None:
                self._revoke(self._named.get(name), key.created_at)
                self._named[name] = key.identity
        elif key.revoked_at:
            self._revoke(key.identity, key.revoked_at)
            if record.entry:  # it was asked for by name, which another key may have taken meanwhile
                self._revoke(self._named.get(name), key.revoked_at)
        else:
            if record.secrets_end_at is not None and record.entry:
                known = known.with_secret(key.digest, key.hint, record.secrets_end_at, record.entry.at)
            terms = _amended(known.terms, key.terms, record.changed_terms or ())
            self._keys[key.identity] = replace(known, terms=terms)

    def _revoke(self, identity: bytes | None, at: int) -> None:
        if identity and self._keys[identity].revoked_at is None:
            self._keys[identity] = replace(self._keys[identity], revoked_at=at)


def _amended(terms: T, source: T, names: tuple[str, ...]) -> T:
    return replace(
        terms, **{name: it for name, it in msgspec.structs.asdict(source).items() if name in names}
    )
