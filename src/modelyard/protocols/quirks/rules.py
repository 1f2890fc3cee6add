"""What is done about each quirk. The rules see the request last, so they hold whichever dialect the
client spoke and whatever a plugin added. Each names what it changes in the reply's warnings.
"""

from modelyard.protocols.body import BAD_JSON, Body, encode_json
from modelyard.protocols.editing.members import blocks, fields, is_list, items, searchable
from modelyard.protocols.editing.tools import name_of
from modelyard.protocols.exchange import Exchange
from modelyard.protocols.quirks import schemas
from modelyard.protocols.quirks.draft import Draft, Rule
from modelyard.protocols.quirks.sampling import RANDOMNESS

_ONLY_JSON = "Answer with JSON alone, with no other text and no code fence."
_GO_ON = "Continue your last message from exactly where it stops. Repeat none of it, and add no preamble."
_CACHE_MARK = b'"cache_control"'
_MALFORMED = (*BAD_JSON, TypeError, AttributeError, LookupError)


def apply_rules(exchange: Exchange, kind: type[Draft] | None) -> None:
    if kind is None:
        return
    profile, name = exchange.target.profile, exchange.dialect.name
    if (repairs := profile.repairs.get(name)) is None:
        rules = (*kind.first_rules, *_RULES, *kind.last_rules)
        repairs = profile.repairs[name] = tuple(repair for quirk, repair in rules if quirk in profile.quirks)
    if repairs and exchange.body is not None:
        draft = kind(exchange.body, exchange.target, exchange.headers)
        for repair in repairs:
            try:  # noqa: SIM105 - `suppress` would cost more than most repairs
                repair(draft)
            except _MALFORMED:
                pass  # the backend will say what is wrong with the request


def _fit_effort(draft: Draft) -> None:
    if type(effort := draft.effort) is str and (nearest := draft.target.nearest_effort(effort)) != effort:
        draft.set_effort(nearest)


def _ask_for_the_tool_in_words(draft: Draft) -> None:
    if (name := draft.forced_tool) is not None:
        draft.add_note(f"Answer by calling {f'the tool {name}' if name else 'one of the tools'}.")
        draft.set_tool_choice(is_forced=False)
        draft.target.adjusted.append("tool_choice")


def _stop_thinking_for_a_forced_tool(draft: Draft) -> None:
    """The caller's code depends on the call, and not on the thoughts."""
    if draft.forced_tool is not None and draft.is_thinking:
        draft.stop_thinking()
        draft.target.dropped.append("thinking")


def _offer_only_the_forced_tool(draft: Draft) -> None:
    if (name := draft.forced_tool) and (
        named := [tool for tool in items(draft.body, "tools") if name_of(fields(tool)) == name]
    ):
        draft.body["tools"] = named
        draft.set_tool_choice(is_forced=True)


def _fit_schemas_to_claude(draft: Draft) -> None:
    draft.fit_tools(schemas.tool_for_claude)
    if (output := draft.output_format) is None:
        return
    schema = output.get("schema")
    if schema and not draft.target.has("lacks_json_schema") and schemas.can_claude_enforce(schema):
        draft.fit_output(schemas.for_claude)
    else:
        _ask_for_json_in_words(draft, schema)
        draft.set_output_format(None)


def _fit_schemas_to_openai(draft: Draft) -> None:
    draft.fit_tools(schemas.tool_for_openai)
    draft.fit_output(schemas.for_openai)


def _fit_schemas_to_a_grammar(draft: Draft) -> None:
    draft.fit_tools(schemas.for_grammar)
    draft.fit_output(schemas.for_grammar)


def _flatten_parameters(draft: Draft) -> None:
    draft.fit_tools(schemas.as_one_object)


def _ask_for_the_schema_in_words(draft: Draft) -> None:
    if schema := (draft.output_format or {}).get("schema"):
        _ask_for_json_in_words(draft, schema)
        draft.set_output_format({})


