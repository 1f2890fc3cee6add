"""What clients and backends see when a real Envoy carries the traffic."""

import asyncio
import gzip
import json
import ssl

import httpx
import pytest
import trustme

from modelyard.delivery.timing import deadlines
from modelyard.envoy.clusters import model_route
from tests.support import dialects
from tests.support.backend import chunk, completion, fails, responds, says, sse, stalls, streams
from tests.support.gateway import HELLO, document, events_of, eventually, provider_model, routed
from tests.support.local import Machine, answer_of
from tests.support.plugins import CLIENTS, ask, plugin, with_plugins

CHAT = "/v1/chat/completions"
CHECKED = {"health_check_path": "/health", "health_check_timeout": "60s"}


@pytest.mark.parametrize("speaks", dialects.NAMES)
async def test_every_client_gets_what_the_standalone_gateway_gives(
    serve, behind_envoy, start_backend, speaks
):
    # A KoboldCpp client's prompt goes to Completions where the backend has that.
    backend = await start_backend(
        lambda served: dialects.answers("chat" if served.path.endswith("completions") else speaks)(served)
    )
    config = with_plugins(backend, plugin("system_prompt", system_prompt="Be brief."), speaks=speaks)
    gateways = await serve(config), await behind_envoy(config)
    for client in CLIENTS:
        for stream in (False, True):
            headers = {"x-request-id": "one"}
            alone, behind = [await ask(each, client, stream=stream, headers=headers) for each in gateways]
            assert (behind.status_code, behind.text.count("\n")) == (200, alone.text.count("\n"))
            varying = {"content-length", "transfer-encoding", "date", "server", "x-vsr-routing-latency-ms"}
            assert {name: value for name, value in behind.headers.items() if name not in varying} == {
                name: value for name, value in alone.headers.items() if name not in varying
            }
            direct, carried = backend.requests[-2:]
            assert (carried.path, carried.headers, carried.raw) == (direct.path, direct.headers, direct.raw)
    assert await gateways[1].sent_by_envoy("m") == 2 * len(CLIENTS)


async def test_an_event_reaches_the_client_before_the_next_is_sent(behind_envoy, backend):
    backend.script(streams(chunk({"content": "first"}), then="stall"))
    gateway = await behind_envoy(document(provider_model("m", backend)))
    async with gateway.http.stream(
        "POST", CHAT, json={"model": "m", "messages": HELLO, "stream": True}
    ) as reply:
        assert "first" in await anext(reply.aiter_text())
    await eventually(backend.requests[0].hung_up.is_set)
    await eventually(lambda: not gateway.service.front.processor.answering)


@pytest.mark.parametrize("lb_policy", ["round_robin", "prefix_affinity"])
async def test_a_hang_up_before_the_answer_reaches_the_backend(behind_envoy, start_backend, lb_policy):
    backend = await start_backend(stalls)
    gateway = await behind_envoy(document(provider_model("m", backend, reliability={"lb_policy": lb_policy})))
    asking = asyncio.ensure_future(gateway.chat("m"))
    await eventually(lambda: backend.requests)
    asking.cancel()
    await eventually(backend.requests[0].hung_up.is_set)
    await eventually(lambda: not gateway.service.front.processor.answering)


async def test_large_bodies_pass_both_ways_and_are_retried(behind_envoy, backend):
    text = "word " * 1_500_000
    backend.script(fails(503), responds(completion(text)))
    gateway = await behind_envoy(
        document(provider_model("m", backend, reliability={"retry_count": 1, "retry_on": "5xx"}))
    )
    assert answer_of(await gateway.chat("m", messages=[{"role": "user", "content": text}])) == text
    assert [each.json["messages"][0]["content"] == text for each in backend.requests] == [True, True]


async def test_an_upload_reaches_the_backend_whole(behind_envoy, backend):
    audio = b"\xff" * 3_000_000
    backend.script(responds({"text": "Hi"}))
    gateway = await behind_envoy(document(provider_model("m", backend, provider_model_id="theirs")))
    reply = await gateway.http.post("/v1/audio/transcriptions", data={"model": "m"}, files={"file": audio})
    assert (reply.json()["text"], await gateway.sent_by_envoy("m")) == ("Hi", 1)
    assert audio in backend.requests[0].raw


