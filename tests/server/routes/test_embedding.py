"""The encoding that was asked for, token IDs, and texts that are too long."""

import base64
import struct

import openai
import pytest

from tests.support.backend import fails, responds
from tests.support.gateway import document, provider_model
from tests.support.stand_ins import write_kcpps

NUMBERS = [0.5, -0.25]
PACKED = base64.b64encode(struct.pack("<2f", *NUMBERS)).decode()
ROUTES = ("/v1/embeddings", "/openai/deployments/m/embeddings", "/api/extra/embeddings")


def vectors(*rows):
    return responds({"data": [{"index": index, "embedding": row} for index, row in enumerate(rows)]})


def embed(gateway, given, route="/v1/embeddings", **fields):
    return gateway.http.post(route, json={"model": "m", "input": given, **fields})


@pytest.mark.parametrize("served", [NUMBERS, PACKED])
async def test_vectors_come_in_the_encoding_that_was_asked_for(serve, backend, served):
    backend.default = vectors(served, served)
    gateway = await serve(document(provider_model("m", backend)))
    for encoding, expected in (("base64", PACKED), ("float", NUMBERS), (None, NUMBERS)):
        reply = await embed(gateway, ["a", "b"], encoding_format=encoding)
        assert [row["embedding"] for row in reply.json()["data"]] == [expected] * 2
    reply = await embed(gateway, "a", encoding_format="base64", dimensions=1)
    assert base64.b64decode(reply.json()["data"][0]["embedding"]) == struct.pack("<f", 1)


@pytest.mark.parametrize(
    ("provider", "upstream", "status"),
    [
        ("openai", "text-embedding-3-small", 200),
        ("openrouter", "openai/text-embedding-ada-002", 200),
        ("azure-openai", "any-deployment", 200),
        ("openai", "nomic-embed-text", 400),
        ("llama-cpp", "text-embedding-ada-002", 400),
        ("together", "bge", 400),
    ],
)
async def test_token_ids_go_only_to_openais_models(serve, backend, provider, upstream, status):
    backend.default = vectors(NUMBERS)
    refs = [{"provider": provider, "endpoint": backend.endpoint}]
    gateway = await serve(document({"name": "m", "provider_model_id": upstream, "backend_refs": refs}))
    for route in ROUTES:
        for tokens in ([64, 5679], [[64, 5679]]):
            reply = await embed(gateway, tokens, route)
            assert (reply.status_code, "check_embedding_ctx_length" in reply.text) == (status, status == 400)
    assert bool(backend.requests) is (status == 200)
    assert (await embed(gateway, ["[1]", "2"])).status_code == 200


async def takes_100_words(served):
    texts = served.json["input"]
    texts = [texts] if isinstance(texts, str) else texts
    if (most := max(len(text.split()) for text in texts)) <= 100:
        return await vectors(*([len(text.split())] for text in texts))(served)
    words = f"This model's maximum context length is 100 tokens, however you requested {most} tokens"
    return await fails(400, words)(served)


@pytest.mark.parametrize("route", ROUTES)
async def test_a_providers_model_cuts_long_texts_only_if_its_card_says_so(serve, backend, route):
    backend.default, texts = takes_100_words, ["a " * 900, "long-word " * 100]
    model = provider_model("m", backend)
    gateway = await serve(document(model))
    error = (await embed(gateway, texts, route)).json()["error"]
    assert error["code"] == "context_length_exceeded"
    assert (
        'over the 100 tokens that "m" takes. Send smaller chunks, or set truncate_inputs' in error["message"]
    )
    await gateway.reload(document(model, routing={"modelCards": [{"name": "m", "truncate_inputs": True}]}))
    cut, whole = (row["embedding"][0] for row in (await embed(gateway, texts, route)).json()["data"])
    assert (90 <= cut <= 100, whole) == (True, 100)


@pytest.mark.engine
async def test_on_a_real_llama_server(serve, tmp_path, llama_server, embedding_gguf):
    write_kcpps(tmp_path / "kcpps", "mini", embeddingsmodel=embedding_gguf, threads=1)
    engine = {"backend": {"mode": "llama_sdcpp"}, "llama": {"binary_path": str(llama_server)}}
    gateway, texts = await serve(engine), ["a dog", "cat " * 504 + "ship " * 372]
    async with openai.AsyncOpenAI(base_url=f"{gateway.url}/v1", api_key="none", max_retries=0) as sdk:
        with pytest.raises(openai.BadRequestError, match="check_embedding_ctx_length=False"):
            await sdk.embeddings.create(model="mini", input=[[64, 5679]])
        with pytest.raises(openai.BadRequestError, match="of 878 tokens is over the 512 tokens") as refusal:
            await sdk.embeddings.create(model="mini", input=texts)
        assert "batch" not in refusal.value.message
        await gateway.reload(
            {**engine, "routing": {"modelCards": [{"name": "mini", "truncate_inputs": True}]}}
        )
        cut = await sdk.embeddings.create(model="mini", input=texts)
        starts = await sdk.embeddings.create(
            model="mini", input=["a dog", "cat " * 504], encoding_format="float"
        )
    for ours, expected in zip(cut.data, starts.data, strict=True):
        assert ours.embedding == pytest.approx(expected.embedding, abs=0.005)
