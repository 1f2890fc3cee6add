"""A relay sends more than the neutral request holds. None of it may pass a guard unread."""

import base64
import json

import pytest

from modelyard.protocols.ollama.context import write_context
from tests.support.gateway import HELLO, document, provider_model
from tests.support.routing import decision, leaf, tree

SECRET = "ann.lee@example.com"
CHAT, MESSAGES, RESPONSES = "/v1/chat/completions", "/v1/messages", "/v1/responses"
SIGNALS = {"pii": [{"name": "personal", "pii_types_allowed": ["PERSON", "ORGANIZATION", "GPE"]}]}


def user(*parts):
    return {"messages": [{"role": "user", "content": list(parts)}]}


def bodies(text):
    encoded = base64.b64encode(f"Write to {text} today. ".encode() * 20).decode()
    schema = {"type": "object", "properties": {"to": {"enum": [text]}}}
    found = {"type": "web_search_result", "title": text, "url": "https://example.com"}
    searched = {"type": "web_search_tool_result", "tool_use_id": "s1", "content": [found]}
    deferred = {"name": "f", "description": text, "input_schema": {}, "defer_loading": True}
    plain = {"type": "text", "media_type": "text/plain", "data": text}
    hosted = {"type": "mcp_call", "id": "m1", "name": "f", "arguments": "{}", "output": text}
    tool = {"type": "function", "function": {"name": "f", "parameters": schema}}
    return {
        "schema": (CHAT, {"messages": HELLO, "tools": [tool]}),
        "prediction": (CHAT, {"messages": HELLO, "prediction": {"type": "content", "content": text}}),
        "user": (CHAT, {"messages": HELLO, "user": text}),
        "key": (CHAT, {"messages": HELLO, "metadata": {text: "x"}}),
        "file": (CHAT, user({"type": "file", "file": {"file_data": f"data:text/csv;base64,{encoded}"}})),
        "bare file": (CHAT, user({"type": "file", "file": {"filename": "a.txt", "file_data": encoded}})),
        "document": (MESSAGES, user({"type": "document", "source": plain})),
        "search": (MESSAGES, {"messages": [*HELLO, {"role": "assistant", "content": [searched]}, *HELLO]}),
        "deferred": (MESSAGES, {"messages": HELLO, "tools": [deferred]}),
        "hosted": (RESPONSES, {"input": [hosted, *HELLO]}),
        "batch": ("/v1/completions", {"prompt": ["Hello", text]}),
        "suffix": ("/v1/completions", {"prompt": "Hello", "suffix": text}),
        "related file": ("/infill", {"input_prefix": "a", "input_extra": [{"text": text}]}),
        "context": ("/api/generate", {"prompt": "Hello", "context": write_context([("user", text)])}),
    }


@pytest.fixture
async def gateway(serve, backend):
    """What is personal is refused; all else goes to the recording backend."""
    refusal = {"type": "fast_response", "configuration": {"message": "No."}}
    rules = tree("OR", leaf("pii", "personal"), on_unknown="no_match")
    decisions = [decision("personal", rules, ["out"], plugins=[refusal]), decision("rest", None, ["out"])]
    routing = {"signals": SIGNALS, "decisions": decisions}
    return await serve(document(provider_model("out", backend), routing=routing))


@pytest.mark.parametrize("place", bodies(""))
async def test_personal_data_is_found_anywhere(gateway, backend, place):
    path, body = bodies(SECRET)[place]
    response = await gateway.http.post(path, json={"model": "auto", "max_tokens": 9, **body})
    assert response.headers.get("x-vsr-selected-decision") == "personal", response.text
    assert not backend.requests
    path, body = bodies("nobody")[place]
    response = await gateway.http.post(path, json={"model": "auto", "max_tokens": 9, **body})
    assert response.headers.get("x-vsr-selected-decision") != "personal"


async def test_a_repeated_key_hides_nothing(gateway, backend):
    body = json.dumps({"model": "auto", "messages": HELLO}).replace('"role"', f'"content":"{SECRET}","role"')
    await gateway.http.post(CHAT, content=body, headers={"content-type": "application/json"})
    assert not backend.requests


async def test_a_large_picture_is_not_read_as_text(gateway, backend):
    picture = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "QUJD" * 1_100_000}}
    response = await gateway.http.post(CHAT, json={"model": "auto", **user(picture)})
    assert response.headers["x-vsr-selected-decision"] == "rest"
    assert "x-vsr-applied-unknown-policy" not in response.headers


@pytest.mark.parametrize(
    ("path", "body"),
    [
        (CHAT, {"messages": [{"role": "user", "content": {"text": SECRET}}]}),
        (CHAT, {"messages": SECRET}),
        ("/v1/completions", {"prompt": [1, 2, 3]}),
        ("/v1/completions", {"prompt": ["Hello", [1, 2]]}),
    ],
)
async def test_what_cannot_be_read_does_not_pass(gateway, backend, path, body):
    assert (await gateway.http.post(path, json={"model": "auto", **body})).status_code == 400
    assert not backend.requests
