"""The histories and tools that coding agents send."""

import json

import pytest

from modelyard.protocols.backend_dialects import target_for
from modelyard.protocols.neutral.tokens import estimate_input_tokens
from modelyard.protocols.quirks.target import Traits
from tests.support.dialects import (
    DIALECTS,
    native_reply,
    open_exchange,
    payloads,
    sent,
    translate_stream,
    translate_whole,
)

ENGINE = target_for("served", ["chat", "completions"], Traits(is_engine=True))
BILLING = {"type": "text", "text": "x-anthropic-billing-header: cc_version=2; cch=1a2b;"}
PICTURE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "UE5H"}}
CODEX_TOOLS = [
    {
        "type": "custom",
        "name": "apply_patch",
        "format": {"type": "grammar", "syntax": "lark", "definition": "start: X"},
    },
    {
        "type": "namespace",
        "name": "mcp__db__",
        "description": "",
        "tools": [{"type": "function", "name": "query"}],
    },
]


def says(role, *content):
    return {"role": role, "content": content[0] if isinstance(content[0], str) else list(content)}


def use(call_id, name="f"):
    return {"type": "tool_use", "id": call_id, "name": name, "input": {}}


def result(call_id, content):
    return {"type": "tool_result", "tool_use_id": call_id, "content": content}


def to_chat(*messages, offered="chat", **options):
    chat = sent("messages", offered, {"messages": messages}, **options)["messages"]
    return [(message["role"], message["content"]) for message in chat]


def test_a_late_system_turn_joins_the_user_turn_beside_it():
    turns = [
        says("system", "S"),
        says("user", "U"),
        says("system", "Late"),
        says("assistant", "A"),
        says("system", "Later"),
        says("user", "V"),
    ]
    assert to_chat(*turns) == [
        ("system", "S"),
        ("user", "U\n\nLate"),
        ("assistant", "A"),
        ("user", "Later\n\nV"),
    ]


def test_leading_developer_turns_become_the_one_system_turn():
    body = {
        "instructions": "I",
        "input": [says("developer", "D"), says("user", "U"), says("user", "V"), says("developer", "E")],
    }
    assert sent("responses", "chat", body)["messages"] == [
        says("system", "I\n\nD"),
        says("user", "U\n\nV\n\nE"),
    ]


def test_a_note_after_a_tool_result_starts_no_new_turn_in_a_chat_template():
    turns = [
        says("user", "U"),
        says("assistant", use("a")),
        says("user", result("a", "R")),
        says("system", "Note"),
    ]
    assert to_chat(*turns, offered=ENGINE)[2:] == [("tool", "R\n\nNote")]
    assert to_chat(*turns)[2:] == [("tool", "R"), ("user", "Note")]
    assert [role for role, _ in to_chat(*turns, model="Devstral-2")[2:]] == ["tool", "assistant", "user"]


def test_every_call_is_answered_in_order_and_no_result_is_lost():
    late = says(
        "user", {"type": "text", "text": "U"}, result("c", "C"), result("gone", "G"), result("a", "A")
    )
    a, b, c, rest = to_chat(says("assistant", use("a"), use("b"), use("c")), late)[1:]
    assert (a, c, rest) == (("tool", "A"), ("tool", "C"), ("user", "U\n\nG"))
    assert "no result" in b[1]


def test_an_image_in_a_tool_result_follows_the_tool_messages():
    results = says(
        "user",
        result("a", [{"type": "text", "text": "Shot"}, PICTURE]),
        result("b", "B") | {"is_error": True},
    )
    assert to_chat(says("assistant", use("a"), use("b")), results)[1:] == [
        ("tool", "Shot"),
        ("tool", "Error: B"),
        ("user", [{"type": "image_url", "image_url": {"url": "data:image/png;base64,UE5H"}}]),
    ]


def test_the_billing_header_goes_to_anthropic_alone():
    body = {"system": [BILLING, {"type": "text", "text": "S"}], "messages": [says("user", "U")]}
    assert sent("messages", "chat", body)["messages"][0] == says("system", "S")
    assert sent("messages", "messages", body)["system"] == body["system"][1:]
    anthropic = target_for("served", ["messages"], Traits(["reads_billing_header"]))
    assert sent("messages", anthropic, body)["system"] == body["system"]


def test_only_anthropics_own_thinking_goes_back_to_it():
    ours = [
        json.loads(translate_whole("messages", maker, native_reply(maker)[0]))["content"][0]
        for maker in ("chat", "responses")
    ]
    real = [
        {"type": "thinking", "thinking": "T", "signature": "Real"},
        {"type": "redacted_thinking", "data": "D"},
    ]
    text = {"type": "text", "text": "A", "citations": None}
    history = [
        says("assistant", {"type": "thinking", "thinking": "Unsigned"}),
        says("assistant", *ours, text),
        says("assistant", *real, text),
    ]
    assert sent("messages", "messages", {"messages": history})["messages"] == [
        says("assistant", text),
        history[2],
    ]


def test_a_thinking_budget_is_dropped_for_a_tool_turn_that_another_model_began():
    history = [
        says("assistant", {"type": "thinking", "thinking": "T", "signature": ""}, use("a")),
        says("user", result("a", "R")),
    ]
    body = {"thinking": {"type": "enabled", "budget_tokens": 2000}, "messages": history}
    assert "thinking" not in sent("messages", "messages", body)


@pytest.mark.parametrize("maker", ["chat", "messages"])
def test_another_models_reasoning_and_our_ids_never_reach_a_responses_backend(maker):
    output = json.loads(translate_whole("responses", maker, native_reply(maker)[0]))["output"]
    own = native_reply("responses")[0]["output"]
    replayed = sent("responses", "responses", {"input": output + own})["input"]
    assert (
        replayed == [{key: value for key, value in item.items() if key != "id"} for item in output[1:]] + own
    )


