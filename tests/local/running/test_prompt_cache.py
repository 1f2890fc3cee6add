import json
import math

import pytest

from modelyard.local.running.engine_client import EngineClient
from modelyard.local.running.prompt_cache import PromptCacheFiles

BYTES_PER_TOKEN = 100


class Engine(EngineClient):
    """Answers as llama-server does after computing `longest` tokens, of which its used slot holds `held`."""

    def __init__(self, folder, longest=1000, held=None, tokens_per_second=100, ending=b""):
        self.ending, self.saves = ending, 0
        self.folder, self.held, self.restored = folder, held or longest, []
        figures = {
            "n_tokens_max": longest,
            "prompt_tokens_total": tokens_per_second,
            "prompt_seconds_total": 1,
        }
        self.metrics = "".join(f"llamacpp:{name} {value}\n" for name, value in figures.items()).encode()

    async def request(self, method, target, body=b""):
        if target == "/metrics":
            return 200, self.metrics
        if target == "/slots":
            return 200, b'[{"id": 0}, {"id": 1, "id_task": 7}]'
        file = self.folder / json.loads(body)["filename"]
        if target == "/slots/1?action=restore":
            self.restored.append(file.stat().st_size // BYTES_PER_TOKEN)
            return 200, b"{}"
        assert target == "/slots/1?action=save"
        self.saves += 1
        size = file.write_bytes(bytes(self.held * BYTES_PER_TOKEN) + self.ending)
        return 200, json.dumps({"n_saved": self.held, "n_written": size}).encode()


async def restored_after(folder, saves, limit=10**9):
    """By key, the lengths of the prompts that come back."""
    cache, lengths = PromptCacheFiles(), {}
    cache.limit = limit
    for key, options in saves:
        await cache.save(Engine(folder, **options), key, folder, BYTES_PER_TOKEN)
    for key, _ in saves:
        engine = Engine(folder)
        await cache.restore(engine, key)
        lengths[key] = engine.restored
    assert sum(file.stat().st_size for file in folder.iterdir()) == cache.size <= limit
    return lengths


async def test_only_prompts_that_are_dear_to_recompute_are_saved(tmp_path):
    saves = [("dear", {}), ("short", {"longest": 2}), ("quick", {"tokens_per_second": 50_000})]
    assert await restored_after(tmp_path, saves) == {"dear": [1000], "short": [], "quick": []}


async def test_a_short_aside_does_not_replace_a_long_conversation(tmp_path):
    saves = [("a", {}), ("a", {"longest": 1200}), ("a", {"longest": 1300, "held": 10})]
    assert await restored_after(tmp_path, saves) == {"a": [1200]}


async def test_a_short_prompt_is_kept_where_it_displaces_nothing(tmp_path):
    assert await restored_after(tmp_path, [("a", {"longest": 20})]) == {"a": [20]}


async def test_the_oldest_files_go_when_the_cache_is_full(tmp_path):
    saves = [("a", {}), ("b", {}), ("c", {}), ("huge", {"longest": 5000})]
    assert await restored_after(tmp_path, saves, 250_000) == {"a": [], "b": [1000], "c": [1000], "huge": []}


@pytest.mark.parametrize("ending", [b"", b"SCKP\x01\x00\x00\x00"], ids=["older build", "with checkpoints"])
async def test_a_recurrent_model_is_saved_only_by_a_build_that_writes_checkpoints(tmp_path, ending):
    cache, engine = PromptCacheFiles(), Engine(tmp_path, ending=ending)
    cache.limit = 10**9
    for _ in range(3):
        await cache.save(engine, "a", tmp_path, BYTES_PER_TOKEN, math.inf)
    assert (engine.saves, len(list(tmp_path.iterdir()))) == ((3, 1) if ending else (1, 0))
