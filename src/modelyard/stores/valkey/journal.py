"""The changes to keys and teams, as a set of records. The roster follows from it.

Two journals merge by union, so it does not matter which is newer, or whether a change was made on a server
that had forgotten others. In any order of merging:

- The same records give the same roster.
- A key that is revoked stays revoked, and a secret that was rotated away never ends later than it did.
- A record sets only the terms that it changed. Of two that set one term, the later wins.
- A key ends only if it is revoked, or if a later key takes its name.
- A team lasts while a key is in it, so that no key is freed of its team's limits.
- A record is dropped only when later ones leave it no effect, so it does no harm if it comes back.
"""

import itertools
import secrets
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from modelyard.stores.access.audit import differences
from modelyard.stores.access.keys import Change, Roster, StoredKey
from modelyard.stores.access.terms import TeamTerms, Terms

T = TypeVar("T", bound=Terms)
Stamp = tuple[int, int]  # nanoseconds, later than all that its writer knew of; and a random number

_FEW = 500  # records that take a few milliseconds to apply
_GROWTH, _SPARE = 1.5, 1000  # how far the records may outgrow those that have an effect


class Record(Struct, frozen=True, gc=False, omit_defaults=True, forbid_unknown_fields=True):
    stamp: Stamp
    key: StoredKey | None = None  # as the change left it
    team: TeamTerms | None = None
    changed_terms: tuple[str, ...] | None = None  # None if the key or team is new
    secrets_end_at: int | None = None  # of a rotation: when all earlier secrets have ended
    rotated_at: int = 0
    deleted_team: str | None = None


def key_record(stamp: Stamp, old: StoredKey | None, key: StoredKey, at: int = 0) -> Record:
    if old is None:
        return Record(stamp, key)
    record = Record(stamp, key, changed_terms=tuple(differences(old.terms, key.terms)))
    if key.digest == old.digest:
        return record
    end = max((each.ends_at for each in key.former), default=0)
    return replace(record, secrets_end_at=end, rotated_at=at)


def team_record(stamp: Stamp, old: TeamTerms | None, team: TeamTerms) -> Record:
    return Record(stamp, team=team, changed_terms=tuple(differences(old, team)) if old else None)


def is_wasteful(stored: int, needed: int) -> bool:
    """Whether it pays to drop the records that have no effect."""
    return stored > needed * _GROWTH + _SPARE


