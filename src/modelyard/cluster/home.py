"""This machine as a cluster host: its models and activity, in the form that nodes report them."""

import asyncio
import contextlib
import hashlib
import logging
import math
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import cast

import msgspec

from modelyard.base.task import Task
from modelyard.cluster.host import ClusterHost, HostedBackend
from modelyard.cluster.messages import (
    CHANGED_HEADER,
    LONGEST_PROBLEM,
    MOST_MODELS,
    Failure,
    Heartbeat,
    Holdings,
    LogLines,
    ModelOffer,
    Resident,
    write_dialects,
)
from modelyard.cluster.naming.public_ids import ModelIdentity
from modelyard.delivery.backend import Lease, LoadState, PoolLease
from modelyard.kcpps.unload_policy import Lane
from modelyard.local.backends import LocalBackend
from modelyard.local.catalog import Catalog, Entry
from modelyard.local.engines.generation import merges_kwargs
from modelyard.local.identity import missing_file
from modelyard.local.process_specs import ProcessSpec
from modelyard.local.records import describe_log, identity_of
from modelyard.local.status import YardStatus
from modelyard.local.yard import Yard
from modelyard.protocols.call import Call
from modelyard.protocols.dialect import Dialect
from modelyard.protocols.errors import GatewayError

log = logging.getLogger(__name__)


class HomeBackend(LocalBackend, HostedBackend):
    """Answers only while its model has the expected hashes, since the registry learns of an edit later."""

    host: "Home"

    def __init__(self, home: "Home", name: str, expected: ModelIdentity) -> None:
        super().__init__(name, home.yard)
        self.host, self.local_name, self.expected = home, name, expected
        self._confirmed: tuple[Entry | None, object] = None, None  # with the connections to its engine
        self.waiting: list[Task] = []  # for each request that has no lease yet

    @property
    def state(self) -> LoadState:
        state = super().state
        return "loading" if state == "unloaded" and self.task in self.waiting else state

    async def lease(self, call: Call) -> Lease:
        """Its load counts from now on, since other requests choose a machine while the hashes are checked."""
        self.waiting.append(task := call.dialect.task)
        try:
            return await self._confirmed_lease(call)
        finally:
            self.waiting.remove(task)

    async def _confirmed_lease(self, call: Call) -> Lease:
        if (entry := self._entry()) is not self._confirmed[0]:
            await self._confirm(entry)  # or another model might be unloaded for nothing
        entry, lease = self._entry(), await super().lease(call)
        # Its files may have been replaced before this engine read them.
        if self._confirmed != (leased := (entry, cast(PoolLease, lease).pool)):
            with contextlib.ExitStack() as unwanted:
                unwanted.callback(lease.release)
                await self._confirm(entry)
                unwanted.pop_all()
            self._confirmed = leased
        return lease

    def _entry(self) -> Entry:
        return self._yard.entry(self.name, missing_status=503)

    async def _confirm(self, entry: Entry) -> None:
        found = ModelIdentity(*await asyncio.to_thread(identity_of, self.host.yard, entry))
        if not found.meets(self.expected):
            await self.host.describe_again(entry)
            message = f'Model "{self.name}" has just changed on "{self.host.id}". Try again.'
            raise GatewayError(503, "model_changed", message, headers=[(CHANGED_HEADER, b"1")])


