"""What a backend is sent for a Gemini request."""

import base64
import json

import pytest

from modelyard.protocols.backend_dialects import target_for
from modelyard.protocols.body import decode_json
from modelyard.protocols.errors import GatewayError
from modelyard.protocols.gemini.generation import GEMINI_GENERATE
from tests.support.gemini import HELLO

TOOLS = [{"functionDeclarations": [{"name": name} for name in "abc"]}]


def exchange(backend="chat", **members):
    raw = json.dumps(HELLO | members).encode()
    call = GEMINI_GENERATE.read_call("POST", "/v1beta/models/m:generateContent", {}, raw)
    return call.dialect.open_exchange(call, target_for("served", [backend]))


def sent(backend="chat", **members):
    return decode_json(exchange(backend, **members).body.encode())


def turn(role, *parts):
    return {"role": role, "parts": list(parts)}


def result(name, response, **members):
    return {"functionResponse": {"name": name, "response": response, **members}}


def test_snake_case_and_lone_items_read_as_camel_case_and_lists_do():
    camel = sent(
        systemInstruction={"parts": [{"text": "Be brief."}]},
        contents=[turn("user", {"inlineData": {"mimeType": "image/png", "data": "QUJD"}})],
        tools=[{"functionDeclarations": [{"name": "a", "parametersJsonSchema": {"type": "object"}}]}],
        toolConfig={"functionCallingConfig": {"mode": "ANY"}},
        generationConfig={"maxOutputTokens": 9, "topP": 0.5, "stopSequences": ["END"]},
    )
    assert camel == sent(
        system_instruction={"parts": {"text": "Be brief."}},
        contents={"parts": {"inline_data": {"mime_type": "image/png", "data": "QUJD"}}},
        tools={"function_declarations": {"name": "a", "parameters_json_schema": {"type": "object"}}},
        tool_config={"function_calling_config": {"mode": "any"}},
        generation_config={"max_output_tokens": 9, "top_p": 0.5, "stop_sequences": "END"},
    )
    assert camel["messages"][0] == {"role": "system", "content": "Be brief."}
    assert [camel[key] for key in ("max_tokens", "top_p", "stop")] == [9, 0.5, ["END"]]
    assert camel["tool_choice"] == "required"


def test_geminis_schema_becomes_json_schema_and_its_names_stay():
    properties = {
        "max_items": {"type": "ARRAY", "items": {"ref": "#/defs/Size"}, "min_items": "1"},
        "type": {"type": "STRING", "enum": ["A"], "format": "enum", "nullable": True, "description": "Its."},
    }
    size = {"type": "INTEGER", "enum": ["1", "2"], "example": 1}
    schema = {
        "type": "OBJECT",
        "properties": properties,
        "propertyOrdering": ["type"],
        "defs": {"Size": size},
    }
    body = sent(generationConfig={"responseMimeType": "application/json", "responseSchema": schema})
    converted = body["response_format"]["json_schema"]["schema"]
    assert list(converted["properties"]) == ["type", "max_items"]
    assert converted == {
        "type": "object",
        "properties": {
            "type": {"anyOf": [{"type": "string", "enum": ["A"]}, {"type": "null"}], "description": "Its."},
            "max_items": {"type": "array", "items": {"$ref": "#/$defs/Size"}, "minItems": 1},
        },
        "$defs": {"Size": {"type": "integer", "enum": [1, 2], "examples": [1]}},
    }


def test_results_find_their_calls_by_id_or_else_by_name_and_order():
    calls = [{"functionCall": {"name": name, "args": {"n": n}}} for n, name in enumerate("aba")]
    calls.append({"functionCall": {"name": "a", "id": "own"}})
    results = [result("a", {"output": "3"}, id="own"), result("b", {"error": "1"})]
    results += [result("a", {"n": 0}), result("a", {"result": "2"}), result("gone", {"output": "late"})]
    contents = [*HELLO["contents"], turn("model", *calls), turn("function", *results)]
    _, asked, *answers, rest = sent(contents=contents)["messages"]
    assert [each["tool_call_id"] for each in answers] == [each["id"] for each in asked["tool_calls"]]
    assert [each["content"] for each in answers] == ['{"n":0}', "Error: 1", "2", "3"]
    assert rest == {"role": "user", "content": "late"}


def test_the_chunks_of_a_streamed_answer_are_joined_without_a_seam():
    chunks = [turn("model", {"text": text}) for text in ("", "Par", "is")]
    messages = sent(contents=[*HELLO["contents"], *chunks, *HELLO["contents"]])["messages"]
    assert messages[1] == {"role": "assistant", "content": "Paris"}


def test_url_safe_base64_becomes_standard():
    data = bytes(range(256))
    blob = {"mimeType": "image/png", "data": base64.urlsafe_b64encode(data).decode().rstrip("=")}
    [block] = sent("messages", contents=[turn("user", {"inlineData": blob})])["messages"][0]["content"]
    assert base64.b64decode(block["source"]["data"], validate=True) == data


@pytest.mark.parametrize(
    ("config", "choice", "offered"),
    [
        ({"mode": "NONE"}, "none", "abc"),
        ({"mode": "ANY", "allowedFunctionNames": ["a", "c"]}, "required", "ac"),
        (
            {"mode": "ANY", "allowedFunctionNames": ["b"]},
            {"type": "function", "function": {"name": "b"}},
            "abc",
        ),
        ({"mode": "VALIDATED", "allowedFunctionNames": ["b"]}, None, "b"),
    ],
)
def test_the_calling_config_chooses_among_tools(config, choice, offered):
    body = sent(tools=TOOLS, toolConfig={"functionCallingConfig": config})
    assert body.get("tool_choice") == choice
    assert [tool["function"]["name"] for tool in body["tools"]] == list(offered)


def test_what_only_google_has_is_left_out_and_named():
    config = {"topK": 64.0, "mediaResolution": "MEDIA_RESOLUTION_LOW"}
    opened = exchange("responses", tools=[{"googleSearch": {}}], safetySettings=[], generationConfig=config)
    warnings = dict(opened.reply_headers())[b"x-vsr-protocol-warnings"]
    for name in (b"top_k", b"mediaResolution", b"googleSearch", b"safetySettings"):
        assert name in warnings


@pytest.mark.parametrize(
    ("members", "named"),
    [
        ({"contents": []}, "contents is required"),
        ({"contents": "Hello"}, "contents"),
        ({"contents": [turn("bot", {"text": "Hi"})]}, "user or model"),
        ({"contents": [turn("user", {"fileData": {"fileUri": "gs://a/b"}})]}, "inlineData"),
        ({"contents": [turn("user", {"inlineData": {"data": "QUJD"}})]}, "mimeType"),
        ({"cachedContent": "cachedContents/a"}, "cachedContent"),
        ({"tools": [{"functionDeclarations": [{}]}]}, "name"),
        ({"toolConfig": {"functionCallingConfig": {"allowedFunctionNames": ["z"]}}}, '"z"'),
        ({"generationConfig": {"topK": "many"}}, "generationConfig.topK"),
        ({"generationConfig": {"candidateCount": 2}}, "multiple_candidates"),
        ({"generationConfig": {"responseModalities": ["IMAGE"]}}, "image_output"),
        ({"generationConfig": {"responseSchema": {"properties": 1}}}, "schema"),
    ],
)
def test_what_cannot_be_served_is_refused_by_name(members, named):
    with pytest.raises(GatewayError) as caught:
        sent(**members)
    assert (caught.value.status, named in caught.value.message) == (400, True), caught.value.message
