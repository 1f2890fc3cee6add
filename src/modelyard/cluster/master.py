"""The machine that clients call: it keeps the registry, and routes to its own engines and its nodes'.

Invariant: a request meant for one's own machines never goes to a provider because a node is away. A node
keeps its models while it is away, across the master's restarts too, and a name that any machine has is found
here even when nothing can answer to it. A name is stored before any client sees it, so a crash undoes none.
`naming/public_ids.py` has the invariants on what a name means.
"""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from modelyard.base.files import write_atomically
from modelyard.base.folders import state_folder
from modelyard.base.problems import UserError, nearest
from modelyard.base.task import Task
from modelyard.cluster.files.peers import MastersPeers
from modelyard.cluster.host import ClusterHost, HostedBackend
from modelyard.cluster.link import Link
from modelyard.cluster.listing import describe_cluster_models, describe_host
from modelyard.cluster.member import Member
from modelyard.cluster.messages import Holdings, LogLines, Registration
from modelyard.cluster.naming import known_nodes, recipes
from modelyard.cluster.naming.public_ids import PublicIds
from modelyard.cluster.naming.registry import Registry
from modelyard.cluster.node import Node
from modelyard.cluster.node_backend import NodeBackend
from modelyard.cluster.source import ClusterModels
from modelyard.config.schema.cluster import node_address
from modelyard.config.specs import Config
from modelyard.delivery.model import Model, ModelSource
from modelyard.kcpps.unload_policy import Lane
from modelyard.local.yard import Yard, takes_any_model
from modelyard.protocols.call import Call
from modelyard.protocols.errors import GatewayError

log = logging.getLogger(__name__)

_SECONDS_FOR_FIRST_ANSWERS = 1.0


