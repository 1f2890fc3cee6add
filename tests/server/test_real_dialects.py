"""The official SDKs through the gateway to a real llama-server, which speaks all three dialects."""

import re
from types import SimpleNamespace

import anthropic
import pytest

from tests.support import gemini, sdks
from tests.support.dialects import NAMES, PAIRS, speaking
from tests.support.gateway import document, routed
from tests.support.real import running_llama_server

pytestmark = pytest.mark.engine

# Calls tools, and is as strict about roles as the strictest in use.
TEMPLATE = """{% if tools %}<|im_start|>system
Functions: {{ tools | tojson }}<|im_end|>
{% endif %}{% for m in messages %}{% if m.role == "system" and not loop.first %}\
{{ raise_exception("System message must be at the beginning.") }}{% endif %}<|im_start|>{{ m.role }}
{{ m.content or "" }}{% for c in m.tool_calls or [] %}\
<tool_call>{"name": "{{ c.function.name }}", "arguments": {{ c.function.arguments | tojson }}}</tool_call>\
{% endfor %}<|im_end|>
{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant
{% endif %}"""
FRANCE = [{"role": "user", "content": "What is the capital of France?"}]
GREEDY = {"extra_body": {"temperature": 0}}
EARLIER_CALL = {
    "chat": [
        {
            "role": "assistant",
            "tool_calls": [
                {
                    "id": "a",
                    "type": "function",
                    "function": {"name": "weather", "arguments": '{"city": "Oslo"}'},
                }
            ],
        }
    ],
    "responses": [
        {"type": "function_call", "call_id": "a", "name": "weather", "arguments": '{"city": "Oslo"}'}
    ],
    "messages": [
        {
            "role": "assistant",
            "content": [{"type": "tool_use", "id": "a", "name": "weather", "input": {"city": "Oslo"}}],
        }
    ],
}


@pytest.fixture(scope="module")
def engine(llama_server, chat_gguf):
    with running_llama_server(chat_gguf, "--chat-template", TEMPLATE, "-np", 1, "-c", 512) as url:
        yield SimpleNamespace(endpoint=url.removeprefix("http://"))


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize(("client", "spoken"), PAIRS)
async def test_an_answer(serve, engine, client, spoken, stream):
    gateway = await serve(document(speaking(spoken, engine)))
    turn = await sdks.ask(client, gateway.url, FRANCE, stream=stream, tools=False, max_tokens=8, **GREEDY)
    assert "Paris" in turn.text
    assert (turn.model, turn.usage[0]) == ("m", 16)


@pytest.mark.parametrize(("client", "spoken"), PAIRS)
async def test_a_streamed_tool_call(serve, engine, client, spoken):
    gateway = await serve(document(speaking(spoken, engine)))
    results = sdks.tool_results(client, SimpleNamespace(calls=[("a", "weather", {})]), "Sunny")
    history = [
        {"role": "user", "content": "Weather in Oslo?"},
        *EARLIER_CALL[client],
        *results,
        {"role": "user", "content": "Weather in Paris?"},
    ]
    choice = {"type": "any"} if client == "messages" else "required"
    turn = await sdks.ask(client, gateway.url, history, stream=True, tool_choice=choice, **GREEDY)
    assert [call[1:] for call in turn.calls][:1] == [("weather", {"city": "Paris"})]


@pytest.mark.parametrize("spoken", NAMES)
async def test_a_gemini_client_streams_an_answer(serve, engine, spoken):
    gateway = await serve(document(speaking(spoken, engine)))
    question, config = FRANCE[0]["content"], {"temperature": 0, "top_k": 64, "max_output_tokens": 8}
    async with gemini.sdk(gateway) as client:
        stream = await client.models.generate_content_stream(model="m", contents=question, config=config)
        chunks = [each async for each in stream]
    assert "Paris" in "".join(each.text for each in chunks)
    assert chunks[-1].usage_metadata.prompt_token_count == 16


@pytest.mark.parametrize("client", ["responses", "messages"])
async def test_a_late_system_turn_passes_a_strict_template(serve, engine, client):
    gateway = await serve(document(speaking("chat", engine)))
    history = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Hi"},
        {**FRANCE[0], "role": "system"},
    ]
    assert (await gateway.chat("m", messages=history)).is_error
    assert (
        "Paris"
        in (
            await sdks.ask(client, gateway.url, history, stream=True, tools=False, max_tokens=12, **GREEDY)
        ).text
    )


