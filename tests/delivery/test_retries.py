"""Retries, timeouts and endpoint health, over real sockets."""

import asyncio
import socket
import threading
import time

import httpx
import pytest

from modelyard.protocols.openai.chat.dialect import Chat
from tests.support.backend import after, chunk, fails, resets, responds, says, sse, stalls, streams
from tests.support.clients import every_client
from tests.support.gateway import HELLO, document, events_of, eventually, provider_model

OPENING, WORD = chunk({"role": "assistant"}), chunk({"content": "Partial"})


@pytest.fixture
def pool(serve):
    async def start(*backends, **reliability):
        return await serve(document(provider_model("m", *backends, reliability=reliability)))

    return start


@pytest.fixture
async def dead(start_backend):
    """A port that refuses connections, held so that no other test takes it."""
    backend = await start_backend()
    await backend.stop()
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", backend.port))
        yield backend


def model_of(gateway):
    return gateway.service.gateway.snapshot.models.find("m", "text")


@every_client
async def test_two_retries_make_three_attempts_and_the_last_error_is_the_clients(pool, backend, client):
    backend.script(fails(500, "first"), fails(502, "second"), fails(503, "third"))
    reply = await client.ask(await pool(backend, retry_count=2, retry_on="5xx"), "m")
    assert (reply.status_code, client.error_message(reply), len(backend.requests)) == (503, "third", 3)


@every_client
@pytest.mark.parametrize("stream", [False, True])
async def test_a_retry_goes_to_another_replica_unseen(pool, dead, backend, client, stream):
    reply = await client.ask(await pool(dead, backend, retry_count=1), "m", stream=stream)
    assert reply.status_code == 200
    assert "there" in reply.text


@every_client
async def test_no_response_is_503_and_a_timeout_504_in_the_clients_format(serve, dead, start_backend, client):
    slow = provider_model("slow", await start_backend(stalls), reliability={"total_timeout": "100ms"})
    gateway = await serve(document(provider_model("dead", dead), slow))
    refused, late = await client.ask(gateway, "dead"), await client.ask(gateway, "slow")
    assert (refused.status_code, late.status_code) == (503, 504)
    assert "cannot connect" in client.error_message(refused)
    assert "total_timeout" in client.error_message(late)


@every_client
@pytest.mark.parametrize(
    "breaks",
    [
        streams(OPENING, WORD, then="reset"),
        streams(OPENING, WORD),
        streams(OPENING, WORD, b'data: {"choices":[{"del'),
        streams(OPENING, WORD, sse({"error": {"message": "out of memory"}}), sse("[DONE]")),
        streams(OPENING, WORD, then="stall"),
    ],
    ids=["reset", "truncated", "cut in an event", "error event", "stall"],
)
async def test_a_stream_that_breaks_ends_in_an_error_event_and_is_not_retried(pool, backend, client, breaks):
    backend.script(breaks)
    gateway = await pool(backend, retry_count=2, retry_on="5xx", idle_timeout="400ms")
    reply = await client.ask(gateway, "m", stream=True)
    assert "Partial" in reply.text
    assert "error" in str(client.last_event(reply))
    assert not client.finished_tidily(reply)
    assert len(backend.requests) == 1


@every_client
@pytest.mark.parametrize(("idle_timeout", "patience"), [("0s", 0.1), ("1s", 600)])
async def test_a_whole_answer_ends_well_though_its_backend_never_ends_the_stream(
    pool, backend, client, idle_timeout, patience, monkeypatch
):
    monkeypatch.setattr("modelyard.delivery.timing.watchdog._SECONDS_TO_END", patience)
    backend.script(streams(WORD + chunk({}, "stop") + sse("[DONE]"), then="stall"))
    reply = await client.ask(await pool(backend, idle_timeout=idle_timeout), "m", stream=True)
    assert client.finished_tidily(reply)
    assert "ran out" not in reply.text


@pytest.mark.parametrize("then", ["end_stream", "reset"])
async def test_a_stream_with_no_closing_event_is_whole_only_if_its_body_ends(
    pool, backend, then, monkeypatch
):
    monkeypatch.setattr("modelyard.delivery.timing.watchdog._SECONDS_TO_END", 0.01)
    backend.script(streams(sse({"b64_json": "rough"}), sse({"b64_json": "finer"}), then=then, gap=0.4))
    body = {"model": "m", "prompt": "A cat", "stream": True}
    events = events_of(await (await pool(backend)).http.post("/v1/images/generations", json=body))
    assert events[:2] == [{"b64_json": "rough"}, {"b64_json": "finer"}]
    assert [list(event) for event in events[2:]] == ([["error"]] if then == "reset" else [])


