"""Keeps llama-server's prompt cache through a swap, by saving its slots to files and restoring them.

Nothing here can fail a request: without its file, a prompt is computed again.

A recurrent state cannot be wound back to where the next prompt parts from the saved one, so llama-server goes
back to a checkpoint. It does the same for a prompt that is shorter than a sliding window. Only newer builds
write checkpoints to the file, and nothing but the file tells which do.
"""

import asyncio
import contextlib
import itertools
import logging
import mmap
import re
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from modelyard.delivery.failure import AttemptFailed
from modelyard.local.running.engine_client import EngineClient
from modelyard.protocols.body import encode_json

log = logging.getLogger(__name__)

_LONGEST_SECONDS = 60.0
_LEAST_GAIN_SECONDS = 0.05
_ASIDE_SECONDS = 0.5  # a prompt that is quicker to compute does not take a longer one's place
_FIRST_GUESS_BYTES_PER_SECOND = 500e6
_SMALLEST_TIMED_FILE = 16 * 2**20
_SURELY_CHECKPOINTED_TOKENS = 128
_METRIC = re.compile(rb"^llamacpp:(\w+) (\S+)", re.M)
_START_OF_CHECKPOINTS = b"SCKP\x01\x00\x00\x00"


class _Saved(NamedTuple):
    file: Path
    size: int


class PromptCacheFiles:
    def __init__(self) -> None:
        self.limit = 0
        self._saved: dict[tuple[str, int], _Saved] = {}  # by cache key and slot, oldest first
        self._writes_checkpoints: dict[str, bool] = {}  # by cache key, once a file has shown it
        self._numbers = itertools.count()
        self._bytes_per_second = _FIRST_GUESS_BYTES_PER_SECOND

    @property
    def size(self) -> int:
        return sum(saved.size for saved in self._saved.values())

    async def save(
        self,
        engine: EngineClient,
        key: str,
        folder: Path,
        bytes_per_token: int,
        needs_checkpoints_up_to: float = 0,
    ) -> None:
        """A slot that is not worth saving keeps its older file, which may serve a longer conversation."""
        with _ignoring_failure("saved"):
            async with asyncio.timeout(_LONGEST_SECONDS):
                metrics = dict(_METRIC.findall((await engine.request("GET", "/metrics"))[1]))
                # Slots do not tell their lengths until they are saved; the longest so far bounds them.
                longest = float(metrics.get(b"n_tokens_max") or metrics[b"n_past_max"])
                computed = max(float(metrics[b"prompt_tokens_total"]), 1)
                # A file is written now and read later.
                gain = (
                    float(metrics[b"prompt_seconds_total"]) / computed
                    - 2 * bytes_per_token / self._bytes_per_second
                )
                if longest * gain < _LEAST_GAIN_SECONDS or longest * bytes_per_token > self.limit:
                    return
                if longest <= needs_checkpoints_up_to and self._writes_checkpoints.get(key) is False:
                    return
                for slot in await engine.ask("GET", "/slots"):
                    if "id_task" in slot:  # it has been used since the start
                        await self._trim(self.limit - longest * bytes_per_token)
                        await self._save_slot(
                            engine, (key, slot["id"]), folder, gain, needs_checkpoints_up_to
                        )
                        await self._trim(self.limit)

    async def restore(self, engine: EngineClient, key: str) -> None:
        for entry, saved in [item for item in self._saved.items() if item[0][0] == key]:
            is_restored = False
            with _ignoring_failure("restored"):
                async with asyncio.timeout(_LONGEST_SECONDS):
                    await _slot_action(engine, "restore", entry[1], saved.file)
                is_restored = True
            if not is_restored:
                self._saved.pop(entry, None)
                await _remove(saved.file)

    async def _save_slot(
        self,
        engine: EngineClient,
        entry: tuple[str, int],
        folder: Path,
        gain_per_token: float,
        needs_checkpoints_up_to: float,
    ) -> None:
        file, began = folder / f"{next(self._numbers)}.bin", time.monotonic()
        unwanted: Path | None = file
        try:
            answer = await _slot_action(engine, "save", entry[1], file)
            size, tokens = int(answer["n_written"]), int(answer["n_saved"])
            if size >= _SMALLEST_TIMED_FILE:
                self._bytes_per_second = size / (time.monotonic() - began + 1e-3)
            older = self._saved.get(entry)
            least = _ASIDE_SECONDS if older and older.size > size else _LEAST_GAIN_SECONDS
            if tokens * gain_per_token < least:
                return
            if tokens <= needs_checkpoints_up_to and not await self._has_checkpoints(entry[0], file, tokens):
                return
            self._saved.pop(entry, None)
            self._saved[entry], unwanted = _Saved(file, size), older.file if older else None
        finally:
            if unwanted is not None:
                await _remove(unwanted)

    async def _has_checkpoints(self, key: str, file: Path, tokens: int) -> bool:
        found = self._writes_checkpoints.get(key) or await asyncio.to_thread(_holds_checkpoints, file)
        if found or tokens >= _SURELY_CHECKPOINTED_TOKENS:
            self._writes_checkpoints[key] = found
        return found

    async def _trim(self, most: float) -> None:
        while self._saved and self.size > most:
            await _remove(self._saved.pop(next(iter(self._saved))).file)


@contextlib.contextmanager
def _ignoring_failure(action: str) -> Iterator[None]:
    try:
        yield
    except (AttemptFailed, OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        log.debug("The prompt cache was not %s: %r", action, error)


def _holds_checkpoints(file: Path) -> bool:
    """A search holds the GIL, so it goes a megabyte at a time."""
    step, mark = 2**20, _START_OF_CHECKPOINTS
    with file.open("rb") as opened, mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return any(data.find(mark, at, at + step + len(mark)) >= 0 for at in range(0, len(data), step))


async def _remove(file: Path) -> None:
    with contextlib.suppress(OSError):
        await asyncio.to_thread(file.unlink)


async def _slot_action(engine: EngineClient, action: str, slot: int, file: Path) -> Any:
    return await engine.ask("POST", f"/slots/{slot}?action={action}", encode_json({"filename": file.name}))
