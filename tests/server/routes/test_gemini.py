"""Gemini's API, through Google's SDK and by hand."""

import base64
import json
import logging

import pydantic
import pytest
from google.genai import errors, types

from tests.support import dialects
from tests.support.backend import chunk, fails, responds, says, sse, streams
from tests.support.gateway import document, events_of, provider_model, routed
from tests.support.gemini import HELLO, OPERATIONS, post, sdk
from tests.support.plugins import plugin, with_plugins
from tests.support.routing import decision, leaf, tree

KEY = "a-key-that-is-secret+1"
WEATHER = {"name": "weather", "parameters": {"type": "OBJECT", "properties": {"city": {"type": "STRING"}}}}
every_backend = pytest.mark.parametrize("speaks", dialects.NAMES)
every_operation = pytest.mark.parametrize("operation", OPERATIONS)


@pytest.fixture
def connect(cleanup):
    return lambda gateway, **options: cleanup.enter_async_context(sdk(gateway, **options))


@pytest.fixture
async def gateway(serve, backend):
    return await serve(document(provider_model("m", backend)))


@pytest.fixture
async def client(gateway, connect):
    return await connect(gateway)


async def send(chat, message, *, stream):
    if stream:
        return [each async for each in await chat.send_message_stream(message)]
    return [await chat.send_message(message)]


def chunks_of(response):
    if response.headers["content-type"] == "text/event-stream":
        return events_of(response)
    return response.json() if response.text.startswith("[") else [response.json()]


def parts_of(response):
    return [part for each in chunks_of(response) for part in each["candidates"][0]["content"]["parts"]]


def text_of(response):
    return "".join(part.get("text", "") for part in parts_of(response))


@every_backend
@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("shows_thoughts", [False, True])
async def test_a_tool_turn_goes_on_with_its_reasoning(
    serve, backend, connect, speaks, stream, shows_thoughts
):
    backend.default = dialects.answers(speaks)
    client = await connect(await serve(document(dialects.speaking(speaks, backend))))
    thinking = {"include_thoughts": shows_thoughts, "thinking_budget": 2000}
    config = {"tools": [{"function_declarations": [WEATHER]}], "thinking_config": thinking, "top_k": 64}
    chat = client.chats.create(model="m", config=config)
    replies = await send(chat, "Weather?", stream=stream)
    parts = [part for each in replies for part in each.parts]
    assert "".join(part.text or "" for part in parts if not part.thought) == dialects.TEXT
    assert "".join(part.text for part in parts if part.thought) == dialects.THOUGHT * shows_thoughts
    assert [(it.id, it.name, it.args) for it in replies[-1].function_calls] == dialects.CALLS
    usage = replies[-1].usage_metadata
    assert (usage.prompt_token_count, usage.cached_content_token_count) == (1000, 900)
    assert (usage.total_token_count, replies[-1].candidates[0].finish_reason) == (1050, "STOP")

    results = [types.Part.from_function_response(name="weather", response={"output": it}) for it in "AB"]
    await send(chat, results, stream=stream)
    sent = json.dumps(backend.requests[-1].json)
    assert [sent.count(each) for each in (dialects.THOUGHT, '"call_a"', '"call_b"')] == [1, 2, 2]
    assert json.dumps(dialects.TEXT) in sent
    assert {"chat": "reasoning_content", "messages": '"SIGNED"', "responses": '"ENCRYPTED"'}[speaks] in sent


@pytest.mark.parametrize("began_at_google", [False, True])
async def test_geminis_own_signature_goes_back_to_it(serve, backend, began_at_google):
    signed = {"google": {"thought_signature": "Ep+/Eg=="}}
    call = {"index": 0, "id": "c", "function": {"name": "f", "arguments": "{}"}, "extra_content": signed}
    backend.script(streams(chunk({"tool_calls": [call]}, "stop"), sse("[DONE]")))
    refs = [{"provider": "gemini", "endpoint": backend.endpoint, "api_key": "upstream"}]
    gateway = await serve(document({"name": "m", "backend_refs": refs, "provider_model_id": "gemini-3-pro"}))
    [part] = parts_of(await post(gateway.http, "m", OPERATIONS[1]))
    if began_at_google:
        part["thoughtSignature"] = "Ep+/Eg=="
    result = {"parts": [{"functionResponse": {"name": "f", "response": {}}}]}
    await post(gateway.http, "m", contents=[*HELLO["contents"], {"role": "model", "parts": [part]}, result])
    assert backend.requests[-1].json["messages"][1]["tool_calls"][0]["extra_content"] == signed


