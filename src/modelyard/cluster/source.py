"""The registry as a source of models. It needs no engines of its own."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial

from modelyard.base.task import Task
from modelyard.cluster.host import ClusterHost, HostedBackend
from modelyard.cluster.model import ClusterModel, NodeShare, awaited_model
from modelyard.cluster.naming.recipes import ClusterRecipe, RecipeComponent
from modelyard.cluster.naming.registry import Holding, Registry, image_name
from modelyard.config.specs import Card, ModelSpec
from modelyard.delivery.model import Model
from modelyard.kcpps.config import LANE_OF
from modelyard.kcpps.unload_policy import Lane


class ClusterModels:
    def __init__(self, registry: Registry) -> None:
        self.registry = registry
        self.hosts: Sequence[ClusterHost] = ()
        self.recipes: Mapping[str, ClusterRecipe] = {}
        self._cards: Mapping[str, Card] = {}
        self._models: dict[str, Model] = {}
        self._recipe_models: dict[tuple[str, Lane], Model] = {}
        self._aliases: dict[str, tuple[Model, Model]] = {}

    def use_cards(self, cards: Mapping[str, Card]) -> None:
        self._cards = cards
        self.registry.note_new_meanings()

    def use_recipes(self, recipes: Mapping[str, ClusterRecipe]) -> None:
        if recipes != self.recipes:
            self.recipes, self._recipe_models = recipes, {}
            self.registry.note_new_meanings()

    def follow_registry(self) -> None:
        """Drop the models that are gone, and those that have become something else."""
        self._models = {
            name: model
            for name, model in self._models.items()
            if (holdings := self.registry.holdings(name)) and model.tasks == set(holdings[0].record.tasks)
        }

    def find(self, name: str, task: Task) -> Model | None:
        if name in self.recipes:
            return self._recipe_model(name, task)
        model = self._models.get(name) or self._make(name)
        return awaited_model(name) if model is None and self.registry.is_awaited(name) else model

    def current(self, task: Task) -> Model | None:
        """The one that is active for the task, else the only one that could be."""
        hosts = [host for host in self.hosts if host.is_available]
        active = [
            (not host.is_home, host.work() if task == "transcription" else resident.idle_seconds, name)
            for host in hosts
            for local_id, resident in host.residents().items()
            if task in resident.states and (name := self.name_for(host, local_id, task))
        ]
        if active:
            return self.find(min(active)[2], task)
        capable = [
            (host.work() > 0, not host.is_home, host.work(), name)
            for host in hosts
            for local_id, record in host.records.items()
            if task in record.dialects and (name := self.name_for(host, local_id, task))
        ]
        # Any transcriber will do, so an idle machine's is taken.
        if capable and (task == "transcription" or len({each[3] for each in capable}) == 1):
            return self.find(min(capable)[3], task)
        return None

    def listed(self, task: Task) -> Iterable[Model]:
        lane = LANE_OF[task]
        names = {it.name_for(lane) for it in self.recipes.values() if lane in it.components()}
        names.update(name for name in self._advertised(task) if name not in self.recipes)
        return filter(None, (self.find(name, task) for name in sorted(names)))

    def spread(self, specs: Mapping[str, ModelSpec], aliases: Mapping[str, Model]) -> dict[str, Model]:
        """The aliases, with each `provider: local` backend standing for every machine that has its model."""
        known, self._aliases = self._aliases, {}
        for name, alias in aliases.items():
            if any(backend.origin is None for backend in specs[name].backends):
                is_unchanged = name in known and known[name][0] is alias
                self._aliases[name] = (
                    known[name] if is_unchanged else (alias, self._spread(specs[name], alias))
                )
        return {**aliases, **{name: spread for name, (_, spread) in self._aliases.items()}}

    def backends(self, name: str, lane: Lane = "text") -> list[HostedBackend]:
        if name not in self.recipes:
            return self.registry.backends(name)
        return [
            host.backend(record, (lane == "image" and record.image_id) or record.local_id)
            for host, record in self._holding(self.recipes[name].components().get(lane))
        ]

    def _make(self, name: str) -> Model | None:
        holdings = self.registry.holdings(name)
        if not holdings:
            return None
        record = holdings[0].record
        model = self._models[name] = ClusterModel(
            name,
            self.registry,
            [NodeShare(partial(self.registry.backends, name))],
            partial(self._card, name),
            tasks=record.tasks,
            owner="local",
            created=record.created,
        )
        return model

    def _recipe_model(self, name: str, task: Task) -> Model:
        components = self.recipes[name].components()
        # With no such lane, one that it has will say what it cannot do.
        lane = LANE_OF[task] if LANE_OF[task] in components else next(iter(components))
        if (name, lane) not in self._recipe_models:
            self._recipe_models[name, lane] = ClusterModel(
                name,
                self.registry,
                [NodeShare(partial(self.backends, name, lane))],
                partial(self._card, name, lane),
                tasks=[each for each, its_lane in LANE_OF.items() if its_lane == lane],
                owner="local",
            )
        return self._recipe_models[name, lane]

    def _spread(self, spec: ModelSpec, alias: Model) -> Model:
        pairs = list(zip(spec.backends, alias.replicas, strict=True))
        shares = [
            NodeShare(partial(self.backends, it.model), replica) for it, replica in pairs if not it.origin
        ]
        remote = [replica for it, replica in pairs if it.origin]

        def card() -> Card:
            return spec.card if remote else self._card(spec.backends[0].model).under(spec.card)

        options = {"reliability": spec.reliability, "pricing": spec.pricing, "owner": alias.owner}
        return ClusterModel(spec.name, self.registry, shares, card, remote, **options)

    def _card(self, name: str, lane: Lane = "text") -> Card:
        recipe = self.recipes.get(name)
        holdings = self._holding(recipe.components().get(lane)) if recipe else self.registry.holdings(name)
        return (holdings[0].record.card() if holdings else Card()).under(self._cards.get(name))

    def _holding(self, component: RecipeComponent | None) -> list[Holding]:
        return [
            Holding(host, host.records[component.model_id])
            for host in self.hosts
            if component and host.id == component.node_id and component.model_id in host.records
        ]

    def name_for(self, host: ClusterHost, local_id: str, task: Task) -> str | None:
        public_id, record = self.registry.public_id(host, local_id), host.records.get(local_id)
        if public_id is None or record is None:
            return None
        return (task == "image" and image_name(public_id, record)) or public_id

    def _advertised(self, task: Task) -> Iterator[str]:
        for public_id, group in self.registry.groups.items():
            record = next((record for host, record in group if host.is_available), None)
            if record is None:
                continue
            if task != "image":
                if record.is_listed_as_text if task == "text" else task in record.dialects:
                    yield from self.registry.names_of(public_id)
            elif task in record.dialects and not self.registry.is_former(public_id):
                name = image_name(public_id, record) or public_id
                if record.lists_image_unloaded or any(it.state == "loaded" for it in self.backends(name)):
                    yield name
