"""The work that each trial times: reading a prompt, writing fresh text, and repeating what was read."""

import random
from typing import Any

from modelyard.local.running.engine_client import EngineClient
from modelyard.local.tuning.search import Speeds
from modelyard.protocols.body import encode_json
from modelyard.protocols.engine_apis.llama_server import (
    read_context_size,
    read_likeliest,
    read_speeds,
    read_tokens,
    to_tokenize,
    trial_request,
)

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
        read = await _complete(engine, prompt, 1, reads_afresh=True)
        written = await _complete(engine, prompt + subject, length, samples=True)
        repeated = await _complete(engine, prompt + prompt[:_REPEAT_CUE_TOKENS], length)
        return Speeds(
            read_speeds(read)[0], read_speeds(written)[1], read_speeds(repeated)[1], read_likeliest(read)
        )

    async def _size_for(self, engine: EngineClient) -> None:
        text = await _tokens(engine, _sample_text())
        context = read_context_size(await engine.ask("GET", "/props"))
        reading, writing = read_speeds(await _complete(engine, text[: min(_PROBE_TOKENS, context // 2)], 8))
        prompt = _within(reading * self._seconds / 2, *_PROMPT_TOKENS)
        answer = _within(writing * self._seconds / 4, *_ANSWER_TOKENS)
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
    return read_tokens(await engine.ask("POST", "/tokenize", encode_json(to_tokenize(text))))


async def _complete(engine: EngineClient, prompt: list[int], length: int, **options: bool) -> Any:
    return await engine.ask("POST", "/completion", trial_request(prompt, length, **options))
