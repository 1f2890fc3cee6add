"""`system_prompt`: the operator's instructions, before the client's or in their place."""

from modelyard.config.schema.routing import plugins
from modelyard.protocols.call import Call
from modelyard.protocols.editing.edits import PrependSystem, RequestEdit
from modelyard.routing.plugins.plugin import Plugin
from modelyard.routing.signals.view import View


class SystemPromptPlugin(Plugin[plugins.SystemPromptSettings]):
    async def edits(self, view: View, so_far: Call) -> list[RequestEdit]:
        prompt = self.settings.system_prompt
        return [PrependSystem(prompt, self.settings.mode == "replace")] if prompt.strip() else []
