"""A real KoboldCpp behind a whole gateway. `MODELYARD_TEST_KOBOLDCPP` is the path of its program."""

import asyncio
import json
import os
import subprocess

import pytest

from tests.support.gateway import events_of
from tests.support.needs import unavailable
from tests.support.stand_ins import write_kcpps

pytestmark = [pytest.mark.manual, pytest.mark.timeout(900)]

CONTEXT = 1024
TOOLS_TEMPLATE = """{% if tools %}<|im_start|>system
Call these in <tool_call> tags: {{ tools | tojson }}<|im_end|>
{% endif %}{% for m in messages %}<|im_start|>{{ m.role }}
{{ m.content }}<|im_end|>
{% endfor %}<|im_start|>assistant
"""
MODES = {
    "adapter": {},
    "template": {"jinja": True},
    "template_with_tools": {"jinja": True, "jinja_tools": True, "jinjatemplate": "tools.jinja"},
}
CITY = {
    "type": "object",
    "properties": {"city": {"$ref": "#/$defs/City"}},
    "required": ["city"],
    "additionalProperties": False,
    "$defs": {"City": {"enum": ["Paris", "Rome"]}},
}
TOOLS = [{"type": "function", "function": {"name": name, "parameters": CITY}} for name in ("time", "weather")]


def said(text):
    return [{"role": "user", "content": text}]


def digits(count):
    """A token each, four times what an estimate would say."""
    return ("1234567890" * count)[:count]


@pytest.fixture
def program():
    return os.environ.get("MODELYARD_TEST_KOBOLDCPP") or unavailable("set MODELYARD_TEST_KOBOLDCPP")


@pytest.fixture
def kobold(serve, program, chat_gguf, tmp_path):
    async def start(**values):
        settings = {"model_param": chat_gguf, "contextsize": CONTEXT, "threads": 1, "usecpu": True}
        write_kcpps(tmp_path / "kcpps", "it", **settings | values)
        (tmp_path / "kcpps" / "tools.jinja").write_text(TOOLS_TEMPLATE)
        gateway = await serve({"backend": {"mode": "kobold"}, "kobold": {"binary_path": program}})
        gateway.http.timeout = 600
        await gateway.service.gateway.yard.load("it")
        return gateway

    return start


async def test_a_prompt_is_read_whole_or_refused(kobold):
    gateway = await kobold()

    def complete(count, **more):
        return gateway.http.post("/v1/completions", json={"model": "it", "prompt": digits(count), **more})

    assert (await complete(CONTEXT - 4)).json()["usage"]["prompt_tokens"] == CONTEXT - 4
    usage = (await gateway.chat("it", messages=said(digits(980)), ignore_eos=True)).json()["usage"]
    assert 980 < usage["prompt_tokens"] < usage["total_tokens"] <= CONTEXT
    for stream in (False, True):
        long = {"model": "it", "stream": stream, "messages": said(digits(CONTEXT)), "max_tokens": 9}
        for path in ("/v1/chat/completions", "/v1/messages", "/api/chat"):
            refusal = await gateway.http.post(path, json=long)
            assert (refusal.status_code, str(CONTEXT) in refusal.text) == (400, True)
        assert (await complete(CONTEXT, stream=stream)).json()["error"]["code"] == "context_length_exceeded"
    assert (await gateway.http.post("/api/v1/generate", json={"prompt": digits(CONTEXT)})).status_code == 400


@pytest.mark.parametrize("mode", MODES)
async def test_tools_are_counted_and_can_be_forced(kobold, mode):
    gateway = await kobold(**MODES[mode])
    forced = {"tools": TOOLS, "tool_choice": {"type": "function", "function": {"name": "weather"}}}
    whole = (await gateway.chat("it", messages=said("7"), **forced)).json()
    (call,) = whole["choices"][0]["message"]["tool_calls"]
    assert call["function"]["name"] == "weather"
    assert json.loads(call["function"]["arguments"])["city"] in ("Paris", "Rome")
    events = events_of(await gateway.chat("it", tools=TOOLS, tool_choice="required", stream=True))
    deltas = [choice["delta"] for event in events if event != "[DONE]" for choice in event["choices"]]
    assert any(it.get("tool_calls") for it in deltas)
    assert not any(it.get("content") for it in deltas)
    # The count of a refused request, less its digits, is what the engine read for the short one.
    refusal = await gateway.chat("it", messages=said(digits(CONTEXT)), **forced)
    counted = int(refusal.json()["error"]["message"].split()[3]) - CONTEXT + 1
    assert 0 <= counted - whole["usage"]["prompt_tokens"] <= 16


async def test_json_is_what_was_asked_for(kobold):
    gateway = await kobold()
    options = {"temperature": 0, "max_tokens": 40}
    reply = await gateway.chat("it", response_format={"type": "json_object"}, **options)
    assert reply.json()["choices"][0]["message"]["content"].startswith("{")
    raw = {"model": "it", "prompt": "A city:", "raw": True, "stream": False, "format": CITY}
    assert json.loads((await gateway.http.post("/api/generate", json=raw)).json()["response"])["city"]
    broken = {"type": "json_schema", "json_schema": {"schema": {"$ref": "#/nowhere"}}}
    assert (await gateway.chat("it", response_format=broken)).status_code == 400


@pytest.mark.parametrize("at_once", [1, 4])
async def test_thirty_requests_at_once_are_all_answered(kobold, at_once):
    gateway = await kobold(parallelrequests=at_once)
    replies = await asyncio.gather(*(gateway.chat("it", max_tokens=2, stream=n % 5 == 0) for n in range(30)))
    assert [reply.status_code for reply in replies] == [200] * 30


async def test_a_hang_up_stops_the_answer(kobold):
    gateway = await kobold()

    async def performance_once(is_idle):
        query = {"model": "it"}
        while (now := (await gateway.http.get("/api/extra/perf", params=query)).json())["idle"] != is_idle:
            await asyncio.sleep(0.2)
        return now

    endless = asyncio.create_task(gateway.chat("it", max_tokens=700, ban_eos_token=True))
    await performance_once(is_idle=False)
    await asyncio.sleep(0.2)
    assert endless.cancel()
    assert (await performance_once(is_idle=True))["last_token_count"] < 700


async def test_a_text_is_embedded_whole_or_refused(kobold, embedding_gguf):
    gateway = await kobold(model_param=None, embeddingsmodel=embedding_gguf)

    def embed(text, path="/v1/embeddings", **more):
        return gateway.http.post(path, json={"model": "it", "input": text, **more})

    long = "cat " * 600 + "dog " * 600
    for text in ("Hello", ""):
        assert len((await embed(text)).json()["data"][0]["embedding"]) == 384
    for encoding in ("float", "base64"):
        refusal = await embed(["Hello", long], encoding_format=encoding)
        assert refusal.json()["error"]["code"] == "context_length_exceeded"
    assert (await embed(long, "/api/embed", truncate=False)).status_code == 400
    cut, cats, dogs = (await embed([long, "cat " * 480, "dog " * 480], "/api/embed")).json()["embeddings"]
    assert sum(map(float.__mul__, cut, cats)) > sum(map(float.__mul__, cut, dogs))


async def test_its_own_version_is_reported(kobold, program):
    gateway = await kobold()
    version = await asyncio.to_thread(subprocess.check_output, [program, "--version"], text=True)
    assert (await gateway.http.get("/api/extra/version")).json()["version"] == version.split()[-1]