class Master(Member):
    """Also the gateway's source of the models that run on the operator's own machines."""

    def __init__(self, yard: Yard, config: Config) -> None:
        super().__init__(yard, config)
        settings = config.document.cluster
        self.registry = Registry(self._store_names)
        self.models = ClusterModels(self.registry)
        self.nodes: dict[Node, asyncio.Task[None]] = {}
        self._folder = settings.store_dir or state_folder() / "cluster"
        self._ids_file = self._folder / "public-ids.json"
        self._nodes_file = self._folder / known_nodes.FILE_NAME
        self._recalled: dict[str, Holdings] = {}  # by URL, from that file until the nodes are made
        self._chosen_image: str | None = None
        self._claim = FileLock(self._folder / "master.lock", timeout=0, thread_local=False)
        self._saved: dict[Path, bytes] = {}
        self._followed = 0  # the registry's version
        self._has_news = asyncio.Event()
        self._problems: dict[str, str] = {}
        self.home.on_change = self.note_holdings
        yard.assets.peers = MastersPeers(self.links)

    async def start(self, config: Config) -> None:
        await asyncio.to_thread(self._claim_folder)
        self.registry.recall(await asyncio.to_thread(PublicIds.read, self._ids_file))
        self._saved[self._ids_file] = self.registry.ids.encode()
        self._recalled = await asyncio.to_thread(known_nodes.read_known_nodes, self._nodes_file)
        await super().start(config)
        # IDs are given out once all real names are known, and the first client finds every model.
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_SECONDS_FOR_FIRST_ANSWERS):
                for node in self.nodes:
                    await node.has_been_tried.wait()
        await self._settle()
        self._spawn(self._keep_settled())

    async def stop(self) -> None:
        await super().stop()
        self._claim.release()

    def adopt(self, config: Config) -> None:
        super().adopt(config)
        settings = config.document.cluster
        self.fetching = asyncio.Semaphore(settings.sync_concurrency)
        self.registry.reserved = self._aliases = config.models
        self.models.use_cards(config.local_cards)
        known = {(node.url, node.link.token): node for node in self.nodes}
        wanted = [
            known.get((url, settings.secret)) or Node(Link(url, settings.secret), self, NodeBackend)
            for url in settings.slave_urls
        ]
        # A new token makes new nodes of the same machines.
        held = {node_address(url): it for url, it in (self._recalled or self._holdings()).items()}
        self._recalled = {}
        for node in self.nodes.keys() - wanted:
            self.nodes[node].cancel()
            node.forget()
        for node in wanted:
            holdings = held.get(node.link.address)
            if holdings and node not in self.nodes and holdings.node_id != self.home.id:
                node.recall(holdings)
        self.nodes = {node: self.nodes.get(node) or self._spawn(node.watch()) for node in wanted}
        self.models.hosts = [self.home, *self.nodes]

    @property
    def hosts(self) -> Sequence[ClusterHost]:
        return self.models.hosts

    def links(self) -> list[Link]:
        """To the nodes that are up, the least busy first."""
        return [node.link for node in sorted(self.nodes, key=Node.work) if node.is_available]

    def sources(
        self, config: Config, aliases: Mapping[str, Model]
    ) -> tuple[Mapping[str, Model], ModelSource]:
        return self.models.spread(config.models, aliases), self

    def find(self, name: str, task: Task) -> Model | None:
        return self.models.find(name, task) or self._only_at_home(name, task)

    def find_unnamed(self, call: Call) -> Model | None:
        if not takes_any_model(call):
            return None
        task = call.dialect.task
        if task == "image" and self._chosen_image and (chosen := self.find(self._chosen_image, task)):
            return chosen
        return (
            self._public(self.yard.running(task), task)
            or self.models.current(task)
            or self._public(self.yard.current(task), task)
        )

    def choose_image_model(self, name: str) -> None:
        alias = self._aliases.get(name)
        own = [it.model for it in alias.backends if it.origin is None] if alias else [name]
        self._chosen_image = next(iter(own), None)

    def listed(self, task: Task) -> Iterable[Model]:
        return self.models.listed(task)

    def node_at(self, url: str) -> Node:
        """Raises GatewayError unless our own document lists the address."""
        try:
            address = node_address(url)
        except ValueError as error:
            raise GatewayError(400, "cluster_error", f"node_url is not valid: {error}.") from None
        node = next((node for node in self.nodes if node.link.address == address), None)
        if node is None:
            raise GatewayError(
                400, "cluster_error", f"{url} is not in the master's cluster.slave_urls. Add it there."
            )
        return node

    async def register(self, registration: Registration) -> None:
        """A registration only triggers a check of an address in our own document. Raises GatewayError."""
        node = self.node_at(registration.node_url)
        self._refuse_duplicate(node, registration.node_id)
        await node.check()
        if node.problem:
            raise GatewayError(502, "cluster_error", f"The master cannot use this node. {node.problem}")

    def admit(self, node: Node, node_id: str) -> None:
        if node not in self.nodes:  # a load or a registration outlived the reload that removed it
            raise GatewayError(400, "cluster_error", f"{node.url} is no longer in cluster.slave_urls.")
        self._refuse_duplicate(node, node_id)
        for other in self.nodes:
            if other is not node and other.id == node_id:
                other.forget()  # it has moved

    def note_holdings(self, host: ClusterHost) -> None:
        self.registry.note(host)
        self._has_news.set()

    def note_activity(self) -> None:
        self.registry.epoch += 1

    async def refresh_home(self) -> None:
        await super().refresh_home()
        file = self._folder / recipes.FILE_NAME
        try:
            self.models.use_recipes(await asyncio.to_thread(recipes.read_recipes, file))
            self._problems.pop("recipes", None)
        except (ValueError, OSError) as error:
            self._note_problem(
                "recipes", f"{file} cannot be used, so the recipes stay as they were: {error}."
            )

    async def load(self, name: str, unload_first: Collection[Lane] = (), node_id: str | None = None) -> None:
        """On the best machine, or the one named. A recipe's components load side by side."""
        await self.yard.refresh()
        await self.refresh_home()
        await self._settle()
        if not node_id and not self.models.find(name, "text") and self._only_at_home(name, "text"):
            await self.yard.load(name, unload_first)
            return
        chosen = [_best(backends) for backends in self._backends(name, node_id)]
        if len(chosen) > 1:
            for host in {backend.host for backend in chosen}:
                await host.unload(unload_first)
            unload_first = ()
        await _all(backend.host.load(backend.local_name, unload_first) for backend in chosen)
        if self._chosen_image and (model := self.find(name, "image")) and "image" in (model.tasks or ()):
            self._chosen_image = name

    async def unload(
        self, lanes: Collection[Lane], name: str | None = None, node_id: str | None = None
    ) -> None:
        """On every machine that is up, or the one named."""
        if name is None:
            await _all(host.unload(lanes) for host in self._hosts(node_id) if host.is_available)
        else:
            backends = (backend for group in self._backends(name, node_id) for backend in group)
            await _all(it.host.unload(lanes, it.local_name) for it in backends if it.host.is_available)

    async def logs(self, name: str, after: int, node_id: str | None = None) -> tuple[ClusterHost, LogLines]:
        """From the machine named, or else the best one that has any. For a recipe, of its first component."""
        if not self.models.backends(name) and name not in self.models.recipes:
            return await super().logs(name, after, node_id)
        backends = self._backends(name, node_id)[0]
        for backend in sorted(_preferably_up(backends), key=lambda backend: backend.rank()):
            if (found := await backend.host.logs(backend.local_name, after)).lines:
                break
        return backend.host, found

    def exporter(self, name: str) -> tuple[ClusterHost, str]:
        """This machine if it has a working config of that name, or else a holder of that public ID."""
        own = self.home.records.get(name)
        backends = [] if own and not own.problem else self.registry.backends(name)
        return ((best := _best(backends)).host, best.local_name) if backends else (self.home, name)

    def public_id(self, host: ClusterHost, local_id: str) -> str:
        return self.registry.public_id(host, local_id) or local_id

    def describe_nodes(self) -> list[dict[str, Any]]:
        home = describe_host(self.home, "master", " ".join(self._problems.values()) or None)
        return [home, *(describe_host(node, "slave", node.problem) for node in self.nodes)]

    async def describe_models(self) -> list[dict[str, Any]]:
        own = await super().describe_models()
        return await describe_cluster_models(self.registry, self.home, own, list(self.nodes))

    def _claim_folder(self) -> None:
        """Two masters would each overwrite the public IDs that the other gave out."""
        with contextlib.suppress(OSError):  # saving the IDs will say what is wrong with the folder
            try:
                self._claim.acquire()
            except Timeout:
                raise UserError(
                    f"Another master is using {self._folder}. Give this one its own cluster.store_dir."
                ) from None

    def _public(self, own: Model | None, task: Task) -> Model | None:
        entry = self.yard.catalog.names.get(own.name) if own else None
        name = self.models.name_for(self.home, entry.id, task) if entry else None
        return self.find(name, task) if name else None

    def _only_at_home(self, name: str, task: Task) -> Model | None:
        """A file that is bad, or too new to be in the registry."""
        entry = self.yard.catalog.names.get(name)
        return None if entry and entry.id in self.home.records else self.yard.find(name, task)

    def _hosts(self, node_id: str | None) -> Sequence[ClusterHost]:
        return [self._host(node_id)] if node_id else self.hosts

    def _backends(self, name: str, node_id: str | None) -> list[list[HostedBackend]]:
        """The backends for a model, or for each of a recipe's components."""
        hosts, recipe = self._hosts(node_id), self.models.recipes.get(name)
        lanes: Iterable[Lane] = recipe.components() if recipe else ["text"]
        groups = [[it for it in self.models.backends(name, lane) if it.host in hosts] for lane in lanes]
        if all(groups) or (node_id and any(groups)):
            return list(filter(None, groups))
        guess = None if recipe or node_id else nearest(name, self.registry.groups)
        hint = f'Did you mean "{guess}"?' if guess else "GET /router/v1/models lists where each one is."
        what = "a component of recipe" if recipe else "model"
        message = (
            f'{"That node does not have" if node_id else "No machine has"} {what} "{name[:200]}". {hint}'
        )
        raise GatewayError(404, "model_not_found", message, param="model")

    def _refuse_duplicate(self, node: Node, node_id: str) -> None:
        for other in self.hosts:
            if other is not node and other.id == node_id and other.is_available:
                message = (
                    f'Another machine is named "{node_id}". Give {node.url} a cluster.node_id of its own.'
                )
                raise GatewayError(409, "duplicate_node", message)

    async def _keep_settled(self) -> None:
        while True:
            await self._has_news.wait()
            await self._settle()

    async def _settle(self) -> None:
        self._has_news.clear()
        await self.registry.settle()
        if self._followed != self.registry.version:
            self._followed = self.registry.version
            self.models.follow_registry()

    async def _store_names(self) -> None:
        try:
            await self._save(self._nodes_file, known_nodes.encode_known_nodes(self._holdings()))
            await self._save(self._ids_file, self.registry.ids.encode())
        except OSError as error:
            self._note_problem(
                "ids", f"Public IDs may change at a restart, as {error}. Set cluster.store_dir."
            )
        else:
            self._problems.pop("ids", None)

    async def _save(self, file: Path, content: bytes) -> None:
        if content != self._saved.get(file):
            await asyncio.to_thread(write_atomically, file, content)
            self._saved[file] = content

    def _holdings(self) -> dict[str, Holdings]:
        return {node.url: node.holdings() for node in self.nodes if node.id}

    def _note_problem(self, subject: str, problem: str) -> None:
        if self._problems.get(subject) != problem:
            log.error("%s", problem)
        self._problems[subject] = problem


def _best(backends: list[HostedBackend]) -> HostedBackend:
    return min(_preferably_up(backends), key=lambda backend: backend.rank())


def _preferably_up(backends: list[HostedBackend]) -> list[HostedBackend]:
    return [backend for backend in backends if backend.host.is_available] or backends


async def _all(orders: Iterable[Awaitable[None]]) -> None:
    """One that fails does not stop the others."""
    for outcome in await asyncio.gather(*orders, return_exceptions=True):
        if isinstance(outcome, BaseException):
            raise outcome
