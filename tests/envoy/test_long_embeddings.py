from tests.support.backend import fails, responds
from tests.support.gateway import document, provider_model


async def test_a_text_is_cut_after_envoy_has_brought_the_refusal(behind_envoy, backend):
    too_long = fails(400, "This model's maximum context length is 100 tokens")
    backend.script(too_long, too_long)
    backend.default = responds({"data": [{"index": 0, "embedding": [1.0]}]})
    cards = {"modelCards": [{"name": "m", "truncate_inputs": True}]}
    gateway = await behind_envoy(document(provider_model("m", backend), routing=cards))
    reply = await gateway.http.post("/v1/embeddings", json={"model": "m", "input": "a" * 200})
    assert (reply.json()["data"][0]["embedding"], backend.requests[-1].json["input"]) == ([1.0], ["a" * 180])
