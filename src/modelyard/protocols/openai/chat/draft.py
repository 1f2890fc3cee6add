"""A Chat Completions request as the rules see it, and the rules that only this dialect needs."""

import hashlib
import re
from collections.abc import Callable
from functools import cache
from typing import Any

from modelyard.protocols.body import Body
from modelyard.protocols.editing.members import blocks
from modelyard.protocols.json_fields import portable
from modelyard.protocols.quirks.draft import Draft
from modelyard.protocols.quirks.reasoning import TEMPLATE_ARGUMENTS
from modelyard.protocols.quirks.sampling import KNOWN_OPTIONAL
from modelyard.protocols.quirks.schemas import Schema
from modelyard.protocols.quirks.signatures import GEMINI_FORMAT
from modelyard.protocols.quirks.target import Target

LONGEST_CALL_ID = 40

_REASONING = "reasoning_content"
_REPLY_FIELDS = (
    *("refusal", "annotations", "audio", "parsed", "extra_content"),
    *("reasoning_details", "thinking_blocks", "provider_specific_fields"),
)
_INSTRUCTING = ("system", "developer")
_UNSIGNED = "skip_thought_signature_validator"  # Google's own, for calls that another model made
_is_mistral_id = re.compile("[a-zA-Z0-9]{9}").fullmatch
_opens_with_a_long_id = re.compile(rb'\s*:\s*"[^"]{%d}' % (LONGEST_CALL_ID + 1)).match


def sign_calls(message: dict[str, Any], signature: str, target: Target) -> None:
    """Puts Gemini's signature where the backend reads it."""
    first, *rest = Body(message).get("tool_calls")
    if target.is_gemini:
        signed = first | {"extra_content": {"google": {"thought_signature": signature}}}
        message["tool_calls"] = [signed, *rest]
    elif target.is_resold_gemini:
        detail = {"type": "reasoning.encrypted", "format": GEMINI_FORMAT, "data": signature}
        message["reasoning_details"] = [detail | {"id": first["id"], "index": 0}]


def _replies(draft: Draft) -> list[Body]:
    return [turn for turn, role in zip(draft.turns, draft.roles, strict=True) if role == "assistant"]


def _drop_effort(draft: Draft) -> None:
    draft.drop("reasoning_effort")


def _stop_thinking_for_tools(draft: Draft) -> None:
    """For a request that could not go to Responses."""
    if "tools" in draft.body and draft.is_thinking and "none" in draft.target.profile.efforts:
        draft.set_effort("none")
        draft.target.adjusted.append("effort")


def _drop_unlisted_fields(draft: Draft) -> None:
    taken = draft.target.optional_fields or ()
    draft.drop(*(key for key in draft.body.members if key in KNOWN_OPTIONAL and key not in taken))


def _fit_to_openai(draft: Draft) -> None:
    draft.drop(TEMPLATE_ARGUMENTS, "cache_control")
    if any(map(_opens_with_a_long_id, draft.written_history.split_iter(b'"tool_call_id"'))):
        _respell_call_ids(draft, short_call_id)


def short_call_id(original: str) -> str:
    # Kimi's ids hold dots and colons, and it needs them back as they were.
    return original if 0 < len(original) <= LONGEST_CALL_ID else portable(original, LONGEST_CALL_ID)


def _mistral_call_id(original: str) -> str:
    return original if _is_mistral_id(original) else hashlib.sha256(original.encode()).hexdigest()[:9]


def _respell_call_ids(draft: Draft, respell: Callable[[str], str]) -> None:
    respell = cache(respell)  # each comes twice
    for turn in draft.turns:
        if "tool_calls" in turn.members and (calls := turn.get("tool_calls")):
            turn["tool_calls"] = [call | {"id": respell(call["id"])} for call in calls]
        elif call_id := turn.get("tool_call_id"):
            turn["tool_call_id"] = respell(call_id)
    draft.keep_turns()


def _fit_to_mistrals_template(draft: Draft) -> None:
    if not draft.mentions(b'"tool_call'):
        return
    roles = draft.roles
    for at in reversed(range(1, len(roles))):
        if roles[at] == "user" and roles[at - 1] == "tool":
            draft.turns.insert(at, Body({"role": "assistant", "content": "Noted."}))
    _respell_call_ids(draft, _mistral_call_id)


def _sign_unsigned_calls(draft: Draft) -> None:
    target = draft.target
    if (target.is_gemini or target.is_resold_gemini) and draft.mentions(b'"tool_calls"'):
        for turn in draft.turns:
            if calls := turn.get("tool_calls"):
                is_signed = (
                    calls[0].get("extra_content") if target.is_gemini else turn.get("reasoning_details")
                )
                if not is_signed:
                    sign_calls(turn.members, _UNSIGNED, target)
        draft.keep_turns()


