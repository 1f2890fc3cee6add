"""The graph of each decision that has one."""

from functools import partial
from typing import TYPE_CHECKING

from modelyard.config.specs import Config
from modelyard.delivery.model import ModelSource
from modelyard.delivery.plan import Stage
from modelyard.routing.decisions.recipe import CompiledDecision
from modelyard.routing.names import ModelNames
from modelyard.routing.outcome import RoutingOutcome
from modelyard.routing.router import Router

if TYPE_CHECKING:
    from modelyard.gateway.graphs.executor import Executor


class Graphs:
    def __init__(self, config: Config, models: ModelSource, router: Router) -> None:
        self._executors: dict[CompiledDecision | None, Executor] = {}
        names = ModelNames(config, models)
        for recipe in router.recipes.values():
            for decision in recipe.decisions:
                if decision.settings.has_graph:
                    # Imported only for a document that has a graph.
                    from modelyard.gateway.graphs import executor

                    self._executors[decision] = executor.Executor(config, recipe, decision, names)

    def stage(self, routing: RoutingOutcome) -> Stage | None:
        executor = self._executors.get(routing.decision)
        return partial(executor.run, routing) if executor else None
