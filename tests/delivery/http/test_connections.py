import asyncio
import contextlib
import json
import socket
import sys

import httpx
import pytest

from modelyard.config.load import load_config_text
from modelyard.config.origin import Origin
from modelyard.delivery.http.connection import Connection
from modelyard.delivery.http.dial import dial, proxy_for
from tests.support.backend import chunk, completion, fails, resets, says, sse, streams
from tests.support.gateway import document, events_of, eventually, provider_model


def at(url, **fields):
    return document({"name": "m", "backend_refs": [{"provider": "vllm", "base_url": url, **fields}]})


async def test_requests_share_a_connection(serve, backend):
    gateway = await serve(document(provider_model("m", backend)))
    for stream in (False, True, False):
        await gateway.chat("m", stream=stream)
    assert (len(backend.requests), backend.connections) == (3, 1)


async def test_a_reused_connection_that_was_closed_is_replaced_without_a_retry(serve, backend, monkeypatch):
    monkeypatch.setattr("modelyard.delivery.http.pool._AT_ONCE", 10)
    gateway = await serve(document(provider_model("m", backend)))
    backend.script(says("One"), resets, says("Two"), resets, resets)
    assert [(await gateway.chat("m")).status_code for _ in range(3)] == [200, 200, 503]
    assert len(backend.requests) == 5


async def test_a_new_backend_on_the_same_port_is_no_error(serve, backend):
    gateway = await serve(document(provider_model("m", backend)))
    await gateway.chat("m")
    await backend.stop()
    await backend.start()
    assert (await gateway.chat("m")).status_code == 200


async def test_idle_connections_are_dropped(serve, backend, monkeypatch):
    monkeypatch.setattr("modelyard.delivery.http.pool._IDLE_SECONDS", 0.05)
    gateway = await serve(document(provider_model("m", backend)))
    await gateway.chat("m")
    await eventually(backend.requests[0].writer.is_closing)


async def test_a_hang_up_just_as_the_reply_comes_leaks_no_connection(serve, backend, monkeypatch):
    monkeypatch.setattr("modelyard.delivery.http.pool._IDLE_SECONDS", 0.05)
    gateway = await serve(document(provider_model("m", backend)))
    note_the_end = Connection.on_message_complete

    def hang_up(connection):
        note_the_end(connection)
        for client in gateway.service.listeners[0].connections:
            client.task.cancel()

    monkeypatch.setattr(Connection, "on_message_complete", hang_up)
    with pytest.raises(httpx.TransportError):
        await gateway.chat("m")
    await eventually(backend.requests[0].writer.is_closing, timeout=10)


async def test_a_host_name_is_looked_up_again_even_under_steady_traffic(serve, start_backend, monkeypatch):
    old = await start_backend(says("Old"))
    new = await start_backend(says("New"))
    current, look_up = old, socket.getaddrinfo

    def fake_dns(host, port, *args, **kwargs):
        return look_up(
            *(("127.0.0.1", current.port) if host == "replica.test" else (host, port)), *args, **kwargs
        )

    monkeypatch.setattr(socket, "getaddrinfo", fake_dns)
    monkeypatch.setattr("modelyard.delivery.http.pool._NAMED_HOST_LIFETIME", 0.2)
    gateway = await serve(at("http://replica.test:8000/v1"))
    assert "Old" in (await gateway.chat("m")).text
    current = new
    async with asyncio.timeout(3):
        while "New" not in (await gateway.chat("m")).text:
            pass
    assert new.requests[0].headers["host"] == "replica.test:8000"


async def test_replies_that_end_by_closing_or_follow_an_interim_response_are_read(serve, backend):
    async def old_fashioned(served):
        served.writer.write(
            b"HTTP/1.1 103 Early Hints\r\n\r\nHTTP/1.0 200 OK\r\n\r\n" + sse(completion("Hi"))[6:]
        )
        await served.writer.drain()
        served.writer.close()

    backend.script(old_fashioned)
    reply = await (await serve(document(provider_model("m", backend)))).chat("m")
    assert reply.json()["choices"][0]["message"]["content"] == "Hi"


async def test_something_that_is_not_http_is_a_503(serve, backend):
    async def ssh(served):
        served.writer.write(b"SSH-2.0-OpenSSH\r\n")

    backend.script(ssh)
    reply = await (await serve(document(provider_model("m", backend)))).chat("m")
    assert (reply.status_code, "not HTTP" in reply.text) == (503, True)


