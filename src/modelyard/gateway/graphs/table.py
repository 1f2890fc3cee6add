"""The graph of each decision that has one."""

from modelyard.config.specs import Config
from modelyard.delivery.model import ModelSource
from modelyard.delivery.plan import Plan, Stage
from modelyard.routing.decisions.recipe import CompiledDecision
from modelyard.routing.names import ModelNames
from modelyard.routing.outcome import RoutedPlan
from modelyard.routing.router import Router


class Graphs:
    def __init__(self, config: Config, models: ModelSource, router: Router) -> None:
        self._stages: dict[CompiledDecision | None, Stage] = {}
        names = ModelNames(config, models)
        for recipe in router.recipes.values():
            for decision in recipe.decisions:
                if decision.settings.has_graph:
                    # Imported only for a document that has a graph.
                    from modelyard.gateway.graphs.executor import Executor

                    self._stages[decision] = Executor(config, recipe, decision, names)

    def apply(self, plan: Plan) -> None:
        if isinstance(plan, RoutedPlan) and plan.decision in self._stages:
            plan.stages += (self._stages[plan.decision],)
