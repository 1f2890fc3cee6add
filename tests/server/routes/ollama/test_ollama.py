import base64
import json

import ollama
import pytest

from modelyard.delivery.replies import keep_alive
from tests.support.backend import chunk, fails, streams
from tests.support.dialects import CALLS, NAMES, TEXT, THOUGHT, answers, speaking
from tests.support.gateway import HELLO, document, provider_model
from tests.support.stand_ins import fake_model, write_kcpps

JPEG = b"\xff\xd8\xff\xe0 a picture"


def weather(city: str) -> str:
    """Tell the weather."""


@pytest.mark.parametrize("dialect", NAMES)
@pytest.mark.parametrize("stream", [False, True])
async def test_a_tool_loop_runs_on_every_protocol(serve, start_backend, ollama_client, dialect, stream):
    backend = await start_backend(answers(dialect))
    client = ollama_client(await serve(document(speaking(dialect, backend))))
    options = {"temperature": 0.5, "top_k": 40, "repeat_penalty": 1.1, "num_ctx": 4096}
    reply = await client.chat("m:latest", HELLO, tools=[weather], stream=stream, options=options)
    pieces = [piece async for piece in reply] if stream else [reply]

    calls = [call for piece in pieces for call in piece.message.tool_calls or ()]
    assert [(call.function.name, call.function.arguments) for call in calls] == [call[1:] for call in CALLS]
    assert "".join(piece.message.content for piece in pieces) == TEXT
    assert "".join(piece.message.thinking or "" for piece in pieces) == THOUGHT
    assert [piece.done for piece in pieces] == [False] * (len(pieces) - 1) + [True]
    last = pieces[-1]
    assert (last.model, last.done_reason, last.prompt_eval_count, last.eval_count) == (
        "m:latest",
        "stop",
        1000,
        50,
    )
    assert 0 < last.eval_duration <= last.total_duration
    assert "repeat_penalty" not in backend.requests[0].json or dialect == "chat"

    results = [{"role": "tool", "tool_name": "weather", "content": sky} for sky in ("Sun", "Snow")]
    await client.chat("m", [*HELLO, {"role": "assistant", "tool_calls": calls}, *results], tools=[weather])
    sent = backend.requests[1].raw
    assert (sent.count(b"call00001"), sent.count(b"call00002"), b"Snow" in sent) == (2, 2, True)


async def test_results_are_paired_with_calls_by_name(serve, backend, ollama_client):
    client = ollama_client(await serve(document(provider_model("m", backend))))
    calls = [{"function": {"name": name, "arguments": {}}} for name in ("time", "weather")]
    results = [{"role": "tool", "tool_name": name, "content": name} for name in ("weather", "time", "stray")]
    await client.chat("m", [*HELLO, {"role": "assistant", "tool_calls": calls}, *results])
    _, asked, *answered, stray = backend.requests[0].json["messages"]
    assert {each["tool_call_id"]: each["content"] for each in answered} == {
        call["id"]: call["function"]["name"] for call in asked["tool_calls"]
    }
    assert stray == {"role": "user", "content": "stray"}


async def test_options_images_format_and_thinking_reach_an_engine(machine, ollama_client):
    machine.add("a")
    client = ollama_client(await machine.serve("llama_sdcpp"))
    options = {"num_predict": 2, "stop": ["x"], "seed": 7, "min_p": 0.1, "repeat_penalty": 1.2, "num_gpu": 9}
    schema = {"type": "object", "required": ["a"]}
    await client.generate("a", "Hi", system="Be brief", format=schema, think=False, options=options)
    raw = await client.generate("a", "Once upon", raw=True, options={"num_predict": -1})
    templated, continued = machine.requests("llama-server", "/v1/")
    body = templated["body"]
    assert body["messages"] == [{"role": "system", "content": "Be brief"}, {"role": "user", "content": "Hi"}]
    assert [body[key] for key in ("max_tokens", "stop", "seed", "min_p", "repeat_penalty")] == [
        2,
        ["x"],
        7,
        0.1,
        1.2,
    ]
    assert body["response_format"]["json_schema"]["schema"] == schema
    assert (body["chat_template_kwargs"], "num_gpu" in body) == ({"enable_thinking": False}, False)
    assert (continued["path"], continued["body"]["prompt"], raw.response) == (
        "/v1/completions",
        "Once upon",
        "a 1 2",
    )


async def test_an_image_is_sent_with_its_type(serve, backend, ollama_client):
    client = ollama_client(await serve(document(provider_model("m", backend))))
    await client.chat("m", [{"role": "user", "content": "What is it?", "images": [JPEG]}])
    image, _ = backend.requests[0].json["messages"][0]["content"]
    assert image["image_url"]["url"] == f"data:image/jpeg;base64,{base64.b64encode(JPEG).decode()}"


async def test_errors_come_in_ollamas_format(serve, backend, ollama_client):
    client = ollama_client(await serve(document(provider_model("m", backend))))
    with pytest.raises(ollama.ResponseError, match=r'^Model "x" was not found') as refusal:
        await client.chat("x:latest", HELLO)
    assert refusal.value.status_code == 404
    backend.script(fails(400, "Too hot"), streams(chunk({"content": "Half"}), then="reset"))
    with pytest.raises(ollama.ResponseError, match=r"^Too hot"):
        await client.chat("m", HELLO)
    stream = await client.chat("m", HELLO, stream=True)
    assert (await anext(stream)).message.content == "Half"
    with pytest.raises(ollama.ResponseError):
        await anext(stream)


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("chat", {"messages": HELLO, "model": None}),
        ("chat", {"messages": "Hi"}),
        ("chat", {"messages": [{"role": "robot"}]}),
        ("chat", {"messages": HELLO, "format": "yaml"}),
        ("chat", {"messages": HELLO, "options": {"temperature": "warm"}}),
        ("generate", {"prompt": "Hi", "template": "{{ .Prompt }}"}),
        ("embed", {"input": [1]}),
    ],
)
async def test_bad_input_is_a_400(serve, backend, path, body):
    gateway = await serve(document(provider_model("m", backend)))
    reply = await gateway.http.post(f"/api/{path}", json={"model": "m", **body})
    assert (reply.status_code, type(reply.json()["error"]), backend.requests) == (400, str, [])


