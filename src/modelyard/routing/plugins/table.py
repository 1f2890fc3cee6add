"""Each decision's plugins, compiled."""

from dataclasses import dataclass
from importlib import import_module
from typing import Any

from modelyard.config.schema.routing.plugins import PluginSettings, RouterReplaySettings
from modelyard.delivery.plan import Stage
from modelyard.protocols.conversation import Conversation
from modelyard.protocols.editing.edits import RequestEdit, edited
from modelyard.routing.decisions.evaluation import Grounds
from modelyard.routing.plugins.plugin import Plugin, PluginSetup
from modelyard.routing.signals.view import View

# The class in the module of each type, imported when a document first uses it. They act in this order,
# whatever the document's: replay sees every answer, and no blocked tool can be added back.
_CLASSES = {
    "router_replay": "Replay",
    "fast_response": "FastResponse",
    "response_cache": "ResponseCache",
    "system_prompt": "SystemPromptPlugin",
    "tool_selection": "ToolSelection",
    "tools": "Tools",
    "request_params": "RequestParams",
    "prompt_cache": "PromptCachePlugin",
    "header_mutation": "HeaderMutation",
}


@dataclass(frozen=True, slots=True)
class DecisionPlugins:
    editors: tuple[Plugin[Any], ...] = ()
    wrappers: tuple[Plugin[Any], ...] = ()  # those that may have a stage
    unshared_state: tuple[str, ...] = ()

    def stages(self, grounds: Grounds) -> list[Stage | None]:
        return [plugin.stage(grounds) for plugin in self.wrappers]

    async def edits(self, view: View) -> tuple[tuple[RequestEdit, ...], View]:
        """The plugins' edits to a request, and the request as they leave it."""
        edits: list[RequestEdit] = []
        call = view.call
        for plugin in self.editors if isinstance(call.dialect, Conversation) else ():
            own = await plugin.edits(view, call)
            edits += own
            call = edited(own, call)
        return tuple(edits), View(call, is_preview=view.is_preview) if edits else view


async def compile_plugins(setup: PluginSetup) -> DecisionPlugins:
    """Raises UserError."""
    plugins = []
    for kind, settings in _switched_on(setup):
        plugin = getattr(import_module(f"{__package__}.{kind}"), _CLASSES[kind])(settings, setup)
        await plugin.load()
        plugins.append(plugin)
    return DecisionPlugins(
        tuple(plugin for plugin in plugins if type(plugin).edits is not Plugin.edits),
        tuple(plugin for plugin in plugins if type(plugin).stage is not Plugin.stage),
        tuple(state for plugin in plugins if (state := plugin.unshared_state())),
    )


def _switched_on(setup: PluginSetup) -> list[tuple[str, PluginSettings]]:
    written = [(each.type, each.configuration) for each in setup.decision.plugins]
    if setup.config.document.global_.services.router_replay.enabled and "router_replay" not in dict(written):
        written.append(("router_replay", RouterReplaySettings()))
    return [(kind, each) for kind in _CLASSES for its, each in written if its == kind and each.enabled]
