"""The main job, with the official SDK and a real llama-server."""

import json

import openai
import pytest

from modelyard.local.running import prompt_cache
from tests.support.gateway import eventually
from tests.support.local import yard_of
from tests.support.stand_ins import write_kcpps

pytestmark = pytest.mark.engine

QUESTION = [{"role": "user", "content": "What is the capital of France?"}]


@pytest.fixture
async def gateway(serve, tmp_path, llama_server, chat_gguf, embedding_gguf):
    folder = tmp_path / "kcpps"
    folder.mkdir()
    chat = {"model_param": str(chat_gguf), "threads": 1}
    configs = {
        "a": {**chat, "contextsize": 2048},
        "b": {**chat, "contextsize": 1024},
        "embed": {"embeddingsmodel": str(embedding_gguf), "threads": 1},
    }
    for name, config in configs.items():
        (folder / f"{name}.kcpps").write_text(json.dumps(config))
    return await serve({"backend": {"mode": "llama_sdcpp"}, "llama": {"binary_path": str(llama_server)}})


@pytest.fixture
async def client(gateway):
    async with openai.AsyncOpenAI(base_url=f"{gateway.url}/v1", api_key="none", max_retries=0) as client:
        yield client


async def test_sdk_chats_streams_and_embeds_across_swaps(gateway, client):
    listed = {model.id: model async for model in client.models.list()}
    assert {name: model.context_length for name, model in listed.items()} == {"a": 2048, "b": 1024}

    reply = await client.chat.completions.create(model="a", messages=QUESTION, temperature=0, max_tokens=8)
    assert (reply.model, "Paris" in reply.choices[0].message.content) == ("a", True)

    stream = await client.chat.completions.create(
        model="b", messages=QUESTION, temperature=0, max_tokens=8, stream=True
    )
    chunks = [chunk async for chunk in stream]
    assert {chunk.model for chunk in chunks} == {"b"}
    assert "Paris" in "".join(chunk.choices[0].delta.content or "" for chunk in chunks if chunk.choices)

    vectors = await client.embeddings.create(model="embed", input=["a cat", "a dog"])
    assert [len(item.embedding) for item in vectors.data] == [384, 384]

    status = await gateway.service.gateway.yard.status()
    assert [(event.kind, event.model) for event in status.events] == [
        *(("loaded", "a"), ("unloaded", "a"), ("loaded", "b"), ("unloaded", "b"), ("loaded", "embed"))
    ]


async def test_the_prompt_cache_survives_a_swap_and_a_lost_file_costs_only_time(
    gateway, client, home, monkeypatch
):
    monkeypatch.setattr(prompt_cache, "_LEAST_GAIN_SECONDS", 0.001)
    story = [{"role": "user", "content": "Say where the ship went. " * 15}]

    async def tokens_reused():
        reply = await client.chat.completions.create(model="a", messages=story, max_tokens=1)
        await gateway.service.gateway.yard.unload()
        return reply.usage.prompt_tokens_details.cached_tokens

    assert await tokens_reused() == 0
    assert await tokens_reused() > 90
    [saved] = home.glob("cache/running/*/slots/*")
    saved.write_bytes(b"spoilt")
    assert await tokens_reused() == 0
    await gateway.service.gateway.yard.stop()
    assert not list(home.glob("cache/running/*"))


async def test_an_embedding_models_context_is_at_most_its_own(serve, tmp_path, embedding_gguf):
    write_kcpps(tmp_path / "kcpps", "e", embeddingsmodel=str(embedding_gguf), embeddingsmaxctx=4096)
    yard = yard_of(await serve({"backend": {"mode": "llama_sdcpp"}}))
    await eventually(lambda: yard.entry("e").card.context_window == 512)
