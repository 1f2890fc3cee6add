"""What KoboldCpp would get wrong without a word. `test_real_koboldcpp.py` checks the same on the real one."""

import asyncio
import json

import pytest

from modelyard.local.survey import survey_engines
from tests.support.gateway import eventually
from tests.support.local import Machine, answer_of, yard_of
from tests.support.stand_ins import write_kcpps

CONTEXT = 1000
CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"
TOOLS = [{"type": "function", "function": {"name": name}} for name in ("time", "weather")]


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


@pytest.fixture
def engine(machine):
    return machine.engines["kobold"]


@pytest.fixture
def start(machine, serve):
    def start(key="model_param", behaviour=None, limits=None, **values):
        machine.model("it", key, {"contextsize": CONTEXT, **values}, **behaviour or {})
        return serve(machine.document(backend={"mode": "kobold"}, limits=limits or {}))

    return start


def sent(engine, path=CHAT):
    return [each["body"] for each in engine.requests if each["path"] == path]


def requests_with(text):
    messages = [{"role": "user", "content": text}]
    return {
        CHAT: {"messages": messages},
        COMPLETIONS: {"prompt": [text]},
        "/v1/messages": {"messages": messages, "max_tokens": 32000},
        "/v1/responses": {"input": text},
        "/api/chat": {"messages": messages},
        "/api/generate": {"prompt": text, "raw": True},
        "/completion": {"prompt": text},
        "/api/v1/generate": {"prompt": text[100:], "memory": text[:100], "max_length": 500},
        "/api/extra/generate/stream": {"prompt": text},
    }


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(("length", "status"), [(CONTEXT - 20, 200), (CONTEXT, 400)])
async def test_a_prompt_is_read_whole_or_refused_on_every_api(start, engine, stream, length, status):
    gateway = await start()
    for path, body in requests_with("7" * length).items():
        reply = await gateway.http.post(path, json={"model": "it", "stream": stream, **body})
        expected = 200 if stream and path == "/v1/responses" else status  # it fails in an event, for Codex
        assert (path, reply.status_code, engine.records("cut")) == (path, expected, [])
        assert status == 200 or str(CONTEXT) in reply.text


@pytest.mark.parametrize(
    ("values", "asked", "cap"),
    [
        ({}, {}, 500),
        ({}, {"max_completion_tokens": 32000}, CONTEXT - len("<user>Hi")),
        ({}, {"max_tokens": 50}, 50),
        ({}, {"max_context_length": 300, "max_tokens": 900}, 300 - len("<user>Hi")),
        ({"gendefaults": '{"max_length": 70}'}, {}, 70),
        ({"gendefaults": '{"max_length": 70}'}, {"max_tokens": 9}, 9),
        ({"gendefaults": '{"max_tokens": 70}', "gendefaultsoverwrite": True}, {"max_tokens": 9}, 70),
    ],
)
async def test_the_cap_is_what_was_asked_for_or_the_room_that_is_left(start, engine, values, asked, cap):
    await (await start(**values)).chat("it", messages=[{"role": "user", "content": "Hi"}], **asked)
    (body,) = sent(engine)
    assert (body["max_tokens"], body.get("max_length")) == (cap, cap if values else None)


async def test_a_short_prompt_in_a_large_context_is_not_counted(start, engine):
    await (await start(contextsize=None)).chat("it")
    assert [(each["path"], each["body"]["max_tokens"]) for each in engine.requests] == [(CHAT, 8192)]


async def test_a_story_front_end_that_names_its_context_has_the_oldest_text_dropped(start, engine):
    story = {"prompt": "7" * 2000, "max_length": 100, "max_context_length": CONTEXT}
    assert (await (await start()).http.post("/api/v1/generate", json=story)).status_code == 200
    assert engine.records("cut")[0]["tokens"] == 1100


async def test_thirty_requests_wait_in_our_queue_and_a_count_passes_them(start, engine, tmp_path):
    gateway = await start(behaviour={"answer_gate": tmp_path / "go"}, limits={"max_queued_requests": 29})
    yard = yard_of(gateway)
    await yard.load("it")
    replies = asyncio.gather(*(gateway.chat("it") for _ in range(30)))
    await eventually(lambda: yard.supervisor.waiting == 29 and sent(engine))
    status = await yard.status()
    assert (status.runtimes[0].requests, status.queue[0].requests, len(sent(engine))) == (1, 29, 1)
    assert (await gateway.http.post("/api/extra/tokencount", json={"prompt": "abc"})).json()["value"] == 3
    assert (await gateway.chat("it")).json()["error"]["code"] == "queue_full"
    (tmp_path / "go").touch()
    assert list(map(answer_of, await replies)) == ["it 1 2"] * 30


