import json

import pytest

from tests.support.backend import chunk, completion, responds, sse, streams
from tests.support.gateway import document, events_of, provider_model


async def test_only_the_model_changes_on_the_way_there_and_back(serve, backend):
    gateway = await serve(document(provider_model("alias", backend, provider_model_id="served")))
    extras = {"min_p": 0.05, "chat_template_kwargs": {"a": [1, None]}, "never_heard_of": {"x": 1e-7}}
    reply = await gateway.chat("alias", **extras)
    assert reply.json()["model"] == "alias"
    assert reply.json()["choices"][0]["message"]["content"] == "Hello there"
    assert backend.requests[0].json == {
        "model": "served",
        "messages": [{"role": "user", "content": "Hello"}],
        **extras,
    }


async def test_every_streamed_event_carries_the_name_that_was_asked_for(serve, backend):
    gateway = await serve(document(provider_model("alias", backend)))
    reply = await gateway.chat("alias", stream=True)
    *chunks, done = events_of(reply)
    assert [chunk["model"] for chunk in chunks] == ["alias"] * 4
    assert done == "[DONE]"
    assert reply.headers["x-accel-buffering"] == "no"


async def test_a_beta_header_that_is_repeated_keeps_every_value(serve, backend):
    gateway = await serve(document(provider_model("m", backend)))
    await gateway.chat("m", headers=[("openai-beta", "one"), ("OpenAI-Beta", "two")])
    assert backend.requests[0].headers["openai-beta"] == "one, two"


async def test_a_stream_that_breaks_after_one_of_its_choices_ends_in_an_error(serve, backend):
    backend.script(streams(chunk({"content": "Hi"}), chunk({}, "stop"), then="reset"))
    gateway = await serve(document(provider_model("m", backend)))
    assert "error" in events_of(await gateway.chat("m", stream=True, n=2))[-1]


async def test_a_request_refused_inside_a_200_is_the_clients_error_and_ejects_nothing(serve, start_backend):
    refuses = streams(sse({"error": {"message": "Bad top_k.", "code": 400}}), sse("[DONE]"))
    replicas = [await start_backend(refuses), await start_backend(refuses)]
    reliability = {"consecutive_5xx": 1, "retry_count": 1, "retry_on": "5xx"}
    gateway = await serve(document(provider_model("m", *replicas, reliability=reliability)))
    assert [(await gateway.chat("m", stream=True)).status_code for _ in range(4)] == [400] * 4
    assert [len(replica.requests) for replica in replicas] == [2, 2]


@pytest.mark.parametrize(
    ("status", "headers", "words"),
    [
        (200, {"content-encoding": "gzip", "content-type": "audio/wav"}, "compressed"),
        (308, {"location": "https://localhost/v1?signature=x"}, "redirects to https://localhost/v1."),
    ],
)
async def test_a_compressed_reply_or_a_redirect_is_named(serve, backend, status, headers, words):
    backend.script(responds(b"\x1f\x8b", status, headers))
    gateway = await serve(document(provider_model("m", backend)))
    reply = await gateway.http.post("/v1/audio/speech", json={"model": "m", "input": "Hi"})
    assert (reply.status_code, words in reply.text) == (502, True)
    assert backend.requests[0].headers["accept-encoding"] == "identity"


@pytest.mark.parametrize("count", [b"1e999", b'"5"', b"[]"])
async def test_usage_that_makes_no_sense_spoils_no_answer(serve, backend, count):
    backend.script(responds(json.dumps(completion("Hi")).encode().replace(b": 5", b": " + count)))
    gateway = await serve(document(provider_model("m", backend, pricing={"prompt_per_1m": 1})))
    assert (await gateway.chat("m")).json()["choices"][0]["message"]["content"] == "Hi"
