"""A model's own limits."""

import asyncio
import contextlib

import pytest

from modelyard.accounting.prices import most_cost_of
from tests.support.backend import fails, stalls
from tests.support.gateway import HELLO, document, eventually, provider_model, routed, running_gateway
from tests.support.local import Machine
from tests.support.routing import chat_call
from tests.support.valkey import running_valkey

GROUPS = {"chat": {"models": ["own"], "fallbacks": ["spare"]}}


@pytest.fixture
async def limited(backend, start_backend):
    spare = provider_model("spare", await start_backend())
    return lambda **limits: document(
        provider_model("own", backend, limits=limits), spare, model_groups=GROUPS
    )


async def who(gateway, name="chat"):
    response = await gateway.chat(name)
    return response.headers["x-vsr-selected-model"] if response.is_success else response.status_code


@contextlib.asynccontextmanager
async def occupying(gateway, backend, count):
    backend.script(*[stalls] * count)
    asked = [asyncio.create_task(gateway.chat("chat")) for _ in range(count)]
    await eventually(lambda: len(backend.requests) == count)
    yield
    for each in asked:
        each.cancel()
    await eventually(lambda: all(it.hung_up.is_set() for it in backend.requests[:count]))


@pytest.mark.parametrize("limit", [{"requests_per_minute": 2}, {"tokens_per_minute": 14}])
async def test_past_a_rate_work_spills_and_a_direct_call_is_refused(serve, limited, limit):
    gateway = await serve(limited(**limit))
    assert [await who(gateway, name) for name in ("chat", "own", "chat")] == ["own", "own", "spare"]
    refused = await gateway.chat("own")
    assert (refused.status_code, 0 < int(refused.headers["retry-after"]) <= 60) == (429, True)
    assert 'Model \\"own\\" is at its limit' in refused.text


async def test_a_failed_call_gives_back_its_tokens_and_its_slot(serve, limited, backend):
    gateway = await serve(limited(tokens_per_minute=1, concurrency=1))
    backend.script(fails(400))
    assert [await who(gateway) for _ in range(3)] == [400, "own", "spare"]


async def test_concurrency_holds_across_a_reload_and_a_hang_up_frees_it(serve, limited, backend):
    gateway = await serve(limited(concurrency=2))
    async with occupying(gateway, backend, 2):
        await gateway.reload(limited(concurrency=2, requests_per_minute=100))
        assert [await who(gateway), await who(gateway, "own")] == ["spare", 429]
    assert await who(gateway) == "own"


async def test_work_spills_in_a_decision_that_has_no_fallback(serve, limited):
    gateway = await serve(routed(limited(requests_per_minute=1)["providers"]["models"], {"enabled": False}))
    assert [await who(gateway, "auto") for _ in range(2)] == ["own", "spare"]


async def test_a_budget_holds_the_cost_of_the_model_that_work_may_spill_to(serve, limited):
    own, spare = limited(concurrency=1)["providers"]["models"]
    priced = spare | {"pricing": {"prompt_per_1m": 0, "completion_per_1m": 1e6}}
    gateway = await serve(routed([own, priced], {"enabled": False}))
    call = chat_call("Hi")
    call.request.max_output_tokens = 3
    assert most_cost_of(call, await gateway.service.gateway.pipeline.plan(call)) == 3


async def test_a_busy_local_model_overflows_to_a_hosted_one(serve, backend, tmp_path):
    machine = Machine(tmp_path)
    machine.model("own", answer_gate=tmp_path / "never")
    own = {"name": "own", "backend_refs": [{"provider": "local"}], "limits": {"concurrency": 1}}
    providers = {"models": [own, provider_model("spare", backend)]}
    gateway = await serve(machine.document(providers=providers, model_groups=GROUPS))
    async with gateway.http.stream(
        "POST", "/v1/chat/completions", json={"model": "chat", "messages": HELLO, "stream": True}
    ) as first:
        assert [first.headers["x-vsr-selected-model"], await who(gateway)] == ["own", "spare"]


async def test_gateways_count_together_in_valkey_and_alone_without_it(limited, backend, cleanup, tmp_path):
    valkey = await cleanup.enter_async_context(running_valkey(tmp_path))
    config = limited(concurrency=1, requests_per_minute=2) | valkey.shared()
    one, other = [await cleanup.enter_async_context(running_gateway(tmp_path / it, config)) for it in "ab"]
    async with occupying(one, backend, 1):
        assert await who(other) == "spare"
    async with asyncio.timeout(10):
        while await who(other) != "own":
            await asyncio.sleep(0.01)
    assert "2 requests a minute" in (await other.chat("own")).text
    valkey.stop()
    assert [await who(one) for _ in range(3)] == ["own", "own", "spare"]


async def test_max_inflight_admits_that_many_of_a_burst(serve, backend):
    backend.default = stalls
    algorithm = {
        "type": "multi_factor",
        "multi_factor": {"slo": {"max_inflight": 2}, "on_no_candidates": "fail"},
    }
    gateway = await serve(routed([provider_model("own", backend)], algorithm=algorithm))
    asked = [asyncio.create_task(who(gateway, "auto")) for _ in range(5)]
    await eventually(lambda: len(backend.requests) + sum(each.done() for each in asked) == 5)
    assert [each.result() for each in asked if each.done()] == [503] * 3
    for each in asked:
        each.cancel()
