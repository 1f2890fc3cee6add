"""Every rule holds for every client: each request is written once, and sent in each client dialect."""

import json

import pytest

from modelyard.config.resolve.traits import resolve_traits
from modelyard.config.schema.models.providers import ProviderModel
from modelyard.protocols.backend_dialects import target_for
from tests.support.dialects import NAMES, QUESTIONS, open_exchange, sent

every_client = pytest.mark.parametrize("client", NAMES)

ASK = {"role": "user", "content": "Weather?"}
LONG_ID = "chatcmpl-tool-" + "a" * 32
CALL = {"id": LONG_ID, "type": "function", "function": {"name": "weather", "arguments": "{}"}}
AFTER_A_CALL = [
    ASK,
    {"role": "assistant", "content": "", "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": LONG_ID, "content": "Sun"},
]
CITY = {"type": "object", "properties": {"city": {"type": "string"}}}
FORCED = {"type": "function", "function": {"name": "weather"}}
MARK = {"type": "ephemeral", "ttl": "1h"}


def tools(parameters=CITY, **function):
    return [{"type": "function", "function": {"name": "weather", "parameters": parameters, **function}}]


def answer_in(schema, **options):
    return {
        "response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": schema, **options}}
    }


class Sent:
    def __init__(self, client, provider, model, dialects, body, headers=None):
        traits = resolve_traits(provider, None, ProviderModel(name="m"), None, None, ["completions"])
        self.exchange = open_exchange(
            client, target_for(model, dialects.split(), traits), body, model, headers
        )
        self.text = self.exchange.body.encode().decode()
        self.body = json.loads(self.text)
        self.warnings = dict(self.exchange.reply_headers()).get(b"x-vsr-protocol-warnings", b"").decode()


def send(client, provider, model, dialects, **fields):
    """`fields` are in Chat Completions' words."""
    body = {"messages": [ASK], "max_tokens": 20000, **fields}
    body = body if client == "chat" else sent("chat", client, body, model="m")
    return Sent(client, provider, model, dialects, body)


@every_client
@pytest.mark.parametrize("provider", ["openai", "azure-openai", "openai-compatible"])
def test_gpt_5_gets_its_own_cap_no_temperature_and_an_effort_that_it_has(client, provider):
    got = send(client, provider, "gpt-5", "chat", temperature=0.2, reasoning_effort="xhigh")
    assert got.body.keys() == {"model", "messages", "max_completion_tokens", "reasoning_effort"}
    assert got.body["reasoning_effort"] == "high"
    assert "dropped;temperature" in got.warnings
    assert "temperature" not in send(client, provider, "gpt-5", "responses", temperature=0.2).body


@every_client
@pytest.mark.parametrize("model", ["gpt-4.1", "gpt-5.4"])
def test_a_gpt_that_is_not_reasoning_keeps_its_temperature(client, model):
    assert send(client, "openai", model, "chat", temperature=0.2).body["temperature"] == 0.2


@every_client
@pytest.mark.parametrize("dialect", ["chat", "responses"])
def test_a_model_that_cannot_reason_gets_no_effort(client, dialect):
    assert "effort" not in send(client, "openai", "gpt-4.1", dialect, reasoning_effort="low").text


@every_client
def test_tools_for_a_recent_gpt_go_to_responses_or_else_without_reasoning(client):
    assert (
        send(client, "openai", "gpt-5.5", "chat responses", tools=tools()).exchange.dialect.name
        == "responses"
    )
    assert send(client, "openai", "gpt-5.5", "chat", tools=tools()).body["reasoning_effort"] == "none"


@every_client
@pytest.mark.parametrize("model", ["gpt-5-pro", "gpt-5.1-codex-max", "o3-deep-research"])
def test_a_model_that_chat_lacks_is_called_on_responses(client, model):
    assert send(client, "openai", model, "chat responses").exchange.dialect.name == "responses"


@every_client
@pytest.mark.parametrize(
    ("provider", "model", "length"), [("openai", "gpt-4.1", 40), ("mistral", "devstral", 9)]
)
def test_another_models_call_ids_are_respelt(client, provider, model, length):
    _, call, result = send(client, provider, model, "chat", messages=AFTER_A_CALL).body["messages"]
    assert call["tool_calls"][0]["id"] == result["tool_call_id"]
    assert len(result["tool_call_id"]) == length


