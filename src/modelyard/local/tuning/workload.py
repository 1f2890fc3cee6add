"""The work that each trial times: reading a prompt, writing fresh text, and repeating what was read."""

import math
import random
from typing import Any

from modelyard.local.running.engine_client import EngineClient
from modelyard.local.tuning.search import Speeds
from modelyard.protocols.body import encode_json

_WORDS = "river stone market letter window garden engine winter doctor bridge silver forest island teacher"
_VERBS = ("passed", "followed", "found", "left", "watched", "crossed", "remembered", "reached")
_NEW_SUBJECT = "\n\nAn essay on why people travel\n\nThere are many reasons"
_PROBE_TOKENS = 64
_REPEAT_CUE_TOKENS = 24
_PROMPT_TOKENS = (128, 4096)
_ANSWER_TOKENS = (24, 128)


class Workload:
    """The first trial sizes the workload to take about `seconds`. Later trials repeat the same work."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._prompt: list[int] = []
        self._answer_tokens = 0

    async def time_on(self, engine: EngineClient) -> Speeds:
        """Raises what `EngineClient.ask` does."""
        subject = await _tokens(engine, _NEW_SUBJECT)
        await _complete(engine, subject, 2)  # the weights are paged in by their first use
        if not self._prompt:
            await self._size_for(engine)
        prompt, length = self._prompt, self._answer_tokens
        read = await _complete(engine, prompt, 1, n_probs=8, cache_prompt=False)
        written = await _complete(engine, prompt + subject, length, temperature=1.0)
        repeated = await _complete(engine, prompt + prompt[:_REPEAT_CUE_TOKENS], length)
        likeliest = read["completion_probabilities"][0]["top_logprobs"]
        return Speeds(
            read["timings"]["prompt_per_second"],
            written["timings"]["predicted_per_second"],
            repeated["timings"]["predicted_per_second"],
            {each["id"]: math.exp(each["logprob"]) for each in likeliest},
        )

    async def _size_for(self, engine: EngineClient) -> None:
        text = await _tokens(engine, _sample_text())
        context = (await engine.ask("GET", "/props"))["default_generation_settings"]["n_ctx"]
        speeds = (await _complete(engine, text[: min(_PROBE_TOKENS, context // 2)], 8))["timings"]
        prompt = _within(speeds["prompt_per_second"] * self._seconds / 2, *_PROMPT_TOKENS)
        answer = _within(speeds["predicted_per_second"] * self._seconds / 4, *_ANSWER_TOKENS)
        self._prompt, self._answer_tokens = text[: min(prompt, context // 2)], min(answer, context // 4)


def _within(value: float, least: int, most: int) -> int:
    return int(min(max(value, least), most))


def _sample_text() -> str:
    """Text with no repeats, so that n-gram drafting helps only in the repetition test."""
    pick, words = random.Random(0).choice, _WORDS.split()
    return " ".join(
        f"The {pick(words)} {pick(_VERBS)} {pick(range(2, 99))} {pick(words)}s." for _ in range(700)
    )


async def _tokens(engine: EngineClient, text: str) -> list[int]:
    return list((await engine.ask("POST", "/tokenize", encode_json({"content": text})))["tokens"])


async def _complete(engine: EngineClient, prompt: list[int], length: int, **options: object) -> Any:
    body = {
        "prompt": prompt,
        "n_predict": length,
        "ignore_eos": True,
        "temperature": 0,
        "seed": 1,
        "id_slot": 0,
    }
    return await engine.ask("POST", "/completion", encode_json(body | options))
