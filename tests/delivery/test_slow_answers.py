"""Default timeouts end silence, and never an answer that is arriving."""

import asyncio
from dataclasses import replace

import pytest

from modelyard.delivery import deliver
from modelyard.delivery.timing import deadlines, watchdog
from tests.support.accounts import new_key, priced, records
from tests.support.backend import chunk, completion, fails, responds, says, stalls, streams
from tests.support.clients import every_client
from tests.support.gateway import document, events_of, provider_model, routed

WORDS = list("abcdef")


async def slow(served):
    """Takes longer than the shortened defaults, as a model does: in silence, unless it streams."""
    await asyncio.sleep(0 if served.json.get("stream") else 1.5)
    await says(*WORDS, gap=0.25)(served)


@pytest.fixture
def chain(serve, start_backend, monkeypatch):
    def shortened(reply, policy, call_model, chain=deliver._Chain):
        defaults = {"per_attempt_timeout": 1, "total_timeout": 1.4}
        unwritten = {key: value for key, value in defaults.items() if key not in policy.written}
        return chain(reply, replace(policy, **unwritten), call_model)

    monkeypatch.setattr(deliver, "_Chain", shortened)

    async def start(*behaviours, **decision):
        backends = [await start_backend(each) for each in behaviours]
        models = [priced(name, backend) for name, backend in zip("ab", backends, strict=True)]
        return await serve(routed(models, **decision)), backends

    return start


@every_client
async def test_the_first_model_answers_however_long_it_takes(chain, client):
    gateway, backends = await chain(slow, slow)
    reply = await client.ask(gateway, "auto", stream=False)
    assert (await records(gateway, 1))[0]["cost"] == {"USD": 0.009}
    assert ("abcdef" in str(reply.json()), backends[1].requests) == (True, [])


async def test_so_does_the_last_and_a_refusal_costs_nothing(chain):
    gateway, _ = await chain(fails(529), slow)
    assert (await gateway.chat("auto")).json() == completion("abcdef") | {"model": "auto"}
    assert (await records(gateway, 1))[0]["cost"] == {"USD": 0.009}


async def test_so_does_a_graphs_call(chain):
    graph = {"steps": [{"type": "call", "model": "a"}, {"type": "respond"}]}
    gateway, backends = await chain(slow, slow, algorithm={"type": "graph", "graph": graph})
    assert ("abcdef" in (await gateway.chat("auto")).text, backends[1].requests) == (True, [])


async def test_a_request_that_cannot_be_streamed_is_waited_for(chain):
    gateway, backends = await chain(slow, slow)
    assert "abcdef" in (await gateway.chat("auto", prompt_logprobs=0)).text
    assert ("stream" in backends[0].requests[0].json, backends[1].requests) == (False, [])


async def test_a_backend_that_refuses_streams_is_asked_again_without(chain):
    gateway, backends = await chain(slow, slow)
    backends[0].script(fails(400, "Your organization must be verified to stream this model."))
    assert "abcdef" in (await gateway.chat("auto")).text
    assert [each.json.get("stream") for each in backends[0].requests] == [True, None]


async def test_a_backend_that_ignores_the_wish_for_a_stream_is_understood(chain):
    gateway, _ = await chain(responds(completion("Whole")), slow)
    assert "Whole" in (await gateway.chat("auto")).text


async def test_without_fallback_the_request_goes_as_it_came(chain):
    gateway, backends = await chain(says("Hi"), slow)
    await gateway.chat("a")
    assert "stream" not in backends[0].requests[0].json


@pytest.mark.parametrize("is_graph", [False, True])
@pytest.mark.parametrize("fault", [stalls, streams(chunk({"content": "Hel"}), then="reset")])
async def test_an_attempt_that_is_given_up_is_charged_to_its_own_model(chain, fault, is_graph):
    graph = {"type": "graph", "graph": {"steps": [{"type": "respond", "final": "a"}]}}
    gateway, _ = await chain(
        fault, says("Hi"), fallback={"total_timeout": "30s"}, **({"algorithm": graph} if is_graph else {})
    )
    admin = await new_key(gateway, "admin", admin=True)
    key = await new_key(gateway, "ana", budget=0.0091)
    assert (await gateway.chat("auto", headers=key)).json()["usage"]["total_tokens"] == 7
    [record] = await records(gateway, 1, admin)
    lost, answer = record["shares"]
    assert (lost["model"], answer["model"], answer["cost"]) == ("a", "b", {"USD": 0.009})
    assert record["cost"]["USD"] == pytest.approx(lost["cost"]["USD"] + 0.009)
    assert (record["input_tokens"], record["is_graph"]) == (lost["input_tokens"] + 5, is_graph)
    assert "spent its budget" in (await gateway.chat("auto", headers=key)).text


async def test_when_every_attempt_is_given_up_each_is_charged(chain):
    gateway, _ = await chain(stalls, stalls, fallback={"total_timeout": "30s"})
    assert (await gateway.chat("auto")).status_code == 504
    [record] = await records(gateway, 1)
    assert [(each["model"], each["cost"]["USD"] > 0) for each in record["shares"]] == [
        ("a", True),
        ("b", True),
    ]


async def test_with_no_timeout_written_only_silence_ends_a_call(serve, backend, monkeypatch):
    monkeypatch.setattr(deadlines, "DEFAULT_TIMEOUT", 1.2)
    monkeypatch.setattr(watchdog, "_SECONDS_TO_END", 0.5)
    gateway = await serve(document(provider_model("m", backend)))
    backend.script(slow, stalls, streams(chunk({"content": "Hel"}), then="stall"))
    assert events_of(await gateway.chat("m", stream=True))[-1] == "[DONE]"
    assert (await gateway.chat("m", stream=True)).status_code == 504
    assert "idle_timeout" in (await gateway.chat("m", stream=True)).text