@every_client
def test_mistral_gets_no_user_message_after_a_tools(client):
    got = send(client, "mistral", "mistral-large", "chat", messages=[*AFTER_A_CALL, ASK])
    assert [each["role"] for each in got.body["messages"]] == [
        "user",
        "assistant",
        "tool",
        "assistant",
        "user",
    ]


@every_client
def test_deepseek_gets_reasoning_with_every_past_call(client):
    got = send(client, "deepseek", "deepseek-v4-pro", "chat", messages=AFTER_A_CALL)
    assert got.body["messages"][1]["reasoning_content"] == " "
    got = send(client, "deepseek", "deepseek-v4-pro", "responses", messages=AFTER_A_CALL)
    assert [item["type"] for item in got.body["input"]][1:3] == ["reasoning", "function_call"]


@every_client
@pytest.mark.parametrize(
    ("provider", "model"), [("gemini", "gemini-3-pro"), ("openrouter", "google/gemini-3-pro")]
)
def test_gemini_gets_a_signature_with_another_models_call(client, provider, model):
    assert (
        "skip_thought_signature_validator"
        in send(client, provider, model, "chat", messages=AFTER_A_CALL).text
    )


@pytest.mark.parametrize(
    ("provider", "expected"),
    [("groq", {}), ("mistral", {}), ("ollama", {"reasoning": "Hm."}), ("vllm", {"reasoning_content": "Hm."})],
)
def test_a_chat_clients_past_reasoning_is_sent_as_the_provider_takes_it(provider, expected):
    said = {"role": "assistant", "content": "Sun", "unheard_of": 1}
    got = send("chat", provider, "m", "chat", messages=[ASK, said | {"reasoning_content": "Hm."}, ASK])
    assert got.body["messages"][1] == said | expected


def test_a_strict_provider_loses_only_what_it_is_known_to_refuse():
    marked = [{"type": "text", "text": "Hi", "cache_control": MARK}]
    dumped = {
        "role": "assistant",
        "content": "Sun",
        "refusal": None,
        "annotations": [],
        "function_call": None,
        "reasoning": "Hm.",
    }
    fields = {"seed": 1, "min_p": 0.1, "store": False, "stream_options": {}, "unheard_of": [1]}
    history = [{"role": "developer", "content": marked}, dumped, ASK]
    got = Sent(
        "chat", "mistral", "devstral", "chat", {"messages": history, "max_completion_tokens": 5, **fields}
    )
    assert got.body == {
        "model": "devstral",
        "messages": [
            {"role": "system", "content": [{"type": "text", "text": "Hi"}]},
            {"role": "assistant", "content": "Sun"},
            ASK,
        ],
        "max_tokens": 5,
        "random_seed": 1,
        "unheard_of": [1],
    }


@pytest.mark.parametrize(
    ("dialect", "provider", "model"),
    [
        ("chat", "openai", "gpt-4.1"),
        ("responses", "openai", "gpt-5.5"),
        ("messages", "anthropic", "claude-opus-5-5"),
    ],
)
def test_a_request_that_needs_no_repair_is_sent_as_it_came(dialect, provider, model):
    body = {"messages": [ASK], "tools": tools()}
    body = (body if dialect == "chat" else sent("chat", dialect, body)) | {"unheard_of": 1, "model": model}
    got = Sent(dialect, provider, model, dialect, body)
    assert (got.body, got.warnings) == (body, "")
    assert "\n" in got.text  # the client's own layout


@pytest.mark.parametrize("wrong", [5, "x", [5], [{"role": [], "content": 5}], {"type": "function"}, None])
@pytest.mark.parametrize(
    "key", ["messages", "input", "tools", "tool_choice", "response_format", "thinking", "text"]
)
def test_a_malformed_member_is_left_for_the_backend_to_refuse(key, wrong):
    backends = [("mistral", "devstral"), ("deepseek", "deepseek-v4"), ("openai", "gpt-5"), ("llama-cpp", "m")]
    for provider, model in [*backends, ("anthropic", "claude-opus-5-5"), ("anthropic", "claude-haiku-4-5")]:
        for dialect in NAMES:
            assert (
                Sent(dialect, provider, model, dialect, QUESTIONS[dialect] | {key: wrong}).body["model"]
                == model
            )


# Forced tools


