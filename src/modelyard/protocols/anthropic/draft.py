"""A Messages request as the rules see it, and the rules that only this dialect needs."""

from typing import Any

from modelyard.protocols.editing.members import blocks
from modelyard.protocols.json_fields import present
from modelyard.protocols.quirks.draft import Draft
from modelyard.protocols.quirks.schemas import Schema

SMALLEST_BUDGET = 1024

_BUDGETS = {"minimal": 1024, "low": 2048, "medium": 8192, "high": 16384, "xhigh": 24576, "max": 31999}
_THOUGHTS = ("thinking", "redacted_thinking")
_BINDING_BETA = b"thinking-binding-controls-2026-08-01"


def _kind_of_thinking(draft: Draft) -> Any:
    return draft.member("thinking").get("type")


def _drop_thinking(draft: Draft) -> None:
    draft.drop("thinking")
    draft.body.remove("context_management")  # its edits of past thinking are refused while thinking is off


def _drop_effort(draft: Draft) -> None:
    if draft.effort is not None:
        draft.set_within("output_config", "effort", None)
        draft.target.dropped.append("effort")


def _drop_reasoning(draft: Draft) -> None:
    _drop_effort(draft)
    if "thinking" in draft.body:
        _drop_thinking(draft)


def _fit_thinking(draft: Draft) -> None:
    """A client that knows the model only by its alias cannot tell which kinds it takes."""
    kind, effort, target = _kind_of_thinking(draft), draft.effort, draft.target
    if effort and target.has("lacks_effort"):
        draft.set_within("output_config", "effort", None)
        target.adjusted.append("effort")
        kind = kind or "adaptive"
    if kind not in target.profile.refused_thinking:
        return
    if kind == "disabled":
        _drop_thinking(draft)
        return
    others = {key: it for key, it in draft.member("thinking").items() if key not in ("type", "budget_tokens")}
    if kind == "enabled":
        draft.body["thinking"] = {"type": "adaptive", **others}
    else:
        # Thinking counts towards the cap, so half of that is left for the answer.
        budget = _BUDGETS.get(effort, _BUDGETS["medium"])
        cap = draft.body.get("max_tokens") or 2 * budget
        draft.body["thinking"] = {"type": "enabled", "budget_tokens": min(budget, cap // 2)}
    target.adjusted.append("thinking")


def drop_budget_in_a_foreign_turn(draft: Draft) -> None:
    """With a budget, a turn that is still calling tools must have begun with signed thinking."""
    if _kind_of_thinking(draft) == "enabled" and _began_unthinking(draft):
        _drop_thinking(draft)


def _fit_budget(draft: Draft) -> None:
    """A budget goes with no forced tool and no prefill, and lies between the least and the cap."""
    if _kind_of_thinking(draft) != "enabled":
        return
    budget, cap = draft.member("thinking")["budget_tokens"], draft.body.get("max_tokens")
    fitted = max(budget, SMALLEST_BUDGET)
    if cap is not None and b"interleaved-thinking" not in draft.headers.get(b"anthropic-beta", b""):
        fitted = min(fitted, cap - 1)
    is_prefilled = draft.prefill is not None and not draft.target.has("refuses_prefill")
    if fitted < SMALLEST_BUDGET or draft.forced_tool is not None or is_prefilled:
        _drop_thinking(draft)
    elif fitted != budget:
        draft.set_within("thinking", "budget_tokens", fitted)
        draft.target.adjusted.append("thinking.budget_tokens")


def _began_unthinking(draft: Draft) -> bool:
    is_calling = False
    for turn in reversed(draft.turns):
        kinds = [block.get("type") for block in blocks(turn.get("content"))]
        if any(kind in _THOUGHTS for kind in kinds):
            return False
        if turn.get("role") == "user" and "tool_result" not in kinds:
            break
        is_calling |= "tool_use" in kinds
    return is_calling


def _drop_samplers_while_thinking(draft: Draft) -> None:
    if _kind_of_thinking(draft) in ("enabled", "adaptive"):
        draft.drop("temperature", "top_p", "top_k")


def _forgive_a_changed_prefix(draft: Draft) -> None:
    """Each turn is routed afresh, so a plugin may give it another system prompt or other tools."""
    thinking = draft.member("thinking") or {"type": "adaptive"}
    if "block_binding" in thinking or not draft.mentions(b'thinking"'):  # plain or redacted
        return
    if thinking["type"] not in ("adaptive", "enabled"):
        _drop_past_thinking(draft)  # the other kinds have no such setting
        return
    draft.body["thinking"] = thinking | {"block_binding": {"prefix_mismatch_behavior": "drop_block"}}
    betas = draft.headers.get(b"anthropic-beta", b"")
    if _BINDING_BETA not in betas:
        draft.headers[b"anthropic-beta"] = b",".join(filter(None, (betas, _BINDING_BETA)))


def _drop_past_thinking(draft: Draft) -> None:
    for turn in draft.turns:
        if turn.get("role") == "assistant":
            turn["content"] = [it for it in blocks(turn.get("content")) if it.get("type") not in _THOUGHTS]
    draft.turns[:] = [turn for turn in draft.turns if turn.members.get("content") != []]
    draft.keep_turns()
    draft.target.dropped.append("content.thinking")


def _give_system_turns_to_the_user(draft: Draft) -> None:
    if draft.has_role("system"):
        for turn in draft.turns:
            if turn.get("role") == "system":
                turn.members = {"role": "user", "content": turn.members["content"]}
                draft.target.adjusted.append("messages.system")
        draft.keep_turns()


class MessagesDraft(Draft):
    first_rules = (
        ("lacks_reasoning", _drop_reasoning),
        ("claude", _fit_thinking),
        ("lacks_late_system", _give_system_turns_to_the_user),
    )
    last_rules = (
        ("claude", drop_budget_in_a_foreign_turn),
        ("claude", _fit_budget),
        ("claude", _drop_samplers_while_thinking),
        ("binds_thinking", _forgive_a_changed_prefix),
    )

    @property
    def effort(self) -> Any:
        return self.member("output_config").get("effort")

    def set_effort(self, effort: str) -> None:
        self.set_within("output_config", "effort", effort)

    def stop_thinking(self) -> None:
        self.body["thinking"] = {"type": "disabled"}

    @property
    def forced_tool(self) -> str | None:
        choice = self.member("tool_choice")
        return choice.get("name", "") if choice.get("type") in ("any", "tool") else None

    def set_tool_choice(self, *, is_forced: bool) -> None:
        is_single = self.member("tool_choice").get("disable_parallel_tool_use")
        self.body["tool_choice"] = present(
            type="any" if is_forced else "auto", disable_parallel_tool_use=is_single
        )

    @property
    def output_format(self) -> Schema | None:
        output = (self.decoded("output_config") or {}).get("format") or self.decoded("output_format")
        return {"schema": output["schema"]} if output else None

    def set_output_format(self, output: Schema | None) -> None:
        """The dialect has no mode for any JSON object."""
        self.body.remove("output_format")  # where the beta had it
        self.set_within(
            "output_config", "format", {"type": "json_schema", "schema": output["schema"]} if output else None
        )
