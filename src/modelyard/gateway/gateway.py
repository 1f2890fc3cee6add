"""Starts, reloads and stops the gateway. What it does with a request is in `pipeline.py`.

A reload swaps one frozen snapshot. Everything else lives as long as the process.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

from modelyard.accounting.budgets import Budgets
from modelyard.accounting.keyring import Keyring
from modelyard.accounting.model_limits import ModelLimiter
from modelyard.accounting.prices import check_countable
from modelyard.accounting.rate_limits import RateLimiter
from modelyard.accounting.recorder import Counts, Recorder
from modelyard.base.problems import UserError
from modelyard.config.specs import Config, ModelSpec
from modelyard.delivery.ask import ask
from modelyard.delivery.deliver import deliver
from modelyard.delivery.model import Model
from modelyard.delivery.plan import Deliver
from modelyard.gateway.directory import Directory
from modelyard.gateway.graphs.table import Graphs
from modelyard.gateway.model_health import ModelHealth
from modelyard.gateway.pipeline import Pipeline
from modelyard.gateway.providers import Providers
from modelyard.local.yard import Yard
from modelyard.protocols.call import Call
from modelyard.routing.conversations import Memory
from modelyard.routing.learning.keeping import PromptKeeper
from modelyard.routing.router import Router, build_router
from modelyard.stores.access.keys import SqliteKeys
from modelyard.stores.choice import open_counters, open_holds, servers_of
from modelyard.telemetry.metrics import Metrics

if TYPE_CHECKING:
    from modelyard.cluster.member import Member


@dataclass(frozen=True)
class Snapshot:
    version: int  # counts activations, from 1
    config: Config
    models: Directory
    router: Router
    limiter: RateLimiter


class Gateway:
    pipeline: Pipeline  # set by `apply`, together with the snapshot

    def __init__(
        self,
        *,
        yard: Yard | None = None,
        counts: Counts | None = None,
        other_workers: Iterable[Mapping[str, ModelHealth]] = (),
        conversations: Memory | None = None,
        deliver: Deliver = deliver,
        checks_health: Callable[[ModelSpec], bool] = lambda spec: True,
    ) -> None:
        """The defaults suit a single process that calls its backends itself.

        A worker passes a `yard` with no engines, `counts` that go to the owner, and shared `conversations`.
        The owner passes `other_workers`, a live view of how models are doing in each of them.
        Behind Envoy, `deliver` has Envoy call the backend, and `checks_health` leaves out what Envoy checks.
        """
        self.yard = yard or Yard()
        self.watchers: list[Callable[[], None]] = []  # called after each config has been applied
        self._conversations = conversations or Memory()
        self._deliver = deliver
        self.other_workers = other_workers
        self.metrics = Metrics()
        self.cluster: Member | None = None
        self.keyring = Keyring(SqliteKeys())
        self.budgets = Budgets(self.keyring.store)
        self.recorder = Recorder(counts or self.metrics)
        self._keeper = PromptKeeper()
        self._providers = Providers(self.yard, checks_health)
        self._model_limiter = ModelLimiter()
        self._snapshot: Snapshot | None = None

    @property
    def snapshot(self) -> Snapshot:
        assert self._snapshot is not None, "apply a config first"
        return self._snapshot

    async def apply(self, config: Config) -> None:
        """Start on a config, or move to a new one. On UserError the old one serves on."""
        old = self._snapshot
        self.check_reloadable(config)
        if old is None:
            await self.keyring.choose_store(config.document)
            await self.keyring.start()
            self.budgets.shared = open_holds(config.document)
        await self.yard.apply(config)
        if old is None and config.document.cluster.role != "standalone":
            from modelyard.cluster.roles import ROLES

            self.cluster = ROLES[config.document.cluster.role](self.yard, config)
            await self.cluster.start(config)
        aliases = self._providers.build(config.models)
        try:
            models, router = await self._build_routing(config, aliases)
            graphs = Graphs(config, models, router)
            limiter = RateLimiter(config, old.limiter.counters if old else open_counters(config.document))
        except Exception:
            if old is not None:
                await self.yard.apply(old.config)
            raise
        self._providers.adopt(config.models, aliases)
        self._model_limiter.adopt(config, models.aliases, limiter.counters)
        if old and self.cluster:
            self.cluster.adopt(config)
        version = old.version + 1 if old else 1
        self._snapshot = Snapshot(version, config, models, router, limiter)
        keeping = config.document.logging.prompts
        self._keeper.adopt(keeping)
        keeper = self._keeper if keeping.enabled else None
        self.pipeline = Pipeline(limiter, self.budgets, router, graphs, self._deliver, keeper)
        self.metrics.alias_of = models.alias_of
        self.budgets.adopt(
            self.keyring.store, fails_open=config.document.global_.services.ratelimit.fail_open
        )
        await self.recorder.apply(config)
        for watcher in self.watchers:
            watcher()

    def check_reloadable(self, config: Config) -> None:
        """Raises UserError for a change that needs a restart."""
        old = self._snapshot
        if old and old.config.document.cluster.fixed_part != config.document.cluster.fixed_part:
            raise UserError("The cluster's role, node_id or store_dir was changed. Restart for that.")
        if old and servers_of(old.config.document) != servers_of(config.document):
            raise UserError("A Valkey or Redis server was added, removed or changed. Restart for that.")

    async def rehearse(self, config: Config) -> Router:
        """In place of `apply`: routing alone, with no engine, health check, store or node. Close it after."""
        idle = config.document.models.model_copy(update={"startup_model": None})
        await self.yard.apply(replace(config, document=config.document.model_copy(update={"models": idle})))
        while self.yard.catalog.awaits_headers:
            await self.yard.refresh()
        return (await self._build_routing(config, self._providers.build(config.models)))[1]

    async def _build_routing(self, config: Config, aliases: dict[str, Model]) -> tuple[Directory, Router]:
        sources = self.cluster.sources(config, aliases) if self.cluster else (aliases, self.yard)
        models = Directory(*sources)
        previous = self._snapshot.router if self._snapshot else None
        return models, await build_router(
            config,
            models,
            previous,
            self._conversations,
            partial(ask, account=self._account, admit=check_countable),
        )

    async def stop(self) -> None:
        for each in (self.budgets, self.keyring, self.recorder, self._keeper):
            await each.close()
        await self._providers.close()
        await self._model_limiter.close()
        if self.cluster:
            await self.cluster.stop()
        if self._snapshot is not None:
            await self._snapshot.router.close()
            await self._snapshot.limiter.counters.close()
        await self.yard.stop()

    def _account(self, call: Call, status: int, began: float) -> None:
        """For what routing asks a model on a caller's behalf: embeddings, verdicts and choices."""
        path = f"router:{call.dialect.name}"
        self.recorder.note(call.request_id, path, call.caller, call, status, call.trace.error, began)
        self.budgets.spend(call)