async def test_a_hang_up_aborts_that_answer_and_lets_the_next_in(start, engine, tmp_path):
    gateway = await start(behaviour={"answer_gate": tmp_path / "go"})
    first = asyncio.create_task(gateway.chat("it"))
    await eventually(lambda: sent(engine))
    first.cancel()
    await eventually(lambda: sent(engine, "/api/extra/abort"))
    assert sent(engine, "/api/extra/abort") == [{"genkey": sent(engine)[0]["genkey"]}]
    (tmp_path / "go").touch()
    assert answer_of(await gateway.chat("it")) == "it 1 2"


async def test_json_mode_is_a_grammar_for_an_object(start, engine):
    gateway = await start()
    await gateway.chat("it", response_format={"type": "json_object"})
    await gateway.http.post(
        "/api/generate", json={"model": "it", "prompt": "A", "raw": True, "format": "json"}
    )
    for body in (*sent(engine), sent(engine, COMPLETIONS)[0]):
        assert (body["grammar"], "response_format" in body) == ('# {"type": "object"}', False)
    remote = {"type": "json_schema", "json_schema": {"schema": {"$ref": "https://example.invalid/a"}}}
    assert "cannot follow this JSON schema" in (await gateway.chat("it", response_format=remote)).text


@pytest.mark.parametrize("stream", [False, True])
async def test_a_forced_tool_is_called(start, engine, stream):
    gateway = await start()
    chat = await gateway.chat("it", tools=TOOLS, tool_choice=TOOLS[1], stream=stream)
    message = requests_with("Hi")["/v1/messages"] | {
        "tools": [{"name": name, "input_schema": {"type": "object"}} for name in ("time", "weather")],
        "tool_choice": {"type": "tool", "name": "weather"},
    }
    messages = await gateway.http.post("/v1/messages", json={"model": "it", "stream": stream, **message})
    for reply, body in zip((chat, messages), sent(engine), strict=True):
        assert ('"weather"' in reply.text, "event-stream" in reply.headers["content-type"]) == (True, stream)
        (call,) = json.loads(body["grammar"][2:])["anyOf"]
        assert call["properties"]["name"] == {"const": "weather"}


@pytest.mark.parametrize(
    ("path", "body", "reason"),
    [
        (CHAT, {"n": 2}, "one answer, not 2"),
        (CHAT, {"tools": TOOLS[:1], "tool_choice": TOOLS[1]}, "a function in tools"),
        (CHAT, {"tool_choice": "required"}, "a function in tools"),
        (COMPLETIONS, {"prompt": "A", "n": 2, "stream": True}, "one answer, not 2"),
        (COMPLETIONS, {"prompt": ["A", "B"]}, "one prompt"),
        (COMPLETIONS, {"prompt": [1, 2]}, "one prompt"),
    ],
)
async def test_what_it_cannot_do_is_refused_before_it_is_loaded(start, engine, path, body, reason):
    reply = await (await start()).http.post(path, json={"model": "it", **requests_with("A")[path], **body})
    assert (reply.status_code, reason in reply.text, engine.starts) == (400, True, [])


async def test_a_text_is_embedded_whole_or_refused(machine, serve, engine, embedding_gguf):
    write_kcpps(machine.folder / "kcpps", "it", embeddingsmodel=embedding_gguf, embeddingsmaxctx=100)
    gateway = await serve(machine.document(backend={"mode": "kobold"}))

    def embed(text, path="/v1/embeddings", **more):
        return gateway.http.post(path, json={"model": "it", "input": text, **more})

    for tokens in ([1, 2], [[1, 2]]):
        assert "not token IDs" in (await embed(tokens)).text
    assert (await embed(["a", "a" * 101])).json()["error"]["code"] == "context_length_exceeded"
    assert (await embed("")).json()["data"][0]["embedding"] == [0.6, 0.8]
    long = "start" + "a" * 500
    assert (await embed(long, "/api/embed", truncate=False)).status_code == 400
    assert (await embed(long, "/api/embed")).json()["embeddings"] == [[0.6, 0.8]]
    (kept,) = sent(engine, "/v1/embeddings")[-1]["input"]
    assert (kept.startswith("start"), len(kept) >= 90, engine.records("cut")) == (True, True, [])


@pytest.mark.parametrize(("version", "is_old"), [("1.98.1", True), ("1.115", False), ("1.122.1.yr0", False)])
async def test_its_true_version_is_reported_and_an_old_one_is_warned_of(start, engine, version, is_old):
    engine.path.with_suffix(".version").write_text(version)
    gateway = await start()
    assert (await gateway.http.get("/api/extra/version")).json()["version"] == version
    warnings = survey_engines(yard_of(gateway).entry("it").processes)
    assert ([f"is KoboldCpp {version}" in each for each in warnings], engine.starts) == ([True] * is_old, [])
