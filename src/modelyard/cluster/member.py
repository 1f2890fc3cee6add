"""What a master and a slave have in common. Lives as long as the process."""

import asyncio
import logging
from abc import ABC, abstractmethod
from collections.abc import Collection, Coroutine, Mapping, Sequence
from typing import Any

from modelyard.cluster.documents import note_document
from modelyard.cluster.home import Home
from modelyard.cluster.host import ClusterHost
from modelyard.cluster.listing import describe_status
from modelyard.cluster.messages import LogLines
from modelyard.config.specs import Config
from modelyard.delivery.model import Model, ModelSource
from modelyard.kcpps.unload_policy import Lane
from modelyard.local.records import describe_models
from modelyard.local.yard import Yard
from modelyard.protocols.errors import GatewayError

log = logging.getLogger(__name__)

_REFRESH_SECONDS = 0.25


class Member(ABC):
    def __init__(self, yard: Yard, config: Config) -> None:
        self.yard = yard
        self.document = config.document
        self.home = Home(yard, config.document.cluster.name)
        self._tasks: set[asyncio.Task[None]] = set()

    async def start(self, config: Config) -> None:
        """Raises UserError."""
        if config.file:
            await asyncio.to_thread(note_document, config.document.cluster.role, config.file)
        await self.refresh_home()
        self._spawn(self._watch_home())
        self.adopt(config)

    def adopt(self, config: Config) -> None:
        """At start, and at each reload that was accepted."""
        self.document = config.document
        self.home.url = config.document.cluster.public_url

    def sources(
        self, config: Config, aliases: Mapping[str, Model]
    ) -> tuple[Mapping[str, Model], ModelSource]:
        """The aliases and the operator's own models, as requests are to find them."""
        return aliases, self.yard

    async def load(self, name: str, unload_first: Collection[Lane] = (), node_id: str | None = None) -> None:
        await self._host(node_id or self.home.id).load(name, unload_first)

    async def unload(
        self, lanes: Collection[Lane], name: str | None = None, node_id: str | None = None
    ) -> None:
        await self._host(node_id or self.home.id).unload(lanes, name)

    async def logs(self, name: str, after: int, node_id: str | None = None) -> tuple[ClusterHost, LogLines]:
        host = self._host(node_id or self.home.id)
        return host, await host.logs(name, after)

    def exporter(self, name: str) -> tuple[ClusterHost, str]:
        """The machine that exports a model, and its ID there."""
        return self.home, name

    def choose_image_model(self, name: str) -> None:  # noqa: B027 - one machine's choice is what it loaded
        """Make it the model for images that name none."""

    async def describe_models(self) -> list[dict[str, Any]]:
        return [{**fields, "node_id": self.home.id} for fields in await describe_models(self.yard)]

    @property
    def hosts(self) -> Sequence[ClusterHost]:
        return [self.home]

    async def stop(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    @abstractmethod
    def describe_nodes(self) -> list[dict[str, Any]]:
        """The machines that this one knows, itself first."""

    async def describe_runtimes(self) -> list[dict[str, Any]]:
        """`describe_nodes`, with what each machine is doing now."""
        described = self.describe_nodes()
        statuses = await asyncio.gather(*(describe_status(host, self.public_id) for host in self.hosts))
        return [node | status for node, status in zip(described, statuses, strict=True)]

    def public_id(self, host: ClusterHost, local_id: str) -> str:
        return local_id

    async def refresh_home(self) -> None:
        await self.home.refresh(self.document.cluster.sync_interval)

    def _host(self, node_id: str) -> ClusterHost:
        for host in self.hosts:
            if host.id == node_id:
                return host
        raise GatewayError(404, "node_not_found", "There is no such node. `modelyard nodes` lists them.")

    async def _watch_home(self) -> None:
        while True:
            await asyncio.sleep(_REFRESH_SECONDS)
            await self.refresh_home()

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        def forget(task: asyncio.Task[None]) -> None:
            self._tasks.discard(task)
            if not task.cancelled() and (error := task.exception()):
                log.error("The cluster's upkeep failed unexpectedly.", exc_info=error)

        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(forget)
        return task
