"""What a backend is sent, for what a client of another dialect wrote."""

import json

import pytest

from modelyard.local.engines.routes import LLAMA_TRAITS
from modelyard.protocols.backend_dialects import target_for
from modelyard.protocols.errors import GatewayError
from modelyard.protocols.quirks.target import Traits
from tests.support.dialects import CROSS_PAIRS, NAMES, QUESTIONS, open_exchange, sent

ENGINE = target_for("served", ["chat", "completions"], Traits(is_engine=True))
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
PNG, PDF = "data:image/png;base64,UE5H", "data:application/pdf;base64,UERG"
IMAGE_BLOCK = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "UE5H"}}

# The same request, as each dialect's maker would write it.
SAME = {
    "chat": {
        "messages": [
            {"role": "system", "content": "Be brief."},
            {
                "role": "user",
                "content": [
                    {"type": "text", "text": "Look."},
                    {"type": "image_url", "image_url": {"url": PNG}},
                    {"type": "image_url", "image_url": {"url": "https://example.com/a.png"}},
                    {"type": "file", "file": {"filename": "a.pdf", "file_data": PDF}},
                ],
            },
            {
                "role": "assistant",
                "content": "Checking.",
                "tool_calls": [
                    {"id": "a", "type": "function", "function": {"name": "weather", "arguments": "{}"}},
                    {"id": "b", "type": "function", "function": {"name": "weather", "arguments": "{}"}},
                ],
            },
            {"role": "tool", "tool_call_id": "a", "content": "Sun"},
            {"role": "tool", "tool_call_id": "b", "content": "Rain"},
            {"role": "user", "content": "And?"},
        ],
        "tools": [
            {
                "type": "function",
                "function": {
                    "name": "weather",
                    "description": "Gets it.",
                    "parameters": SCHEMA,
                    "strict": True,
                },
            }
        ],
        "tool_choice": {"type": "function", "function": {"name": "weather"}},
        "parallel_tool_calls": False,
        "response_format": {"type": "json_schema", "json_schema": {"name": "response", "schema": SCHEMA}},
        "reasoning_effort": "low",
        "max_tokens": 100,
        "temperature": 0.5,
    },
    "responses": {
        "instructions": "Be brief.",
        "input": [
            {
                "type": "message",
                "role": "user",
                "content": [
                    {"type": "input_text", "text": "Look."},
                    {"type": "input_image", "image_url": PNG, "detail": "auto"},
                    {"type": "input_image", "image_url": "https://example.com/a.png", "detail": "auto"},
                    {"type": "input_file", "filename": "a.pdf", "file_data": PDF},
                ],
            },
            {
                "type": "message",
                "role": "assistant",
                "content": [{"type": "output_text", "text": "Checking.", "annotations": []}],
            },
            {"type": "function_call", "call_id": "a", "name": "weather", "arguments": "{}"},
            {"type": "function_call", "call_id": "b", "name": "weather", "arguments": "{}"},
            {"type": "function_call_output", "call_id": "a", "output": "Sun"},
            {"type": "function_call_output", "call_id": "b", "output": "Rain"},
            {"type": "message", "role": "user", "content": [{"type": "input_text", "text": "And?"}]},
        ],
        "tools": [
            {
                "type": "function",
                "name": "weather",
                "description": "Gets it.",
                "parameters": SCHEMA,
                "strict": True,
            }
        ],
        "tool_choice": {"type": "function", "name": "weather"},
        "parallel_tool_calls": False,
        "text": {"format": {"type": "json_schema", "name": "response", "schema": SCHEMA}},
        "reasoning": {"effort": "low"},
        "include": ["reasoning.encrypted_content"],
        "max_output_tokens": 100,
        "temperature": 0.5,
        "store": False,
    },
    "messages": {
        "system": [{"type": "text", "text": "Be brief."}],
        "messages": [
            {
                "role": "user",
                "content": [
                    {"type": "text", "text": "Look."},
                    IMAGE_BLOCK,
                    {"type": "image", "source": {"type": "url", "url": "https://example.com/a.png"}},
                    {
                        "type": "document",
                        "title": "a.pdf",
                        "source": {"type": "base64", "media_type": "application/pdf", "data": "UERG"},
                    },
                ],
            },
            {
                "role": "assistant",
                "content": [
                    {"type": "text", "text": "Checking."},
                    {"type": "tool_use", "id": "a", "name": "weather", "input": {}},
                    {"type": "tool_use", "id": "b", "name": "weather", "input": {}},
                ],
            },
            {
                "role": "user",
                "content": [
                    {"type": "tool_result", "tool_use_id": "a", "content": [{"type": "text", "text": "Sun"}]},
                    {
                        "type": "tool_result",
                        "tool_use_id": "b",
                        "content": [{"type": "text", "text": "Rain"}],
                    },
                    {"type": "text", "text": "And?"},
                ],
            },
        ],
        "tools": [{"name": "weather", "description": "Gets it.", "input_schema": SCHEMA, "strict": True}],
        "tool_choice": {"type": "tool", "name": "weather", "disable_parallel_tool_use": True},
        "output_config": {"effort": "low", "format": {"type": "json_schema", "schema": SCHEMA}},
        "max_tokens": 100,
        "temperature": 0.5,
    },
}