def test_version_and_betas_pass_unchanged():
    headers = {b"anthropic-version": b"2030-01-01", b"anthropic-beta": b"a,b"}
    assert dict(open_exchange("messages", "messages", {}, headers=headers).dialect_headers) == headers


def test_a_deferred_tool_is_offered_once_a_search_has_found_it():
    tools = [
        {"name": "search"},
        {"name": "found", "defer_loading": True},
        {"name": "hidden", "defer_loading": True},
    ]
    history = [
        says("assistant", use("a", "search")),
        says("user", result("a", [{"type": "tool_reference", "tool_name": "found"}])),
    ]
    offered = sent("messages", "chat", {"tools": tools, "messages": history})["tools"]
    assert [tool["function"]["name"] for tool in offered] == ["search", "found"]


def test_a_name_that_providers_refuse_is_shortened_and_restored():
    tools = [{"name": "mcp__server.name__" + "x" * 60}]
    offered = sent("messages", "chat", {"tools": tools})["tools"][0]["function"]["name"]
    assert len(offered) == 64 and "." not in offered
    reply = translate_whole(
        "messages", "chat", native_reply("chat", calls=[("a", offered, {})])[0], tools=tools
    )
    assert json.loads(reply)["content"][-1]["name"] == tools[0]["name"]


def test_broken_arguments_in_the_history_do_not_poison_every_later_turn():
    body = sent(
        "responses",
        "chat",
        {"input": [{"type": "function_call", "call_id": "a", "name": "f", "arguments": "{oops"}]},
    )
    assert json.loads(body["messages"][0]["tool_calls"][0]["function"]["arguments"]) == {
        "invalid_json": "{oops"
    }


@pytest.mark.parametrize("backend", ["chat", "messages"])
def test_custom_and_namespaced_tools_go_there_and_back(backend):
    patch = '*** Begin Patch\n+"北京"\n'
    whole, stream = native_reply(
        backend, "", "", [("a", "apply_patch", {"input": patch}), ("b", "mcp__db__query", {"q": 1})]
    )
    events = payloads(translate_stream("responses", backend, stream, tools=CODEX_TOOLS))
    streamed = [each["item"] for each in events if each["type"] == "response.output_item.done"]
    for custom, query in (
        streamed,
        json.loads(translate_whole("responses", backend, whole, tools=CODEX_TOOLS))["output"],
    ):
        assert (custom["type"], custom["name"], custom["input"]) == ("custom_tool_call", "apply_patch", patch)
        assert (query["type"], query["namespace"], query["name"]) == ("function_call", "mcp__db__", "query")

    body = sent("responses", "chat", {"input": streamed, "tools": CODEX_TOOLS})
    first, second = (tool["function"] for tool in body["tools"])
    assert first["parameters"]["required"] == ["input"] and "start: X" in first["description"]
    calls = [call["function"] for call in body["messages"][0]["tool_calls"]]
    assert (json.loads(calls[0]["arguments"]), calls[1]["name"]) == ({"input": patch}, second["name"])


def test_a_long_patch_that_is_held_back_does_not_look_like_silence():
    stream = native_reply("chat", "", "", [("a", "apply_patch", {"input": "x" * 2000})])[1]
    kinds = [
        each["type"] for each in payloads(translate_stream("responses", "chat", stream, tools=CODEX_TOOLS))
    ]
    assert kinds.count("response.in_progress") > 5


def test_a_text_item_is_announced_first_and_every_done_event_holds_all_of_it():
    events = payloads(translate_stream("responses", "chat", native_reply("chat", "", "Hello", [])[1]))
    assert [each["type"].removeprefix("response.") for each in events] == [
        *("created", "in_progress", "output_item.added", "content_part.added", "output_text.delta"),
        *("output_text.delta", "output_text.done", "content_part.done", "output_item.done", "completed"),
    ]
    assert [each["sequence_number"] for each in events] == list(range(10))
    assert all('"text": "Hello"' in json.dumps(each) for each in events[6:])


@pytest.mark.parametrize(
    "addition",
    [
        {"system": "word " * 800},
        {
            "tools": [
                {"name": "f", "description": "word " * 400, "input_schema": {"description": "word " * 400}}
            ]
        },
        {"messages": [says("user", result("a", "北京" * 650))]},
        {"messages": [says("user", {**PICTURE, "source": {"type": "base64", "data": "A" * 10**6}})]},
    ],
    ids=["system", "tools", "result", "image"],
)
def test_the_estimate_covers_everything_at_a_realistic_rate(addition):
    call = DIALECTS["messages"].read_call("POST", "/", {}, json.dumps(addition).encode())
    assert 800 < estimate_input_tokens(call.request) < 1400


def test_codexs_cache_key_turns_on_anthropics_cache():
    body = sent("responses", "messages", {"input": "Hi", "prompt_cache_key": "thread"})
    assert body["messages"][0]["content"] == [
        {"type": "text", "text": "Hi", "cache_control": {"type": "ephemeral"}}
    ]


@pytest.mark.parametrize("client", ["messages", "responses"])
def test_geminis_signature_returns_with_its_call(client):
    whole, signed = native_reply("chat")[0], {"google": {"thought_signature": "S"}}
    whole["choices"][0]["message"]["tool_calls"][0]["extra_content"] = signed
    reply = json.loads(translate_whole(client, "chat", whole))
    body = (
        {"messages": [says("assistant", *reply["content"])]}
        if client == "messages"
        else {"input": reply["output"]}
    )
    assert (
        sent(client, "chat", body, model="gemini-3-pro")["messages"][0]["tool_calls"][0]["extra_content"]
        == signed
    )
    assert "extra_content" not in str(sent(client, "chat", body))
