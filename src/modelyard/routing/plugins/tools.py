"""`tools`: which of the client's tools a model is offered."""

from modelyard.config.schema.routing import plugins
from modelyard.protocols.call import Call
from modelyard.protocols.editing.edits import REMOVE_TOOLS, DropToolHistory, KeepTools, RequestEdit
from modelyard.routing.plugins.plugin import Plugin
from modelyard.routing.signals.view import View


class Tools(Plugin[plugins.ToolsSettings]):
    async def edits(self, view: View, so_far: Call) -> list[RequestEdit]:
        if self.settings.mode == "filtered":
            return [KeepTools(self._permits, so_far.request.tools)]
        if self.settings.mode == "none":
            return [REMOVE_TOOLS, DropToolHistory()] if self.settings.strip_tool_history else [REMOVE_TOOLS]
        return []

    def _permits(self, names: set[str]) -> bool:
        allowed = self.settings.allow_tools
        return names.isdisjoint(self.settings.block_tools) and not (allowed and names.isdisjoint(allowed))
