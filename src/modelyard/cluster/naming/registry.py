"""Which machines hold which models, by public name. A change costs only the models that it touches."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Container, Iterator, Mapping
from copy import copy
from functools import partial
from typing import NamedTuple

from modelyard.cluster.host import ClusterHost, HostedBackend
from modelyard.cluster.messages import ModelOffer
from modelyard.cluster.naming.public_ids import PublicIds

_LONGEST_STRETCH = 0.002  # of work between two requests


class Holding(NamedTuple):
    host: ClusterHost
    record: ModelOffer


def image_name(public_id: str, record: ModelOffer) -> str | None:
    return record.image_id and public_id + record.image_id.removeprefix(record.local_id)


class _Names(NamedTuple):
    """What each name means. A value in these is replaced and never changed, so a shallow copy stays true."""

    groups: dict[str, list[Holding]]  # by public ID; this machine first, then by node ID
    public_ids: dict[str, dict[str, list[ClusterHost]]]  # by local ID, the oldest first
    offers: dict[str, tuple[str, ...]]  # image IDs and served names, each with the public IDs that offer it
    owners: dict[str, str]  # and with the one that it means


class Registry:
    """Works out names in a draft, which clients see only once `store` has returned."""

    def __init__(self, store: Callable[[], Awaitable[None]]) -> None:
        self.ids = PublicIds()
        self.reserved: Container[str] = ()  # names that no indexed ID may take
        self.version = 0  # moves when a name changes its meaning
        self.epoch = 0  # moves with it, and when a machine or a model comes up or goes down
        self._store = store
        self._noted: dict[ClusterHost, Mapping[str, ModelOffer]] = {}
        self._holders: defaultdict[str, dict[ClusterHost, ModelOffer]] = defaultdict(dict)  # by local ID
        self._draft, self._shown = _Names({}, {}, {}, self.ids.other_names), _Names({}, {}, {}, {})
        self._names_to_give: set[str] = set()
        self._unsettled: set[str] = set()
        self._unshown: set[str] = set()  # the names that noted changes touch
        self._settling = asyncio.Lock()

    @property
    def groups(self) -> Mapping[str, list[Holding]]:
        return self._shown.groups

    def recall(self, ids: PublicIds) -> None:
        """Before anything is noted."""
        self.ids, self._draft = ids, self._draft._replace(owners=ids.other_names)

    def note(self, host: ClusterHost) -> None:
        """Take in the host's records. They have their names after `settle`."""
        old, new = self._noted.pop(host, {}), host.records
        if new:
            self._noted[host] = new
        for local_id in old.keys() - new.keys():
            del self._holders[local_id][host]
            self._unshown.add(local_id)
            self._unsettled.add(local_id)
        for local_id, record in new.items():
            # Who waits for a hash depends on whether its machine is up.
            if old.get(local_id) is not record or record.model_hash is None:
                self._holders[local_id][host] = record
                self._unshown.update((local_id, *_other_names(local_id, [Holding(host, record)])))
                self._unsettled.add(local_id)

    def note_new_meanings(self) -> None:
        self.version += 1
        self.epoch += 1

    async def settle(self) -> None:
        async with self._settling:
            await self._work_out_names()
            if self._unshown:
                await self._store()
                self._shown = _Names._make(map(copy, self._draft))
                if not self._unsettled:  # or more was noted meanwhile
                    self._unshown.clear()
                self.note_new_meanings()

    def public_id(self, host: ClusterHost, local_id: str) -> str | None:
        """None while it waits for a hash, and for a broken copy of a working model."""
        assigned = self._shown.public_ids.get(local_id, {})
        return next((public_id for public_id, hosts in assigned.items() if host in hosts), None)

    def is_former(self, public_id: str) -> bool:
        """Whether it still works, although its holders have come to share an older ID."""
        host, record = self.groups[public_id][0]
        return self.public_id(host, record.local_id) != public_id

    def is_awaited(self, name: str) -> bool:
        """Whether a machine has a model of this name, which gets its ID once it is hashed and stored."""
        return name in self._unshown or any(
            it.model_hash is None for it in self._holders.get(name, {}).values()
        )

    def holdings(self, name: str) -> list[Holding]:
        public_id = self._group_of(name)
        group = self.groups.get(public_id, [])
        # On a machine where another config has the same served name, it does not reach this model.
        serving = [it for it in group if name in it.record.served_names] if name != public_id else []
        return serving or group

    def backends(self, name: str) -> list[HostedBackend]:
        public_id = self._group_of(name)
        return [
            host.backend(record, _local_name(name, public_id, record)) for host, record in self.holdings(name)
        ]

    def names_of(self, public_id: str) -> Iterator[str]:
        """Those to advertise: the ID, and the served names that mean it."""
        if not self.is_former(public_id):
            yield public_id
        served = self.groups[public_id][0].record.served_names
        yield from (name for name in served if name != public_id and self._group_of(name) == public_id)

    def _group_of(self, name: str) -> str:
        if name in self.groups:
            return name
        offering, owner = self._offering(name, self._shown), self._shown.owners.get(name)
        return owner if owner and owner in offering else next(iter(offering), name)

    def _offering(self, name: str, names: _Names) -> tuple[str, ...]:
        """The public IDs that an image ID or a served name could mean."""
        is_an_id = name in names.groups or (name in self._holders and name not in names.owners)
        return () if is_an_id else names.offers.get(name, ())

    async def _work_out_names(self) -> None:
        rest_at = time.monotonic() + _LONGEST_STRETCH
        while self._unsettled:
            for local_id in sorted(self._unsettled):
                self._unsettled.remove(local_id)
                self._regroup(local_id)
                if time.monotonic() > rest_at:
                    await asyncio.sleep(0)
                    rest_at = time.monotonic() + _LONGEST_STRETCH
        while self._names_to_give:  # real IDs come first
            name = self._names_to_give.pop()
            self.ids.give_other_name(name, self._offering(name, self._draft))

    def _is_taken(self, local_id: str, name: str) -> bool:
        """A model may have its own name, unless another already answers to it."""
        if owner := self.ids.other_names.get(name):
            records = self._holders.get(self.ids.local_id(owner) or owner, {})
            if name in _other_names(owner, [Holding(*each) for each in records.items()]):
                return True
        return name != local_id and (
            name in self._holders or name in self._draft.offers or name in self.reserved
        )

    def _regroup(self, local_id: str) -> None:
        groups, public_ids, offers, _ = self._draft
        self._names_to_give.add(local_id)
        for public_id in public_ids.pop(local_id, {}):
            self._names_to_give.add(public_id)
            for name in _other_names(public_id, groups.pop(public_id)):
                self._names_to_give.add(name)
                if rest := tuple(it for it in offers.pop(name) if it != public_id):
                    offers[name] = rest
        holdings = {
            host.id: Holding(host, record)
            for host, record in sorted(
                self._holders[local_id].items(), key=lambda it: (not it[0].is_home, it[0].id)
            )
        }
        if not holdings:
            del self._holders[local_id]
            return
        assigned = self.ids.assign(
            local_id,
            {node: it.record.identity for node, it in holdings.items() if not it.record.problem},
            partial(self._is_taken, local_id),
            away={node for node, it in holdings.items() if not it.host.is_available},
            broken=[node for node, it in holdings.items() if it.record.problem],
        )
        public_ids[local_id] = {}
        for public_id, nodes in assigned.items():
            group = groups[public_id] = [holdings[node] for node in nodes]
            public_ids[local_id][public_id] = [host for host, _ in group]
            for name in _other_names(public_id, group):
                self._names_to_give.add(name)
                offers[name] = (*offers.get(name, ()), public_id)


def _other_names(public_id: str, group: list[Holding]) -> set[str]:
    names = (name for _, record in group for name in (image_name(public_id, record), *record.served_names))
    return set(filter(None, names))


def _local_name(name: str, public_id: str, record: ModelOffer) -> str:
    if name == public_id:
        return record.local_id
    return name if name in record.served_names else record.image_id or record.local_id
