"""How glibc's allocator treats what large bodies leave behind. Other allocators are left as they are.

By default it gives a large body's pages back as soon as they are freed, and faults them in again for the
next, which can cost more than the request. Here they are kept for a few seconds.
"""

import asyncio
import ctypes
import sys
from typing import Any

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_SECONDS_KEPT = 5


def _glibc() -> Any:
    library = ctypes.CDLL(None) if sys.platform == "linux" else None
    return library if hasattr(library, "malloc_trim") else None


def keep_freed_memory() -> None:
    """Call it before any thread starts."""
    if glibc := _glibc():
        glibc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        glibc.mallopt(_M_TRIM_THRESHOLD, 256 << 20)
        glibc.mallopt(_M_ARENA_MAX, 1)  # the end of a thread's own arena could not be given back


class _Mallinfo(ctypes.Structure):
    _fields_ = (("before", ctypes.c_size_t * 8), ("fordblks", ctypes.c_size_t), ("keepcost", ctypes.c_size_t))


def freed_memory_kept() -> int:
    """Bytes that the system counts as used, and that the next body can have."""
    if (mallinfo := getattr(_glibc(), "mallinfo2", None)) is None:
        return 0
    mallinfo.restype = _Mallinfo
    return int(mallinfo().fordblks)


async def give_back_freed_memory() -> None:
    """Runs until cancelled."""
    glibc = _glibc()
    while glibc:
        await asyncio.sleep(_SECONDS_KEPT)
        await asyncio.to_thread(glibc.malloc_trim, 0)
