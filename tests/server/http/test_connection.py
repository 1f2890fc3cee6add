"""HTTP as clients really speak it, well and badly."""

import asyncio
import contextlib
import json
import socket

import pytest

from modelyard.server.http import connection
from tests.support.backend import chunk, stalls, streams
from tests.support.gateway import HELLO, document, eventually, provider_model


def post(*headers, version="1.1", **fields):
    body = json.dumps({"model": "m", "messages": HELLO, **fields}).encode()
    lines = [
        f"POST /v1/chat/completions HTTP/{version}",
        "Host: localhost",
        f"Content-Length: {len(body)}",
        *headers,
    ]
    return "\r\n".join([*lines, "", ""]).encode(), body


@pytest.fixture
async def gateway(serve, backend):
    return await serve(document(provider_model("m", backend), limits={"max_request_body_mb": 1}))


@pytest.fixture
async def client(gateway):
    reader, writer = await asyncio.open_connection("127.0.0.1", gateway.service.listeners[0].port)
    yield reader, writer
    writer.transport.abort()


def connections(gateway):
    return list(gateway.service.listeners[0].connections)


async def test_a_request_that_comes_a_byte_at_a_time(client):
    reader, writer = client
    for byte in b"".join(post("Connection: close")):
        writer.write(bytes([byte]))
        await asyncio.sleep(0)
    assert b"Hello there" in await reader.read()


@pytest.mark.filterwarnings("ignore::ResourceWarning")
@pytest.mark.parametrize("turns", range(7))
async def test_a_connection_that_is_being_accepted_does_not_outlive_its_listener(gateway, turns):
    listener = gateway.service.listeners[0]
    with socket.create_connection(("127.0.0.1", listener.port)) as sock:
        for _ in range(turns):
            await asyncio.sleep(0)
        await listener.drain(0)
        sock.setblocking(False)
        async with asyncio.timeout(20):
            with contextlib.suppress(ConnectionResetError):
                assert await asyncio.get_running_loop().sock_recv(sock, 1) == b""


async def test_pipelined_requests_are_answered_in_order(client):
    reader, writer = client
    for number in range(5):
        writer.writelines(post(f"X-Request-Id: r{number}", stream=number % 2 == 0))
    writer.writelines(post("X-Request-Id: r5", "Connection: close"))
    ids = [line[-2:] for line in (await reader.read()).split(b"\r\n") if line.startswith(b"x-request-id")]
    assert ids == [b"r%d" % number for number in range(6)]


async def test_an_offer_of_http2_is_declined_without_losing_the_body(client):
    reader, writer = client
    writer.writelines(post("Connection: Upgrade, HTTP2-Settings", "Upgrade: h2c", "HTTP2-Settings: AAEAAEAA"))
    assert b"200 OK" in await reader.readuntil(b"Hello there")


async def test_a_client_that_asks_first_is_told_to_go_on(client):
    reader, writer = client
    head, body = post("Expect: 100-continue")
    writer.write(head)
    assert await reader.readuntil(b"\r\n\r\n") == b"HTTP/1.1 100 Continue\r\n\r\n"
    writer.write(body)
    assert b"200 OK" in await reader.readuntil(b"Hello there")


async def test_an_http_1_0_stream_is_not_chunked(client):
    reader, writer = client
    writer.writelines(post(version="1.0", stream=True))
    body = (await reader.read()).partition(b"\r\n\r\n")[2]
    assert body.startswith(b"data: ")
    assert body.endswith(b"data: [DONE]\n\n")


async def test_head_has_no_body(gateway):
    replies = [await gateway.http.head(path) for path in ("/", "/v1/models", "/health")]
    assert [(reply.status_code, reply.content) for reply in replies] == [(200, b"")] * 3


@pytest.mark.parametrize(
    ("sent", "status"),
    [
        (b"\x16\x03\x01\x02\x00\x01", b"400"),
        (b"CONNECT localhost:1 HTTP/1.1\r\n\r\n", b"400"),
        (b"POST /v1/completions HTTP/1.1\r\nContent-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n", b"400"),
        (b"GET /health HTTP/1.1\r\nX: " + b"x" * 70_000, b"431"),
        (b"GET /health HTTP/1.1\r\nConnection: close\r\nX: " + b"x" * 70_000 + b"\r\n\r\n", b"431"),
    ],
    ids=["TLS", "CONNECT", "two lengths", "endless header", "large header"],
)
async def test_what_is_not_a_request_is_refused_and_the_connection_closed(client, sent, status):
    reader, writer = client
    writer.write(sent)
    assert (await reader.read()).split()[1] == status


@pytest.mark.parametrize("is_chunked", [False, True])
async def test_an_oversized_body_is_refused_and_the_next_request_works(gateway, backend, is_chunked):
    async def pieces():
        for _ in range(80):
            yield b" " * 100_000

    reply = await gateway.http.post(
        "/v1/chat/completions", content=pieces() if is_chunked else b" " * 8_000_000
    )
    assert (reply.status_code, "limits.max_request_body_mb" in reply.text) == (413, True)
    assert reply.json()["error"]["code"] == "request_too_large"
    assert (await gateway.chat("m")).status_code == 200
    assert len(backend.requests) == 1