@every_client
@pytest.mark.parametrize(
    "fails_late",
    [
        streams(OPENING, sse({"error": {"message": "quota"}}), gap=0.02),
        streams(OPENING, then="reset"),
        streams(OPENING),
        responds({"error": {"message": "quota"}}),
        responds(b"<html>"),
    ],
    ids=["error event", "reset", "truncated", "error body", "not JSON"],
)
async def test_a_200_that_fails_before_any_output_is_a_failed_attempt(pool, backend, client, fails_late):
    backend.script(fails_late)
    reply = await client.ask(await pool(backend, retry_count=1, retry_on="5xx"), "m", stream=True)
    assert client.finished_tidily(reply)
    assert "quota" not in reply.text
    assert len(backend.requests) == 2


async def test_the_client_sees_one_opening_however_many_attempts_there_were(pool, backend):
    backend.script(streams(OPENING, then="reset"))
    reply = await (await pool(backend, retry_count=1, retry_on="reset")).chat("m", stream=True)
    assert reply.text.count('"role"') == 1


@pytest.mark.parametrize("condition", ["5xx", "gateway-error", "reset"])
@pytest.mark.parametrize("fault", [resets, stalls])
async def test_a_reset_or_a_per_try_timeout_is_no_response_at_all(pool, backend, condition, fault):
    backend.script(fault)
    gateway = await pool(backend, retry_count=5, retry_on=condition, per_try_timeout="300ms")
    assert (await gateway.chat("m")).status_code == 200


@pytest.mark.parametrize(("fault", "status"), [(resets, 503), (stalls, 504), (fails(503), 503)])
async def test_the_default_conditions_retry_no_reset_timeout_or_status(pool, backend, fault, status):
    backend.script(fault)
    reply = await (await pool(backend, retry_count=3, per_try_timeout="1s")).chat("m")
    assert (reply.status_code, len(backend.requests)) == (status, 1)


async def test_the_connect_timeout_covers_the_tls_handshake_and_is_a_503(serve, backend):
    model = provider_model("m", reliability={"connect_timeout": "100ms"})
    model["backend_refs"] = [{"provider": "vllm", "base_url": f"https://localhost:{backend.port}/v1"}]
    reply = await (await serve(document(model))).chat("m")
    assert reply.status_code == 503
    assert "no connection within 0.1s" in reply.text


async def test_the_total_timeout_covers_every_attempt_and_is_never_retried(pool, start_backend):
    backend = await start_backend(stalls)
    gateway = await pool(
        backend, retry_count=5, retry_on="5xx", per_try_timeout="400ms", total_timeout="600ms"
    )
    assert (await gateway.chat("m")).status_code == 504
    assert len(backend.requests) <= 2


async def test_the_total_timeout_cuts_a_dripping_stream(pool, start_backend):
    backend = await start_backend(says(*"x" * 2000, gap=0.01))
    reply = await (await pool(backend, total_timeout="1s")).chat("m", stream=True)
    assert "total_timeout" in events_of(reply)[-1]["error"]["message"]


async def test_per_try_and_idle_timeouts_spare_a_stream_that_keeps_flowing(pool, start_backend):
    backend = await start_backend(says(*"x" * 75, gap=0.02))
    gateway = await pool(backend, per_try_timeout="1s", first_byte_timeout="1s", idle_timeout="1s")
    assert events_of(await gateway.chat("m", stream=True))[-1] == "[DONE]"


async def test_the_listeners_timeout_is_the_default_and_zero_turns_it_off(serve, start_backend):
    backend = await start_backend(after(0.3, says("Late")))
    patient = provider_model("patient", backend, reliability={"total_timeout": "0s", "idle_timeout": "0s"})
    gateway = await serve(
        document(provider_model("m", backend), patient, listeners=[{"port": 0, "timeout": "50ms"}])
    )
    assert [(await gateway.chat(name)).status_code for name in ("m", "patient")] == [504, 200]


async def test_a_stream_that_stalls_before_its_first_byte_is_retried(pool, backend):
    backend.script(streams(then="stall"))
    gateway = await pool(backend, retry_count=3, retry_on="reset", first_byte_timeout="300ms")
    assert events_of(await gateway.chat("m", stream=True))[-1] == "[DONE]"
    await asyncio.wait_for(backend.requests[0].hung_up.wait(), 10)


async def test_retry_after_is_waited_but_no_longer_than_its_bound(pool, backend):
    backend.script(fails(429, headers={"retry-after": "3600"}))
    gateway = await pool(
        backend,
        retry_count=1,
        retry_on="retriable-status-codes",
        retriable_status_codes=[429],
        retry_after_max="300ms",
    )
    began = time.monotonic()
    assert (await gateway.chat("m")).status_code == 200
    assert time.monotonic() - began >= 0.29


async def test_a_refusal_that_is_not_retried_keeps_its_retry_after(pool, backend):
    backend.script(fails(429, headers={"retry-after": "7"}))
    reply = await (await pool(backend)).chat("m")
    assert (reply.status_code, reply.headers["retry-after"]) == (429, "7")


