"""Request bodies that are compressed, or many and large."""

import asyncio
import gzip
import json
import random
import sys

import pytest

from modelyard.server.http import body_memory
from tests.support.backend import responds, says
from tests.support.gateway import HELLO, document, eventually, provider_model

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

CHAT, MB = "/v1/chat/completions", 2**20
every_coding = pytest.mark.parametrize(
    ("coding", "compress"), [("gzip", gzip.compress), ("zstd", zstd.compress)]
)


def body_of(size):
    return json.dumps({"model": "m", "messages": HELLO, "user": random.randbytes(size // 2).hex()}).encode()


@pytest.fixture
async def gateway(serve, backend):
    limits = {"max_request_body_mb": 2, "max_total_body_mb": 2.5}
    gateway = await serve(document(provider_model("m", backend), limits=limits))
    gateway.bodies = gateway.service.listeners[0].bodies
    yield gateway
    await eventually(lambda: not gateway.bodies.held and not gateway.bodies.waiting)


@pytest.fixture
async def occupied(gateway, backend):
    """A request holds 2 MB until the event is set."""
    may_answer = asyncio.Event()

    async def waits(served):
        await may_answer.wait()
        await says("Done")(served)

    backend.script(waits)
    first = asyncio.create_task(gateway.http.post(CHAT, content=body_of(2 * MB - 1000)))
    await eventually(lambda: backend.requests)
    yield may_answer
    may_answer.set()
    assert (await first).status_code == 200


@every_coding
@pytest.mark.parametrize("size", [10, MB])
async def test_a_compressed_body_reaches_the_backend_plain(gateway, backend, coding, compress, size):
    body = body_of(size)
    in_two_frames = compress(body[:9]) + compress(body[9:])
    reply = await gateway.http.post(CHAT, content=in_two_frames, headers={"content-encoding": coding})
    assert (reply.status_code, backend.requests[0].json) == (200, json.loads(body))
    assert "content-encoding" not in backend.requests[0].headers


@every_coding
async def test_a_compressed_body_that_is_too_large_or_broken_is_refused(gateway, backend, coding, compress):
    for content, named, status, words in (
        (compress(b" " * 3 * MB), coding, 413, "max_request_body_mb"),
        (compress(body_of(10))[:-5], coding, 400, f"not valid {coding}"),
        (body_of(10), coding, 400, f"not valid {coding}"),
        (body_of(10), "br", 415, "gzip or zstd"),
    ):
        reply = await gateway.http.post(CHAT, content=content, headers={"content-encoding": named})
        assert (reply.status_code, words in reply.text) == (status, True), reply.text
    assert backend.requests == []


@every_coding
async def test_a_backends_compressed_error_is_readable(gateway, backend, coding, compress):
    error = compress(b'{"error": {"message": "No credit"}}')
    backend.script(*(responds(each, 402, {"content-encoding": coding}) for each in (error, error[:12])))
    assert (await gateway.chat("m")).json()["error"]["message"] == "No credit"
    assert "cannot be read" in (await gateway.chat("m")).json()["error"]["message"]


async def test_a_large_body_waits_for_room_while_small_ones_pass(gateway, backend, occupied):
    second = asyncio.create_task(gateway.http.post(CHAT, content=body_of(MB)))
    await eventually(lambda: gateway.bodies.waiting)
    assert ((await gateway.chat("m")).status_code, len(backend.requests)) == (200, 2)
    occupied.set()
    assert (await second).status_code == 200


@pytest.mark.parametrize("kind", ["plain", "chunked", "compressed"])
async def test_a_body_that_gets_no_room_is_told_to_come_back(gateway, occupied, monkeypatch, kind):
    monkeypatch.setattr(body_memory, "SECONDS_TO_WAIT", 0.1)

    async def chunks():
        yield body_of(MB)

    content = {"plain": body_of(MB), "chunked": chunks(), "compressed": gzip.compress(b" " * MB)}[kind]
    headers = {"content-encoding": "gzip"} if kind == "compressed" else {}
    reply = await gateway.http.post(CHAT, content=content, headers=headers)
    assert (reply.status_code, reply.headers["retry-after"]) == (503, "1")
    assert (await gateway.chat("m")).status_code == 200


@pytest.mark.parametrize(("spare", "is_let_in"), [(400, True), (150, False)])
def test_a_lone_body_may_pass_the_capacity_but_not_the_memory(monkeypatch, spare, is_let_in):
    monkeypatch.setattr(body_memory, "spare_for_the_process", lambda: spare * MB)
    monkeypatch.setattr(body_memory, "spare_on_the_machine", lambda: 1000 * MB)
    monkeypatch.setattr(body_memory, "freed_memory_kept", lambda: 0)
    assert body_memory.Room(body_memory.BodyMemory()).grow_to(90 * MB) is is_let_in


async def test_compressed_bodies_do_not_wait_for_each_other(gateway):
    content, headers = gzip.compress(body_of(2 * MB - 1000), 1), {"content-encoding": "gzip"}
    replies = await asyncio.gather(
        *(gateway.http.post(CHAT, content=content, headers=headers) for _ in range(5))
    )
    assert [each.status_code for each in replies] == [200] * 5


async def test_an_upload_that_is_abandoned_gives_its_room_back(gateway):
    _, writer = await asyncio.open_connection("127.0.0.1", gateway.service.listeners[0].port)
    writer.write(f"POST {CHAT} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {MB}\r\n\r\n{{".encode())
    await eventually(lambda: gateway.bodies.held == MB)
    writer.transport.abort()
    await eventually(lambda: gateway.bodies.held == 0)


@pytest.mark.parametrize("path", ["/v1/responses", "/v1/realtime?model=m"])
async def test_a_websocket_offer_gets_426(gateway, path):
    reply = await gateway.http.get(
        path, headers={"connection": "keep-alive, Upgrade", "upgrade": "WebSocket"}
    )
    assert (reply.status_code, "plain HTTP" in reply.text) == (426, True)
