"""The Envoy that `serve` runs: starting, reloading, restarting and stopping."""

import asyncio
import signal
import ssl

import httpx
import psutil
import pytest
import trustme

from modelyard.base.problems import UserError
from tests.support.backend import chunk, says, sse
from tests.support.envoy import is_listening
from tests.support.gateway import HELLO, document, eventually, provider_model, write_config
from tests.support.local import answer_of
from tests.support.process import serving


async def until(condition):
    async with asyncio.timeout(60):
        while not await condition():
            await asyncio.sleep(0.05)


def held(release):
    async def behave(served):
        await served.start_stream()
        await served.write(chunk({"content": "begun"}))
        await release.wait()
        await served.write(chunk({}, "stop") + sse("[DONE]"))
        await served.end_stream()

    return behave


def keyed(backend, key):
    model = provider_model("m", backend)
    model["backend_refs"][0]["api_key"] = key
    return document(model)


async def test_a_reload_moves_envoy_to_new_backends_and_spares_running_streams(behind_envoy, start_backend):
    release = asyncio.Event()
    old, new = await start_backend(held(release)), await start_backend(says("new"))
    gateway = await behind_envoy(keyed(old, "sk-old"))
    running = asyncio.ensure_future(gateway.chat("m", stream=True))
    await eventually(lambda: old.requests)
    assert await gateway.reload(keyed(new, "sk-new"))

    async def envoy_carries_one():
        assert answer_of(await gateway.chat("m")) == "new"
        return await gateway.sent_by_envoy("m") > 1

    await until(envoy_carries_one)
    release.set()
    assert (await running).text.endswith("[DONE]\n\n")
    assert [{each.headers["authorization"] for each in it.requests} for it in (old, new)] == [
        {"Bearer sk-old"},
        {"Bearer sk-new"},
    ]
    unrenderable = document(provider_model("m", old, reliability={"first_byte_timeout": "1s"}))
    assert not await gateway.reload(unrenderable)
    assert answer_of(await gateway.chat("m")) == "new"


async def test_a_reload_that_envoy_rejects_still_takes_effect(
    behind_envoy, start_backend, monkeypatch, caplog
):
    old, new = await start_backend(), await start_backend(says("new"))
    gateway = await behind_envoy(document(provider_model("m", old)))
    monkeypatch.setenv("SSL_CERT_FILE", "/no/such/roots.pem")
    secure = {
        "name": "s",
        "backend_refs": [{"provider": "vllm", "base_url": f"https://localhost:{old.port}/v1"}],
    }
    assert await gateway.reload(document(provider_model("m", new), secure))
    await eventually(lambda: "Envoy rejected a backend" in caplog.text)
    assert answer_of(await gateway.chat("m")) == "new"


async def test_a_renewed_certificate_is_served(behind_envoy, backend, tmp_path):
    def issue():
        authority, trusting = trustme.CA(), ssl.create_default_context()
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "pair.pem")
        authority.configure_trust(trusting)
        return trusting

    async def is_served(trusting):
        async with httpx.AsyncClient(verify=trusting, trust_env=False) as http:
            try:
                return (await http.get(f"{gateway.url}/health")).is_success
            except httpx.ConnectError:
                return False

    first, tls = issue(), {"cert_file": "pair.pem", "key_file": "pair.pem"}
    gateway = await behind_envoy(document(provider_model("m", backend), listeners=[{"port": 0, "tls": tls}]))
    assert await is_served(first)
    second = issue()
    await until(lambda: is_served(second))


async def test_an_envoy_that_dies_is_started_again(behind_envoy, backend):
    gateway = await behind_envoy(document(provider_model("m", backend)))
    first = gateway.service.front.supervisor._child
    psutil.Process(first.pid).kill()
    await first.exited
    await until(lambda: is_listening(gateway.service.listeners[0].port))
    assert answer_of(await gateway.chat("m")) == "Hello there"


async def test_a_missing_envoy_and_a_taken_port_are_explained(behind_envoy, backend, monkeypatch):
    with pytest.raises(UserError, match="is in use"):
        await behind_envoy(document(), port=backend.port)
    monkeypatch.setenv("PATH", "")
    with pytest.raises(UserError, match="no `envoy` on PATH"):
        await behind_envoy(document())


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
async def test_serve_drains_and_takes_envoy_with_it(envoy, start_backend, tmp_path, ending):
    release = asyncio.Event()
    backend = await start_backend(held(release))
    write_config(tmp_path / "config.yaml", document(provider_model("m", backend), listeners=[{"port": 0}]))
    async with serving("--config", tmp_path / "config.yaml", "--gateway", "extproc") as server:
        await server.has_said("Try it")
        port, body = httpx.URL(server.url).port, {"model": "m", "messages": HELLO, "stream": True}

        async def is_closed():
            return not await is_listening(port)

        async with (
            httpx.AsyncClient(trust_env=False, verify=False, timeout=60) as http,
            http.stream("POST", f"{server.url}/v1/chat/completions", json=body) as reply,
        ):
            children = psutil.Process(server.process.pid).children()
            assert reply.headers["server"] == "envoy"
            server.process.send_signal(ending)
            await until(is_closed)
            release.set()
            if ending == signal.SIGTERM:
                assert (await reply.aread()).endswith(b"[DONE]\n\n")
                assert await server.process.wait() == 0
                assert "WARNING" not in server.output
        await eventually(
            lambda: not any(each.is_running() and each.status() != "zombie" for each in children)
        )
