"""Each decision's plugins, compiled, and how they are put on a plan."""

from dataclasses import dataclass, replace
from importlib import import_module
from typing import Any

from modelyard.config.schema.routing.plugins import PluginSettings, RouterReplaySettings
from modelyard.config.specs import Config
from modelyard.delivery.model import Model
from modelyard.delivery.plan import Plan, Stage
from modelyard.protocols.call import Call
from modelyard.protocols.conversation import Conversation
from modelyard.protocols.exchange import Edit
from modelyard.routing.outcome import RoutedPlan
from modelyard.routing.plugins.plugin import Plugin, PluginSetup
from modelyard.routing.router import Router

# The class in the module of each type, imported when a document first uses it. They act in this order,
# whatever the document's: replay sees every answer, and no blocked tool can be added back.
_CLASSES = {
    "router_replay": "Replay",
    "fast_response": "FastResponse",
    "response_cache": "ResponseCache",
    "system_prompt": "SystemPrompt",
    "tool_selection": "ToolSelection",
    "tools": "Tools",
    "request_params": "RequestParams",
    "prompt_cache": "PromptCache",
    "header_mutation": "HeaderMutation",
}


@dataclass(frozen=True, slots=True)
class DecisionPlugins:
    editors: tuple[Plugin[Any], ...] = ()
    stages: tuple[Stage, ...] = ()

    async def edits(self, call: Call, model: Model) -> tuple[Edit, ...]:
        """To run before a candidate's own, which fit the request to the model."""
        if not isinstance(call.dialect, Conversation):
            return ()
        return tuple([edit for plugin in self.editors if (edit := await plugin.edit(call, model))])


_NONE = DecisionPlugins()


class Plugins:
    def __init__(self, by_name: dict[tuple[str, str], DecisionPlugins]) -> None:
        self._by_name = by_name

    def of(self, recipe: str, decision: str) -> DecisionPlugins:
        return self._by_name.get((recipe, decision), _NONE)

    async def apply(self, call: Call, plan: Plan) -> None:
        if plan.private_only:
            # Whatever else is asked on this call's behalf is asked as its caller.
            call.caller = replace(call.caller, private_only=True)
        if isinstance(plan, RoutedPlan) and plan.decision is not None:
            plugins = self.of(plan.recipe.name, plan.decision.settings.name)
            plan.stages += plugins.stages
            if plugins.editors:
                for candidate in plan.candidates:
                    candidate.edits = await plugins.edits(call, candidate.model) + candidate.edits


async def compile_plugins(config: Config, router: Router) -> Plugins:
    """Raises UserError."""
    by_name = {}
    for recipe in router.recipes.values():
        for decision in recipe.decisions:
            place, plugins = PluginSetup(config, recipe, decision, router.resources), []
            for kind, settings in _switched_on(place):
                plugin = getattr(import_module(f"{__package__}.{kind}"), _CLASSES[kind])(settings, place)
                await plugin.load()
                plugins.append(plugin)
            by_name[recipe.name, decision.settings.name] = DecisionPlugins(
                tuple(plugin for plugin in plugins if type(plugin).edit is not Plugin.edit),
                tuple(stage for plugin in plugins if (stage := plugin.stage())),
            )
    return Plugins(by_name)


def _switched_on(place: PluginSetup) -> list[tuple[str, PluginSettings]]:
    written = [(each.type, each.configuration) for each in place.decision.settings.plugins]
    if place.config.document.global_.services.router_replay.enabled and "router_replay" not in dict(written):
        written.append(("router_replay", RouterReplaySettings()))
    return [(kind, each) for kind in _CLASSES for its, each in written if its == kind and each.enabled]