async def test_the_sdk_sends_a_picture_and_parses_an_answer_to_its_schema(client, backend):
    class City(pydantic.BaseModel):
        name: str

    backend.script(says('{"name": "Oslo"}'))
    picture = types.Part.from_bytes(data=bytes(range(256)), mime_type="image/png")
    config = {"response_mime_type": "application/json", "response_schema": City}
    reply = await client.models.generate_content(model="m", contents=[picture, "Where?"], config=config)
    assert reply.parsed == City(name="Oslo")
    sent = backend.requests[0].json
    url = sent["messages"][0]["content"][0]["image_url"]["url"]
    assert url == f"data:image/png;base64,{base64.b64encode(bytes(range(256))).decode()}"
    assert sent["response_format"]["json_schema"]["schema"]["properties"]["name"]["type"] == "string"


@pytest.mark.parametrize(
    ("ending", "reason"), [("length", "MAX_TOKENS"), ("stop", "MALFORMED_FUNCTION_CALL")]
)
async def test_a_call_with_broken_arguments_is_not_handed_over(gateway, backend, ending, reason):
    call = {"index": 0, "id": "c", "function": {"name": "rm", "arguments": '{"path": "/tm'}}
    backend.script(streams(chunk({"tool_calls": [call]}, ending), sse("[DONE]")))
    response = await post(gateway.http, "m", OPERATIONS[1])
    assert parts_of(response) == [{"text": ""}]
    assert chunks_of(response)[-1]["candidates"][0]["finishReason"] == reason


@pytest.mark.parametrize("name", ["org/models/coder:7b", "a:generateContent"])
async def test_a_name_may_hold_slashes_and_colons(serve, backend, connect, name):
    client = await connect(await serve(document(provider_model(name, backend))))
    reply = await client.models.generate_content(model=name, contents="Hello")
    assert (reply.text, reply.model_version) == ("Hello there", name)


async def test_models_are_listed_with_their_limits(serve, backend, connect):
    cards = [{"name": "org/m:7b", "context_window_size": 4096}]
    client = await connect(await serve(routed([provider_model("org/m:7b", backend)], cards=cards)))
    listed = {model.name: model async for model in await client.models.list()}
    assert "generateContent" in listed["models/vllm-sr/auto"].supported_actions
    assert (await client.models.get(model="org/m:7b")).input_token_limit == 4096
    with pytest.raises(errors.ClientError, match="404 NOT_FOUND"):
        await client.models.get(model="other")


async def test_tokens_are_counted_with_system_text_and_tools(gateway, client, backend):
    alone = (await client.models.count_tokens(model="m", contents="Hello")).total_tokens
    whole = HELLO | {"systemInstruction": {"parts": [{"text": "word " * 400}]}, "model": "models/m"}
    counted = await gateway.http.post("/v1beta/models/m:countTokens", json={"generateContentRequest": whole})
    assert 0 < alone < 10 and 400 < counted.json()["totalTokens"] < 600
    assert not backend.requests


async def test_texts_are_embedded_in_order_and_shortened(gateway, client, backend):
    data = [{"index": 1, "embedding": [0, 2, 9]}, {"index": 0, "embedding": [3, 4, 9]}]
    backend.script(responds({"data": data}), responds({"data": data[1:]}))
    reply = await client.models.embed_content(
        model="m", contents=["a", "b"], config={"output_dimensionality": 2}
    )
    assert [each.values for each in reply.embeddings] == [[0.6, 0.8], [0, 1]]
    assert backend.requests[0].json["input"] == ["a", "b"]
    one = await gateway.http.post("/v1beta/models/m:embedContent", json={"content": HELLO["contents"][0]})
    assert one.json() == {"embedding": {"values": [3, 4, 9]}}
    picture = {"parts": [{"text": "a"}, {"inlineData": {"mimeType": "image/png", "data": "QUJD"}}]}
    refused = await gateway.http.post("/v1beta/models/m:embedContent", json={"content": picture})
    assert refused.json()["error"]["status"] == "INVALID_ARGUMENT"


