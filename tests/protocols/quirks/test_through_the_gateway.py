"""The official SDKs, on backends that refuse part of what they send."""

import asyncio

import pytest

from modelyard.protocols.streams.reader import IMAGE_LEFT_OUT
from tests.support import sdks
from tests.support.accounts import records
from tests.support.backend import completion, responds, streams
from tests.support.dialects import API_FORMATS, NAMES, answers, native_reply
from tests.support.gateway import document, eventually, routed

ASK = [{"role": "user", "content": "Count."}]


def model(backend, provider, name, **fields):
    refs = [{"provider": provider, "endpoint": backend.endpoint, "api_key": "k"}]
    return {"name": "m", "provider_model_id": name, "backend_refs": refs, **fields}


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(("client", "member"), [("chat", "stop"), ("messages", "stop_sequences")])
@pytest.mark.parametrize(
    ("provider", "name", "dialect", "taken"),
    [
        ("openai", "gpt-5", "chat", None),
        ("openai", "gpt-4.1", "chat", ["a1", "a2", "a3", "a4"]),
        ("vllm", "served", "responses", None),
        ("anthropic", "claude-opus-5", "messages", ["a1", "a2", "a3", "a4"]),
    ],
)
async def test_stops_that_the_backend_cannot_take_are_applied_to_its_reply(
    serve, backend, client, member, stream, provider, name, dialect, taken
):
    backend.script(answers(dialect, text="One, two\n\nthree", step=3))
    gateway = await serve(document(model(backend, provider, name, api_format=API_FORMATS[dialect])))
    stops = {member: ["a1", "a2", "a3", "a4", "\n\n"], "extra_body": {"unheard_of": 1}}
    turn = await sdks.ask(client, gateway.url, ASK, stream=stream, tools=False, **stops)
    body = backend.requests[0].json
    assert (turn.text, turn.calls, turn.usage[-1] > 0) == ("One, two", [], True)
    assert body.get("stop", body.get("stop_sequences")) == taken
    assert ("unheard_of" in body) is (client == dialect)


async def test_stops_are_refused_by_name_where_several_answers_would_have_to_be_cut(serve, backend):
    gateway = await serve(document(model(backend, "openai", "gpt-5")))
    reply = await gateway.chat("m", stop="x", n=2)
    assert (reply.status_code, "multiple_candidates" in reply.text, backend.requests) == (400, True, [])


@pytest.mark.parametrize(
    ("name", "tools", "fields"),
    [("gpt-5-pro", False, {}), ("o3-pro", False, {"api_format": "openai"}), ("gpt-5.5", True, {})],
)
async def test_a_chat_client_reaches_a_model_that_needs_responses(serve, backend, name, tools, fields):
    backend.script(answers("responses", text="One", calls=[]))
    gateway = await serve(document(model(backend, "openai", name, **fields)))
    assert (await sdks.ask("chat", gateway.url, ASK, stream=True, tools=tools)).text == "One"
    assert "input" in backend.requests[0].json


async def test_vllm_is_spoken_to_in_messages(serve, backend):
    backend.script(answers("messages", text="One", calls=[]))
    gateway = await serve(document(model(backend, "vllm", "served", api_format="anthropic")))
    assert (await sdks.ask("chat", gateway.url, ASK, stream=False, tools=False)).text == "One"


async def test_the_rules_see_what_a_plugin_added(serve, backend):
    backend.script(answers("chat", text="One", calls=[]))
    plugin = {"type": "system_prompt", "configuration": {"system_prompt": "Be brief."}}
    gateway = await serve(routed([model(backend, "deepseek", "deepseek-v4-pro")], plugins=[plugin]))
    history = [{"role": "developer", "content": "Count."}, *ASK, {"role": "assistant", "content": "1"}, *ASK]
    assert (await gateway.chat("auto", messages=history)).status_code == 200
    first, _, said, _ = backend.requests[0].json["messages"]
    assert (first, said["reasoning_content"]) == ({"role": "system", "content": "Be brief.\n\nCount."}, " ")