@pytest.mark.parametrize("lb_policy", ["round_robin", "prefix_affinity"])
async def test_speech_flows_and_one_that_stalls_is_cut_off(behind_envoy, backend, lb_policy):
    async def speak(served):
        await served.start_stream("audio/mpeg")
        await served.write(b"first")
        await served.hung_up.wait()

    backend.script(speak)
    reliability = {"lb_policy": lb_policy, "idle_timeout": "2s"}
    gateway = await behind_envoy(document(provider_model("m", backend, reliability=reliability)))
    async with gateway.http.stream("POST", "/v1/audio/speech", json={"model": "m", "input": "Hi"}) as reply:
        pieces = reply.aiter_raw()
        assert await anext(pieces) == b"first"
        with pytest.raises((httpx.RemoteProtocolError, httpx.ReadError)):
            await anext(pieces)
    await eventually(lambda: not gateway.service.front.processor.answering)


async def test_a_client_that_does_not_read_holds_the_backend_back(behind_envoy, backend):
    piece, total, sent = chunk({"content": "x" * 100_000}), 1500, []

    async def floods(served):
        await served.start_stream()
        for _ in range(total):
            await served.write(piece)
            sent.append(True)
        await served.write(chunk({}, "stop") + sse("[DONE]"))
        await served.end_stream()

    backend.script(floods)
    gateway = await behind_envoy(document(provider_model("m", backend)))
    async with gateway.http.stream(
        "POST", CHAT, json={"model": "m", "messages": HELLO, "stream": True}
    ) as reply:
        before = -1
        while len(sent) != before:
            before = len(sent)
            await asyncio.sleep(0.5)
        assert len(sent) < total / 2
        body = await reply.aread()
    assert body.count(b"x") > total * 100_000 - 1
    assert body.endswith(b"[DONE]\n\n")


async def test_a_fallback_streams_as_it_comes_and_says_so(behind_envoy, start_backend):
    first, second = await start_backend(fails(503, headers={"x-leak": "1"})), await start_backend()
    second.script(streams(chunk({"content": "early"}), then="stall"))
    gateway = await behind_envoy(routed([provider_model("a", first), provider_model("b", second)]))
    async with gateway.http.stream(
        "POST", CHAT, json={"model": "auto", "messages": HELLO, "stream": True}
    ) as reply:
        assert "early" in await anext(reply.aiter_text())
    seen = [
        reply.headers.get(f"x-{name}") for name in ("vsr-selected-model", "vsr-fallback-attempts", "leak")
    ]
    assert (reply.status_code, seen) == (200, ["b", "2", None])
    await eventually(second.requests[0].hung_up.is_set)


async def test_stored_responses_the_cache_and_limits_see_what_envoy_carried(behind_envoy, start_backend):
    backend = await start_backend(dialects.answers("chat"))
    rule = {"name": "r", "unit": "hour", "requests_per_unit": 4}
    services = {"services": {"ratelimit": {"providers": [{"type": "local-limiter", "rules": [rule]}]}}}
    gateway = await behind_envoy(
        with_plugins(backend, plugin("response_cache", mode="exact"), **{"global": services})
    )

    first = (await ask(gateway, "responses", "Remember this.")).json()
    assert (await gateway.http.get(f"/v1/responses/{first['id']}")).json() == first
    await ask(gateway, "responses", previous_response_id=first["id"], stream=True)
    assert b"Remember this." in backend.requests[1].raw

    fresh, cached, limited = [await ask(gateway, stream=True) for _ in range(3)]
    assert (cached.headers["x-vsr-cache-hit"], len(events_of(cached))) == ("true", len(events_of(fresh)))
    assert (limited.status_code, limited.headers["x-ratelimit-remaining"]) == (429, "0")
    assert await gateway.sent_by_envoy("m") == len(backend.requests) == 3


async def test_a_graph_answers_whole_and_streamed(behind_envoy, backend):
    steps = [{"type": "call", "model": "m"}, {"type": "respond", "final": "m"}]
    gateway = await behind_envoy(
        with_plugins(backend, decision={"algorithm": {"type": "graph", "graph": {"steps": steps}}})
    )
    assert answer_of(await ask(gateway)) == "Hello there"
    assert events_of(await ask(gateway, stream=True))[-1] == "[DONE]"
    assert (len(backend.requests), await gateway.sent_by_envoy("m")) == (4, 0)


