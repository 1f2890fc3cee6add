import asyncio
import ssl

import httpx
import pytest
import trustme

from tests.support.backend import fails, says
from tests.support.gateway import document, eventually, provider_model, write_config


def version(gateway):
    return gateway.service.gateway.snapshot.version


async def test_a_changed_file_is_applied_by_itself(serve, backend, tmp_path):
    gateway = await serve(document(provider_model("old", backend)))
    write_config(tmp_path / "config.yaml", document(provider_model("new", backend)))
    await eventually(lambda: version(gateway) == 2)
    assert [(await gateway.chat(name)).status_code for name in ("old", "new")] == [404, 200]


async def test_a_running_request_finishes_on_the_old_config(serve, start_backend):
    reloaded = asyncio.Event()

    async def fails_after_the_reload(served):
        await reloaded.wait()
        await fails(503)(served)

    old, new = await start_backend(says("Old")), await start_backend(says("New"))
    old.script(fails_after_the_reload)
    gateway = await serve(
        document(provider_model("m", old, reliability={"retry_count": 1, "retry_on": "5xx"}))
    )
    asking = asyncio.create_task(gateway.chat("m"))
    await eventually(lambda: old.requests)
    assert await gateway.reload(document(provider_model("m", new)))
    reloaded.set()
    assert "Old" in (await asking).text
    assert "New" in (await gateway.chat("m")).text
    await eventually(old.requests[-1].writer.is_closing)


async def test_unchanged_backends_keep_their_connections_and_health(serve, start_backend, backend):
    bad, added = await start_backend(fails(500)), await start_backend()
    gateway = await serve(document(provider_model("m", bad, backend, reliability={"consecutive_5xx": 1})))
    for _ in range(2):
        await gateway.chat("m")
    changed = provider_model("m", added, bad, backend, reliability={"consecutive_5xx": 2})
    assert await gateway.reload(document(changed))
    assert [(await gateway.chat("m")).status_code for _ in range(4)] == [200] * 4
    assert (len(bad.requests), backend.connections) == (1, 1)


async def test_health_checks_stop_with_their_model(serve, backend):
    checked = provider_model(
        "m", backend, reliability={"health_check_path": "/health", "health_check_interval": "10ms"}
    )
    gateway = await serve(document(checked))
    await eventually(lambda: len(backend.requests) > 2)
    assert await gateway.reload(document(provider_model("m", backend)))
    await asyncio.sleep(0.1)
    checks = len(backend.requests)
    await asyncio.sleep(0.1)
    assert len(backend.requests) == checks


async def test_keys_change_at_a_reload(serve, backend):
    gateway = await serve(document(provider_model("m", backend), auth={"inference_keys": ["old-key"]}))
    assert await gateway.reload(document(provider_model("m", backend), auth={"inference_keys": ["new-key"]}))
    replies = [await gateway.chat("m", headers={"x-api-key": key}) for key in ("old-key", "new-key")]
    assert [reply.status_code for reply in replies] == [401, 200]


@pytest.mark.parametrize(
    ("text", "reported"),
    [
        ("providers:\n  models:\n    - name: m\n      reliability: {retry_count: 9}\n", "retry_count"),
        ("providers: [", "config.yaml"),
        ("", "empty"),
        ("listeners: [{port: 1}, {port: 2}]", "Restart"),
    ],
)
async def test_a_bad_file_is_reported_while_the_old_one_serves_on(serve, backend, caplog, text, reported):
    gateway = await serve(document(provider_model("m", backend)))
    assert not await gateway.reload(text)
    assert reported in caplog.text
    assert ((await gateway.chat("m")).status_code, version(gateway)) == (200, 1)


async def test_a_tls_listener_serves_and_takes_up_a_renewed_certificate(serve, backend, tmp_path):
    def issue():
        authority, trusting = trustme.CA(), ssl.create_default_context()
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(
            tmp_path / "server.pem"
        )
        authority.configure_trust(trusting)
        return trusting

    first = issue()
    listener = {"port": 0, "tls": {"cert_file": "server.pem", "key_file": "server.pem"}}
    gateway = await serve(document(provider_model("m", backend), listeners=[listener]))
    async with httpx.AsyncClient(verify=first) as http:
        assert (await http.get(f"{gateway.url}/health")).status_code == 200
    assert (await gateway.chat("m", stream=True)).text.endswith("[DONE]\n\n")
    renewed = issue()
    await eventually(lambda: version(gateway) == 2)
    async with httpx.AsyncClient(verify=renewed) as http:
        assert (await http.get(f"{gateway.url}/health")).status_code == 200
    write_config(tmp_path / "config.yaml", "listeners: [")
    despite_the_error = issue()
    assert not await gateway.service.reload()
    async with httpx.AsyncClient(verify=despite_the_error) as http:
        assert (await http.get(f"{gateway.url}/health")).status_code == 200


async def test_a_reload_that_fails_unexpectedly_stops_neither_serving_nor_later_reloads(
    serve, backend, monkeypatch, caplog
):
    gateway = await serve(document(provider_model("old", backend)))
    file = gateway.service.options.config_file
    with monkeypatch.context() as patch:
        patch.setattr("modelyard.gateway.gateway.build_router", None)
        write_config(file, document(provider_model("refused", backend)))
        await eventually(lambda: "the old one serves on" in caplog.text)
    assert (await gateway.chat("old")).status_code == 200
    write_config(file, document(provider_model("new", backend)))
    await eventually(lambda: version(gateway) == 2)
