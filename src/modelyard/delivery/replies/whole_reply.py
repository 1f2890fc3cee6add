"""Reads the replies that no client sees until they have ended: answers, folded streams and errors."""

import asyncio

from modelyard.delivery.failure import AttemptFailed
from modelyard.delivery.http.reply import BackendReply
from modelyard.delivery.preparing.large_bodies import LARGEST_INLINE
from modelyard.protocols.body import starts_as_object
from modelyard.protocols.compression import coding_of, decoded_error
from modelyard.protocols.errors import GatewayError, read_backend_error, unreadable_reply
from modelyard.protocols.exchange import Exchange
from modelyard.protocols.streams.folding import Folder

LARGEST_WHOLE_REPLY = 512 * 1024 * 1024
_LARGEST_ERROR = 1024 * 1024


async def read_whole(reply: BackendReply) -> bytes:
    data = await reply.read(LARGEST_WHOLE_REPLY)
    _check_size(len(data))
    return data


async def read_error(reply: BackendReply) -> GatewayError:
    body = await reply.read(_LARGEST_ERROR)
    if body and (coding := coding_of(reply.headers)):
        body = await asyncio.to_thread(decoded_error, coding, body, _LARGEST_ERROR)
    return read_backend_error(reply.status, body)


async def fold(reply: BackendReply, folder: Folder, exchange: Exchange) -> bytes:
    """The whole answer that a stream's events add up to. Empty if the exchange abandoned it at a stop."""
    is_first = True
    while True:
        if data := reply.take():
            if is_first and starts_as_object(data):  # the backend did not stream after all
                return data + await read_whole(reply)
            is_first = False
            folder.feed(data)
            exchange.watch_for_stop(data)
            if exchange.abandoned_tokens:
                return b""
        if reply.is_complete:
            break
        _check_size(folder.size)
        try:
            await reply.more()
        except AttemptFailed:
            if not folder.is_complete:
                raise
            break  # a backend that resets the connection after its closing event has still answered
    return await asyncio.to_thread(folder.finish) if folder.size > LARGEST_INLINE else folder.finish()


def _check_size(size: int) -> None:
    if size > LARGEST_WHOLE_REPLY:
        raise unreadable_reply(f"it is over {LARGEST_WHOLE_REPLY // 2**20} MB")