async def test_local_models_the_control_api_and_the_dashboard(behind_envoy, start_backend, tmp_path):
    machine, failing = Machine(tmp_path), await start_backend(fails(503))
    machine.model("small")
    config = routed([provider_model("remote", failing), {"name": "small"}])
    config["providers"]["models"].pop()
    gateway = await behind_envoy(machine.document(**config))

    assert "small" in answer_of(await gateway.chat("small"))
    assert events_of(await gateway.chat("small", stream=True))[-1] == "[DONE]"
    assert await gateway.envoy_figure(r"modelyard-replies\.upstream_rq_total") == 2
    assert (await gateway.http.post("/router/v1/unload")).json() == {"ok": True}
    assert (await gateway.chat("auto", stream=True)).headers["x-vsr-selected-model"] == "small"
    assert "small" in (await gateway.http.get("/v1/models")).text
    page = await gateway.http.get("/dashboard", follow_redirects=True)
    assert (page.status_code, page.headers["content-type"][:9]) == (200, "text/html")
    assert (await gateway.http.head("/health")).status_code == 200


async def test_requests_are_counted_under_the_replica_that_envoy_chose(behind_envoy, start_backend):
    model = provider_model("m", await start_backend(fails(500)), await start_backend(fails(501)))
    gateway = await behind_envoy(document(model))
    seen = {}
    gateway.service.gateway.recorder.note = lambda _, __, ___, call, status, *rest: seen.update(
        {call.trace.backend: status}
    )
    for _ in range(40):
        await gateway.chat("m")
    await eventually(lambda: not gateway.service.front.processor.answering)
    assert seen == {"backend-1": 500, "backend-2": 501}


@pytest.mark.parametrize("mode", ["standalone", "extproc"])
@pytest.mark.parametrize("lb_policy", ["round_robin", "least_request"])
async def test_a_retry_leaves_a_replica_that_has_most_of_the_weight(
    mode, lb_policy, serve, behind_envoy, start_backend
):
    reliability = {"lb_policy": lb_policy, "retry_count": 1, "retry_on": "5xx", "retry_back_off_base": "1ms"}
    model = provider_model(
        "m", await start_backend(fails(500)), await start_backend(), reliability=reliability
    )
    model["backend_refs"][0]["weight"] = 99
    gateway = await (serve if mode == "standalone" else behind_envoy)(document(model))
    assert [(await gateway.chat("m")).status_code for _ in range(20)] == [200] * 20


async def test_envoy_checks_health_and_ejects(behind_envoy, start_backend):
    sick, failing, well = [await start_backend(each) for each in (fails(503), fails(500), says("Hi"))]
    checked = provider_model("checked", sick, well, reliability=CHECKED)
    ejecting = provider_model("ejecting", failing, well, reliability={"consecutive_5xx": 2})
    gateway = await behind_envoy(document(checked, ejecting))
    assert {(await gateway.chat("checked")).status_code for _ in range(10)} == {200}
    assert {(each.path, each.headers["user-agent"], each.headers["host"]) for each in sick.requests} == {
        ("/health", "Envoy/HC", sick.endpoint)
    }
    statuses = []
    async with asyncio.timeout(60):  # an ejection takes a moment to reach Envoy's workers
        while statuses[-20:] != [200] * 20:
            statuses.append((await gateway.chat("ejecting")).status_code)
    assert statuses.count(500) >= 2


@pytest.mark.parametrize("mode", ["standalone", "extproc"])
async def test_a_passing_health_check_does_not_end_an_ejection(mode, serve, behind_envoy, start_backend):
    failing = await start_backend(lambda it: (responds(b"") if it.path == "/health" else fails(500))(it))
    reliability = {
        "consecutive_5xx": 1,
        "base_ejection_time": "300s",
        "health_check_interval": "50ms",
        **CHECKED,
    }
    config = document(provider_model("m", failing, await start_backend(), reliability=reliability))
    gateway = await (serve if mode == "standalone" else behind_envoy)(config)
    async with asyncio.timeout(60):
        while (await gateway.chat("m")).status_code != 500:
            pass
    failing.requests.clear()
    await eventually(lambda: len(failing.requests) >= 3)
    assert {(await gateway.chat("m")).status_code for _ in range(20)} == {200}