class Journal:
    def __init__(self, records: Iterable[Record] = ()) -> None:
        """Keeps the records that still have an effect. With many, call it off the event loop."""
        self.records: dict[Stamp, Record] = {}  # oldest first
        self._revision = 0
        self._keys: dict[bytes, StoredKey] = {}  # by identity
        self._named: dict[str, bytes] = {}  # the identity of the last key that was made under each name
        self._teams: dict[str, TeamTerms] = {}
        self._deleted_teams: set[str] = set()
        self._roster: Roster | None = None
        self.extend(reversed(list(_in_effect(records))))
        self._needed = len(self.records)

    @property
    def roster(self) -> Roster:
        if self._roster is None:
            keys = list(self._keys.values())
            gone = self._deleted_teams - {key.terms.team for key in keys if key.revoked_at is None}
            teams = {name: team for name, team in self._teams.items() if name not in gone}
            self._roster = Roster(self._revision, keys, teams)
        return self._roster

    def can_extend(self, records: list[Record]) -> bool:
        """Whether these, in order, are a few that follow all it has. If not, a new journal is due."""
        is_few = len(records) <= _FEW and not is_wasteful(len(self.records) + len(records), self._needed)
        stamps = (self._latest, *(record.stamp for record in records[:_FEW]))
        return is_few and all(one < other for one, other in itertools.pairwise(stamps))

    def extend(self, records: Iterable[Record]) -> None:
        for record in records:
            self.records[record.stamp] = record
            self._apply(record)
            self._revision, self._roster = (self._revision + hash(record.stamp)) % 2**62, None

    def records_of(self, changes: Iterable[Change]) -> list[Record]:
        """For changes that were worked out from the present roster."""
        return list(map(self._record_of, changes, self.new_stamps()))

    def _record_of(self, change: Change, stamp: Stamp) -> Record:
        entry, key, team, deleted_team = change
        if key:
            return key_record(stamp, self._keys.get(key.identity), key, entry.at)
        if team:
            return team_record(stamp, self.roster.teams.get(team.name), team)
        return Record(stamp, deleted_team=deleted_team)

    def records_to_copy(self, roster: Roster) -> list[Record]:
        """For all that another store holds. A team that the journal has keeps its terms."""
        stamps = self.new_stamps()
        teams = (team for team in roster.teams.values() if team.name not in self.roster.teams)
        return [
            *(Record(next(stamps), team=team) for team in teams),
            *(Record(next(stamps), key) for key in roster.keys),
        ]

    def new_stamps(self) -> Iterator[Stamp]:
        start = max(time.time_ns(), self._latest[0] + 1)
        return ((at, secrets.randbits(62)) for at in itertools.count(start))

    @property
    def _latest(self) -> Stamp:
        return next(reversed(self.records), (0, 0))

    def _apply(self, record: Record) -> None:
        if record.key:
            self._apply_to_key(record, record.key)
        elif (team := record.team) and record.changed_terms is not None and team.name in self._teams:
            self._teams[team.name] = _amended(self._teams[team.name], team, record.changed_terms)
        elif team:
            self._teams[team.name] = team
            self._deleted_teams.discard(team.name)
        elif record.deleted_team:
            self._deleted_teams.add(record.deleted_team)

    def _apply_to_key(self, record: Record, key: StoredKey) -> None:
        name, known = key.terms.name, self._keys.get(key.identity)
        if known is None:
            self._keys[key.identity] = key
            if key.revoked_at is None:
                self._revoke(self._named.get(name), key.created_at)
                self._named[name] = key.identity
        elif key.revoked_at:
            self._revoke(key.identity, key.revoked_at)
            if record.changed_terms is not None:  # it was asked for by name, which may be another's by now
                self._revoke(self._named.get(name), key.revoked_at)
        else:
            if (
                record.secrets_end_at is not None and key.digest != known.digest
            ):  # two may record one rotation
                known = known.with_secret(key.digest, key.hint, record.secrets_end_at, record.rotated_at)
            terms = _amended(known.terms, key.terms, record.changed_terms or ())
            self._keys[key.identity] = replace(known, terms=terms)

    def _revoke(self, identity: bytes | None, at: int) -> None:
        if identity and self._keys[identity].revoked_at is None:
            self._keys[identity] = replace(self._keys[identity], revoked_at=at)


def _in_effect(records: Iterable[Record]) -> Iterator[Record]:
    """Newest first, without those that later ones have overwritten."""
    set_later = defaultdict[bytes | str, set[str]](set)  # terms, by key's identity or team's name
    last_rotation: dict[bytes, int] = {}
    with_ended_secrets: set[bytes] = set()  # keys of which no secret before this point works
    made_later: set[str] = set()  # teams
    for record in sorted(records, key=lambda each: each.stamp, reverse=True):
        key, terms = record.key, record.changed_terms
        subject = key.identity if key else record.team.name if record.team else record.deleted_team or ""
        if subject in made_later:
            continue
        if terms is None or (key and key.revoked_at):
            if record.team:
                made_later.add(record.team.name)
            yield record
            continue
        is_in_effect = not set_later[subject].issuperset(terms)
        set_later[subject].update(terms)
        if key and record.secrets_end_at is not None and subject not in with_ended_secrets:
            is_in_effect = True
            if record.secrets_end_at <= last_rotation.setdefault(key.identity, record.rotated_at):
                with_ended_secrets.add(key.identity)
        if is_in_effect:
            yield record


def _amended(terms: T, source: T, names: tuple[str, ...]) -> T:
    return replace(
        terms, **{name: it for name, it in msgspec.structs.asdict(source).items() if name in names}
    )