@every_client
@pytest.mark.parametrize(
    ("provider", "model", "dialect"),
    [
        ("anthropic", "claude-fable-5-1", "messages"),
        ("openrouter", "anthropic/claude-opus-5.5", "chat"),
        ("openrouter", "anthropic/claude-opus-5.5", "responses"),
        ("deepseek", "deepseek-reasoner", "chat"),
    ],
)
@pytest.mark.parametrize(
    ("choice", "words"), [(FORCED, "the tool weather"), ("required", "one of the tools")]
)
def test_a_model_that_cannot_be_forced_is_asked_in_words(client, provider, model, dialect, choice, words):
    got = send(client, provider, model, dialect, tools=tools(), tool_choice=choice)
    assert got.body["tool_choice"] in ("auto", {"type": "auto"})
    assert f"Answer by calling {words}." in got.text
    assert "adjusted;tool_choice" in got.warnings


@every_client
def test_thinking_gives_way_to_a_forced_tool(client):
    fields = {"tools": tools(), "tool_choice": FORCED, "reasoning_effort": "high"}
    body = send(client, "deepseek", "deepseek-v4-pro", "chat", **fields).body
    assert (body["tool_choice"], body["thinking"], "reasoning_effort" in body) == (
        FORCED,
        {"type": "disabled"},
        False,
    )
    body = send(client, "anthropic", "claude-sonnet-4-5", "messages", **fields).body
    assert (body["tool_choice"]["type"], "thinking" in body) == ("tool", False)


@every_client
def test_llama_server_is_offered_only_the_forced_tool(client):
    body = send(
        client, "llama-cpp", "m", "chat", tools=tools(name="other") + tools(), tool_choice=FORCED
    ).body
    assert (body["tool_choice"], [it["function"]["name"] for it in body["tools"]]) == (
        "required",
        ["weather"],
    )


# Prefill


@every_client
@pytest.mark.parametrize("dialect", ["messages", "chat"])
def test_claude_gets_a_prefill_with_no_space_at_its_end_or_is_asked_to_go_on(client, dialect):
    history = [ASK, {"role": "assistant", "content": "It is "}]
    got = send(client, "openrouter", "claude-sonnet-4-5", dialect, messages=history)
    assert (got.body["messages"][-1]["role"], '"It is"' in got.text) == ("assistant", True)
    got = send(client, "openrouter", "claude-sonnet-4-6", dialect, messages=history)
    assert [each["role"] for each in got.body["messages"]] == ["user", "assistant", "user"]
    assert "adjusted;prefill" in got.warnings


def test_a_paused_turn_is_no_prefill():
    paused = {"role": "assistant", "content": [{"type": "server_tool_use", "id": "a", "name": "web_search"}]}
    got = Sent("messages", "anthropic", "claude-opus-5", "messages", {"messages": [ASK, paused]})
    assert got.body["messages"] == [ASK, paused]


def test_an_older_claude_gets_a_late_system_message_from_the_user():
    body = {"messages": [ASK, {"role": "system", "content": "Be brief."}]}
    for model, role in [("claude-sonnet-4-6", "user"), ("claude-opus-4-8", "system")]:
        assert Sent("messages", "anthropic", model, "messages", body).body["messages"][1]["role"] == role


# Schemas


@every_client
def test_claudes_output_schema_is_closed_and_its_bounds_are_told_in_words(client):
    age = {"type": "integer", "minimum": 0}
    schema = {"type": "object", "properties": {"minimum": {"$ref": "#/$defs/age"}}, "$defs": {"age": age}}
    got = send(client, "anthropic", "claude-sonnet-5", "messages", **answer_in(schema))
    assert got.body["output_config"]["format"]["schema"] == schema | {
        "additionalProperties": False,
        "$defs": {"age": {"type": "integer", "description": 'Must also satisfy: {"minimum":0}'}},
    }
    assert "adjusted;output_schema.minimum" in got.warnings


@every_client
@pytest.mark.parametrize(
    "shape", [{"type": "object", "additionalProperties": {"type": "integer"}}, {"$ref": "#"}, {}]
)
def test_a_schema_that_claude_cannot_enforce_is_told_in_words(client, shape):
    schema = {"type": "object", "properties": {"counts": shape}}
    got = send(client, "anthropic", "claude-sonnet-5", "messages", **answer_in(schema))
    assert "format" not in got.body["output_config"]
    assert "counts" in json.dumps(got.body["messages"])
    assert "adjusted;output_schema" in got.warnings