async def test_a_waiting_client_gets_lines_that_it_can_parse(machine, tmp_path, monkeypatch):
    monkeypatch.setattr(keep_alive, "FIRST_ON_LAST_ATTEMPT", 0.01)
    machine.add("a", behaviour={"load_gate": tmp_path / "gate"})
    gateway = await machine.serve("llama_sdcpp")
    async with gateway.http.stream("POST", "/api/generate", json={"model": "a", "prompt": "Hi"}) as reply:
        lines = reply.aiter_lines()
        assert json.loads(await anext(lines))["response"] == ""
        (tmp_path / "gate").touch()
        assert "".join([json.loads(line)["response"] async for line in lines]) == "a 1 2"


async def test_a_model_from_ollama_keeps_the_name_that_apps_have_saved(machine, ollama_client):
    write_kcpps(machine.folder / "kcpps", "a", model_param=fake_model(machine.folder / "blobs/sha256-0a"))
    machine.add("b")
    gateway = await machine.serve("llama_sdcpp")
    assert [model.model for model in (await ollama_client(gateway).list()).models] == ["a:latest", "b"]
    for name, status in [("a:latest", 200), ("c:latest", 404), ("a:newest", 404)]:
        reply = await gateway.http.post("/v1/chat/completions", json={"model": name, "messages": HELLO})
        assert reply.status_code == status


async def test_lists_start_nothing_and_empty_requests_load_and_unload(machine, ollama_client):
    machine.add("a", contextsize=4096)
    machine.add("e", "embeddingsmodel")
    client = ollama_client(await machine.serve("llama_sdcpp"))
    assert [model.model for model in (await client.list()).models] == ["a", "e"]
    assert (await client.show("e:latest")).capabilities == ["embedding"]
    assert ((await client.pull("a")).status, (await client.ps()).models, machine.starts) == (
        "success",
        [],
        [],
    )

    assert (await client.generate("a")).done_reason == "load"
    assert [(model.name, model.context_length) for model in (await client.ps()).models] == [("a", 4096)]
    assert (await client.chat("a", [], keep_alive="0s")).done_reason == "unload"
    assert (machine.engines["llama-server"].running, machine.requests("llama-server", "/v1/")) == ([], [])


async def test_a_trusted_lan_may_unload(machine, ollama_client):
    machine.add("a")
    keys = {"inference_keys": ["user-key"], "admin_keys": ["admin-key"]}
    gateway = await machine.serve("llama_sdcpp", auth=keys, security={"profile": "trusted_lan"})
    user = ollama_client(gateway, headers={"x-api-key": "user-key"})
    await user.generate("a")
    await user.generate("a", keep_alive=0)
    assert machine.engines["llama-server"].running == []


async def test_otherwise_only_an_admin_key_unloads(machine, ollama_client):
    machine.add("a")
    keys = {"inference_keys": ["user-key"], "admin_keys": ["admin-key"]}
    gateway = await machine.serve("llama_sdcpp", auth=keys)
    user, admin = (ollama_client(gateway, headers={"x-api-key": key}) for key in ("user-key", "admin-key"))
    await user.generate("a")
    with pytest.raises(ollama.ResponseError, match="admin key"):
        await user.generate("a", keep_alive=0)
    assert machine.engines["llama-server"].running == ["a"]
    await admin.generate("a", keep_alive=0)
    assert machine.engines["llama-server"].running == []


async def test_a_context_that_is_sent_back_continues_the_conversation(serve, backend, ollama_client):
    client = ollama_client(await serve(document(provider_model("m", backend))))
    first = await client.generate("m", "I am Zoë 🙂", system="Be brief")
    pieces = [each async for each in await client.generate("m", "Who?", context=first.context, stream=True)]
    await client.generate("m", "Sure?", context=pieces[-1].context)
    assert [(each["role"], each["content"]) for each in backend.requests[-1].json["messages"]] == [
        ("system", "Be brief"),
        ("user", "I am Zoë 🙂"),
        ("assistant", first.response),
        ("user", "Who?"),
        ("assistant", "".join(piece.response for piece in pieces)),
        ("user", "Sure?"),
    ]
    for context in ([1, 2, 3], first.context[:-3], [*first.context, -1]):
        with pytest.raises(ollama.ResponseError, match="not one that modelyard gave"):
            await client.generate("m", "Hi", context=context)


async def test_a_thinking_message_is_the_reasoning_of_the_next_answer(serve, backend, ollama_client):
    client = ollama_client(await serve(document(provider_model("m", backend))))
    thought, answer = {"role": "thinking", "content": "Hm"}, {"role": "assistant", "content": "Hi"}
    await client.chat("m", [*HELLO, thought, answer, *HELLO])
    assert backend.requests[0].json["messages"] == [*HELLO, {**answer, "reasoning_content": "Hm"}, *HELLO]


async def test_a_providers_model_has_the_date_of_the_document(serve, backend, ollama_client, tmp_path):
    client = ollama_client(await serve(document(provider_model("m", backend))))
    (model,) = (await client.list()).models
    assert model.modified_at.timestamp() == pytest.approx((tmp_path / "config.yaml").stat().st_mtime, abs=1)
