"""Which model each conversation is on, in memory that all the processes share.

There is no lock, which a process could die holding. A torn read or write can only make a conversation switch
models: a recalled name is used only if it is among the request's own candidates.
"""

import marshal
import mmap
import os
import struct
import sys
import tempfile
from functools import partial
from hashlib import sha256
from typing import IO

from modelyard.delivery.plan import Inner, Plan, Stage
from modelyard.delivery.replies.sink import Sink
from modelyard.protocols.call import Call
from modelyard.protocols.trace import Trace
from modelyard.routing.conversations import ConversationKey, ConversationState, Memory, model_to_keep

# A conversation has one bucket, in which it takes the place of the oldest. A slot holds its digest, the
# time (every process has the same monotonic clock) and the names of the model and the decision.
_SLOT = struct.Struct("16sd232p128p")
_BUCKET_SIZE, _BUCKETS = 8 * _SLOT.size, 4096


def new_table() -> IO[bytes]:
    if sys.platform == "linux":  # it needs no folder to write in, and no disk can hold it up
        return os.fdopen(os.memfd_create("conversations"), "r+b")
    return tempfile.TemporaryFile()


class SharedMemory(Memory):
    def __init__(self, descriptor: int) -> None:
        super().__init__()
        os.ftruncate(descriptor, _BUCKETS * _BUCKET_SIZE)
        self._table = mmap.mmap(descriptor, 0)

    def recall(self, identity: ConversationKey) -> tuple[ConversationState | None, float]:
        digest = _digest(identity)
        found, at, model, decision = _SLOT.unpack_from(self._table, self._offset_of(digest))
        if found != digest or not model:
            return None, 0.0
        return ConversationState(model.decode(errors="replace"), decision.decode(errors="replace")), at

    def remember(self, identity: ConversationKey, trace: Trace, decision: str, now: float) -> Stage:
        return partial(self._follow, _digest(identity), decision, now)

    async def _follow(
        self, digest: bytes, decision: str, now: float, call: Call, plan: Plan, sink: Sink, inner: Inner
    ) -> None:
        """Written first as planned, since the next turn may reach another process before this one ends."""
        self._write(digest, now, plan.candidates[0].name, decision)
        try:
            await inner(sink)
        finally:
            self._write(digest, now, model_to_keep(call.trace), decision)

    def _write(self, digest: bytes, now: float, model: str | None, decision: str) -> None:
        place = self._offset_of(digest)
        found, at, *_ = _SLOT.unpack_from(self._table, place)
        if found != digest or at <= now:  # otherwise a later turn has written it
            self._table[place : place + _SLOT.size] = _SLOT.pack(
                digest, now, (model or "").encode(), decision.encode()
            )

    def _offset_of(self, digest: bytes) -> int:
        """The offset of the conversation's slot, or of the oldest slot in its bucket if it has none."""
        start = int.from_bytes(digest) % _BUCKETS * _BUCKET_SIZE
        bucket = self._table[start : start + _BUCKET_SIZE]
        if (offset := bucket.find(digest)) >= 0:
            return start + offset
        times = [at for _, at, *_ in _SLOT.iter_unpack(bucket)]
        return start + times.index(min(times)) * _SLOT.size


def _digest(identity: ConversationKey) -> bytes:
    """`hash` differs from process to process, and later marshal formats with how objects are shared."""
    return sha256(marshal.dumps(identity, 2)).digest()[:16]  # type: ignore[arg-type]
