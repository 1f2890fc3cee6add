"""Which machines hold which models, by public name. A change costs only the models that it touches."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable, Container, Iterator, Mapping
from typing import NamedTuple

from modelyard.cluster.host import ClusterHost, HostedBackend
from modelyard.cluster.messages import ModelOffer
from modelyard.cluster.naming.public_ids import ModelIdentity

# From a local ID, its holders' identities and a test of whether a name is in use, to each holder's public ID.
Naming = Callable[[str, Mapping[str, ModelIdentity], Callable[[str], bool]], Mapping[str, str]]

_LONGEST_STRETCH = 0.002  # of work between two requests


class Holding(NamedTuple):
    host: ClusterHost
    record: ModelOffer


def image_name(public_id: str, record: ModelOffer) -> str | None:
    return record.image_id and public_id + record.image_id.removeprefix(record.local_id)


class Registry:
    def __init__(self, naming: Naming) -> None:
        self.groups: dict[str, list[Holding]] = {}  # by public ID; this machine first, then by node ID
        self.reserved: Container[str] = ()  # names that no indexed ID may take
        self.version = 0  # moves when a name changes its meaning
        self.epoch = 0  # moves with it, and when a machine or a model comes up or goes down
        self._naming = naming
        self._noted: dict[ClusterHost, Mapping[str, ModelOffer]] = {}
        self._holders: defaultdict[str, dict[ClusterHost, ModelOffer]] = defaultdict(dict)  # by local ID
        self._public_ids: dict[str, dict[ClusterHost, str]] = {}  # by local ID
        # Image IDs and served names, each with the public IDs that have it. The first one counts.
        self._other_names: defaultdict[str, dict[str, None]] = defaultdict(dict)
        self._unsettled: set[str] = set()

    def note(self, host: ClusterHost) -> None:
        """Take in the host's records. They have their names after `settle`."""
        old, new = self._noted.pop(host, {}), host.records
        if new:
            self._noted[host] = new
        for local_id in old.keys() - new.keys():
            del self._holders[local_id][host]
            self._unsettled.add(local_id)
        for local_id, record in new.items():
            if old.get(local_id) is not record:
                self._holders[local_id][host] = record
                self._unsettled.add(local_id)

    def note_new_meanings(self) -> None:
        self.version += 1
        self.epoch += 1

    async def settle(self) -> bool:
        """Whether anything changed."""
        had_work, rest_at = bool(self._unsettled), time.monotonic() + _LONGEST_STRETCH
        for local_id in sorted(self._unsettled):
            if local_id in self._unsettled:
                self._unsettled.remove(local_id)
                self._regroup(local_id)
            if time.monotonic() > rest_at:
                await asyncio.sleep(0)
                rest_at = time.monotonic() + _LONGEST_STRETCH
        return had_work

    def public_id(self, host: ClusterHost, local_id: str) -> str | None:
        """None while it waits for a hash."""
        return self._public_ids.get(local_id, {}).get(host)

    def holdings(self, name: str) -> list[Holding]:
        return self.groups.get(self._group_of(name), [])

    def backends(self, name: str) -> list[HostedBackend]:
        public_id = self._group_of(name)
        return [
            host.backend(record, _local_name(name, public_id, record))
            for host, record in self.groups.get(public_id, ())
        ]

    def names_of(self, public_id: str) -> Iterator[str]:
        """The ID, and the served names that mean it."""
        yield public_id
        served = self.groups[public_id][0].record.served_names
        yield from (name for name in served if name != public_id and self._group_of(name) == public_id)

    def _group_of(self, name: str) -> str:
        return name if name in self.groups else next(iter(self._other_names.get(name, ())), name)

    def _is_taken(self, name: str) -> bool:
        return name in self._holders or name in self._other_names or name in self.reserved

    def _regroup(self, local_id: str) -> None:
        for public_id in set(self._public_ids.pop(local_id, {}).values()):
            for name in _other_names(public_id, self.groups.pop(public_id)):
                del self._other_names[name][public_id]
                if not self._other_names[name]:
                    del self._other_names[name]
        self.note_new_meanings()
        holders = sorted(self._holders[local_id].items(), key=lambda it: (not it[0].is_home, it[0].id))
        if not holders:
            del self._holders[local_id]
            return
        # Nobody waits for the hash of a machine that is away.
        hashed = {record.config_hash for _, record in holders if record.model_hash is not None}
        identities = {
            host.id: ModelIdentity(record.config_hash, record.model_hash)
            for host, record in holders
            if host.is_available or record.model_hash is not None or record.config_hash not in hashed
        }
        assigned = self._naming(local_id, identities, self._is_taken)
        self._public_ids[local_id] = {host: assigned[host.id] for host, _ in holders if host.id in assigned}
        for host, record in holders:
            if host.id in assigned:
                self.groups.setdefault(assigned[host.id], []).append(Holding(host, record))
        for public_id in dict.fromkeys(assigned.values()):
            for name in _other_names(public_id, self.groups[public_id]):
                self._other_names[name][public_id] = None


def _other_names(public_id: str, group: list[Holding]) -> set[str]:
    names = (name for _, record in group for name in (image_name(public_id, record), *record.served_names))
    return set(filter(None, names))


def _local_name(name: str, public_id: str, record: ModelOffer) -> str:
    if name == public_id:
        return record.local_id
    return name if name in record.served_names else record.image_id or record.local_id
