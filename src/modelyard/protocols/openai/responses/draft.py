"""A Responses request as the rules see it, and the rules that only this dialect needs."""

from typing import Any

from modelyard.protocols.body import Body
from modelyard.protocols.editing.members import is_list
from modelyard.protocols.quirks.draft import Draft
from modelyard.protocols.quirks.rules import drop_cache_control
from modelyard.protocols.quirks.sampling import KNOWN_OPTIONAL
from modelyard.protocols.quirks.schemas import Schema

_OPENAI_FIELDS = ("temperature", "top_p", "user", "prompt_cache_key")
_SMALLEST_OPENAI_CAP = 16


def plain_reasoning(text: str, place: int) -> dict[str, Any]:
    content = [{"type": "reasoning_text", "text": text}]
    return {"type": "reasoning", "id": f"rs_{place}", "summary": [], "content": content}


def _drop_reasoning(draft: Draft) -> None:
    if draft.body.get("reasoning"):
        draft.drop("reasoning")


def _fit_to_openai(draft: Draft) -> None:
    draft.drop(*(key for key in draft.body.members if key in KNOWN_OPTIONAL and key not in _OPENAI_FIELDS))
    drop_cache_control(draft)


def _raise_a_tiny_cap(draft: Draft) -> None:
    if type(cap := draft.body.get("max_output_tokens")) is int and cap < _SMALLEST_OPENAI_CAP:
        draft.body["max_output_tokens"] = _SMALLEST_OPENAI_CAP
        draft.target.adjusted.append("max_output_tokens")


def _fill_past_reasoning(draft: Draft) -> None:
    if not is_list(draft.body, "input"):
        return
    filled: list[Body] = []
    was_the_models = False
    for item in draft.turns:
        kind = item.get("type")
        is_the_models = item.get("role") == "assistant" or kind in ("function_call", "custom_tool_call")
        if is_the_models and not was_the_models:
            filled.append(Body(plain_reasoning(" ", len(filled))))  # an empty text counts as missing
        filled.append(item)
        was_the_models = is_the_models or kind == "reasoning"
    draft.turns[:] = filled
    draft.keep_turns()


class ResponsesDraft(Draft):
    history = "input"
    first_rules = (("lacks_reasoning", _drop_reasoning),)
    last_rules = (
        ("openai_model", _fit_to_openai),
        ("openai_fields", _raise_a_tiny_cap),
        ("needs_past_reasoning", _fill_past_reasoning),
    )

    @property
    def effort(self) -> Any:
        return self.member("reasoning").get("effort")

    def set_effort(self, effort: str) -> None:
        self.set_within("reasoning", "effort", effort)

    def stop_thinking(self) -> None:
        self.body["reasoning"] = {"effort": "none"}

    @property
    def output_format(self) -> Schema | None:
        output = dict((self.decoded("text") or {}).get("format") or {})
        return output if output.pop("type", None) in ("json_schema", "json_object") else None

    def set_output_format(self, output: Schema | None) -> None:
        kind = "json_schema" if output else "json_object"
        self.set_within("text", "format", None if output is None else {"type": kind, **output})

    def add_note(self, text: str) -> None:
        if not is_list(self.body, "input"):
            self.body["input"] = f"{self.body.get('input') or ''}\n\n{text}"
            return
        at = len(self.turns) - (self.prefill is not None)
        self.turns.insert(at, Body({"role": "user", "content": text}))
        self.keep_turns()