def json_in_words(schema: object) -> str:
    shape = f"It must fit this JSON Schema: {encode_json(schema).decode()}" if schema else "Give one object."
    return f"{_ONLY_JSON} {shape}"


def _ask_for_json_in_words(draft: Draft, schema: object) -> None:
    draft.add_note(json_in_words(schema))
    draft.target.adjusted.append("output_schema" if schema else "json_object")


def _mention_json(draft: Draft) -> None:
    if draft.output_format == {} and b"json" not in bytes(draft.written_history).lower():
        _ask_for_json_in_words(draft, None)


def _ask_for_an_object_by_schema(draft: Draft) -> None:
    if draft.output_format == {}:
        draft.set_output_format({"name": "response", "schema": {"type": "object"}})


def _trim_prefill(draft: Draft) -> None:
    if (last := draft.prefill) is None:
        return
    content = last.get("content")
    parts = blocks(content)
    if parts and parts[-1]["text"][-1:].strip():
        return
    while parts and not parts[-1].get("text", "other").strip():
        parts.pop()
    if parts and "text" in parts[-1]:
        parts[-1] = parts[-1] | {"text": parts[-1]["text"].rstrip()}
    if parts:
        last["content"] = content.rstrip() if type(content) is str else parts
    else:
        draft.turns.pop()
    draft.keep_turns()
    draft.target.adjusted.append("prefill")


def _ask_to_go_on(draft: Draft) -> None:
    # `prefix` is Mistral's own way to ask for a prefill.
    if (last := draft.prefill) is not None and not last.get("prefix"):
        draft.turns.append(Body({"role": "user", "content": _GO_ON}))
        draft.keep_turns()
        draft.target.adjusted.append("prefill")


def _drop_samplers(draft: Draft) -> None:
    draft.drop(*RANDOMNESS)


def _drop_samplers_while_thinking(draft: Draft) -> None:
    if not draft.body.members.keys().isdisjoint(RANDOMNESS) and draft.is_thinking:
        _drop_samplers(draft)


def _keep_one_sampler(draft: Draft) -> None:
    if "top_p" in draft.body and draft.body.get("temperature") is not None:
        draft.drop("top_p")


def drop_cache_control(draft: Draft) -> None:
    draft.drop("cache_control")
    if _CACHE_MARK in searchable(draft.body, "tools"):
        draft.body["tools"] = list(map(_unmarked, draft.decoded("tools")))
        draft.target.dropped.append("cache_control")
    if draft.mentions(_CACHE_MARK):
        for turn in draft.turns:
            turn.remove("cache_control")
            if is_list(turn, "content"):
                turn["content"] = list(map(_unmarked, turn.get("content")))
        draft.keep_turns()
        draft.target.dropped.append("cache_control")


def _unmarked(part: object) -> object:
    return {key: it for key, it in part.items() if key != "cache_control"} if type(part) is dict else part


# In the order in which they are applied.
_RULES: tuple[Rule, ...] = (
    ("lists_efforts", _fit_effort),
    ("refuses_forced_tool", _ask_for_the_tool_in_words),
    ("refuses_forced_tool_while_thinking", _stop_thinking_for_a_forced_tool),
    ("lacks_named_tool_choice", _offer_only_the_forced_tool),
    ("claude", _fit_schemas_to_claude),
    ("openai_model", _fit_schemas_to_openai),
    ("compiles_schemas", _fit_schemas_to_a_grammar),
    ("needs_object_parameters", _flatten_parameters),
    ("needs_json_mentioned", _mention_json),
    ("lacks_json_schema", _ask_for_the_schema_in_words),
    ("lacks_json_object", _ask_for_an_object_by_schema),
    ("claude", _trim_prefill),
    ("refuses_prefill", _ask_to_go_on),
    ("refuses_samplers", _drop_samplers),
    ("refuses_samplers_while_thinking", _drop_samplers_while_thinking),
    ("claude", _keep_one_sampler),
    ("refuses_cache_control", drop_cache_control),
)