@pytest.mark.parametrize("spoken", NAMES)
async def test_an_overflow_has_the_engines_numbers(serve, engine, spoken):
    gateway = await serve(document(speaking(spoken, engine)))
    with pytest.raises(anthropic.BadRequestError, match=r"prompt is too long: 6\d\d tokens > 512 maximum"):
        await sdks.ask(
            "messages", gateway.url, [{"role": "user", "content": "word " * 600}], stream=True, tools=False
        )


async def test_past_reasoning_is_taken_on_responses(serve, engine):
    gateway = await serve(document(speaking("responses", engine)))
    said = {"role": "assistant", "content": "Hello.", "reasoning_content": "A greeting."}
    reply = await gateway.chat("m", messages=[{"role": "user", "content": "Hi"}, said, *FRANCE], max_tokens=1)
    assert reply.status_code == 200, reply.text


def without_what_varies(value):
    if isinstance(value, list):
        return [without_what_varies(each) for each in value]
    if not isinstance(value, dict):
        return value
    varies = ("id", "call_id", "created", "created_at", "completed_at", "timings", "logprob", "top_logprobs")
    return {key: key in varies or without_what_varies(each) for key, each in value.items()}


@pytest.mark.parametrize(
    ("spoken", "path", "fields"),
    [
        ("chat", "chat/completions", {"messages": FRANCE, "max_tokens": 8, "logprobs": True}),
        ("chat", "completions", {"prompt": "Paris is", "max_tokens": 8}),
        ("messages", "messages", {"messages": FRANCE, "max_tokens": 8}),
        ("responses", "responses", {"input": FRANCE, "max_output_tokens": 8, "store": False}),
    ],
)
async def test_a_folded_stream_is_the_reply_that_comes_whole(serve, engine, spoken, path, fields):
    model = speaking(spoken, engine)
    gateway = await serve(routed([model, model | {"name": "spare"}], {"per_attempt_timeout": "30s"}))
    replies = [
        await gateway.http.post(f"/v1/{path}", json={"model": name, "temperature": 0, **fields})
        for name in (model["name"], model["name"], "auto")  # the first fills the engine's prompt cache
    ]
    assert [each.status_code for each in replies] == [200] * 3
    whole, folded = (without_what_varies(each.json() | {"model": ""}) for each in replies[1:])
    assert folded == whole


def as_llama_cpp(engine):
    return {"name": "m", "backend_refs": [{"provider": "llama-cpp", "endpoint": engine.endpoint}]}


@pytest.mark.parametrize(
    "shape",
    [
        {"type": "string", "pattern": "[a-z]+"},
        {"type": "string", "pattern": r"^\d{4}-[\w.]+$"},
        {"type": "string", "pattern": r"^\S+$"},
        {"type": "string", "pattern": r"^(?!-)[a-z\-]+\/?$"},
        {"type": "string", "pattern": "^a$|^b$"},
        {"type": "array", "items": {"type": "string", "maxLength": 65536}},
        {"$ref": "#/definitions/missing"},
    ],
)
async def test_a_tool_whose_schema_makes_no_grammar_does_not_sink_the_request(serve, engine, shape):
    gateway = await serve(document(as_llama_cpp(engine)))
    function = {"name": "find", "parameters": {"type": "object", "properties": {"name": shape}}}
    fields = {"messages": FRANCE, "tools": [{"type": "function", "function": function}], "max_tokens": 1}
    reply = await gateway.chat("m", **fields)
    assert reply.status_code == 200
    assert "adjusted;tools.find." in reply.headers["x-vsr-protocol-warnings"]


async def test_a_pattern_with_a_class_of_digits_is_enforced(serve, engine):
    gateway = await serve(document(as_llama_cpp(engine)))
    output = {"type": "json_schema", "json_schema": {"schema": {"type": "string", "pattern": r"^\d{3}$"}}}
    reply = await gateway.chat("m", messages=FRANCE, response_format=output, max_tokens=20, temperature=0)
    assert re.fullmatch(r'"\d{3}"\s*', reply.json()["choices"][0]["message"]["content"])