def says(role, content):
    return {"role": role, "content": content}


def warnings(exchange):
    return dict(exchange.reply_headers()).get(b"x-vsr-protocol-warnings", b"").decode().split(",")


@pytest.mark.parametrize(("client", "backend"), CROSS_PAIRS)
def test_a_full_request_comes_out_as_the_backends_own_client_would_write_it(client, backend):
    assert sent(client, backend, SAME[client]) == {"model": "served", **SAME[backend]}


@pytest.mark.parametrize("dialect", NAMES)
def test_within_one_dialect_only_the_model_changes(dialect):
    body = {**SAME[dialect], "min_p": 0.1, "chat_template_kwargs": {"a": None}, "unheard_of": [1]}
    assert sent(dialect, dialect, body) == {**body, "model": "served"}


@pytest.mark.parametrize(
    ("client", "backend", "fields", "named"),
    [
        ("chat", "messages", {"n": 2}, "multiple_candidates"),
        ("chat", "messages", {"seed": 0}, "sampling_seed"),
        ("chat", "messages", {"logprobs": True}, "logprobs"),
        ("chat", "responses", {"presence_penalty": 1}, "sampling_penalties"),
        ("chat", "responses", {"modalities": ["text", "audio"]}, "audio_output"),
        (
            "chat",
            "responses",
            {"messages": [says("user", [{"type": "input_audio", "input_audio": {"data": "QQ=="}}])]},
            "audio_input",
        ),
        ("messages", "responses", {"top_k": 5}, "sampling_top_k"),
        ("messages", "chat", {"messages": [says("user", [{"type": "hologram"}])]}, "content.hologram"),
        ("responses", "chat", {"tools": [{"type": "image_generation"}]}, "image_generation"),
        ("responses", "chat", {"tool_choice": {"type": "web_search"}}, "tool_choice.web_search"),
        ("responses", "chat", {"conversation": "conv_1"}, "conversation_state"),
        (
            "responses",
            "chat",
            {"input": [says("user", [{"type": "input_file", "file_url": "https://example.com/a"}])]},
            "file_input",
        ),
        (
            "responses",
            "messages",
            {"input": [says("user", [{"type": "input_image", "file_id": "f"}])]},
            "image_input",
        ),
    ],
)
def test_what_would_change_the_answer_is_refused_by_name(client, backend, fields, named):
    body = {**QUESTIONS[client], **fields}
    with pytest.raises(GatewayError, match=f": {named}\\.") as raised:
        sent(client, backend, body)
    assert (raised.value.status, raised.value.code) == (400, "unsupported_capability")
    assert sent(client, [backend, client], body) == {**body, "model": "served"}


def test_the_favourite_dialect_gives_way_to_one_that_loses_nothing():
    assert open_exchange("messages", ["responses", "chat"], QUESTIONS["messages"]).dialect.name == "responses"
    assert (
        open_exchange("messages", ["responses", "chat"], {**QUESTIONS["messages"], "top_k": 5}).dialect.name
        == "chat"
    )