@pytest.mark.parametrize(
    ("path", "body"),
    [
        (
            "/api/chat",
            {"model": "m", "messages": ASK, "stream": False, "options": {"temperature": 0.5, "stop": [","]}},
        ),
        (
            "/v1beta/models/m:generateContent",
            {
                "contents": [{"parts": [{"text": "Count."}]}],
                "generationConfig": {"temperature": 0.5, "stopSequences": [","]},
            },
        ),
    ],
)
async def test_the_rules_hold_for_ollama_and_gemini_clients(serve, backend, path, body):
    backend.script(answers("chat", text="One, two", calls=[]))
    gateway = await serve(document(model(backend, "openai", "gpt-5")))
    assert '"One"' in (await gateway.http.post(path, json=body)).text
    assert backend.requests[0].json.keys().isdisjoint(["temperature", "stop"])


@pytest.mark.parametrize(("client", "member"), [("chat", "stop"), ("messages", "stop_sequences")])
@pytest.mark.parametrize(
    ("provider", "name", "dialect"),
    [
        ("openai", "gpt-5", "chat"),
        ("vllm", "served", "responses"),
        ("anthropic", "claude-opus-5", "messages"),
    ],
)
@pytest.mark.parametrize("stream", [False, True])
async def test_an_answer_that_runs_on_after_a_stop_is_hung_up_on_and_counted(
    serve, backend, client, member, provider, name, dialect, stream
):
    _, events = native_reply(dialect, text="One\n\n" + "and more " * 900, calls=[], step=40)
    backend.script(streams(*events[:100], then="stall"))
    gateway = await serve(document(model(backend, provider, name, api_format=API_FORMATS[dialect])))
    async with asyncio.timeout(20):
        turn = await sdks.ask(client, gateway.url, ASK, stream=stream, tools=False, **{member: ["\n\n"]})
        await eventually(backend.requests[0].writer.is_closing)
    assert (turn.text, turn.usage[-1] > 256) == ("One", True)
    (record,) = await records(gateway, 1)
    assert (record["status"], record["is_estimated"], record["output_tokens"] > 256) == (200, True, True)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("dialect", NAMES)
async def test_a_tools_name_is_respelt_between_equal_dialects_and_comes_back(serve, backend, dialect, stream):
    def calls_the_tool(served):
        tool = served.json["tools"][0]
        return answers(dialect, calls=[("call_2", tool.get("function", tool)["name"], {})])(served)

    backend.script(calls_the_tool)
    provider, name = ("anthropic", "claude-opus-5") if dialect == "messages" else ("openai", "gpt-4.1")
    gateway = await serve(document(model(backend, provider, name, api_format=API_FORMATS[dialect])))
    named = {"name": "files.read"}
    function = {"type": "function", "function": named}
    path, body = {
        "chat": (
            "chat/completions",
            {
                "tools": [function],
                "tool_choice": function,
                "messages": [*ASK, {"role": "assistant", "tool_calls": [{"id": "c", **function}]}, *ASK],
            },
        ),
        "responses": (
            "responses",
            {
                "tools": [{"type": "function", **named}],
                "tool_choice": {"type": "function", **named},
                "input": [*ASK, {"type": "function_call", "call_id": "c", "arguments": "{}", **named}],
            },
        ),
        "messages": (
            "messages",
            {
                "max_tokens": 9,
                "tools": [{"input_schema": {"type": "object"}, **named}],
                "tool_choice": {"type": "tool", **named},
                "messages": [*ASK, {"role": "assistant", "content": [{"type": "tool_use", **named}]}, *ASK],
            },
        ),
    }[dialect]
    reply = await gateway.http.post(f"/v1/{path}", json={"model": "m", "stream": stream, "odd": 1, **body})
    sent = backend.requests[0]
    assert (sent.raw.count(b"files_read_"), b"files.read" in sent.raw, sent.json["odd"]) == (3, False, 1)
    assert ('"files.read"' in reply.text, "files_read_" in reply.text) == (True, False)


async def test_a_picture_that_a_translation_cannot_carry_is_named(serve, backend):
    reply = completion("Here.")
    reply["choices"][0]["message"]["images"] = [{"image_url": {"url": "data:image/png;base64,AAAA"}}]
    backend.script(responds(reply))
    gateway = await serve(document(model(backend, "vllm", "served", api_format="openai")))
    turn = await sdks.ask("messages", gateway.url, ASK, stream=False, tools=False)
    assert turn.text.strip() == f"Here.\n\n{IMAGE_LEFT_OUT}"
