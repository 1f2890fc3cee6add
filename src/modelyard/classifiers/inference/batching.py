"""Runs a model off the event loop: cached, in batches, behind a bounded queue.

A batch is one job for a worker thread. Waiting calls take turns text by text,
so that one long document does not hold up short requests. All state belongs to the event loop.
"""

import asyncio
import os
import time
from collections import OrderedDict, deque
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Generic, TypeVar

from modelyard.classifiers.interfaces import ModelFailed
from modelyard.config.schema.services.model_catalog import Admission

R = TypeVar("R")
_BATCH_CHARACTERS = 1024
_BATCH_TEXTS = 32


class LruCache(Generic[R]):
    """A least-recently-used cache."""

    def __init__(self, capacity: int = 8192) -> None:
        self._capacity = capacity
        self._results: OrderedDict[Hashable, R] = OrderedDict()

    def get(self, key: Hashable) -> R | None:
        result = self._results.get(key)
        if result is not None:
            self._results.move_to_end(key)
        return result

    def put(self, key: Hashable, result: R) -> None:
        self._results[key] = result
        if len(self._results) > self._capacity:
            self._results.popitem(last=False)

    def known(self, texts: Sequence[str]) -> tuple[dict[str, R], list[str]]:
        """Returns the cached results, and the distinct texts that are not cached."""
        found = {text: result for text in texts if (result := self.get(text)) is not None}
        return found, [text for text in dict.fromkeys(texts) if text not in found]


@dataclass(eq=False)
class _Job(Generic[R]):
    unstarted: deque[str]
    results: dict[str, R]
    missing: int
    done: asyncio.Future[None]
    next_turn_by: float


class BatchQueue(Generic[R]):
    def __init__(self, name: str, compute: Callable[[str], R], admission: Admission) -> None:
        self._name = name
        self._compute = compute
        self._admission = admission
        self._patience = admission.queue_timeout_ms / 1000
        self._idle = self._workers = admission.max_concurrency or max(1, min(4, (os.cpu_count() or 1) // 2))
        self._threads = ThreadPoolExecutor(self._workers, "classifier")
        self._cache: LruCache[R] = LruCache()
        self._turns: deque[_Job[R]] = deque()
        self._running: dict[str, list[_Job[R]]] = {}
        self._admitted = 0

    async def run(self, texts: Sequence[str]) -> list[R]:
        results, missing = self._cache.known(texts)
        if missing:
            limits = self._admission
            if self._admitted >= self._workers + limits.max_queue and limits.on_overflow != "wait":
                raise self._overloaded()
            done = asyncio.get_running_loop().create_future()
            self._turns.append(
                _Job(deque(missing), results, len(missing), done, time.monotonic() + self._patience)
            )
            self._admitted += 1
            try:
                self._dispatch()
                await done
            finally:
                self._admitted -= 1
        return [results[text] for text in texts]

    def _overloaded(self) -> ModelFailed:
        return ModelFailed(f"{self._name} is overloaded")

    def _dispatch(self) -> None:
        while self._idle and (batch := self._next_batch()):
            self._idle -= 1
            work = asyncio.get_running_loop().run_in_executor(self._threads, self._compute_each, batch)
            work.add_done_callback(partial(self._finish, batch))

    def _next_batch(self) -> list[str]:
        batch: list[str] = []
        size, now = 0, time.monotonic()
        while self._turns and size < _BATCH_CHARACTERS and len(batch) < _BATCH_TEXTS:
            job = self._turns.popleft()
            if job.done.done():
                continue
            if now > job.next_turn_by:
                job.done.set_exception(self._overloaded())
                continue
            text = job.unstarted.popleft()
            if (result := self._cache.get(text)) is not None:
                _give(job, text, result)
            elif text in self._running:
                self._running[text].append(job)
            else:
                self._running[text] = [job]
                batch.append(text)
                size += len(text)
            if job.unstarted:
                job.next_turn_by = now + self._patience
                self._turns.append(job)
        return batch

    def _compute_each(self, batch: list[str]) -> list[R | ModelFailed]:
        results: list[R | ModelFailed] = []
        for text in batch:
            try:
                results.append(self._compute(text))
            except Exception as error:  # onnxruntime raises no narrower type
                results.append(ModelFailed(f"{self._name} failed: {error}"))
        return results

    def _finish(self, batch: list[str], work: asyncio.Future[list[R | ModelFailed]]) -> None:
        self._idle += 1
        for text, result in zip(batch, work.result(), strict=True):
            waiting = [job for job in self._running.pop(text) if not job.done.done()]
            if isinstance(result, ModelFailed):
                for job in waiting:
                    job.done.set_exception(result)
            else:
                self._cache.put(text, result)
                for job in waiting:
                    _give(job, text, result)
        self._dispatch()


def _give(job: _Job[R], text: str, result: R) -> None:
    job.results[text] = result
    job.missing -= 1
    if not job.missing:
        job.done.set_result(None)