@pytest.mark.parametrize("protocol", ["TLS/1.2", "websocket", "h2c"])
async def test_an_offer_to_upgrade_is_ignored(behind_envoy, backend, protocol):
    gateway = await behind_envoy(document(provider_model("m", backend)))
    offer = {"connection": "Upgrade", "upgrade": protocol}
    replies = await gateway.http.get("/v1/models", headers=offer), await gateway.chat("m", headers=offer)
    assert [each.status_code for each in replies] == [200, 200]
    assert "upgrade" not in backend.requests[0].headers


async def test_requests_and_replies_may_have_many_headers(behind_envoy, backend):
    many = {f"x-note-{number}": "1" for number in range(150)}
    backend.script(responds(completion("Hi"), 200, many), says("Hi"))
    gateway = await behind_envoy(document(provider_model("m", backend)))
    for stream in (False, True):
        assert (await gateway.chat("m", headers=many, stream=stream)).status_code == 200
    assert await gateway.sent_by_envoy("m") == 2


async def test_tls_backends_are_verified(behind_envoy, start_backend, tmp_path, monkeypatch):
    authority, ports = trustme.CA(), {}
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    for name, issuer, subject in [
        ("good", authority, "localhost"),
        ("misnamed", authority, "other.test"),
        ("stranger", trustme.CA(), "localhost"),
    ]:
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        issuer.issue_cert(subject).configure_cert(context)
        ports[name] = (await start_backend(ssl=context)).port
    models = [
        {"name": name, "backend_refs": [{"provider": "vllm", "base_url": f"https://localhost:{port}/v1"}]}
        for name, port in ports.items()
    ]
    gateway = await behind_envoy(document(*models))
    assert answer_of(await gateway.chat("good")) == "Hello there"
    assert await gateway.sent_by_envoy("good") == 1
    for name in ("misnamed", "stranger"):
        reply = await gateway.chat(name)
        assert (reply.status_code, "certificate is not trusted" in reply.text) == (503, True)


async def test_a_plugins_host_header_is_kept_by_calling_directly(behind_envoy, backend):
    mutation = plugin("header_mutation", update=[{"name": "host", "value": "tenant.test"}])
    gateway = await behind_envoy(with_plugins(backend, mutation))
    assert answer_of(await ask(gateway)) == "Hello there"
    assert [each.headers["host"] for each in backend.requests] == ["tenant.test"]


async def test_a_name_that_is_not_ascii_is_routed(behind_envoy, backend):
    gateway = await behind_envoy(document(provider_model("größe: 100%/x", backend)))
    assert answer_of(await gateway.chat("größe: 100%/x")) == "Hello there"
    assert await gateway.envoy_figure(r"^cluster\.gr.*\.upstream_rq_total$") == 1


async def test_envoys_errors_come_in_each_clients_format(serve, behind_envoy, nobody):
    config = with_plugins(nobody)
    alone, behind = await serve(config), await behind_envoy(config)

    async def shapes(gateway):
        replies = [await ask(gateway, client) for client in CLIENTS]
        return [(each.status_code, each.headers["content-type"], shape(each.json())) for each in replies]

    expected = await shapes(alone)
    assert await shapes(behind) == expected
    await behind.service.front._server.stop(None)
    assert await shapes(behind) == expected


def shape(value):
    return {key: shape(each) for key, each in value.items()} if isinstance(value, dict) else type(value)


async def test_a_request_that_envoy_cannot_read_is_the_clients_fault(behind_envoy, caplog):
    gateway = await behind_envoy(document())
    reader, writer = await asyncio.open_connection("127.0.0.1", gateway.service.listeners[0].port)
    writer.write(b"POST /v1/messages HTTP/1.1\r\n\r\n")
    line = await reader.readline()
    writer.close()
    assert (int(line.split()[1]), "being refused" in caplog.text) == (400, False)