async def test_a_long_text_is_cut_to_fit_if_the_card_says_so(serve, backend, connect):
    too_long, vector = (
        fails(400, "maximum context length is 9 tokens"),
        responds({"data": [{"embedding": [1]}]}),
    )
    backend.default = lambda served: (too_long if len(served.raw) > 200 else vector)(served)
    cards = [{"name": "m", "truncate_inputs": True}]
    client = await connect(await serve(document(provider_model("m", backend), routing={"modelCards": cards})))
    assert (await client.models.embed_content(model="m", contents="word " * 99)).embeddings[0].values == [1]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("media_type", "schema", "value", "text"),
    [
        ("application/json", list[int], "[1, 2]", "[1, 2]"),
        ("text/x.enum", {"type": "STRING", "enum": ["Oslo", "Rome"]}, '"Oslo"', "Oslo"),
    ],
)
async def test_a_list_or_a_word_comes_from_a_backend_that_gives_only_objects(
    serve, backend, connect, stream, media_type, schema, value, text
):
    backend.default = says('{"value"', f": {value}}}")
    refs = [{"provider": "openai", "endpoint": backend.endpoint, "api_key": "upstream"}]
    client = await connect(await serve(document({"name": "m", "backend_refs": refs})))
    chat = client.chats.create(
        model="m", config={"response_mime_type": media_type, "response_schema": schema}
    )
    assert "".join(each.text for each in await send(chat, "Which?", stream=stream)) == text
    assert backend.requests[0].json["response_format"]["json_schema"]["schema"]["required"] == ["value"]


async def test_a_blocked_parameter_reaches_no_backend_under_another_name(serve, backend):
    backend.default = dialects.answers("messages")
    blocking = plugin("request_params", blocked_params=["response_format"])
    gateway = await serve(with_plugins(backend, blocking, speaks="messages"))
    await post(gateway.http, "auto", generationConfig={"responseSchema": WEATHER["parameters"]})
    assert "city" not in backend.requests[0].raw.decode()


async def test_an_overflow_is_in_googles_words(client, backend):
    backend.script(fails(400, "prompt is too long: 9000 tokens > 8192 maximum"))
    with pytest.raises(errors.ClientError) as caught:
        await client.models.generate_content(model="m", contents="Hello")
    assert (caught.value.code, caught.value.status) == (400, "INVALID_ARGUMENT")
    assert caught.value.message == (
        "The input token count (9000) exceeds the maximum number of tokens allowed (8192)."
    )


async def test_a_stream_that_breaks_ends_in_an_error(gateway, client, backend):
    backend.default = streams(chunk({"content": "Hel"}), then="reset")
    texts = []
    with pytest.raises(errors.ServerError, match="UNAVAILABLE"):
        async for each in await client.models.generate_content_stream(model="m", contents="Hello"):
            texts.append(each.text)
    assert texts == ["Hel"]
    _, last = (await post(gateway.http, "m", "streamGenerateContent")).json()
    assert last["error"]["status"] == "UNAVAILABLE"


@every_operation
async def test_a_routed_request_falls_back_and_is_counted(serve, start_backend, backend, operation):
    models = [provider_model("a", await start_backend(fails(503))), provider_model("b", backend)]
    gateway = await serve(routed(models))
    response = await post(gateway.http, "auto", operation)
    assert (text_of(response), response.headers["x-vsr-selected-model"]) == ("Hello there", "b")
    [record] = (await gateway.http.get("/router/v1/requests")).json()["data"]
    assert (record["model"], record["input_tokens"], record["output_tokens"]) == ("b", 5, 2)


@pytest.mark.parametrize("operation", OPERATIONS[1:])
async def test_a_waiting_stream_is_kept_alive(machine, tmp_path, monkeypatch, operation):
    monkeypatch.setattr("modelyard.delivery.replies.keep_alive.FIRST_ON_LAST_ATTEMPT", 0.01)
    machine.add("small", behaviour={"load_gate": str(tmp_path / "go")})
    gateway = await machine.serve("llama_sdcpp")
    async with gateway.http.stream("POST", f"/v1beta/models/small:{operation}", json=HELLO) as reply:
        pieces = reply.aiter_text()
        text = await anext(pieces)
        (tmp_path / "go").touch()
        rest = "".join([piece async for piece in pieces])
    assert '"parts":[{"text":""}]' in text and '"finishReason":"STOP"' in rest
    assert "sse" in operation or len(json.loads(text + rest)) > 1