@pytest.mark.parametrize(("budget", "retries"), [({}, 3), ({"retry_budget_min_concurrency": 6}, 6)])
async def test_retries_at_once_are_limited(pool, start_backend, budget, retries):
    release = asyncio.Event()

    async def fails_then_waits(served):
        name = served.headers["x-request-id"]
        if sum(each.headers["x-request-id"] == name for each in backend.requests) == 1:
            await fails(503)(served)
        else:
            await release.wait()
            await says("Retried")(served)

    backend = await start_backend(fails_then_waits)
    gateway = await pool(backend, retry_count=1, retry_on="5xx", **budget)
    asking = [asyncio.create_task(gateway.chat("m")) for _ in range(10)]
    await eventually(lambda: sum(task.done() for task in asking) == 10 - retries)
    release.set()
    assert [reply.status_code for reply in await asyncio.gather(*asking)].count(200) == retries
    assert not model_of(gateway).retrying


async def test_a_failing_replica_is_ejected(pool, start_backend, backend):
    bad = await start_backend(fails(500))
    gateway = await pool(bad, backend, consecutive_5xx=2)
    for _ in range(12):
        await gateway.chat("m")
    assert (len(bad.requests), len(backend.requests)) == (2, 10)


async def test_only_failures_in_a_row_eject(pool, start_backend, backend):
    flaky = await start_backend()
    flaky.script(fails(500), says("Fine"), fails(500), fails(429), fails(500))
    gateway = await pool(flaky, backend, consecutive_5xx=2)
    for _ in range(12):
        await gateway.chat("m")
    assert len(flaky.requests) == 6


async def test_a_clients_own_errors_and_hang_ups_eject_nothing(pool, start_backend):
    replicas = [await start_backend(fails(404)) for _ in range(2)]
    gateway = await pool(*replicas, consecutive_5xx=1, retry_count=2, retry_on="5xx")
    for _ in range(20):
        assert (await gateway.chat("m")).status_code == 404
    replicas[0].script(stalls)
    asking = asyncio.create_task(gateway.chat("m"))
    await eventually(lambda: len(replicas[0].requests) == 11)
    asking.cancel()
    await asyncio.wait_for(replicas[0].requests[-1].hung_up.wait(), 10)
    assert all(replica.ejections == 0 for replica in model_of(gateway).replicas)


@pytest.mark.parametrize("unwell", [responds(b"", 204), fails(503), stalls, resets])
async def test_a_replica_is_out_while_it_fails_its_health_check(pool, start_backend, backend, unwell):
    checked = await start_backend(unwell)
    gateway = await pool(
        checked,
        backend,
        health_check_path="/health",
        health_check_interval="20ms",
        health_check_timeout="500ms",
    )
    first, second = model_of(gateway).replicas
    await eventually(lambda: not first.passes_checks and second.passes_checks)
    assert [(await gateway.chat("m")).status_code for _ in range(4)] == [200] * 4
    assert {(each.method, each.path) for each in checked.requests} == {("GET", "/health")}
    checked.default = says("Back")
    await eventually(lambda: first.passes_checks)
    assert any("Back" in reply.text for reply in [await gateway.chat("m") for _ in range(2)])


async def test_a_model_past_its_limit_refuses_at_once(pool, start_backend, monkeypatch):
    monkeypatch.setattr("modelyard.delivery.retries.MOST_REQUESTS_PER_MODEL", 1)
    backend = await start_backend(streams(OPENING, WORD, then="stall"))
    gateway = await pool(backend)
    body = {"model": "m", "messages": HELLO, "stream": True}
    async with (
        httpx.AsyncClient() as other,
        other.stream("POST", f"{gateway.url}/v1/chat/completions", json=body),
    ):
        reply = await gateway.chat("m")
    assert (reply.status_code, reply.headers["retry-after"]) == (503, "1")


async def test_prefix_affinity_reads_a_large_request_once_and_off_the_loop(pool, start_backend, monkeypatch):
    read, threads = Chat.read_request, []

    def watched(self, call):
        threads.append(threading.current_thread())
        return read(self, call)

    monkeypatch.setattr(Chat, "read_request", watched)
    gateway = await pool(await start_backend(), await start_backend(), lb_policy="prefix_affinity")
    body = {"model": "m", "messages": [{"role": "user", "content": "word " * 300_000}]}
    assert (await gateway.http.post("/v1/chat/completions", json=body)).status_code == 200
    assert len(threads) == 1
    assert threads[0] is not threading.current_thread()


@pytest.mark.parametrize("asked", [{"prompt": ["One", "Two"]}, {"prompt": "One", "n_cmpl": 2}])
async def test_the_end_of_one_answer_among_several_does_not_end_the_stream(pool, backend, asked, monkeypatch):
    monkeypatch.setattr("modelyard.delivery.timing.watchdog._SECONDS_TO_END", 0.01)
    first, second = (sse({"choices": [{"index": n, "text": "So", "finish_reason": "stop"}]}) for n in (0, 1))
    backend.script(streams(first, second + sse("[DONE]"), gap=0.4))
    gateway = await pool(backend, idle_timeout="30s")
    response = await gateway.http.post("/v1/completions", json={"model": "m", "stream": True, **asked})
    assert response.text.count('"So"') == 2