async def test_repeated_betas_are_joined_and_a_plugins_header_replaces_all(behind_envoy, start_backend):
    backend = await start_backend(dialects.answers("messages"))
    mutation = plugin("header_mutation", update=[{"name": "x-tenant", "value": "ours"}])
    gateway = await behind_envoy(with_plugins(backend, mutation, speaks="messages"))
    headers = [
        ("anthropic-beta", "one"),
        ("anthropic-beta", "two"),
        ("x-tenant", "ours"),
        ("x-tenant", "mine"),
    ]
    await ask(gateway, "messages", headers=headers)
    assert [backend.requests[0].headers[name] for name in ("anthropic-beta", "x-tenant")] == [
        "one,two",
        "ours",
    ]


async def test_a_backend_that_dies_in_mid_stream_is_told_from_a_client_that_leaves(behind_envoy, backend):
    backend.default = streams(chunk({"content": "Hel"}), then="stall")
    gateway = await behind_envoy(document(provider_model("m", backend)))
    body = {"model": "m", "messages": HELLO, "stream": True}
    async with gateway.http.stream("POST", CHAT, json=body) as reply:
        backend.requests[0].reset()
        with pytest.raises(httpx.TransportError):
            await reply.aread()
    async with gateway.http.stream("POST", CHAT, json=body):
        pass
    await eventually(lambda: not gateway.service.front.processor.answering)
    records = (await gateway.http.get("/router/v1/requests")).json()["data"]
    assert sorted((each["status"], len(each["failed_attempts"])) for each in records) == [(499, 0), (503, 1)]
    assert not gateway.service.front.processor.cuts.cancellations
    async with asyncio.timeout(60):  # though the stream of Envoy's access log is now open
        await gateway.service.drain()


async def test_a_websocket_handshake_gets_426(behind_envoy, backend):
    gateway = await behind_envoy(document(provider_model("m", backend)))
    offer = {"connection": "Upgrade", "upgrade": "websocket", "sec-websocket-key": "a2V5"}
    assert (await gateway.http.get("/v1/responses", headers=offer)).status_code == 426


@pytest.mark.parametrize("coding", ["identity", "gzip"])
async def test_large_bodies_take_turns_and_go_on_plain(behind_envoy, backend, coding):
    gateway = await behind_envoy(document(provider_model("m", backend), limits={"max_total_body_mb": 1}))
    bodies, held = gateway.service.listeners[0].door.bodies, []

    async def notes(served):
        held.append(bodies.held)
        await says("Hi")(served)

    backend.default = notes
    body = json.dumps({"model": "m", "messages": HELLO, "user": "x" * 700_000}).encode()
    sent = {
        "content": gzip.compress(body) if coding == "gzip" else body,
        "headers": {"content-encoding": coding},
    }
    replies = await asyncio.gather(*(gateway.http.post("/v1/chat/completions", **sent) for _ in range(3)))
    assert ([each.status_code for each in replies], held) == ([200] * 3, [len(body)] * 3)
    assert backend.requests[0].json == json.loads(body)
    assert "content-encoding" not in backend.requests[0].headers
    await eventually(lambda: not bodies.held)


async def test_with_no_timeout_written_only_silence_ends_a_call(behind_envoy, backend, monkeypatch):
    monkeypatch.setattr(deadlines, "DEFAULT_TIMEOUT", 2)
    gateway = await behind_envoy(document(provider_model("m", backend)))
    assert model_route(gateway.service.config.models["m"], None)["route"]["timeout"] == "0s"
    backend.script(says(*"abcdefghij", gap=0.25), stalls)
    assert events_of(await gateway.chat("m", stream=True))[-1] == "[DONE]"
    assert (await gateway.chat("m")).status_code == 504
    await backend.requests[1].hung_up.wait()


async def test_a_backend_that_refuses_a_stream_that_nobody_asked_for_is_asked_again(behind_envoy, backend):
    gateway = await behind_envoy(routed([provider_model(name, backend) for name in "ab"]))
    backend.script(fails(400, "This model cannot stream."))
    assert (await gateway.chat("auto")).status_code == 200
    assert [(it.json["model"], it.json.get("stream")) for it in backend.requests] == [
        ("a", True),
        ("a", None),
    ]