async def test_a_reset_after_the_closing_event_spoils_nothing(serve, backend):
    backend.script(streams(chunk({"content": "Hi"}), chunk({}, "stop"), sse("[DONE]"), then="reset"))
    reply = await (await serve(document(provider_model("m", backend)))).chat("m", stream=True)
    assert events_of(reply)[-1] == "[DONE]"


async def test_https(serve, secure):
    gateway = await serve(at(f"https://localhost:{secure.port}/v1", api_key="upstream-key"))
    assert events_of(await gateway.chat("m", stream=True))[-1] == "[DONE]"
    assert secure.requests[0].headers["authorization"] == "Bearer upstream-key"


async def test_an_untrusted_certificate_is_sent_nothing(serve, secure, monkeypatch):
    monkeypatch.delenv("SSL_CERT_FILE")
    reply = await (await serve(at(f"https://localhost:{secure.port}/v1"))).chat("m")
    assert (reply.status_code, "certificate" in reply.text, secure.requests) == (503, True, [])


async def test_https_goes_through_the_proxy_which_looks_the_name_up(serve, secure, proxy, monkeypatch):
    port, asked = proxy
    gateway = await serve(at("https://provider.test/v1"))
    monkeypatch.setenv("HTTPS_PROXY", f"http://user:word@127.0.0.1:{port}")
    assert (await gateway.chat("m")).status_code == 200
    assert asked[0].startswith("CONNECT provider.test:443 ")
    assert "dXNlcjp3b3Jk" in asked[0]


async def test_no_proxy_is_honoured(serve, secure, proxy, monkeypatch):
    port, asked = proxy
    gateway = await serve(at(f"https://localhost:{secure.port}/v1"))
    monkeypatch.setenv("HTTPS_PROXY", f"http://127.0.0.1:{port}")
    monkeypatch.setenv("NO_PROXY", "localhost")
    assert ((await gateway.chat("m")).status_code, asked) == (200, [])


@pytest.mark.parametrize(
    ("host", "is_direct"),
    [("127.0.0.3", True), ("127.0.1.3", False), ("[::1]", True), ("localhost", False)],
)
async def test_no_proxy_takes_cidr_ranges(secure, monkeypatch, host, is_direct):
    monkeypatch.setenv("HTTPS_PROXY", "http://127.0.0.1:9")
    monkeypatch.setenv("NO_PROXY", ".provider.test, bad/99,127.0.0.1/24 ,::/120")
    [backend] = load_config_text(json.dumps(at(f"https://{host}/v1"))).models["m"].backends
    assert (proxy_for(backend.origin) is None) == is_direct


async def test_a_backend_that_repeats_its_key_does_not_reveal_it(serve, backend):
    backend.script(
        fails(401, "Bad key upstream-key."),
        streams(chunk({"content": "Hi"}), sse({"error": {"message": "Revoked upstream-key."}})),
    )
    gateway = await serve(at(f"http://{backend.endpoint}/v1", api_key="upstream-key"))
    assert "Bad key [hidden]." in (await gateway.chat("m")).text
    assert "Revoked [hidden]." in (await gateway.chat("m", stream=True)).text


@pytest.mark.skipif(sys.platform != "linux", reason="needs a second loopback address")
def test_a_host_whose_first_address_is_silent_is_reached_on_the_next():
    import uvloop

    class Loop(uvloop.Loop):
        async def getaddrinfo(self, host, port, **_):
            hosts = ("127.0.0.2", "127.0.0.1") if host == "provider.test" else (host,)
            return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", (each, port)) for each in hosts]

    async def peer_of(port):
        connection = await dial(Origin("provider.test", port), 20)
        with contextlib.closing(connection):
            return connection._transport.get_extra_info("peername")

    with socket.create_server(("127.0.0.1", 0)) as live:
        port = live.getsockname()[1]
        with (
            socket.create_server(("127.0.0.2", port), backlog=0),
            socket.create_connection(("127.0.0.2", port)),  # fills the backlog
            asyncio.Runner(loop_factory=Loop) as runner,
        ):
            assert runner.run(peer_of(port)) == ("127.0.0.1", port)
