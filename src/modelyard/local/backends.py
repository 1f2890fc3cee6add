"""Local engines as backends."""

import asyncio
from collections.abc import Collection, Iterable
from typing import Protocol

from modelyard.base.task import Task
from modelyard.config.schema.local import Limits
from modelyard.delivery.backend import Backend, Contract, Lease, LoadState
from modelyard.local.catalog import Catalog, Entry
from modelyard.local.process_specs import ProcessSpec
from modelyard.protocols.call import Call
from modelyard.protocols.dialect import cannot_serve
from modelyard.protocols.errors import GatewayError


class Engines(Protocol):
    """What a backend needs of the yard."""

    catalog: Catalog
    limits: Limits

    def entry(self, name: str, missing_status: int = 404) -> Entry: ...
    def state_of(self, spec: ProcessSpec) -> LoadState: ...
    def expected_wait(self, spec: ProcessSpec) -> float: ...
    def borrow(self, spec: ProcessSpec) -> Lease | None: ...
    def load_in_background(self, specs: Collection[ProcessSpec]) -> None: ...
    async def fetch(self, spec: ProcessSpec) -> None: ...
    async def lease(self, spec: ProcessSpec, tasks: Iterable[Task], idle_unload: float | None) -> Lease: ...
    async def revisions(self, entries: Iterable[Entry]) -> dict[Entry, str]: ...


class LocalBackend(Backend):
    """Looks up its name on every call, so it follows edits to the file."""

    is_private = is_local = True

    def __init__(self, name: str, yard: Engines) -> None:
        self.name = name
        self._yard = yard

    @property
    def longest_silence(self) -> float:  # type: ignore[override]
        return self._yard.limits.silence_timeout

    def contract(self, call: Call) -> Contract:
        return self._spec_for(call).contract(call)

    async def lease(self, call: Call) -> Lease:
        spec = self._spec_for(call)
        if call.dialect.task == "embeddings" and not self._has_read_its_model(spec):
            # Only the file tells a reranker from an embedder, and the call was prepared without it.
            if spec.needs:
                await self._yard.fetch(spec)
            await asyncio.to_thread(spec.read_files)
            if call.dialect.inexpressible(call, spec.contract(call).target()):
                raise cannot_serve(call)
        return await self._yard.lease(spec, (call.dialect.task,), call.idle_unload)

    @property
    def state(self) -> LoadState:
        spec = self._main_spec()
        return self._yard.state_of(spec) if spec else "unloaded"

    async def revision(self) -> str:
        entry = self._yard.catalog.names.get(self.name)
        return (await self._yard.revisions([entry]))[entry] if entry else ""

    def expected_wait(self) -> float:
        spec = self._main_spec()
        return self._yard.expected_wait(spec) if spec else 0.0

    def warm(self) -> None:
        if (spec := self._main_spec()) and self._yard.state_of(spec) == "unloaded":
            self._yard.load_in_background([spec])

    def _has_read_its_model(self, spec: ProcessSpec) -> bool:
        """Whether the model's header is current. Until a load, its file may have arrived or changed."""
        return self._yard.state_of(spec) == "loaded" and not self._yard.entry(self.name).awaits_header

    def _main_spec(self) -> ProcessSpec | None:
        entry = self._yard.catalog.names.get(self.name)
        if entry is None:
            return None
        is_image_id = entry.config is not None and entry.config.image_id == self.name
        return entry.specs.get("image") if is_image_id else next(iter(entry.specs.values()), None)

    def _spec_for(self, call: Call) -> ProcessSpec:
        entry = self._yard.entry(self.name, missing_status=503)
        spec = entry.specs.get(call.dialect.task) or _lone_engine_for(entry, call)
        if spec is None:
            raise entry.refusal(call.dialect.task)
        return spec


class RunningBackend(Backend):
    """Reaches an engine only while it runs: no queue, no load, and no effect on what is unloaded next."""

    is_private = is_local = True

    def __init__(self, spec: ProcessSpec, yard: Engines) -> None:
        self.name = spec.footprint.config_id
        self.longest_silence = yard.limits.silence_timeout
        self._spec = spec
        self._yard = yard

    def contract(self, call: Call) -> Contract:
        return self._spec.contract(call)

    async def lease(self, call: Call) -> Lease:
        lease = self._yard.borrow(self._spec)
        if lease is None:
            raise GatewayError(503, "model_not_loaded", f'Model "{self.name}" is no longer loaded.')
        return lease


def _lone_engine_for(entry: Entry, call: Call) -> ProcessSpec | None:
    """Some operations belong to no one task: an embedding model tokenizes too."""
    if entry.family not in ("llama_sdcpp", "vllm"):
        return None  # these offer every route whatever they have loaded
    return next((spec for spec in entry.processes if call.dialect.name in spec.contract(call).paths), None)
