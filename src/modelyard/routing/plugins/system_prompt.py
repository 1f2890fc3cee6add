"""`system_prompt`: the operator's instructions, before the client's or in their place."""

from typing import Any

from msgspec import Raw

from modelyard.config.schema.routing import plugins
from modelyard.delivery.model import Model
from modelyard.protocols.anthropic.read_request import BILLING_HEADER
from modelyard.protocols.body import Body
from modelyard.protocols.call import Call
from modelyard.protocols.errors import invalid_request
from modelyard.protocols.exchange import Edit, Exchange
from modelyard.routing.plugins.members import blocks, fields, is_list, items
from modelyard.routing.plugins.plugin import Plugin


class SystemPrompt(Plugin[plugins.SystemPromptSettings]):
    async def edit(self, call: Call, model: Model) -> Edit | None:
        return self._edit if self.settings.system_prompt.strip() else None

    def _edit(self, exchange: Exchange) -> None:
        body, dialect, replaces = exchange.body, exchange.dialect.name, self.settings.mode == "replace"
        assert body is not None
        if dialect == "chat":
            messages = items(body, "messages")
            if replaces:
                messages = _after_instructions(messages)
            first = {"role": "system"}
            if messages and _instructs(messages[0]):
                first = fields(messages.pop(0))
            body["messages"] = [first | {"content": self._before(first.get("content"))}, *messages]
        elif dialect == "responses":
            body["instructions"] = self._before(None if replaces else body.get("instructions"))
            if replaces and is_list(body, "input"):
                body["input"] = _after_instructions(items(body, "input"))
        elif dialect == "messages":
            self._edit_system(body, replaces)
        else:
            self._edit_prompt(body, dialect)

    def _edit_system(self, body: Body, replaces: bool) -> None:
        system, billing = body.get("system"), []
        # Anthropic reads this block only where Claude Code put it.
        if system and str(fields(blocks(system)[0]).get("text")).startswith(BILLING_HEADER):
            billing, system = blocks(system)[:1], blocks(system)[1:]
        ours = self._before(None if replaces else system)
        body["system"] = billing + blocks(ours) if billing else ours

    def _edit_prompt(self, body: Body, dialect: str) -> None:
        """A finished prompt has no system part to replace. KoboldCpp never trims `memory` away."""
        key = "memory" if dialect.startswith("kobold") else "prompt"
        prompt, lead = body.get(key) or "", f"{self.settings.system_prompt}\n\n"
        if isinstance(prompt, str):
            body[key] = lead + prompt
        elif isinstance(prompt, list) and all(isinstance(each, str) for each in prompt):
            body[key] = [lead + each for each in prompt]
        else:
            raise invalid_request("This route adds a system prompt, so the prompt must be text.", key)

    def _before(self, content: Any) -> Any:
        prompt = self.settings.system_prompt
        if not content:
            return prompt
        return blocks(f"{prompt}\n\n") + content if isinstance(content, list) else f"{prompt}\n\n{content}"


def _instructs(message: Raw) -> bool:
    """Codex gives some items a role although they are not messages."""
    members = fields(message)
    return members.get("role") in ("system", "developer") and members.get("type") in (None, "message")


def _after_instructions(messages: list[Raw]) -> list[Raw]:
    first = next((place for place, each in enumerate(messages) if not _instructs(each)), len(messages))
    return messages[first:]
