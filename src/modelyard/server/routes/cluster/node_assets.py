"""A node's files, for its peers: only those that it has hashed, and never by path."""

import asyncio
import contextlib
import re
import socket
from concurrent.futures import ThreadPoolExecutor
from typing import BinaryIO

from modelyard.delivery.replies.sink import Sink
from modelyard.protocols.errors import GatewayError
from modelyard.server.http.response import Response
from modelyard.server.route import HttpRequest

_BLOCK = 1024 * 1024
_SILENCE_SECONDS = 60
_RANGE = re.compile(rb"bytes=(\d{0,19})-(\d{0,19})")


async def send_asset(incoming: HttpRequest, sink: Sink) -> None:
    digest = incoming.params["sha256"]
    found = await incoming.gateway.yard.assets.find(digest)
    try:
        file = await asyncio.to_thread(found.path.open, "rb", 0) if found else None
    except OSError:
        file = None
    if found is None or file is None:
        raise GatewayError(404, "asset_not_found", "This node has no file with that SHA-256.")
    with file:
        headers = [(b"content-type", b"application/octet-stream"), (b"accept-ranges", b"bytes")]
        wanted = _wanted(incoming.headers.get(b"range", b""), found.size)
        start, end = wanted or (0, found.size)
        if wanted:
            headers.append((b"content-range", b"bytes %d-%d/%d" % (start, end - 1, found.size)))
        status = 206 if wanted else 200
        if isinstance(sink, Response) and (handed := sink.hand_over(status, headers, end - start)):
            await _copy_in_kernel(file, start, end, *handed)
            return
        await sink.start(status, headers)
        if incoming.method != "HEAD":
            await _copy_in_blocks(file, start, end, sink)
        await sink.end(b"")


async def _copy_in_kernel(file: BinaryIO, start: int, end: int, peer: socket.socket, head: bytes) -> None:
    def copy() -> bool:
        with contextlib.suppress(OSError):
            peer.settimeout(_SILENCE_SECONDS)
            peer.sendall(head)
            return start == end or peer.sendfile(file, start, end - start) == end - start
        return False

    # A thread of its own, since a slow peer would hold one of the default pool's for hours.
    with peer, ThreadPoolExecutor(1) as thread:
        is_whole = False
        try:
            is_whole = await asyncio.wrap_future(thread.submit(copy))
        finally:
            if not is_whole:  # this ends the thread too, and tells the peer that no more will come
                with contextlib.suppress(OSError):
                    peer.shutdown(socket.SHUT_RDWR)


async def _copy_in_blocks(file: BinaryIO, start: int, end: int, sink: Sink) -> None:
    file.seek(start)
    while start < end and (block := await asyncio.to_thread(file.read, min(_BLOCK, end - start))):
        start += len(block)
        if not sink.write(block):
            await sink.drained()


def _wanted(header: bytes, size: int) -> tuple[int, int] | None:
    """The first byte and the one after the last. None for the whole file, as for several ranges."""
    match = _RANGE.fullmatch(header.strip())
    if match is None or not any(match.groups()):
        return None
    first, last = match.groups()
    start = int(first) if first else max(size - int(last), 0)
    end = min(int(last) + 1, size) if first and last else size
    if start >= end:
        headers = [(b"content-range", b"bytes */%d" % size)]
        raise GatewayError(416, "range_not_satisfiable", f"The file has {size} bytes.", headers=headers)
    return start, end