class Home(ClusterHost):
    is_home = is_available = True

    def __init__(self, yard: Yard, node_id: str) -> None:
        self.id, self.url, self.records = node_id, "", {}
        self.holdings = b""  # encoded as JSON
        self.yard = yard
        self.on_change: Callable[[ClusterHost], None] = lambda host: None
        self._revision = ""
        self._catalog: Catalog | None = None
        self._described: dict[Entry, ModelOffer | None] = {}
        self._described_at = 0.0
        self._revisions: dict[Entry, str] = {}
        self._were_resident: set[str] = set()
        self._by_key: dict[str, list[Entry]] = {}  # Jinja profiles share a key
        self._backends: dict[str, HomeBackend] = {}
        self._doubted: set[Entry] = set()
        self._refreshing = asyncio.Lock()

    async def check(self) -> None:
        await self.refresh(math.inf)

    async def describe_again(self, entry: Entry) -> None:
        self._doubted.add(entry)
        await self.check()

    async def refresh(self, longest_age: float) -> None:
        """Describe what is new, doubted or awaits a hash, and everything once in a while."""
        async with self._refreshing:
            is_stale = await self.yard.assets.has_replaced_files()
            catalog, known = self.yard.catalog, self._described
            if is_stale or time.monotonic() - self._described_at > longest_age:  # missing files may have come
                self._described_at, known = time.monotonic(), {}
            if self._doubted:
                known = {entry: record for entry, record in known.items() if entry not in self._doubted}
                self._doubted.clear()
            has_changed = await self._update_revisions(catalog, known)
            is_hashed = all(it.model_hash is not None for it in self.records.values())
            if known is self._described and catalog is self._catalog and is_hashed and not has_changed:
                return
            described = await asyncio.to_thread(self._describe, catalog, known)
            await self.yard.retire_outdated()  # before a new hash is offered
            self._described = described
            self._catalog, self._by_key = catalog, {}
            for entry in filter(self._described.get, self._described):
                for spec in entry.processes:
                    self._by_key.setdefault(spec.footprint.key, []).append(entry)
            offers = [*filter(None, described.values()), *_unreadable(catalog)][:MOST_MODELS]
            records = {record.local_id: record for record in offers}
            if self.holdings and records == self.records:
                return
            self.records = {
                name: self.records[name] if self.records.get(name) == it else it
                for name, it in records.items()
            }
            models = list(records.values())
            self._revision = hashlib.sha256(msgspec.json.encode(models)).hexdigest()[:16]
            self.holdings = msgspec.json.encode(Holdings(self.id, self._revision, models))
            self.on_change(self)

    def activity(self) -> Heartbeat:
        entries = self.yard.catalog.entries
        mains = (
            next(iter(entries[name].specs.values()), None) if name in entries else None
            for name in self.records
        )
        waits = [round(self.yard.expected_wait(spec), 1) if spec else 0.0 for spec in mains]
        counts = self.yard.request_counts()
        return Heartbeat(self.id, self._revision, *counts, self.residents(), waits, self.failures())

    def backend(self, record: ModelOffer, name: str) -> HostedBackend:
        if name not in self._backends or self._backends[name].expected != record.identity:
            self._backends[name] = HomeBackend(self, name, record.identity)
        self._backends[name].task = record.main_task(name)
        return self._backends[name]

    def residents(self) -> dict[str, Resident]:
        keys = self.yard.active_keys()
        found = {entry.id: self._resident(entry) for key in keys for entry in self._by_key.get(key, ())}
        return {name: resident for name, resident in found.items() if resident.states}

    def failures(self) -> dict[str, Failure]:
        return {
            entry.id: Failure(event.kind, event.at, event.message[:LONGEST_PROBLEM])
            for key, event in self.yard.supervisor.failures.items()
            for entry in self._by_key.get(key, ())
        }

    def work(self) -> int:
        return sum(self.yard.request_counts())

    def expected_loads(self) -> Iterable[Task]:
        return (task for backend in self._backends.values() for task in backend.waiting)

    async def status(self) -> YardStatus:
        return await self.yard.status()

    async def logs(self, name: str, after: int) -> LogLines:
        return LogLines(**describe_log(self.yard, name, after))

    async def load(self, name: str, unload_first: Collection[Lane] = ()) -> None:
        await self.yard.load(name, unload_first)

    async def unload(self, lanes: Collection[Lane], name: str | None = None) -> None:
        await self.yard.unload(lanes, name)

    async def _update_revisions(self, catalog: Catalog, known: Mapping[Entry, ModelOffer | None]) -> bool:
        """True if any changed. The asset index watches the files of an idle `.kcpps`."""
        residents = self.residents().keys()
        active, self._were_resident = self._were_resident | residents, set(residents)
        entries, old = catalog.entries.values(), self._revisions
        due = [it for it in entries if it not in known or it not in old or it.id in active or not it.config]
        new = await self.yard.revisions(due)
        self._revisions = {entry: new.get(entry) or old[entry] for entry in entries}
        return self._revisions != old

    def _resident(self, entry: Entry) -> Resident:
        every_state = {task: self.yard.state_of(spec) for task, spec in entry.specs.items()}
        states: dict[Task, LoadState] = {task: it for task, it in every_state.items() if it != "unloaded"}
        idle = (self.yard.idle_seconds(entry.specs[task]) for task in states)
        return Resident(states, round(min(idle, default=0.0), 1))

    def _describe(
        self, catalog: Catalog, known: Mapping[Entry, ModelOffer | None]
    ) -> dict[Entry, ModelOffer | None]:
        described: dict[Entry, ModelOffer | None] = {}
        for entry in list(catalog.entries.values())[:MOST_MODELS]:
            record = known.get(entry)
            if entry not in known or (record and record.model_hash is None):
                try:
                    record = _record(self.yard, entry)
                except (ValueError, OSError) as error:  # such as from a network drive that has gone
                    log.warning("Model %a is not offered to the cluster: %s.", entry.id, error)
                    record = None
            extra_ids = entry.config.extra_ids if entry.config else ()
            served = tuple(name for name in extra_ids if catalog.names.get(name) is entry)
            described[entry] = record and msgspec.structs.replace(
                record, revision=self._revisions[entry], served_names=served
            )
        return described