@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        (b"{'model': 'm'}", 400, "JSON"),
        (b"", 400, "JSON"),
        (b"[]", 400, "object"),
        (b'{"model": "\xff"}', 400, "JSON"),
        (b'{"a":' + b"[" * 100_000, 400, "JSON"),
        (b'{"model": "m", "temperature": NaN}', 400, "JSON"),
        (b'{"messages": []}', 400, "model is required"),
        (b'{"model": 7}', 400, "must be a string"),
        (b'{"model": "M", "messages": []}', 404, 'Did you mean "m"?'),
    ],
    ids=lambda value: str(value)[:20],
)
async def test_a_bad_request_is_told_why_and_the_next_one_works(gateway, body, status, words):
    reply = await gateway.http.post("/v1/chat/completions", content=body)
    assert reply.status_code == status
    assert words in reply.json()["error"]["message"]
    assert (await gateway.chat("m")).status_code == 200


async def test_a_wrong_path_or_method_is_told_the_right_one(gateway):
    missing, wrong = (
        await gateway.http.post("/chat/completion"),
        await gateway.http.get("/v1/chat/completions"),
    )
    assert (missing.status_code, "POST /chat/completion" in missing.text) == (404, True)
    assert (wrong.status_code, wrong.headers["allow"]) == (405, "POST")


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("padding", [0, 500_000])
@pytest.mark.parametrize(
    "behaviour", [stalls, streams(chunk({"content": "Hi"}), then="stall")], ids=["silent", "begun"]
)
async def test_a_hang_up_stops_the_work(gateway, client, backend, stream, padding, behaviour):
    backend.script(behaviour)
    client[1].writelines(post(stream=stream, padding="x" * padding))
    await eventually(lambda: backend.requests)
    client[1].close()
    await asyncio.wait_for(backend.requests[0].hung_up.wait(), 10)
    await eventually(lambda: not connections(gateway))


async def test_a_client_that_stops_reading_holds_the_backend_back_and_loses_nothing(gateway, client, backend):
    reader, writer = client
    event, written = chunk({"content": "x" * 50_000}), 0

    async def floods(served):
        nonlocal written
        await served.start_stream()
        while written < 1500:
            await served.write(event)
            written += 1
        await served.write(chunk({}, "stop"))
        await served.end_stream()

    backend.script(floods)
    writer.writelines(post("Connection: close", stream=True))
    await eventually(lambda: connections(gateway) and connections(gateway)[0].drained)
    await asyncio.sleep(0.3)
    assert written < 1000
    assert connections(gateway)[0].transport.get_write_buffer_size() < 1_000_000
    assert (await reader.read()).count(b"x" * 50_000) == 1500


@pytest.mark.parametrize(
    ("sent", "seconds"),
    [
        (b"", connection.IDLE_SECONDS),
        (b"GET /health HT", connection.SECONDS_TO_SEND_HEAD),
        (post()[0], connection.SECONDS_TO_SEND_HEAD),
    ],
    ids=["idle", "slow head", "slow body"],
)
async def test_an_idle_or_slow_client_is_dropped(gateway, client, sent, seconds):
    client[1].write(sent)
    await eventually(lambda: connections(gateway) and connections(gateway)[0]._received == len(sent))
    [served] = connections(gateway)
    for _ in range(seconds - 10):
        served.tick()
    assert not served.transport.is_closing()
    for _ in range(11):
        served.tick()
    assert served.transport.is_closing()


async def test_a_client_that_waits_for_its_answer_is_not_idle(gateway, client, backend):
    backend.script(stalls)
    client[1].writelines(post())
    await eventually(lambda: backend.requests)
    [served] = connections(gateway)
    for _ in range(1000):
        served.tick()
    assert not served.transport.is_closing()


async def test_a_flood_of_pipelined_upgrade_offers_is_refused(client):
    reader, writer = client
    writer.write(b"GET /health HTTP/1.1\r\nConnection: Upgrade\r\nUpgrade: h2c\r\n\r\n" * 1000)
    assert b"cannot be pipelined" in await reader.read()


@pytest.mark.parametrize(
    ("target", "host", "status"),
    [
        ("http://localhost:8080/v1/chat/completions?a=1", "unknown.example", b"200"),
        ("HTTP://[::1]/v1/chat/completions", "localhost", b"200"),
        ("http://unknown.example/v1/chat/completions", "localhost", b"403"),
        ("http://user@localhost/v1/chat/completions", "localhost", b"200"),
        ("http://localhost@unknown.example/v1/chat/completions", "localhost", b"403"),
        ("http://localhost/http://localhost/v1/chat/completions", "localhost", b"404"),
    ],
)
async def test_a_target_in_absolute_form_is_judged_by_its_own_host(client, target, host, status):
    reader, writer = client
    head, body = post()
    head = head.replace(b"Host: localhost", f"Host: {host}".encode())
    writer.write(head.replace(b"/v1/chat/completions", target.encode()) + body)
    assert (await reader.readline()).split()[1] == status
