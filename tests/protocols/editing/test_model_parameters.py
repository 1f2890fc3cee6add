import pytest

from modelyard.base.problems import InvalidFile
from modelyard.config.load import load_config_text
from tests.support.gateway import HELLO, document, provider_model

PARAMETERS = {
    "remove": ["top_k", "kwargs.secret"],
    "defaults": {"temperature": 0.5, "max_tokens": 77},
    "set": {"top_p": 0.25, "kwargs.thinks": False},
}


@pytest.mark.parametrize("stream", [False, True])
async def test_they_apply_to_a_relay_and_to_a_translation(serve, backend, stream):
    gateway = await serve(document(provider_model("m", backend, parameters=PARAMETERS)))
    await gateway.chat(
        "m", top_k=3, top_p=1, max_completion_tokens=9, kwargs={"secret": 1, "a": 2}, stream=stream
    )
    sent = backend.requests[-1].json
    assert (sent["temperature"], sent["top_p"], sent["kwargs"]) == (0.5, 0.25, {"a": 2, "thinks": False})
    assert sent.keys().isdisjoint({"top_k", "max_tokens"})
    body = {"model": "m", "messages": HELLO, "max_tokens": 9, "top_k": 3, "temperature": 0, "stream": stream}
    await gateway.http.post("/v1/messages", json=body)
    sent = backend.requests[-1].json
    assert (sent["temperature"], sent["top_p"], sent.get("top_k"), sent["kwargs"]) == (
        0,
        0.25,
        None,
        {"thinks": False},
    )


@pytest.mark.parametrize("api_format", ["anthropic", "responses"])
@pytest.mark.parametrize("kind", ["defaults", "set"])
async def test_another_dialect_is_sent_what_it_would_be_had_the_client_asked(
    serve, backend, api_format, kind
):
    values = {"reasoning_effort": "high", "max_tokens": 30000, "temperature": 1}
    plain = provider_model("plain", backend, api_format=api_format, provider_model_id="x")
    gateway = await serve(document(plain, {**plain, "name": "tuned", "parameters": {kind: values}}))
    await gateway.chat("plain", **values)
    await gateway.chat("tuned", **({"max_tokens": 5, "reasoning_effort": "low"} if kind == "set" else {}))
    asked, given = (each.json for each in backend.requests)
    assert given == asked
    assert "30000" in str(given)


def test_the_model_cannot_be_changed():
    with pytest.raises(InvalidFile, match="model cannot be changed"):
        load_config_text("providers: {models: [{name: m, parameters: {set: {model: other}}}]}", None)