def _record(yard: Yard, entry: Entry) -> ModelOffer:
    config, card = entry.config, entry.card
    config_hash, model_hash = identity_of(yard, entry)
    problem = missing_file(entry)
    record = ModelOffer(
        local_id=entry.id,
        backend_mode=entry.family,
        dialects={task: _dialects(spec, task) for task, spec in entry.specs.items()},
        config_hash=config_hash,
        model_hash=model_hash,
        asset_state=yard.assets.describe(entry.needs)["asset_state"],
        problem=problem and _shortened(problem),
        size=entry.size,
        is_listed_as_text="text" in entry.tasks,
        context=card.context_window,
        max_output_tokens=card.max_output_tokens,
        capabilities=card.capabilities,
        labels=card.labels,
        billions_of_parameters=card.billions_of_parameters,
        loras=card.loras,
    )
    if config is not None:
        image = config.model_for("image")
        record = msgspec.structs.replace(
            record,
            filename=config.file.name,
            created=max(int(config.mtime), 0),
            image_id=config.image_id,
            image_filename=(image and image.name) or None,
            served_names=config.extra_ids,
            merges_kwargs=merges_kwargs(config),
            is_listed_as_text=config.is_listed_as_text,
            lists_image_unloaded=config.is_listed_as_image(entry.family, is_loaded=False),  # type: ignore[arg-type]
        )
    return _in_bounds(record)


def _unreadable(catalog: Catalog) -> Iterator[ModelOffer]:
    for name in sorted(catalog.invalid.keys() - catalog.entries.keys()):
        problem = _shortened(catalog.invalid[name].problems[0].located)
        with contextlib.suppress(ValueError):
            yield _in_bounds(ModelOffer(name, "", {}, "", "", problem=problem, is_listed_as_text=False))


def _shortened(problem: str) -> str:
    return problem.encode(errors="replace").decode()[:LONGEST_PROBLEM]


def _in_bounds(record: ModelOffer) -> ModelOffer:
    """Raises ValueError. A master refuses the whole list for one record that is out of bounds."""
    return msgspec.json.decode(msgspec.json.encode(record), type=ModelOffer)


def _dialects(spec: ProcessSpec, task: Task) -> str:
    try:
        return write_dialects(spec.contract(Call(Dialect("", task), "POST", "/", {}, b"")))
    except GatewayError:
        return ""
