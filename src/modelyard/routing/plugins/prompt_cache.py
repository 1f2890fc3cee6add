"""`prompt_cache`: Anthropic's cache markers, for clients that set none."""

from modelyard.config.schema.routing import plugins
from modelyard.delivery.model import Model
from modelyard.protocols.call import Call
from modelyard.protocols.errors import GatewayError
from modelyard.protocols.exchange import Edit, Exchange
from modelyard.routing.plugins.members import blocks, fields
from modelyard.routing.plugins.plugin import Plugin

_MEMBERS = {"instructions": "system", "tools": "tools"}


class PromptCache(Plugin[plugins.PromptCacheSettings]):
    async def edit(self, call: Call, model: Model) -> Edit | None:
        has_own = call.request.has_cache_directives or (
            call.body is not None and "cache_control" in call.body
        )
        return None if has_own else self._edit

    def _edit(self, exchange: Exchange) -> None:
        body, settings = exchange.body, self.settings
        if body is None or exchange.dialect.name != "messages":
            if settings.on_unsupported == "reject":
                message = "This route needs prompt caching, and the chosen model's API has no cache markers."
                raise GatewayError(400, "unsupported_capability", message)
            return
        marker = {"type": "ephemeral"} | ({"ttl": "1h"} if settings.ttl == "1h" else {})
        for key in (_MEMBERS[target] for target in settings.targets):
            if parts := blocks(body.get(key)):
                body[key] = [*parts[:-1], fields(parts[-1]) | {"cache_control": marker}]
