"""`prompt_cache`: cache markers, for clients that set none."""

from modelyard.config.schema.routing import plugins
from modelyard.protocols.call import Call
from modelyard.protocols.editing.edits import MarkForCache, RequestEdit, has_cache_markers
from modelyard.routing.plugins.plugin import Plugin
from modelyard.routing.signals.view import View


class PromptCachePlugin(Plugin[plugins.PromptCacheSettings]):
    async def edits(self, view: View, so_far: Call) -> list[RequestEdit]:
        settings = self.settings
        if has_cache_markers(view.call):
            return []
        return [MarkForCache(settings.targets, settings.ttl, settings.on_unsupported == "reject")]