@every_operation
async def test_plugins_edit_and_the_cache_answers_with_new_ids(serve, backend, operation):
    backend.default = dialects.answers("chat", calls=[("call_0123456789", "weather", {})])
    plugins = [plugin("system_prompt", system_prompt="Be brief."), plugin("response_cache", mode="exact")]
    plugins.append(plugin("request_params", blocked_params=["temperature"], max_tokens_limit=50))
    gateway = await serve(with_plugins(backend, *plugins))
    config = {"temperature": 1, "maxOutputTokens": 900}
    first, again = [await post(gateway.http, "auto", operation, generationConfig=config) for _ in range(2)]
    [sent] = [each.json for each in backend.requests]
    assert (sent["messages"][0]["content"], sent["max_tokens"], sent.get("temperature")) == (
        "Be brief.",
        50,
        None,
    )
    assert text_of(first) == text_of(again) == dialects.TEXT
    assert chunks_of(first)[0]["responseId"] != chunks_of(again)[0]["responseId"]
    assert parts_of(first)[-1]["functionCall"]["id"] != parts_of(again)[-1]["functionCall"]["id"]


def places(text):
    file = base64.urlsafe_b64encode(f"???>>> Write to {text} today. ".encode() * 20).decode()
    tool = {"name": "f", "parameters": {"properties": {"to": {"enum": [text]}}}}
    return [
        {"system_instruction": {"parts": {"text": text}}},
        {"tools": [{"functionDeclarations": [tool]}]},
        {"contents": {"parts": {"functionResponse": {"name": "f", "response": {"rows": [text]}}}}},
        {"contents": {"parts": [{"text": "Read."}, {"inlineData": {"mimeType": "text/csv", "data": file}}]}},
    ]


async def test_a_guard_reads_the_whole_body(serve, backend):
    signals = {"pii": [{"name": "personal", "pii_types_allowed": ["PERSON", "ORGANIZATION", "GPE"]}]}
    rules, refusal = tree("OR", leaf("pii", "personal")), plugin("fast_response", message="No.")
    decisions = [decision("personal", rules, ["m"], plugins=[refusal]), decision("rest", None, ["m"])]
    routing = {"signals": signals, "decisions": decisions}
    gateway = await serve(document(provider_model("m", backend), routing=routing))
    for text, answer in (("ann.lee@example.com", "No."), ("nobody", "Hello there")):
        for members in places(text):
            for operation in OPERATIONS:
                assert text_of(await post(gateway.http, "auto", operation, **members)) == answer, members


async def test_the_key_is_taken_from_its_header_or_the_query_and_goes_no_further(
    serve, backend, connect, caplog
):
    caplog.set_level(logging.DEBUG, "modelyard")
    gateway = await serve(
        document(provider_model("m", backend), auth={"inference_keys": [KEY], "admin_keys": ["admin-" + KEY]})
    )
    client = await connect(gateway, key=KEY)
    assert (await client.models.generate_content(model="m", contents="Hello")).text == "Hello there"
    for query in (f"alt=sse&key={KEY}", f"key={KEY.replace('+', '%2B')}&alt=sse"):
        assert events_of(await post(gateway.http, "m", f"streamGenerateContent?{query}"))
    for version in ("v1", "v1beta"):
        assert "models" in (await gateway.http.get(f"/{version}/models?key={KEY}")).json()
    for query in ("", f"?key={KEY}x", "?key=a%0D%0Ab"):
        refused = await post(gateway.http, "m", f"generateContent{query}")
        assert (refused.status_code, refused.json()["error"]["status"]) == (401, "UNAUTHENTICATED")
    unknown = await post(gateway.http, "m", f"predict?key={KEY}")
    records = await gateway.http.get("/router/v1/requests", headers={"x-api-key": "admin-" + KEY})
    seen = [(each.path, each.headers, each.raw) for each in backend.requests]
    logged = [record.__dict__ for record in caplog.records if record.name.startswith("modelyard")]
    assert records.json()["data"] and "secret" not in str([seen, logged, records.text, unknown.text])


async def test_a_listed_origin_may_send_googles_headers(serve, backend):
    origin = {"origin": "https://app.example"}
    gateway = await serve(
        document(provider_model("m", backend), server={"allowed_origins": [origin["origin"]]})
    )
    asking = {"access-control-request-method": "POST", "access-control-request-headers": "x-goog-api-key"}
    preflight = await gateway.http.options("/v1beta/models/m:generateContent", headers=origin | asking)
    assert preflight.headers["access-control-allow-headers"] == "x-goog-api-key"
    allowed = await post(gateway.http, "m", headers=origin)
    assert allowed.headers["access-control-allow-origin"] == origin["origin"]
    refused = await post(gateway.http, "m", headers={"origin": "https://other.example"})
    assert refused.json()["error"]["status"] == "PERMISSION_DENIED"
