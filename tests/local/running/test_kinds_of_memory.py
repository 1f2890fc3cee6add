"""Hybrid and sliding-window models on llama-server. MODELYARD_TEST_LLAMA_SERVER names another build."""

import os

import openai
import pytest

from modelyard.local.running import prompt_cache
from tests.support.stand_ins import write_kcpps
from tests.support.tiny_ggufs import write_tiny_gguf


@pytest.mark.engine
@pytest.mark.parametrize(("architecture", "length"), [("lfm2", 600), ("gemma3", 600), ("gemma3", 30)])
async def test_a_prompt_is_reused_after_a_swap_or_was_not_saved(
    serve, tmp_path, llama_server, monkeypatch, architecture, length
):
    monkeypatch.setattr(prompt_cache, "_LEAST_GAIN_SECONDS", -1)
    model = write_tiny_gguf(tmp_path / "tiny.gguf", architecture)
    write_kcpps(tmp_path / "kcpps", "a", model_param=str(model), contextsize=2048, threads=1)
    engine = os.environ.get("MODELYARD_TEST_LLAMA_SERVER") or str(llama_server)
    gateway = await serve({"backend": {"mode": "llama_sdcpp"}, "llama": {"binary_path": engine}})
    yard, first = gateway.service.gateway.yard, [{"role": "user", "content": "x" * length}]
    second = [
        *first,
        {"role": "assistant", "content": "Not what it said."},
        {"role": "user", "content": "Go on."},
    ]
    async with openai.AsyncOpenAI(base_url=f"{gateway.url}/v1", api_key="none", max_retries=0) as client:
        await client.chat.completions.create(model="a", messages=first, temperature=0, max_tokens=4)
        await yard.unload()
        was_saved = yard.prompt_cache.size > 0
        reply = await client.chat.completions.create(model="a", messages=second, temperature=0, max_tokens=1)
    assert (reply.usage.prompt_tokens_details.cached_tokens >= length) == was_saved