def test_what_is_harmless_is_dropped_and_named_safely():
    fields = {"presence_penalty": 0, "n": 1, "temperature": 1.5, "a\r\nb: c,d": 1}
    exchange = open_exchange("chat", "messages", {**QUESTIONS["chat"], **fields})
    assert warnings(exchange) == [
        "warning;adjusted;temperature",
        "warning;dropped;presence_penalty",
        "warning;dropped;a%0D%0Ab%3A%20c%2Cd",
    ]
    assert json.loads(exchange.body.encode()).keys() == {"model", "messages", "max_tokens", "temperature"}
    assert exchange.body.get("temperature") == 1


def test_a_hosted_tool_does_not_sink_the_request():
    exchange = open_exchange(
        "responses", "chat", {"input": "Hi", "tools": [{"type": "web_search"}], "tool_choice": "auto"}
    )
    assert warnings(exchange) == ["warning;dropped;tools.web_search"]
    assert exchange.body.members.keys() == {"model", "messages"}


@pytest.mark.parametrize(
    ("client", "body", "param"),
    [
        ("messages", {"messages": [says("user", 5)]}, "messages[0].content"),
        ("messages", {"messages": [says("robot", "Hi")]}, "messages[0].role"),
        ("chat", {"messages": "Hi"}, "messages"),
        ("responses", {"input": [{"type": "message", "content": "Hi"}]}, "input"),
        ("responses", {"input": "Hi", "tool_choice": "sometimes"}, "tool_choice"),
    ],
)
def test_a_malformed_request_names_its_fault(client, body, param):
    with pytest.raises(GatewayError) as raised:
        sent(client, "responses" if client == "chat" else "chat", body)
    assert (raised.value.status, raised.value.param) == (400, param)


@pytest.mark.parametrize(
    ("model", "offered", "cap"),
    [
        ("gpt-5.5", ["chat"], "max_completion_tokens"),
        ("o3", ["chat"], "max_completion_tokens"),
        ("gpt-oss-20b", ["chat"], "max_tokens"),
        ("gpt-5.5", ENGINE, "max_tokens"),
    ],
)
def test_the_output_cap_goes_by_the_name_that_the_backend_takes(model, offered, cap):
    body = sent("messages", offered, QUESTIONS["messages"], model=model)
    assert {key: value for key, value in body.items() if key.startswith("max_")} == {cap: 100}


@pytest.mark.parametrize(
    ("thinking", "model", "offered", "expected"),
    [
        ({"type": "enabled", "budget_tokens": 8000}, "o3", ["chat"], {"reasoning_effort": "medium"}),
        ({"type": "enabled", "budget_tokens": 8000}, "gpt-4.1", ["chat"], {}),
        ({"type": "adaptive"}, "qwen", ENGINE, {}),
        ({"type": "disabled"}, "qwen", ENGINE, {"chat_template_kwargs": {"enable_thinking": False}}),
        ({"type": "disabled"}, "qwen", ["chat"], {}),
    ],
)
def test_thinking_becomes_the_nearest_control(thinking, model, offered, expected):
    body = sent("messages", offered, {**QUESTIONS["messages"], "thinking": thinking}, model=model)
    assert {key: body[key] for key in ("reasoning_effort", "chat_template_kwargs") if key in body} == expected


def test_llama_server_is_forced_to_a_tool_in_the_one_way_that_it_obeys():
    tools = [{"name": "a"}, {"name": "b"}]
    body = sent(
        "messages",
        target_for("served", ENGINE.dialects, LLAMA_TRAITS),
        {**QUESTIONS["messages"], "tools": tools, "tool_choice": {"type": "tool", "name": "b"}},
    )
    assert (body["tool_choice"], [tool["function"]["name"] for tool in body["tools"]]) == ("required", ["b"])


def test_cache_directives_reach_claude_and_no_strict_server():
    marked = [{"type": "text", "text": "Hi", "cache_control": {"type": "ephemeral"}}]
    body = {"messages": [says("user", marked)]}
    assert sent("chat", "messages", body)["messages"] == body["messages"]
    assert sent("messages", "chat", body, model="anthropic/claude-x")["messages"] == body["messages"]
    assert sent("messages", "chat", body)["messages"] == [says("user", "Hi")]


@pytest.mark.parametrize("backend", ["responses", "messages"])
def test_a_raw_prompt_is_one_user_message_where_nothing_continues_one(backend):
    assert sent("completions", backend, {"prompt": "Weather?", "max_tokens": 100}) == sent(
        "chat", backend, {**QUESTIONS["chat"], "max_tokens": 100}
    )
