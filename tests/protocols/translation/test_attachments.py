"""Base64 is carried across as the client's encoder wrote it."""

import base64
import json
import tracemalloc

import pytest

from modelyard.protocols.backend_dialects import target_for
from modelyard.protocols.errors import GatewayError
from tests.support.dialects import CROSS_PAIRS, DIALECTS, sent


def says(role, content):
    return {"role": role, "content": content}


def with_image(client, data):
    part = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{data}"}}
    body = {"model": "m", "max_tokens": 20, "messages": [says("user", [part])]}
    return body if client == "chat" else sent("chat", client, body)


def translated(client, backend, raw):
    dialect = DIALECTS[client]
    return dialect.open_exchange(
        dialect.read_call("POST", "/", {}, raw), target_for("served", [backend])
    ).body.encode()


@pytest.mark.parametrize(("client", "backend"), CROSS_PAIRS)
def test_escapes_that_php_and_dotnet_write_change_nothing(client, backend):
    plain = json.dumps(with_image(client, "/9j/+A==")).encode()
    escaped = plain.replace(b"/", rb"\/").replace(b"+", rb"\u002B")
    result = json.loads(translated(client, backend, escaped))
    assert result == json.loads(translated(client, backend, plain))
    assert "image/png" in str(result)
    assert "/9j/+A==" in str(result)


@pytest.mark.parametrize(("client", "backend"), CROSS_PAIRS)
def test_reading_a_request_makes_no_copy_of_a_picture(client, backend):
    raw = json.dumps(with_image(client, "A" * 4_000_000)).encode()
    call = DIALECTS[client].read_call("POST", "/", {}, raw)
    tracemalloc.start()
    try:
        assert DIALECTS[client].inexpressible(call, target_for("served", [backend])) == []
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < len(raw) / 4


def test_a_text_file_is_read_through_its_escapes():
    data = base64.encodebytes("héllo?>> ".encode() * 20).decode()
    part = {"type": "input_file", "filename": "a.txt", "file_data": data}
    (said,) = sent("responses", "chat", {"input": [says("user", [part])]})["messages"]
    assert said["content"] == [{"type": "text", "text": "a.txt:\n" + "héllo?>> " * 20}]


def test_a_media_type_cannot_break_out_of_its_string():
    source = {"type": "base64", "media_type": 'a","x":"', "data": "QQ=="}
    body = sent("messages", "chat", {"messages": [says("user", [{"type": "image", "source": source}])]})
    assert body["messages"][0]["content"][0]["image_url"] == {"url": 'data:a","x":";base64,QQ=='}


@pytest.mark.parametrize("url", [5, ["a"], {"url": True}])
def test_an_address_that_is_no_string_is_refused(url):
    with pytest.raises(GatewayError, match="must be a string"):
        sent("responses", "chat", {"input": [says("user", [{"type": "input_image", "image_url": url}])]})
