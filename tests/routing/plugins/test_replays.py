import pytest

from tests.support.backend import fails
from tests.support.plugins import CLIENTS, ask, plugin, with_plugins

EVERYWHERE = {"global": {"services": {"router_replay": {"enabled": True}}}}
BODIES = plugin("router_replay", capture_request_body=True, capture_response_body=True)


async def replay_of(gateway, response):
    return await gateway.http.get(f"/router/v1/replays/{response.headers['x-vsr-replay-id']}")


async def listed(gateway, **query):
    return (await gateway.http.get("/router/v1/replays", params=query)).json()["data"]


@pytest.mark.parametrize("client", CLIENTS)
async def test_a_replay_holds_the_route_and_the_bodies_asked_for(serve, backend, client):
    gateway = await serve(with_plugins(backend, BODIES))
    record = (await replay_of(gateway, await ask(gateway, client, stream=True))).json()
    assert (record["decision"], record["selected_model"], record["status"]) == ("all", "m", 200)
    assert "Weather?" in record["request_body"]
    assert "Hello" in record["response_body"]
    assert "Weather?" not in str(await listed(gateway))


async def test_no_text_is_kept_unless_asked_for(serve, backend):
    backend.script(fails(400, 'cannot read "Weather?"'))
    gateway = await serve(with_plugins(backend, **EVERYWHERE))
    replay = await replay_of(gateway, await ask(gateway))
    assert (replay.json()["status"], "Weather?" in replay.text) == (400, False)


async def test_nothing_is_recorded_by_default_or_against_a_policy(serve, backend):
    forbidden = with_plugins(backend, BODIES)
    forbidden["routing"]["data_policy"] = {"replay": False}
    gateway = await serve(with_plugins(backend))
    for config in (
        with_plugins(backend),
        forbidden,
        with_plugins(backend, plugin("router_replay", enabled=False), **EVERYWHERE),
    ):
        assert await gateway.reload(config)
        await ask(gateway)
    assert await listed(gateway) == []


async def test_records_are_bounded_and_can_be_forgotten(serve, backend):
    few = plugin("router_replay", max_records=2, max_body_bytes=10, capture_request_body=True)
    gateway = await serve(with_plugins(backend, few))
    responses = [await ask(gateway) for _ in range(3)]
    ids = [each.headers["x-vsr-replay-id"] for each in responses]
    assert [each["id"] for each in await listed(gateway, decision="all")] == [ids[2], ids[1]]
    assert (await replay_of(gateway, responses[0])).status_code == 404
    record = (await replay_of(gateway, responses[2])).json()
    assert (len(record["request_body"]), record["is_truncated"]) == (10, True)
    await gateway.http.delete("/router/v1/replays")
    assert await listed(gateway) == []


async def test_a_trusted_lan_may_not_read_replays(serve, backend):
    access = {"security": {"profile": "trusted_lan"}, "auth": {"admin_keys": ["key-of-admin"]}}
    gateway = await serve(with_plugins(backend, BODIES, **access))
    assert (await replay_of(gateway, await ask(gateway))).status_code == 401
    assert (await gateway.http.get("/router/v1/replays")).status_code == 401