def _drop_past_reasoning(draft: Draft) -> None:
    if draft.has_member(_REASONING):
        for turn in draft.turns:
            turn.remove(_REASONING)
        draft.keep_turns()
        draft.target.dropped.append(_REASONING)


def _fill_past_reasoning(draft: Draft) -> None:
    key = "reasoning" if draft.target.has("renames_past_reasoning") else _REASONING
    if lacking := [turn for turn in _replies(draft) if not turn.get(key)]:
        for turn in lacking:
            turn[key] = turn.get("reasoning") or " "  # an empty text counts as missing
        draft.keep_turns()


def _rename_past_reasoning(draft: Draft) -> None:
    if draft.has_member(_REASONING):
        for turn in draft.turns:
            if _REASONING in turn:
                turn["reasoning"] = turn.members.pop(_REASONING)
        draft.keep_turns()


def _drop_reply_fields(draft: Draft) -> None:
    refused = (*_REPLY_FIELDS, "reasoning") if draft.target.has("mistral_template") else _REPLY_FIELDS
    for turn in _replies(draft):
        empty = [key for key in ("function_call", "tool_calls") if key in turn and not turn.get(key)]
        for key in (*empty, *turn.members.keys() & refused):
            turn.remove(key)
    draft.keep_turns()


def _call_the_developer_system(draft: Draft) -> None:
    if draft.has_role("developer"):
        for turn in draft.turns:
            if turn.get("role") == "developer":
                turn["role"] = "system"
        draft.keep_turns()


def _keep_one_system_turn(draft: Draft) -> None:
    """A later one stays where it is, as the user's, which leaves the cached prefix alone."""
    if not draft.has_late_role(*_INSTRUCTING) or set(draft.roles[1:]).isdisjoint(_INSTRUCTING):
        return
    kept, follows_one = draft.turns[:1], False
    for turn in draft.turns[1:]:
        role, last = turn.get("role"), kept[-1]
        is_system, last_role = role in _INSTRUCTING, last.get("role")
        # These templates also want the user and the assistant to take turns.
        if (is_system and last_role in ("user", *_INSTRUCTING)) or (
            follows_one and role == last_role == "user"
        ):
            last["content"] = _together(last.get("content"), turn.get("content"))
        else:
            kept.append(Body({"role": "user", "content": turn.get("content")}) if is_system else turn)
        follows_one = is_system
    draft.turns[:] = kept
    draft.keep_turns()
    draft.target.adjusted.append("messages.system")


def _together(first: Any, second: Any) -> Any:
    return f"{first}\n\n{second}" if type(first) is type(second) is str else [*blocks(first), *blocks(second)]


class ChatDraft(Draft):
    first_rules = (
        ("lacks_reasoning", _drop_effort),
        ("refuses_tools_on_chat", _stop_thinking_for_tools),
        ("lacks_late_system", _keep_one_system_turn),
    )
    last_rules = (
        ("lists_optional_fields", _drop_unlisted_fields),
        ("renames_seed", lambda draft: draft.rename("seed", "random_seed")),
        ("needs_completion_cap", lambda draft: draft.rename("max_tokens", "max_completion_tokens")),
        ("lacks_completion_cap", lambda draft: draft.rename("max_completion_tokens", "max_tokens")),
        ("refuses_stream_options", lambda draft: draft.body.remove("stream_options")),
        ("refuses_storage_fields", lambda draft: draft.drop("store", "metadata")),
        ("openai_model", _fit_to_openai),
        ("mistral_template", _fit_to_mistrals_template),
        ("gemini_fields", _sign_unsigned_calls),
        ("reasoning_details", _sign_unsigned_calls),
        ("refuses_past_reasoning", _drop_past_reasoning),
        ("renames_past_reasoning", _rename_past_reasoning),
        ("needs_past_reasoning", _fill_past_reasoning),
        ("refuses_reply_fields", _drop_reply_fields),
        ("lacks_developer_role", _call_the_developer_system),
    )

    @property
    def effort(self) -> Any:
        return self.body.get("reasoning_effort")

    def set_effort(self, effort: str) -> None:
        self.body["reasoning_effort"] = effort

    def stop_thinking(self) -> None:
        self.body.remove("reasoning_effort")
        self.body.members.update(self.target.traits.reasoning_off or {"thinking": {"type": "disabled"}})

    @property
    def output_format(self) -> Schema | None:
        output = self.decoded("response_format") or {}
        if output.get("type") == "json_schema":
            return dict(output["json_schema"])
        if output.get("type") != "json_object":
            return None
        return {"schema": output["schema"]} if "schema" in output else {}  # llama-server reads one here too

    def set_output_format(self, output: Schema | None) -> None:
        if output is None:
            self.body.remove("response_format")
        elif output:
            self.body["response_format"] = {
                "type": "json_schema",
                "json_schema": {"name": "response"} | output,
            }
        else:
            self.body["response_format"] = {"type": "json_object"}
