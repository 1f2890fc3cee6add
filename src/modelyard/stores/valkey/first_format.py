"""Turns the hash `keys`, which held the keys and teams before there was a journal, into records.

Its fields are `revision`, `count`, `key:N`, `revoked:N`, `team:NAME`, and `name:NAME`, which has the N of the
active key. The hash `keys-migrated` is that hash as the journal has it. So whatever a replica that is not
upgraded yet changes shows as a difference between the two.
"""

import zlib
from collections.abc import Iterator, Mapping

import msgspec
from msgspec.structs import replace

from modelyard.stores.access.keys import StoredKey
from modelyard.stores.access.terms import TeamTerms
from modelyard.stores.valkey.connection import Valkey
from modelyard.stores.valkey.journal import Journal, Record, key_record, team_record

Fields = Mapping[bytes, bytes]


def first_records(valkey: Valkey, fields: Fields, changes: int) -> list[Record]:
    """The same for every replica, and earlier than any change, so that migrating again undoes nothing.

    `changes` is the length of the audit log. Of two snapshots, the one with more must win. For a key that is
    the first record which makes it, and for a team the last.
    """
    keys = enumerate(_keys(valkey, fields).values())
    return [
        *(Record((-changes, place << 32 | _checksum(key)), key=key) for place, key in keys),
        *(
            Record((changes + 1, place << 32 | _checksum(team)), team=team)
            for place, (_, team) in enumerate(sorted(_teams(valkey, fields).items()))
        ),
    ]


def later_records(valkey: Valkey, fields: Fields, migrated: Fields, journal: Journal) -> Iterator[Record]:
    stamps = journal.new_stamps()
    old_keys, old_teams, teams = _keys(valkey, migrated), _teams(valkey, migrated), _teams(valkey, fields)
    for identity, key in _keys(valkey, fields).items():
        if key != (old := old_keys.get(identity)):
            yield key_record(next(stamps), old, key)
    for name, team in teams.items():
        if team != old_teams.get(name):
            yield team_record(next(stamps), old_teams.get(name), team)
    for name in old_teams.keys() - teams.keys():
        yield Record(next(stamps), deleted_team=name)


def _keys(valkey: Valkey, fields: Fields) -> dict[bytes, StoredKey]:
    keys = {}
    for number in range(1, int(fields.get(b"count", 0)) + 1):
        key = valkey.decode(fields.get(b"key:%d" % number, b""), StoredKey)
        revoked_at = fields.get(b"revoked:%d" % number)
        keys[key.identity] = replace(key, revoked_at=int(revoked_at)) if revoked_at else key
    return keys


def _teams(valkey: Valkey, fields: Fields) -> dict[str, TeamTerms]:
    teams = (valkey.decode(it, TeamTerms) for name, it in fields.items() if name.startswith(b"team:"))
    return {team.name: team for team in teams}


def _checksum(value: object) -> int:
    return zlib.crc32(msgspec.msgpack.encode(value))
