"""Valkey comes back from a snapshot or empty, or its address moves, under running gateways."""

import asyncio
import contextlib
import sys

import httpx
import pytest

from modelyard.accounting import keyring
from modelyard.base.problems import UserError
from modelyard.config.schema.services.valkey import ValkeyServer
from modelyard.stores.access.keys import revoke_key
from modelyard.stores.choice import copy_file
from modelyard.stores.valkey import connection
from tests.gateway.test_replicas import becomes, limit, replica, valkey  # noqa: F401 - fixtures
from tests.support.accounts import new_key, priced
from tests.support.gateway import HELLO, document, running_gateway, write_config
from tests.support.process import serving
from tests.support.valkey import PASSWORD, running_valkey

# ruff: noqa: F811
pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="Valkey has no Windows build")


async def statuses(gateway, *keys):
    return [(await gateway.chat("m", headers=key)).status_code for key in keys]


async def test_a_replica_that_starts_on_an_empty_server_has_the_others_keys(
    replica, valkey, backend, monkeypatch
):
    config = document(priced("m", backend), **valkey.shared())
    one = await replica(config)
    ana, bob = await new_key(one, "ana"), await new_key(one, "bob")
    await valkey.ask("FLUSHALL")
    monkeypatch.setattr(keyring, "SECONDS_FOR_REPLICAS", 2)
    other = await replica(config)
    assert await statuses(other, None, ana) == [401, 200]
    eve = await new_key(other, "eve")
    await revoke_key(other.service.gateway.keyring.store, "ana")
    await becomes(401, lambda: one.chat("m", headers=ana))
    assert await statuses(one, bob, eve) == [200, 200]


@pytest.mark.parametrize("is_empty", [False, True])
async def test_a_loss_while_every_replica_is_down_undoes_nothing(valkey, backend, tmp_path, is_empty):
    config = document(priced("m", backend), **valkey.shared())
    async with running_gateway(tmp_path / "config.yaml", config) as gateway:
        keys = [await new_key(gateway, name, budget=0.005) for name in ("revoked", "spent", "fresh")]
        await valkey.ask("SAVE")
        assert await statuses(gateway, keys[1]) == [200]
        await revoke_key(gateway.service.gateway.keyring.store, "revoked")
    await valkey.restart(is_empty=is_empty)
    async with running_gateway(tmp_path / "config.yaml", config) as gateway:
        assert await statuses(gateway, None, *keys) == [401, 401, 429, 200]


async def test_an_empty_server_and_a_damaged_copy_open_nothing(serve, valkey, backend):
    file = copy_file(ValkeyServer.from_url(valkey.url))
    file.parent.mkdir(parents=True)
    file.write_text("damaged" * 100)
    with pytest.raises(UserError, match="has no keys, and their copy"):
        await serve(document(priced("m", backend), **valkey.shared()))


async def test_workers_keep_to_a_command_that_the_server_forgot_at_once(valkey, backend, tmp_path, cleanup):
    async def keys(*arguments):
        command = (sys.executable, "-m", "modelyard", "keys", *arguments, "--config", file)
        process = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE)
        return (await process.communicate())[0].strip().decode()

    async def seen_with(secret):
        """Each connection is new, and may be any process's."""
        headers, body = {"x-api-key": secret, "connection": "close"}, {"model": "m", "messages": HELLO}
        asking = (
            http.post(f"{server.url}/v1/chat/completions", json=body, headers=headers) for _ in range(12)
        )
        return {each.status_code for each in await asyncio.gather(*asking)}

    write_config(file := tmp_path / "config.yaml", document(priced("m", backend), **valkey.shared()))
    ana, bob = await keys("new", "ana"), await keys("new", "bob")
    server = await cleanup.enter_async_context(serving("--config", file, "--port", 0, "--workers", 2))
    http = await cleanup.enter_async_context(httpx.AsyncClient(trust_env=False, timeout=30))
    await server.has_said("Serving on")
    await valkey.ask("SAVE")
    await keys("revoke", "ana")
    valkey.stop()
    await becomes({401}, lambda: seen_with(ana), set)
    await asyncio.sleep(2)  # one process may have answered them all, and each has a second to notice
    await valkey.start()
    await server.has_said("Wrote 1 changes")
    assert [await seen_with(ana), await seen_with(bob)] == [{401}, {200}]


class Address:
    """As a virtual address or a Service: it can be moved, and open connections stay where they were."""

    def __init__(self, target):
        self.target = target

    async def relay(self, reader, writer):
        async def copy(source, sink):
            with contextlib.closing(sink), contextlib.suppress(OSError):
                while data := await source.read(65536):
                    sink.write(data)

        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self.target.port)
        await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))


@pytest.fixture
async def movable(valkey, backend, cleanup, tmp_path):
    """The address, a second server, and a document that uses the address."""
    (tmp_path / "second").mkdir()
    second = await cleanup.enter_async_context(running_valkey(tmp_path / "second"))
    address = Address(valkey)
    listener = await asyncio.start_server(address.relay, "127.0.0.1", 0)
    cleanup.callback(listener.close)
    shared = valkey.shared(ratelimit=limit(3))
    port = listener.sockets[0].getsockname()[1]
    shared["global"]["stores"]["valkey"]["url"] = f"valkey://:{PASSWORD}@127.0.0.1:{port}"
    return address, second, document(priced("m", backend), **shared)


async def test_replicas_follow_an_address_that_moves_from_a_running_primary(movable, replica, monkeypatch):
    monkeypatch.setattr(connection, "_REDIAL_SECONDS", 0.1)
    address, second, config = movable
    one = await replica(config)
    ana = await new_key(one, "ana")
    address.target = second
    other = await replica(config)
    await becomes(401, lambda: other.http.get("/v1/models"))
    assert await statuses(other, ana) == [200]
    await revoke_key(other.service.gateway.keyring.store, "ana")
    await becomes(401, lambda: one.http.get("/v1/models", headers=ana))


async def test_a_clean_failover_refuses_no_request_and_keeps_the_count(movable, replica, valkey, monkeypatch):
    monkeypatch.setattr(connection, "_REDIAL_SECONDS", 600)
    address, second, config = movable
    for server in (valkey, second):
        await server.ask(f"CONFIG SET masterauth {PASSWORD}")
    await second.ask(f"REPLICAOF 127.0.0.1 {valkey.port}")
    gateway = await replica(config)
    assert await statuses(gateway, None) == [200]
    await becomes(b"+OK", lambda: valkey.ask(f"FAILOVER TO 127.0.0.1 {second.port}"), bytes)
    await becomes(b":0", lambda: second.ask("DEL nothing"), bytes)
    address.target = second
    assert sorted(it for [it] in await asyncio.gather(*(statuses(gateway, None) for _ in range(3)))) == [
        200,
        200,
        429,
    ]