@pytest.mark.parametrize("client", ["chat", "responses"])
@pytest.mark.parametrize(
    ("model", "dialect"), [("claude-opus-5", "messages"), ("gpt-4.1", "chat"), ("gpt-5", "responses")]
)
def test_any_json_object_is_also_asked_for_in_words(client, model, dialect):
    got = send(client, "openai-compatible", model, dialect, response_format={"type": "json_object"})
    assert "Answer with JSON alone" in got.text


@every_client
def test_deepseek_gets_json_mode_and_the_schema_in_words(client):
    body = send(client, "deepseek", "deepseek-v4-pro", "chat", **answer_in(CITY)).body
    assert body["response_format"] == {"type": "json_object"}
    assert '"city"' in body["messages"][-1]["content"]


@every_client
@pytest.mark.parametrize(
    ("model", "dialect"), [("claude-opus-5", "messages"), ("gpt-4.1", "chat"), ("gpt-5", "responses")]
)
def test_a_tools_alternatives_become_one_object(client, model, dialect):
    def branch(kind, other):
        properties = {"kind": {"const": kind}, other: {"type": "string"}}
        return {"type": "object", "properties": properties, "required": ["kind", other]}

    schema = {"anyOf": [branch("a", "city"), {"$ref": "#/$defs/b"}], "$defs": {"b": branch("b", "zip")}}
    got = send(client, "openai-compatible", model, dialect, tools=tools(schema))
    tool = got.body["tools"][0].get("function") or got.body["tools"][0]
    flat = tool.get("parameters") or tool["input_schema"]
    assert (flat["type"], "anyOf" in flat, flat["required"]) == ("object", False, ["kind"])
    assert flat["properties"].keys() == {"kind", "city", "zip"}
    assert flat["properties"]["kind"] == {"anyOf": [{"const": "a"}, {"const": "b"}]}
    assert "adjusted;tools.weather.anyOf" in got.warnings


@every_client
def test_openai_gets_items_for_every_array_and_strict_only_where_it_can_be(client):
    schema = {"type": "object", "properties": {"days": {"type": "array"}}}
    function = send(client, "openai", "gpt-4.1", "chat", tools=tools(schema, strict=True)).body["tools"][0][
        "function"
    ]
    assert (function["parameters"]["properties"]["days"]["items"], function["strict"]) == ({}, False)


@every_client
@pytest.mark.parametrize(
    ("pattern", "kept"),
    [
        ("^[a-z]+$", "^[a-z]+$"),
        (r"^\d{4}-[\w.]+$", "^[0-9]{4}-[A-Za-z0-9_.]+$"),
        ("[a-z]+", None),
        (r"^\S+$", None),
    ],
)
def test_llama_server_gets_only_the_patterns_that_it_can_compile(client, pattern, kept):
    schema = {"type": "object", "properties": {"pattern": {"type": "string", "pattern": pattern}}}
    function = send(client, "llama-cpp", "m", "chat", tools=tools(schema)).body["tools"][0]["function"]
    assert function["parameters"]["properties"]["pattern"].get("pattern") == kept


def test_a_long_broken_pattern_is_loosened():
    patterns = ["^" + "[" * 100_000, "^" + "{1" * 100_000, "^" + "\\" * 100_001]
    schema = {"properties": {str(n): {"pattern": each} for n, each in enumerate(patterns)}}
    assert (
        "adjusted;tools.weather.pattern"
        in send("chat", "llama-cpp", "m", "chat", tools=tools(schema)).warnings
    )


# Reasoning


@every_client
def test_an_effort_becomes_a_budget_for_a_claude_that_takes_one(client):
    def thinking(**fields):
        body = send(client, "anthropic", "claude-sonnet-4-5", "messages", temperature=0.5, **fields).body
        assert "effort" not in body["output_config"]
        assert not ("thinking" in body and "temperature" in body)
        return body.get("thinking", {}).get("budget_tokens")

    assert (thinking(reasoning_effort="low"), thinking(reasoning_effort="high")) == (2048, 10000)
    assert thinking(reasoning_effort="high", max_tokens=1500) == 1024
    assert thinking(reasoning_effort="high", max_tokens=500) is None
    assert thinking(reasoning_effort="high", messages=AFTER_A_CALL) is None


