"""Edits to a Messages request."""

from collections.abc import Collection, Sequence
from typing import Any

from modelyard.protocols.anthropic.read_request import BILLING_HEADER
from modelyard.protocols.editing.editor import CacheTarget
from modelyard.protocols.editing.flat import FlatEditor
from modelyard.protocols.editing.members import blocks, fields, prepended
from modelyard.protocols.editing.parameters import OUTPUT_CAPS
from modelyard.protocols.quirks.reasoning import TEMPLATE_ARGUMENTS, Fields, ReasoningSetting, member_without

_SMALLEST_THINKING_BUDGET = 1024
_CACHED_MEMBERS = {"instructions": "system", "tools": "tools"}


class MessagesEditor(FlatEditor):
    def prepend_system(self, prompt: str, *, replaces: bool) -> None:
        system, billing = self.body.get("system"), []
        # Anthropic reads this block only where Claude Code put it.
        if system and str(fields(blocks(system)[0]).get("text")).startswith(BILLING_HEADER):
            billing, system = blocks(system)[:1], blocks(system)[1:]
        ours = prepended(prompt, None if replaces else system)
        self.body["system"] = billing + blocks(ours) if billing else ours

    def cap_output(self, limit: int) -> None:
        super().cap_output(limit)
        # Messages refuses a thinking budget that is not below the cap.
        thinking = self.body.get("thinking")
        if isinstance(thinking, dict) and isinstance(budget := thinking.get("budget_tokens"), int):
            if limit <= _SMALLEST_THINKING_BUDGET:
                self.body.remove("thinking")
            elif budget >= limit:
                self.body["thinking"] = thinking | {"budget_tokens": limit - 1}

    def limit_output(self, limit: int, *, is_unset: bool) -> None:
        if is_unset:
            self.body["max_tokens"] = limit  # in place of the one that translation made up
        super().limit_output(limit, is_unset=is_unset)

    def remove_parameters(self, names: Collection[str]) -> None:
        super().remove_parameters(set(names) - OUTPUT_CAPS)  # Messages requires a cap

    def mark_for_cache(self, targets: Sequence[CacheTarget], ttl: str) -> None:
        marker = {"type": "ephemeral"} | ({"ttl": "1h"} if ttl == "1h" else {})
        for key in (_CACHED_MEMBERS[target] for target in targets):
            if parts := blocks(self.body.get(key)):
                self.body[key] = [*parts[:-1], fields(parts[-1]) | {"cache_control": marker}]

    def _write_tool(self, about: Fields, schema: Any) -> Fields:
        return about | {"input_schema": schema}

    def _own_reasoning_controls(self, setting: ReasoningSetting) -> Fields | None:
        if setting.transport == TEMPLATE_ARGUMENTS and not setting.family.has_efforts:
            return None
        # Anthropic wants a budget with `enabled`, and refuses one with any other mode.
        competing = ("type",) if setting.mode == "enabled" else ("type", "budget_tokens")
        kept = member_without(self.body, "thinking", *competing) if setting.is_on else {}
        effort = {"output_config": {"effort": setting.effort}} if setting.effort else {}
        return {"thinking": {"type": setting.mode} | kept, **effort}
