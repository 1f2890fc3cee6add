"""Local engines as backends."""

from __future__ import annotations

import asyncio
from typing import TYPE_CHECKING

from modelyard.delivery.backend import Backend, Contract, Lease, LoadState
from modelyard.local.catalog import Entry
from modelyard.local.parts import Part
from modelyard.local.revisions import revisions_of
from modelyard.protocols.call import Call
from modelyard.protocols.dialect import cannot_serve
from modelyard.protocols.errors import GatewayError

if TYPE_CHECKING:
    from modelyard.local.yard import Yard


class LocalBackend(Backend):
    """Stands for a name, whatever file has it at the moment."""

    is_private = is_local = True

    def __init__(self, name: str, yard: Yard) -> None:
        self.name = name
        self._yard = yard

    @property
    def longest_silence(self) -> float:  # type: ignore[override]
        return self._yard.limits.silence_timeout

    def contract(self, call: Call) -> Contract:
        return self._part_for(call).contract(call)

    async def lease(self, call: Call) -> Lease:
        part = self._part_for(call)
        if call.dialect.task == "embeddings" and not self._has_read_its_model(part):
            # Only the file tells a reranker from an embedder, and the call was prepared without it.
            if part.needs:
                await self._yard.supervisor.fetch(part)
            await asyncio.to_thread(part.read_files)
            if call.dialect.inexpressible(call, part.contract(call).target()):
                raise cannot_serve(call)
        lease = await self._yard.supervisor.lease(part)
        self._yard.note_use(part, call.dialect.task)
        return lease

    @property
    def state(self) -> LoadState:
        part = self._main_part()
        return self._yard.state_of(part) if part else "unloaded"

    async def revision(self) -> str:
        entry = self._yard.catalog.names.get(self.name)
        return (await revisions_of(self._yard, [entry]))[entry] if entry else ""

    def expected_wait(self) -> float:
        part = self._main_part()
        return self._yard.supervisor.expected_wait(part.load) if part else 0.0

    def warm(self) -> None:
        if (part := self._main_part()) and self._yard.state_of(part) == "unloaded":
            self._yard.load_in_background([part])

    def _has_read_its_model(self, part: Part) -> bool:
        """Until it is loaded, its file may have come or been replaced since the folder was read."""
        return self._yard.state_of(part) == "loaded" and not self._yard.entry(self.name).awaits_header

    def _main_part(self) -> Part | None:
        entry = self._yard.catalog.names.get(self.name)
        if entry is None:
            return None
        is_image_id = entry.config is not None and entry.config.image_id == self.name
        return entry.parts.get("image") if is_image_id else next(iter(entry.parts.values()), None)

    def _part_for(self, call: Call) -> Part:
        entry = self._yard.entry(self.name, missing_status=503)
        part = entry.parts.get(call.dialect.task) or _lone_engine_for(entry, call)
        if part is None:
            raise entry.refusal(call.dialect.task)
        return part


class RunningBackend(Backend):
    """Reaches an engine only while it runs: no queue, no load, and no effect on what is unloaded next."""

    is_private = is_local = True

    def __init__(self, part: Part, yard: Yard) -> None:
        self.name = part.load.config_id
        self.longest_silence = yard.limits.silence_timeout
        self._part = part
        self._yard = yard

    def contract(self, call: Call) -> Contract:
        return self._part.contract(call)

    async def lease(self, call: Call) -> Lease:
        lease = self._yard.supervisor.borrow(self._part)
        if lease is None:
            raise GatewayError(503, "model_not_loaded", f'Model "{self.name}" is no longer loaded.')
        return lease


def _lone_engine_for(entry: Entry, call: Call) -> Part | None:
    """Some operations belong to no one task: an embedding model tokenizes too."""
    if entry.family not in ("llama_sdcpp", "vllm"):
        return None  # these offer every route whatever they have loaded
    return next((part for part in entry.processes if call.dialect.name in part.contract(call).paths), None)