@pytest.mark.parametrize("client", ["messages", "responses"])
@pytest.mark.parametrize(("model", "is_bound"), [("claude-fable-5-1", True), ("claude-opus-5", False)])
def test_claude_may_drop_thinking_that_was_signed_under_another_system_prompt(client, model, is_bound):
    thought = {"type": "thinking", "thinking": "Hm.", "signature": "SIGNED"}
    item = {"type": "reasoning", "summary": [], "encrypted_content": "modelyard:signature:SIGNED"}
    body = {"messages": [ASK, {"role": "assistant", "content": [thought]}, ASK], "input": [ASK, item, ASK]}
    got = Sent(client, "anthropic", model, "messages", body, {b"anthropic-beta": b"theirs"})
    betas = got.exchange.headers.get(b"anthropic-beta", b"")
    assert '"SIGNED"' in got.text
    assert ('"prefix_mismatch_behavior":"drop_block"' in got.text) is is_bound
    assert (b"thinking-binding-controls-2026-08-01" in betas) is is_bound
    assert betas.startswith(b"theirs") is (client == "messages")


# Prompt caching

_MARKED = {"cache_control": MARK}
_TEXT = {"type": "text", "text": "Hi", **_MARKED}
_USE = {"type": "tool_use", "id": "a", "name": "weather", "input": {}}
_RESULT = {"type": "tool_result", "tool_use_id": "a", "content": "Sun"}


def turns(reply, result):
    return {"messages": [ASK, {"role": "assistant", "content": reply}, {"role": "user", "content": [result]}]}


@pytest.mark.parametrize("dialect", NAMES)
@pytest.mark.parametrize(
    ("client", "fields"),
    [
        *((client, _MARKED) for client in NAMES),
        ("chat", {"messages": [ASK | _MARKED]}),
        ("chat", {"messages": [*AFTER_A_CALL[:2], AFTER_A_CALL[2] | {"content": [_TEXT]}]}),
        ("responses", {"input": [{"role": "user", "content": [_TEXT | {"type": "input_text"}]}]}),
        ("responses", {"input": [ASK | _MARKED]}),
        ("responses", {"tools": [{"type": "function", "name": "weather", **_MARKED}]}),
        ("messages", {"tools": [{"name": "weather", **_MARKED}]}),
        ("messages", turns([_TEXT, _USE], _RESULT)),
        ("messages", turns([_USE | _MARKED], _RESULT)),
        ("messages", turns([_USE], _RESULT | {"content": [_TEXT]})),
    ],
)
def test_a_cache_directive_reaches_claude_by_every_path(client, fields, dialect):
    got = Sent(client, "openrouter", "anthropic/claude-opus-5", dialect, QUESTIONS[client] | fields)
    assert (got.text.count('"cache_control"'), '"1h"' in got.text, got.warnings) == (1, True, "")


@pytest.mark.parametrize("dialect", ["chat", "messages"])
def test_a_cache_key_asks_claude_to_cache(dialect):
    got = Sent(
        "responses",
        "openrouter",
        "anthropic/claude-opus-5",
        dialect,
        {"input": "Hi", "prompt_cache_key": "k"},
    )
    assert got.body["messages"][-1]["content"][-1]["cache_control"] == {"type": "ephemeral"}


@pytest.mark.parametrize("model", ["Qwen3.5-9B", "gemma-3-12b-it", "Devstral-Small"])
@pytest.mark.parametrize("role", ["system", "developer"])
def test_a_strict_template_gets_one_system_message_and_turns_that_alternate(model, role):
    said = [("system", "a"), (role, "b"), ("user", "c"), (role, "d"), ("assistant", "e"), (role, "f")]
    history = [{"role": who, "content": text} for who, text in [*said, ("user", "g")]]
    got = send("chat", "vllm", model, "chat", messages=history)
    assert [(turn["role"], turn["content"].split()) for turn in got.body["messages"]] == [
        ("system", ["a", "b"]),
        ("user", ["c", "d"]),
        ("assistant", ["e"]),
        ("user", ["f", "g"]),
    ]
    assert "adjusted;messages.system" in got.warnings
    assert send("chat", "vllm", "Qwen3-8B", "chat", messages=history).body["messages"] == history
