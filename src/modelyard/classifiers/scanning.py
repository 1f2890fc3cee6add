"""Classifies a whole conversation window by window, and caches scores so that no text is read twice."""

import asyncio
import hashlib
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import aclosing
from itertools import islice

from modelyard.classifiers.inference.batching import LruCache
from modelyard.classifiers.interfaces import ModelFailed, Scores
from modelyard.classifiers.windows import OVERLAP, overlapping, plain
from modelyard.protocols.call import Caller

MOST_CHARACTERS = 4_000_000
_BLOCK_CHARACTERS = 6000  # the unit of caching, and of work between yields to the event loop
_FIRST_WINDOWS = 2  # a scan that may stop early starts with this many windows, then doubles

Settles = Callable[[Scores], bool]
Judge = Callable[[Sequence[str], Caller], Awaitable[list[Scores]]]


class Scanner:
    def __init__(self, windows: Callable[[str], list[str]], judge: Judge, overlap: int = OVERLAP) -> None:
        self._overlap = overlap
        self._windows = windows
        self._judge = judge
        self._read: LruCache[Scores] = LruCache(32_768)

    async def highest(self, texts: Sequence[str], caller: Caller, settles: Settles | None = None) -> Scores:
        """Each label's highest score in any window. Stops early once `settles` accepts the scores so far."""
        if sum(map(len, texts)) > MOST_CHARACTERS:
            raise ModelFailed(f"A guard reads at most {MOST_CHARACTERS:,} characters. Shorten the request.")
        best: Scores = {}
        async with aclosing(self._verdicts(texts, caller, may_stop=settles is not None)) as verdicts:
            async for scores in verdicts:
                best = _highest([best, scores])
                if settles and settles(best):
                    break
        return best

    async def _verdicts(self, texts: Sequence[str], caller: Caller, may_stop: bool) -> AsyncGenerator[Scores]:
        at_once = _FIRST_WINDOWS if may_stop else MOST_CHARACTERS
        for known, unread in self._groups(texts):
            yield _highest(known)
            windows = [window for each in unread.values() for window in each]
            verdicts: list[Scores] = []
            while batch := windows[len(verdicts) : len(verdicts) + at_once]:
                if verdicts:
                    yield _highest(verdicts)
                verdicts += await self._judge(batch, caller)
                at_once = max(at_once, 2 * len(batch))
            in_turn = iter(verdicts)
            for digest, each in unread.items():
                self._read.put(digest, _highest(islice(in_turn, len(each))))
            yield _highest(verdicts)
            if unread:
                await asyncio.sleep(0)

    def _groups(self, texts: Sequence[str]) -> Iterator[tuple[list[Scores], dict[bytes, list[str]]]]:
        """Yields (scores of cached blocks, windows of new blocks by digest), about a block at a time."""
        known: list[Scores] = []
        unread: dict[bytes, list[str]] = {}
        size = 0
        for block in (
            block for text in texts for block in overlapping(text, _BLOCK_CHARACTERS, self._overlap)
        ):
            digest = hashlib.sha256(block.encode(errors="replace")).digest()
            if (scores := self._read.get(digest)) is not None:
                known.append(scores)
                continue
            unread[digest] = self._windows(plain(block))
            size += len(block)
            if size > _BLOCK_CHARACTERS // 2:
                yield known, unread
                known, unread, size = [], {}, 0
        yield known, unread


def _highest(verdicts: Iterable[Scores]) -> Scores:
    best: dict[str, float] = {}
    for scores in verdicts:
        for label, score in scores.items():
            best[label] = max(score, best.get(label, score))
    return best
