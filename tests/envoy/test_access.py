"""Who gets through Envoy, and what they can make it do."""

import stat
from pathlib import Path

import httpx
import psutil

from tests.support.backend import fails
from tests.support.gateway import HELLO, document, provider_model, routed
from tests.support.plugins import plugin, with_plugins

CHAT, KEY = "/v1/chat/completions", "sk-client-3f9a1c7e"


def from_address(gateway, address):
    transport = httpx.AsyncHTTPTransport(local_address=address, verify=False)
    return httpx.AsyncClient(base_url=gateway.url, transport=transport)


async def test_each_listener_has_its_own_keys_and_none_goes_upstream(behind_envoy, backend):
    model = provider_model("m", backend)
    model["backend_refs"][0]["api_key"] = "sk-upstream"
    listeners = [{"port": 0, "api_keys": [KEY]}, {"port": 0, "api_keys": ["sk-other-listener"]}]
    gateway = await behind_envoy(document(model, listeners=listeners))
    keys = [{}, {"x-api-key": "sk-other-listener"}, {"x-api-key": KEY, "cookie": "a=b"}]
    assert [(await gateway.chat("m", headers=each)).status_code for each in keys] == [401, 401, 200]
    other = gateway.service.listeners[1].url() + CHAT
    body = {"model": "m", "messages": HELLO}
    assert [(await gateway.http.post(other, json=body, headers=each)).status_code for each in keys] == [
        401,
        200,
        401,
    ]
    assert (await gateway.http.post("/router/v1/unload", headers={"x-api-key": KEY})).status_code == 401
    owner = {"x-api-key": gateway.service.control.owner_token}
    assert (await gateway.http.get("/router/v1/config", headers=owner)).status_code == 200
    for sent in backend.requests:
        assert sent.headers["authorization"] == "Bearer sk-upstream"
        assert not {"x-api-key", "cookie"} & sent.headers.keys()
    folder = Path(gateway.service.front.wiring.processor.host).parent
    assert not any("sk-" in file.read_text() for file in folder.glob("*.json"))


async def test_the_guard_sees_the_clients_own_address_host_and_origin(behind_envoy, backend):
    gateway = await behind_envoy(
        document(provider_model("m", backend), server={"allowed_cidrs": ["127.0.0.1/32"]})
    )
    async with from_address(gateway, "127.0.0.2") as other:
        claims = {"x-forwarded-for": "127.0.0.1", "x-envoy-external-address": "127.0.0.1"}
        refused = await other.post(CHAT, json={"model": "m", "messages": HELLO}, headers=claims)
    assert (refused.status_code, "127.0.0.2 is not in" in refused.text) == (403, True)
    for headers in (
        {"host": "other.test"},
        {"origin": "http://other.test"},
        {"x-forwarded-for": "127.0.0.1"},
    ):
        assert (await gateway.chat("m", headers=headers)).status_code == 403
    assert not backend.requests
    assert (await gateway.chat("m", headers={"origin": gateway.url})).status_code == 200


async def test_a_client_cannot_steer_envoy_or_claim_an_identity(behind_envoy, start_backend):
    asked, other = await start_backend(fails(500)), await start_backend()
    gateway = await behind_envoy(document(provider_model("asked", asked), provider_model("other", other)))
    steering = {
        "x-selected-model": "other",
        "x-envoy-max-retries": "3",
        "x-envoy-retry-on": "5xx",
        "x-envoy-upstream-stream-duration-ms": "1",
        "x-authz-user-id": "root",
        "x-vsr-ticket": "mine",
    }
    assert (await gateway.chat("asked", headers=steering)).status_code == 500
    assert (await gateway.chat("unknown", headers=steering)).status_code == 404
    assert (await gateway.http.get("/v1/models", headers=steering)).json()["object"] == "list"
    assert (len(asked.requests), other.requests) == (1, [])
    assert [name for name in asked.requests[0].headers if name.startswith("x-")] == ["x-request-id"]


async def test_only_the_reliability_block_sets_envoys_headers(behind_envoy, start_backend):
    backend, retries = (
        await start_backend(fails(500)),
        {"x-envoy-max-retries": "3", "x-envoy-retry-on": "5xx"},
    )
    added = [{"name": name, "value": value} for name, value in retries.items()]
    config = with_plugins(backend, plugin("header_mutation", add=added))
    config["providers"]["models"][0]["backend_refs"][0]["extra_headers"] = retries
    gateway = await behind_envoy(config)
    assert ((await gateway.chat("auto")).status_code, len(backend.requests)) == (500, 1)


async def test_private_requests_stay_on_private_models(behind_envoy, start_backend):
    ours, theirs = await start_backend(fails(503)), await start_backend()
    config = routed([provider_model("ours", ours, private=True), provider_model("theirs", theirs)])
    gateway = await behind_envoy(config | {"listeners": [{"port": 0, "private_only": True}]})
    assert [(await gateway.chat(name)).status_code for name in ("theirs", "auto")] == [403, 503]
    assert (len(ours.requests), theirs.requests) == (1, [])


async def test_a_body_over_the_limit_is_refused_however_it_is_sent(behind_envoy, backend):
    gateway = await behind_envoy(
        document(provider_model("m", backend), limits={"max_request_body_mb": 1, "max_control_body_mb": 1})
    )

    async def in_pieces(megabytes):
        for _ in range(megabytes):
            yield b" " * 2**20

    for content in (b" " * 2**21, in_pieces(2), in_pieces(4)):
        reply = await gateway.http.post("/v1/messages", content=content)
        assert (reply.status_code, reply.json()["error"]["type"]) == (413, "request_too_large")


async def test_only_the_listeners_are_open_to_others(behind_envoy, backend):
    gateway = await behind_envoy(document(provider_model("m", backend)))
    wiring, envoy = gateway.service.front.wiring, psutil.Process(gateway.service.front.supervisor._child.pid)
    ports = {each.laddr.port for each in envoy.net_connections() if each.status == "LISTEN"}
    assert ports == {gateway.service.listeners[0].port}
    (folder,) = {Path(each.host).parent for each in (wiring.processor, wiring.replies, wiring.admin)}
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    async with httpx.AsyncClient(
        transport=httpx.AsyncHTTPTransport(uds=wiring.replies.host, verify=False)
    ) as direct:
        reply = await direct.post(f"http://localhost{CHAT}", json={"model": "m", "messages": HELLO})
    assert (reply.status_code, backend.requests) == (403, [])


async def test_nothing_passes_while_the_processor_is_down(behind_envoy, backend):
    gateway = await behind_envoy(document(provider_model("m", backend)))
    await gateway.service.front._server.stop(None)
    reply = await gateway.chat("m", headers={"x-selected-model": "m"})
    assert (reply.status_code, reply.json()["error"]["code"], backend.requests) == (
        503,
        "gateway_unavailable",
        [],
    )
