"""Local engines fail, wait and fall back like any other backend."""

import asyncio

import pytest

from tests.support.backend import after, fails, says
from tests.support.clients import every_client
from tests.support.gateway import HELLO, document, events_of, eventually, provider_model, routed
from tests.support.stand_ins import fake_model, install, write_kcpps


@pytest.fixture
def llama(tmp_path):
    return install("llama-server", tmp_path / "bin")


@pytest.fixture
def yard(serve, llama, tmp_path):
    """Serve a document beside one local model, "small", that behaves as told."""

    async def start(config, **behaviour):
        model = fake_model(tmp_path / "small.gguf", **behaviour)
        write_kcpps(tmp_path / "kcpps", "small", model_param=model, contextsize=4096)
        return await serve(
            config | {"backend": {"mode": "llama_sdcpp"}, "llama": {"binary_path": str(llama.path)}}
        )

    return start


@pytest.fixture
def quick_keep_alives(monkeypatch):
    monkeypatch.setattr("modelyard.delivery.replies.keep_alive.FIRST_ON_LAST_ATTEMPT", 0.01)
    monkeypatch.setattr("modelyard.delivery.replies.keep_alive.INTERVAL", 0.02)


def in_order(names, backend, **fallback):
    config = routed([provider_model("cloud", backend)], fallback)
    config["routing"]["decisions"][0]["modelRefs"] = [{"model": name} for name in names]
    return config


def local_alias(**fields):
    return {"name": "alias", "provider_model_id": "small", "backend_refs": [{"provider": "local"}], **fields}


@every_client
@pytest.mark.parametrize("fault", [{"fail_load": "bad magic"}, {"crash_after": 0}], ids=["load", "crash"])
async def test_a_local_model_that_fails_falls_back_to_a_provider(yard, backend, client, fault):
    gateway = await yard(in_order(["small", "cloud"], backend), **fault)
    reply = await client.ask(gateway, "auto", stream=True)
    assert (reply.headers["x-vsr-selected-model"], client.finished_tidily(reply)) == ("cloud", True)


@every_client
async def test_a_provider_that_is_down_falls_back_to_a_local_model(yard, start_backend, client):
    gateway = await yard(in_order(["cloud", "small"], await start_backend(fails(503))))
    reply = await client.ask(gateway, "auto")
    assert (reply.headers["x-vsr-selected-model"], "small 1 2" in reply.text) == ("small", True)


async def test_a_full_queue_falls_back_and_opens_no_breaker(yard, backend, llama, tmp_path):
    config = in_order(["small", "cloud"], backend, circuit_breaker={"consecutive_failures": 1})
    gateway = await yard(config | {"limits": {"max_queued_requests": 1}}, load_gate=tmp_path / "go")
    waiting = asyncio.create_task(gateway.chat("auto"))
    await eventually(lambda: llama.starts)
    assert (await gateway.chat("auto")).headers["x-vsr-selected-model"] == "cloud"
    assert gateway.service.gateway.yard.find("small", "text").breaker.state(0) == "closed"
    (tmp_path / "go").touch()
    assert (await waiting).headers["x-vsr-selected-model"] == "small"


async def test_a_model_whose_file_is_gone_falls_back(yard, backend, tmp_path):
    gateway = await yard(routed([local_alias(), provider_model("cloud", backend)]))
    (tmp_path / "kcpps" / "small.kcpps").unlink()
    await gateway.service.gateway.yard.refresh()
    assert (await gateway.chat("auto")).headers["x-vsr-selected-model"] == "cloud"


async def test_a_timeout_that_was_written_applies_and_the_load_goes_on(yard, llama, tmp_path):
    gateway = await yard(
        document(local_alias(reliability={"total_timeout": "1s"})), load_gate=tmp_path / "go"
    )
    assert (await gateway.chat("alias")).status_code == 504
    (tmp_path / "go").touch()
    assert (await gateway.chat("small")).status_code == 200
    assert len(llama.starts) == 1


async def test_a_local_model_pools_with_a_remote_replica(yard, backend):
    model = local_alias(reliability={"retry_count": 1, "retry_on": "5xx"})
    model["backend_refs"].append({"provider": "vllm", "endpoint": backend.endpoint})
    gateway = await yard(document(model), fail_load="bad magic")
    assert [(await gateway.chat("alias")).status_code for _ in range(2)] == [200, 200]


async def test_an_alias_follows_its_files_context_size_and_takes_reasoning_controls(yard, llama, tmp_path):
    config = routed([local_alias(reasoning={"family": "qwen3"})])
    gateway = await yard(config)
    await gateway.chat("auto")
    assert llama.requests[-1]["body"]["chat_template_kwargs"] == {"enable_thinking": False}
    write_kcpps(tmp_path / "kcpps", "small", model_param=tmp_path / "small.gguf", contextsize=16384)
    await gateway.service.gateway.yard.refresh()
    assert (await gateway.http.get("/v1/models/alias")).json()["context_length"] == 16384


@every_client
async def test_a_waiting_stream_gets_keep_alives_and_then_its_answer(
    yard, client, tmp_path, quick_keep_alives
):
    gateway = await yard({}, load_gate=tmp_path / "go")
    body = {"model": "small", **client.fields, "stream": True}
    async with gateway.http.stream("POST", client.stream_path or client.path, json=body) as reply:
        pieces, text = reply.aiter_text(), ""
        for _ in range(3):
            text += await anext(pieces)
        (tmp_path / "go").touch()
        text += "".join([piece async for piece in pieces])
    assert client.tidy_ending in text.replace(" ", "")
    assert max(text.count(f"event: {name}\n") for name in ("response.created", "message_start")) <= 1


async def test_a_failure_after_a_keep_alive_is_an_error_event(yard, tmp_path, quick_keep_alives):
    gateway = await yard({}, load_gate=tmp_path / "go", fail_load="bad magic")
    body = {"model": "small", "messages": HELLO, "stream": True}
    async with gateway.http.stream("POST", "/v1/chat/completions", json=body) as reply:
        (tmp_path / "go").touch()
        await reply.aread()
    assert "exited with code 1" in events_of(reply)[-1]["error"]["message"]


async def test_keep_alives_wait_while_another_attempt_is_possible(yard, backend, quick_keep_alives):
    gateway = await yard(in_order(["small", "cloud"], backend), load_seconds=0.2, fail_load="bad magic")
    assert (await gateway.chat("auto", stream=True)).headers["x-vsr-selected-model"] == "cloud"


async def test_a_remote_backend_gets_no_early_headers(serve, start_backend, quick_keep_alives):
    backend = await start_backend(says("Hi"))
    backend.script(after(0.2, fails(429)))
    gateway = await serve(document(provider_model("m", backend)))
    assert (await gateway.chat("m", stream=True)).status_code == 429
